//! Loads the simulation that mocks are made from, and checks that it can supply their survey.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use burn::tensor::Device;

use super::ResolveHaloes;
use crate::compute::Compute;
use crate::cosmology::Cosmology;
use crate::datasets::halo_catalogue::HaloCatalogue;
use crate::datasets::survey::{SnapshotParticles, read_haloes};
use crate::gravity::{Forces, PhaseSpace, Resolution};
use crate::grid::BoxSize;
use crate::io::fields::BoxRule;
use crate::io::snapshot::{Request, Snapshot};
use crate::mocks::{
    Epoch, FluxLimit, Haloes, LuminosityFunction, Mock, MockMaker, ParticleSource, epoch_shells,
    with_subhaloes,
};
use crate::observe::survey::Survey;
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// No more copies of a simulation's box than this may lie across the survey's.
const MAX_COPIES: f64 = 8.0;
const MAX_REDSHIFT: f64 = 5.0;
/// An epoch is near a survey if it is within this much of the survey's redshifts.
const NEAR_IN_REDSHIFT: f64 = 0.2;
/// A snapshot and a catalogue are of one moment if their redshifts are this close.
const REDSHIFT_TOLERANCE: f64 = 0.01;
const OMEGA_M_TOLERANCE: f64 = 0.005;

const MIN_PARTICLES_A_SIDE: usize = 16;
const MIN_DEFAULT_PARTICLES_A_SIDE: usize = 64;
const MAX_DEFAULT_PARTICLES_A_SIDE: usize = 512;

/// Where the mocks' matter comes from. With no files, each mock has a simulation of its own.
///
/// Each list is empty, or has one entry for each epoch.
#[derive(Debug)]
pub struct MatterSource {
    pub snapshots: Vec<PathBuf>,
    pub haloes: Vec<PathBuf>,
    pub redshifts: Vec<f64>,
    /// The simulation's box, where no snapshot gives it.
    pub box_size: Option<BoxSize>,
    /// The particles along a side of our own simulation.
    pub particles: Option<usize>,
    /// The time steps of our own simulation.
    pub steps: Option<usize>,
    pub resolve_haloes: ResolveHaloes,
}

/// The simulation that a set of mocks is made from.
pub(super) enum Universe {
    /// Our simulator runs anew for each mock, on this device.
    Own(Resolution, Device),
    /// Each mock looks at the user's simulation from another place.
    Loaded(LoadedEpochs),
}

impl Universe {
    pub fn forms_haloes(&self) -> bool {
        matches!(self, Self::Own(resolution, _) if resolution.forces == Forces::Sharp)
    }

    pub fn make(&self, maker: &MockMaker, stream: Stream) -> Result<Mock> {
        match self {
            Self::Own(resolution, device) => maker.simulate_on(device, *resolution, stream),
            Self::Loaded(loaded) => maker.observe(&loaded.epochs(), stream),
        }
    }
}

/// A user's files for each epoch, in order of redshift.
pub(super) struct LoadedEpochs(Vec<LoadedEpoch>);

struct LoadedEpoch {
    redshift: f64,
    box_size: BoxSize,
    particles: Option<SnapshotParticles>,
    haloes: Option<Haloes>,
    /// The simulation's Ω_m, if a file records it.
    omega_m: Option<f64>,
}

impl MatterSource {
    /// Returns the cosmology of the haloes, if they are in a catalogue of our own.
    pub fn recorded_cosmology(&self) -> Result<Option<Cosmology>> {
        let ours = self.haloes.iter().find(|path| HaloCatalogue::is_at(path));
        ours.map(|path| HaloCatalogue::cosmology_of(path))
            .transpose()
    }

    /// Opens the snapshots, reads the haloes, and gives each halo a galaxy. `scatter` is the σ of
    /// log₁₀ L at a halo's mass, and is drawn from `stream`.
    pub(super) fn load(
        &self,
        luminosities: &LuminosityFunction,
        scatter: f64,
        stream: Stream,
        progress: &dyn Progress,
    ) -> Result<LoadedEpochs> {
        let mut epochs = Vec::new();
        for index in 0..self.count_epochs()? {
            let path = self.haloes.get(index);
            let ours = path.filter(|path| HaloCatalogue::is_at(path));
            let ours = ours.map(|path| HaloCatalogue::read(path)).transpose()?;
            let mut epoch = self.open_epoch(index, ours.as_ref(), progress)?;
            if let Some(path) = path {
                let box_size = epoch.box_size;
                let stream = stream.at(index as u64);
                let (haloes, masses) = match &ours {
                    Some(catalogue) => epoch.add_subhaloes(catalogue, path, stream, progress)?,
                    None => read_haloes(path, box_size, epoch.redshift, progress)?,
                };
                let haloes = Haloes::new(haloes, &masses, box_size, luminosities, scatter, stream);
                epoch.haloes = Some(haloes);
            }
            epochs.push(epoch);
        }
        epochs.sort_by(|a, b| a.redshift.total_cmp(&b.redshift));

        for epoch in &epochs {
            ensure!(
                epoch.box_size.matches(epochs[0].box_size),
                "the snapshots differ in their box size; all epochs must have the same box"
            );
            ensure!(
                epoch.redshift < MAX_REDSHIFT,
                "a snapshot is from before z = {MAX_REDSHIFT}, where there is no survey; give \
                 snapshots near the survey's redshifts"
            );
        }
        if self.snapshots.is_empty() && !epochs.is_empty() {
            progress.note(&format!(
                "without {} these mocks have no true fields, so no model can train on them",
                Choice::Snapshot
            ));
        }
        Ok(LoadedEpochs(epochs))
    }

    fn count_epochs(&self) -> Result<usize> {
        let count = self.snapshots.len().max(self.haloes.len());
        let fits = |given: usize| given == 0 || given == count;
        ensure!(
            fits(self.snapshots.len()) && fits(self.haloes.len()) && fits(self.redshifts.len()),
            "{}, {} and {} go together; give each one that you use once for every epoch",
            Choice::Haloes,
            Choice::Snapshot,
            Choice::Redshift
        );
        Ok(count)
    }

    /// Settles an epoch's redshift and box, and opens its snapshot if it has one. A `catalogue`
    /// of our own records both.
    fn open_epoch(
        &self,
        index: usize,
        catalogue: Option<&HaloCatalogue>,
        progress: &dyn Progress,
    ) -> Result<LoadedEpoch> {
        let redshift = self.redshifts.get(index).copied();
        let recorded_omega_m = catalogue.map(|own| own.cosmology.omega_m);
        let Some(path) = self.snapshots.get(index) else {
            let redshift = redshift.or(catalogue.map(|own| own.redshift));
            let box_size = self.box_size.or(catalogue.map(|own| own.box_size));
            let (Some(redshift), Some(box_size)) = (redshift, box_size) else {
                bail!(
                    "{} needs its {}, or else {} and {}; our own catalogues, named \
                     NUMBER.haloes.h5, need neither",
                    Choice::Haloes,
                    Choice::Snapshot,
                    Choice::Redshift,
                    Choice::SimulationBox
                );
            };
            return Ok(LoadedEpoch {
                redshift,
                box_size,
                particles: None,
                haloes: None,
                omega_m: recorded_omega_m,
            });
        };

        let request = Request {
            box_rule: BoxRule {
                stated: self.box_size,
                fallback: None,
            },
            redshift,
            ..Request::default()
        };
        let snapshot = Snapshot::open(path, &request)?;
        snapshot.tell(path, progress);
        ensure!(
            snapshot.min_halo_mass.is_none(),
            "{} is for particles; give haloes as {}",
            Choice::Snapshot,
            Choice::Haloes
        );
        Ok(LoadedEpoch {
            redshift: snapshot.redshift,
            box_size: snapshot.box_size,
            omega_m: snapshot.omega_m.or(recorded_omega_m),
            particles: Some(SnapshotParticles(snapshot)),
            haloes: None,
        })
    }

    /// Checks that the `loaded` epochs can supply this survey, or sets up our own simulator if
    /// there are none.
    pub(super) fn for_survey(
        &self,
        loaded: LoadedEpochs,
        survey: &Survey,
        flux_limit: Option<FluxLimit>,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Universe> {
        let Some(first) = loaded.0.first() else {
            let resolution = self.resolution(survey)?;
            progress.note(
                &self
                    .resolve_haloes
                    .explain(resolution, survey.cosmology.omega_m),
            );
            let device = resolution.announced_device(compute, progress);
            return Ok(Universe::Own(resolution, device));
        };
        check_copies(survey, first.box_size)?;
        loaded.check(survey, flux_limit, progress)?;
        Ok(Universe::Loaded(loaded))
    }

    fn resolution(&self, survey: &Survey) -> Result<Resolution> {
        let box_size = self.box_size.unwrap_or(survey.frame.box_size);
        check_copies(survey, box_size)?;

        let side = self
            .particles
            .unwrap_or(default_particles(survey.frame.grid));
        ensure!(
            side >= MIN_PARTICLES_A_SIDE,
            "{} counts one side, and must be at least {MIN_PARTICLES_A_SIDE}",
            Choice::Particles
        );
        let steps = self.steps.unwrap_or(Resolution::QUICK_STEPS);
        let mesh = Resolution::of_particles(side, steps, box_size)?;
        self.resolve_haloes
            .applied_to(mesh, self.steps, survey.cosmology.omega_m)
    }
}

impl LoadedEpochs {
    pub fn epochs(&self) -> Vec<Epoch<'_>> {
        self.0.iter().map(LoadedEpoch::epoch).collect()
    }

    pub fn redshifts(&self) -> Vec<f64> {
        self.0.iter().map(|epoch| epoch.redshift).collect()
    }

    fn check(
        &self,
        survey: &Survey,
        flux_limit: Option<FluxLimit>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let [from, to] = survey.redshifts();
        let near_survey = from - NEAR_IN_REDSHIFT..to + NEAR_IN_REDSHIFT;
        if !self.redshifts().iter().any(|z| near_survey.contains(z)) {
            progress.note(&format!(
                "warning: no epoch is near the survey's redshifts of {from:.2} to {to:.2}"
            ));
        }

        let shells = epoch_shells(&self.epochs(), &survey.distances());
        for (epoch, shell) in self.0.iter().zip(shells) {
            if let Some(omega_m) = epoch.omega_m {
                check_omega_m(omega_m, survey)?;
            }
            if let Some(haloes) = &epoch.haloes {
                check_halo_density(haloes, shell, survey, flux_limit, progress)?;
            }
        }
        Ok(())
    }
}

impl LoadedEpoch {
    fn epoch(&self) -> Epoch<'_> {
        let particles = self.particles.as_ref();
        Epoch {
            redshift: self.redshift,
            box_size: self.box_size,
            particles: particles.map(|particles| particles as &dyn ParticleSource),
            haloes: self.haloes.as_ref(),
            resolved: None,
        }
    }

    /// Checks that a `catalogue` of our own is of this epoch, and lists its haloes and their masses
    /// with the subhaloes that it lacks.
    fn add_subhaloes(
        &self,
        catalogue: &HaloCatalogue,
        path: &Path,
        stream: Stream,
        progress: &dyn Progress,
    ) -> Result<(PhaseSpace, Vec<f32>)> {
        let HaloCatalogue {
            box_size,
            redshift,
            least_mass,
            ..
        } = *catalogue;
        ensure!(
            box_size.matches(self.box_size)
                && (redshift - self.redshift).abs() < REDSHIFT_TOLERANCE,
            "{}: it records a box of {box_size} at z = {redshift}, not of {} at z = {}; leave out \
             {}, {} and any {} of another epoch",
            path.display(),
            self.box_size,
            self.redshift,
            Choice::SimulationBox,
            Choice::Redshift,
            Choice::Snapshot
        );
        let hosts = &catalogue.haloes;
        let (all, masses) = with_subhaloes(hosts, least_mass, box_size, stream.named("subhaloes"));
        progress.note(&format!(
            "{}: {} haloes, which are given {} subhaloes that move at their hosts' dispersions",
            path.display(),
            hosts.len(),
            masses.len() - hosts.len()
        ));
        Ok((all, masses))
    }
}

/// Gives the particles along a side of our own simulation, for a survey of this `grid`.
pub(super) fn default_particles(grid: usize) -> usize {
    (2 * grid).clamp(MIN_DEFAULT_PARTICLES_A_SIDE, MAX_DEFAULT_PARTICLES_A_SIDE)
}

fn check_copies(survey: &Survey, simulation_box: BoxSize) -> Result<()> {
    let survey_box = survey.frame.box_size;
    ensure!(
        survey_box.mpc_per_h() <= MAX_COPIES * simulation_box.mpc_per_h(),
        "the survey's box is {survey_box}, more than {MAX_COPIES} times the simulation's \
         {simulation_box}; narrow {}, or take a larger simulation",
        Choice::ZRange
    );
    Ok(())
}

fn check_omega_m(omega_m: f64, survey: &Survey) -> Result<()> {
    let assumed = survey.cosmology.omega_m;
    ensure!(
        (omega_m - assumed).abs() < OMEGA_M_TOLERANCE,
        "the simulation's Omega0 is {omega_m}, but the survey's is {assumed}; pass {} {omega_m}",
        Choice::OmegaM
    );
    Ok(())
}

/// Checks that there are haloes enough for the galaxies at the distances of `shell`. A flux-limited
/// survey can do without its faintest ones, so it only gets a note.
fn check_halo_density(
    haloes: &Haloes,
    shell: Range<f64>,
    survey: &Survey,
    flux_limit: Option<FluxLimit>,
    progress: &dyn Progress,
) -> Result<()> {
    let available = haloes.density();
    // The survey's own selection stops at the haloes that there are, so it would never show.
    let complete = match flux_limit {
        Some(limit) => limit.selection(&[], survey.selection.reach, &survey.distances())?,
        None => survey.selection.clone(),
    };
    let wanted = complete.most_within(shell);
    if wanted <= available {
        return Ok(());
    }

    let shortage = format!(
        "the haloes number {available:.2e} (h/Mpc)³, but the survey has up to {wanted:.2e}"
    );
    ensure!(
        flux_limit.is_some(),
        "{shortage}; raise the start of {}, or use smaller haloes",
        Choice::ZRange
    );
    let kept = survey.selection.galaxies_per_steradian() / complete.galaxies_per_steradian();
    progress.note(&format!(
        "{shortage}, so the mocks keep only the brightest {:.1}% of its galaxies, and are limited \
         by volume where the haloes run out; a brighter flux limit loses fewer",
        100.0 * kept
    ));
    Ok(())
}
