//! Tells whether grids are Quijote's runs, by comparing their large scales with the linear fields
//! that those runs grew from.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::DataConfig;
use crate::cosmology::{Cosmology, GrowthHistory, LinearSpectrum, QuijoteRun, QuijoteSuite};
use crate::gravity::{Phases, linear_density_on_grid};
use crate::grid::{BoxSize, Lattice, Modes, Scheme, Shells};
use crate::io::fields::{BoxRule, FieldAddress, Provenance, Role, read_field};
use crate::io::tables::read_cosmologies;
use crate::runtime::progress::{Progress, Silent};

/// The modes that are compared lie below so many fundamental frequencies, or 0.028 h/Mpc. They are
/// about 390 real numbers, so an unrelated grid has a correlation of 0 ± 0.05.
const REACH_SQUARED: u32 = 21;
/// Matter has over 0.9. This leaves room for noise and sparse tracers.
const LEAST_CORRELATION: f64 = 0.4;
/// A grid's amplitude may differ from linear theory's by this share, beyond what chance adds.
const AMPLITUDE_TOLERANCE: f64 = 0.1;
const CHANCE_SIGMAS: f64 = 5.0;
/// A table's parameters may differ from Quijote's by this share, as they do if they are rounded.
const PARAMETER_TOLERANCE: f64 = 0.005;
/// Quijote's suites that move one parameter a step have folders such as `Om_p` and `Mnu_ppp`.
const ENDINGS_OF_STEPS: [&str; 4] = ["_m", "_p", "_pp", "_ppp"];

/// Grids, by the numbers of their simulations.
pub(super) type Observations = BTreeMap<u64, FieldAddress>;

/// The suite that a data set is from.
pub(super) struct QuijoteMatch<'a> {
    config: &'a DataConfig,
    pub suite: QuijoteSuite,
}

/// A grid's large scales against a run's linear field.
struct Agreement {
    correlation: f64,
    /// This is 1 for matter in the run's own cosmology.
    amplitude: f64,
    amplitude_error: f64,
}

impl<'a> QuijoteMatch<'a> {
    /// Finds the suite by the first of the `observations`.
    pub fn identify(config: &'a DataConfig, observations: &Observations) -> Result<Self> {
        let (&id, address) = observations
            .first_key_value()
            .context("there are no grids")?;
        let observed = Observed::read(config, address)?;

        let mut findings = Vec::new();
        for suite in QuijoteSuite::ALL {
            let Ok(run) = suite.run(id as usize) else {
                findings.push(format!("there is no {} run {id}", suite.title()));
                continue;
            };
            let correlation = observed.against(run, config)?.correlation;
            if correlation >= LEAST_CORRELATION {
                let matched = Self { config, suite };
                matched.check(id, address, &observed)?;
                matched.check_folder()?;
                if let Some(table) = &config.params {
                    matched.check_table(table, observations)?;
                }
                return Ok(matched);
            }
            let suite = suite.title();
            findings.push(format!(
                "its correlation with {suite} run {id} is {correlation:.2}"
            ));
        }
        bail!(
            "{address}: its large scales have other phases ({}), as with another suite, \
             renumbered files or swapped axes",
            findings.join(", and ")
        )
    }

    /// Refuses the first of these grids that is not the run of its number.
    pub fn check_all(&self, observations: &Observations, progress: &dyn Progress) -> Result<()> {
        if !observations.is_empty() {
            progress.begin("matching grids to Quijote's runs", 0, observations.len());
        }
        for (&id, address) in observations {
            self.check(id, address, &Observed::read(self.config, address)?)?;
            progress.advance(1);
        }
        Ok(())
    }

    fn check(&self, id: u64, address: &FieldAddress, observed: &Observed) -> Result<()> {
        let run = self
            .suite
            .run(id as usize)
            .with_context(|| address.to_string())?;
        let suite = self.suite.title();
        let Agreement {
            correlation,
            amplitude,
            amplitude_error,
        } = observed.against(run, self.config)?;
        ensure!(
            correlation >= LEAST_CORRELATION,
            "{address}: its large scales do not have the phases of {suite} run {id} (a \
             correlation of {correlation:.2}), though the first grid is from that suite; it may \
             be renumbered, or from another"
        );

        // Haloes cluster more strongly than matter.
        let provenance = &observed.provenance;
        let is_matter = !provenance.is_of_tracers();
        let tolerance = AMPLITUDE_TOLERANCE + CHANCE_SIGMAS * amplitude_error;
        ensure!(
            !is_matter || (amplitude - 1.0).abs() < tolerance,
            "{address}: it has the phases of {suite} run {id}, but {amplitude:.2} times its \
             amplitude, so it may have another suite's cosmology; if not, check data.redshift and \
             data.redshift_space"
        );
        Ok(())
    }

    /// Refuses a suite that has the fiducial phases, and a cosmology too near for a grid to show.
    fn check_folder(&self) -> Result<()> {
        let folder = self.config.path.canonicalize()?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_step = ENDINGS_OF_STEPS.iter().any(|ending| name.ends_with(ending));
        ensure!(
            self.suite != QuijoteSuite::Fiducial || !is_step,
            "by its name, {name} is a suite that has the fiducial runs' phases and another \
             cosmology; if that misleads, rename it"
        );
        Ok(())
    }

    /// Refuses a table of cosmologies that are not the runs' own.
    fn check_table(&self, table: &Path, observations: &Observations) -> Result<()> {
        let rows = read_cosmologies(table, &Silent)?;
        for &id in observations.keys() {
            let own = self.suite.run(id as usize)?.cosmology;
            if let Some(&row) = rows.get(id as usize) {
                ensure!(
                    are_alike(row, own),
                    "{}: it gives simulation {id} {row}, but {} run {id} has {own}",
                    table.display(),
                    self.suite.title()
                );
            }
        }
        Ok(())
    }
}

fn are_alike(a: Cosmology, b: Cosmology) -> bool {
    let mut values = std::iter::zip(a.values(), b.values());
    values.all(|(a, b)| (a - b).abs() <= PARAMETER_TOLERANCE * b.abs())
}

struct Observed {
    modes: Modes,
    provenance: Provenance,
}

impl Observed {
    fn read(config: &DataConfig, address: &FieldAddress) -> Result<Self> {
        let (field, provenance) =
            read_field(address, Role::Observation, BoxRule::or(config.box_size))?;
        ensure!(
            field.box_size().matches(BoxSize::QUIJOTE),
            "{address}: its box is {}, and Quijote's is {}",
            field.box_size(),
            BoxSize::QUIJOTE
        );
        ensure!(
            field.grid() == config.grid,
            "{address}: the field's grid is {}³, but {}³ is needed",
            field.grid(),
            config.grid
        );
        let lattice = Lattice::on_host(field.grid(), BoxSize::QUIJOTE);
        Ok(Self {
            modes: lattice.grid(&field).modes(),
            provenance: provenance.or_named(address, Role::Observation),
        })
    }

    fn against(&self, run: QuijoteRun, config: &DataConfig) -> Result<Agreement> {
        let lattice = self.modes.lattice();
        let spectrum = LinearSpectrum::new(run.cosmology, None)?;
        let history = GrowthHistory::new(run.cosmology.omega_m);
        let growth = history.at_scale_factor(1.0 / (1.0 + config.redshift));

        // A scheme that is not known yet is CIC or PCS, and TSC lies between them.
        let scheme = config.mas.or(self.provenance.scheme).unwrap_or(Scheme::Tsc);
        let mut gain = lattice.window(scheme) * growth.d as f32;
        let effects = config.declared_effects().or(self.provenance.effects);
        if effects.is_some_and(|effects| effects.redshift_space) {
            let along_z = lattice.along_frequency(2, |n| (n * n) as f32);
            let mu_squared = along_z / lattice.norm_squared().max(1.0);
            gain = gain * (1.0 + mu_squared * growth.rate as f32);
        }
        let linear = linear_density_on_grid(lattice, &spectrum, Phases::of_quijote(run)) * gain;

        let count = lattice.multiplicity();
        let sums = Shells::single(1..REACH_SQUARED).sums([
            &(self.modes.power() * &count),
            &(linear.power() * &count),
            &(self.modes.cross(&linear) * &count),
            &count,
        ])?;
        let [power, linear_power, cross, modes] = sums.map(|by_shell| by_shell[0]);
        let amplitude = cross / linear_power;
        let unexplained = (power - amplitude * cross).max(0.0);
        Ok(Agreement {
            correlation: cross / (power * linear_power).sqrt().max(f64::MIN_POSITIVE),
            amplitude,
            amplitude_error: (unexplained / (modes * linear_power)).sqrt(),
        })
    }
}
