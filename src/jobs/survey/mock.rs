//! Writes a set of mock surveys.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::define::{Defined, Definition, Selector, describe};
use crate::datasets::survey::{
    Catalogue, SIMULATION, SnapshotParticles, read_haloes, survey_attributes, write_mock,
};
use crate::gravity::Resolution;
use crate::grid::{BoxSize, mean_of};
use crate::io::Attribute;
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, first_difference};
use crate::io::snapshot::{Request, Snapshot};
use crate::mocks::{
    BiasModel, Epoch, Fibres, Haloes, LuminosityFunction, Recipe, Schechter, flux_limited, shells,
};
use crate::observe::survey::{Observed, Survey};
use crate::runtime::memory::Limit;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::runtime::ranks::{self, Part};

/// The DarkAI paper's, in the z band.
const FLUX_LIMIT: f64 = 19.0;
const DEFAULT_BIAS: f64 = 1.34;
const BYTES_PER_GALAXY: f64 = 130.0;
const BYTES_PER_CELL: f64 = 80.0;
/// Of a simulation's box across the survey's.
const MAX_COPIES: f64 = 8.0;

pub struct MockSet {
    pub definition: Definition,
    /// Galaxies and any randoms, whose footprint and n(z) the mocks are to have.
    pub like: Vec<Catalogue>,
    pub source: Source,
    pub galaxies: GalaxyModel,
    /// The numbers of the mocks.
    pub ids: std::ops::Range<usize>,
    pub seed: u64,
}

/// With no files, each mock has a simulation of its own.
#[derive(Debug)]
pub struct Source {
    /// One of each for an epoch, as far as they are given.
    pub snapshots: Vec<PathBuf>,
    pub haloes: Vec<PathBuf>,
    pub redshifts: Vec<f64>,
    pub box_size: Option<BoxSize>,
    pub particles: Option<usize>,
    pub steps: usize,
}

#[derive(Debug, serde::Serialize)]
pub struct GalaxyModel {
    pub flux_limit: Option<f64>,
    pub schechter: Schechter,
    /// σ of log₁₀ L at a halo's mass.
    pub scatter: f64,
    pub bias: Option<f64>,
    pub satellites: f64,
    pub dispersion: f64,
    pub fibre_completeness: Option<f64>,
    pub nearest_neighbour: bool,
}

/// A user's files for one epoch.
struct Loaded {
    redshift: f64,
    box_size: BoxSize,
    particles: Option<SnapshotParticles>,
    haloes: Option<Haloes>,
}

impl MockSet {
    /// Writes `<id>.h5` for each. A mock that is already there with the same settings is kept, so an interrupted set
    /// can be finished.
    pub fn write(
        &self,
        folder: &Path,
        overwrite: bool,
        part: Part,
        progress: &dyn Progress,
    ) -> Result<Survey> {
        let own = part.of_this_rank();
        let ids = Vec::from_iter(self.ids.clone().filter(|id| own.has(id - self.ids.start)));
        ranks::apart(|| self.write_mocks(&ids, folder, overwrite, progress))
    }

    /// The other parts' mocks are checked too, so that no part adds to another set.
    fn write_mocks(
        &self,
        ids: &[usize],
        folder: &Path,
        overwrite: bool,
        progress: &dyn Progress,
    ) -> Result<Survey> {
        let (model, luminosities) = (
            &self.galaxies,
            LuminosityFunction::new(self.galaxies.schechter),
        );
        Output::new(&folder.join(format!("{}.h5", self.ids.start)), true).check()?;
        let loaded = self.load(&luminosities, progress)?;
        let epochs: Vec<Epoch> = loaded.iter().map(Loaded::epoch).collect();
        let has_counts = self.definition.like.is_some()
            || self.definition.counts.is_some()
            || !self.like.is_empty();
        let flux_limit = model.flux_limit.or((!has_counts).then_some(FLUX_LIMIT));
        let by_flux = flux_limit.map(|limit| {
            let (luminosities, epochs) = (&luminosities, &epochs);
            move |reach, distances: &_| flux_limited(limit, luminosities, epochs, reach, distances)
        });
        let selector = by_flux.as_ref().map(|selector| selector as Selector);
        let Defined {
            survey,
            tiles,
            bins,
        } = self
            .definition
            .resolve(&Vec::from_iter(&self.like), selector, progress)?;
        progress.note(&format!("survey: {}", describe(&survey)));
        let resolution = self.check(
            &survey,
            &loaded,
            flux_limit.map(|limit| (limit, &luminosities)),
            progress,
        )?;

        let bins = if model.bias.is_some() {
            Vec::new()
        } else {
            bins
        };
        let (satellites, dispersion) = (model.satellites, model.dispersion);
        let bias = BiasModel {
            bias: model.bias.unwrap_or(DEFAULT_BIAS),
            bins,
            satellites,
            dispersion,
        };
        let fibres = model
            .fibre_completeness
            .map(|completeness| Fibres::new(tiles, completeness, model.nearest_neighbour));
        let recipe = Recipe {
            survey: &survey,
            flux_limit,
            luminosities: &luminosities,
            bias: &bias,
            fibres: fibres.as_ref(),
        };
        let settings = |id| self.settings(id, &recipe, resolution, &loaded);
        let mut missing = Vec::new();
        for (id, path) in self
            .ids
            .clone()
            .map(|id| (id, folder.join(format!("{id}.h5"))))
        {
            if overwrite || !path.exists() {
                missing.extend(ids.contains(&id).then_some((id, path)));
            } else if let Some(name) = first_difference(&path, &settings(id)?)? {
                bail!(
                    "{}: this was made with another {name}; choose another folder, or pass --overwrite",
                    path.display()
                );
            }
        }

        let expected = survey.expected_counts();
        let cut_off = 1.0
            - mean_of(&expected, |count| count) * expected.len() as f64
                / survey.expected_galaxies();
        if cut_off > 2e-3 && (self.definition.box_size.is_some() || self.definition.like.is_some())
        {
            progress.note(&format!(
                "the box cuts off {:.1}% of the galaxies; one that is fitted to the survey would hold them all",
                100.0 * cut_off
            ));
        }
        progress.begin("making mocks", ids.len() - missing.len(), ids.len());
        for (id, path) in missing {
            let stream = Stream::new(self.seed).named("mock").at(id as u64);
            let mock = resolution.map_or_else(
                || recipe.observe(&epochs, stream),
                |resolution| recipe.simulate(resolution, stream),
            )?;
            let (counts, used, _) = survey.assign(&Vec::from_iter(
                mock.galaxies.iter().map(|galaxy| galaxy.seen),
            ));
            let settings = [
                settings(id)?,
                vec![("galaxies", Attribute::Count(used as u64))],
            ]
            .concat();
            write_mock(
                Output::new(&path, overwrite),
                &Observed::new(&survey, counts, expected.clone())?,
                &mock,
                &settings,
            )?;
            progress.advance(1);
        }
        Ok(survey)
    }

    /// In order of redshift.
    fn load(
        &self,
        luminosities: &LuminosityFunction,
        progress: &dyn Progress,
    ) -> Result<Vec<Loaded>> {
        let Source {
            snapshots,
            haloes,
            redshifts,
            box_size,
            ..
        } = &self.source;
        let count = snapshots.len().max(haloes.len());
        ensure!(
            [snapshots.len(), haloes.len(), redshifts.len()]
                .iter()
                .all(|given| [0, count].contains(given)),
            "--haloes, --snapshot and --redshift go together, one of each for an epoch"
        );
        let load = |epoch: usize| {
            let box_rule = BoxRule {
                stated: *box_size,
                fallback: None,
            };
            let request = Request {
                box_rule,
                redshift: redshifts.get(epoch).copied(),
                ..Request::default()
            };
            let snapshot = snapshots
                .get(epoch)
                .map(|path| Snapshot::open(path, &request))
                .transpose()?;
            ensure!(
                snapshot.iter().all(|own| own.min_halo_mass.is_none()),
                "--snapshot is for particles; give haloes as --haloes"
            );
            let known = snapshot
                .as_ref()
                .map(|own| (own.redshift, own.box_size))
                .or(request.redshift.zip(*box_size));
            let (redshift, box_size) = known.context(
                "--haloes needs its --snapshot, or else --redshift and --simulation-box",
            )?;
            let stream = Stream::new(self.seed).named("scatter").at(epoch as u64);
            let light = |haloes| {
                Haloes::new(
                    haloes,
                    box_size,
                    luminosities,
                    self.galaxies.scatter,
                    stream,
                )
            };
            let haloes = haloes
                .get(epoch)
                .map(|path| read_haloes(path, box_size, redshift, progress).map(light))
                .transpose()?;
            Ok(Loaded {
                redshift,
                box_size,
                particles: snapshot.map(SnapshotParticles),
                haloes,
            })
        };
        let mut loaded = (0..count).map(load).collect::<Result<Vec<_>>>()?;
        loaded.sort_by(|a, b| a.redshift.total_cmp(&b.redshift));
        ensure!(
            loaded
                .iter()
                .all(|own| own.box_size.matches(loaded[0].box_size)),
            "the snapshots differ in their box"
        );
        ensure!(
            loaded.iter().all(|own| own.redshift < 5.0),
            "a snapshot is from before z = 5, where there is no survey"
        );
        if snapshots.is_empty() && count > 0 {
            progress.note(
                "without --snapshot these mocks have no true fields, so no model can train on them",
            );
        }
        Ok(loaded)
    }

    /// That the source can supply this survey. Returns our simulator's resolution, if it is to run.
    fn check(
        &self,
        survey: &Survey,
        loaded: &[Loaded],
        flux: Option<(f64, &LuminosityFunction)>,
        progress: &dyn Progress,
    ) -> Result<Option<Resolution>> {
        let (frame, galaxies, distances) = (
            &survey.frame,
            survey.expected_galaxies(),
            survey.distances(),
        );
        let bytes = galaxies * BYTES_PER_GALAXY + frame.cells() as f64 * BYTES_PER_CELL;
        Limit::of_host().check(
            bytes,
            &format!("a mock of {galaxies:.2e} galaxies"),
            "lower --grid, or select fewer",
        )?;
        let box_size = loaded
            .first()
            .map(|own| own.box_size)
            .or(self.source.box_size)
            .unwrap_or(frame.box_size);
        ensure!(
            frame.box_size.mpc_per_h() <= MAX_COPIES * box_size.mpc_per_h(),
            "the survey's box is {}, more than {MAX_COPIES} times the simulation's {box_size}",
            frame.box_size
        );
        let ([from, to], epochs) = (
            survey.redshifts(),
            Vec::from_iter(loaded.iter().map(Loaded::epoch)),
        );
        if !loaded.is_empty()
            && loaded
                .iter()
                .all(|own| !(from - 0.2..to + 0.2).contains(&own.redshift))
        {
            progress.note(&format!(
                "warning: no epoch is near the survey's redshifts of {from:.2} to {to:.2}"
            ));
        }
        for (own, shell) in loaded.iter().zip(shells(&epochs, &distances)) {
            if let Some(omega_m) = own
                .particles
                .as_ref()
                .and_then(|particles| particles.0.omega_m)
            {
                let assumed = survey.cosmology.omega_m;
                ensure!(
                    (omega_m - assumed).abs() < 0.005,
                    "the snapshot's Omega0 is {omega_m}, but the survey's is {assumed}; set --omega-m"
                );
            }
            let Some(available) = own.haloes.as_ref().map(Haloes::density) else {
                continue;
            };
            let selection = flux
                .map(|(limit, function)| {
                    flux_limited(limit, function, &[], survey.selection.reach, &distances)
                })
                .transpose()?;
            let wanted = selection
                .as_ref()
                .unwrap_or(&survey.selection)
                .most_within(shell);
            let shortage = format!(
                "the haloes number {available:.2e} (h/Mpc)³, but the survey has up to {wanted:.2e}"
            );
            ensure!(
                wanted <= available || flux.is_some(),
                "{shortage}; raise the start of --z-range, or use smaller haloes"
            );
            if wanted > available {
                progress.note(&format!(
                    "{shortage}, so its faintest near galaxies are missing"
                ));
            }
        }
        let side = self
            .source
            .particles
            .unwrap_or((2 * frame.grid).clamp(64, 512));
        ensure!(
            side >= 16,
            "--particles counts one side, and must be at least 16"
        );
        loaded
            .is_empty()
            .then(|| Resolution::of_particles(side, self.source.steps, box_size))
            .transpose()
    }

    fn settings(
        &self,
        id: usize,
        recipe: &Recipe,
        resolution: Option<Resolution>,
        loaded: &[Loaded],
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let (survey, files) = (
            recipe.survey,
            [&self.source.snapshots[..], &self.source.haloes].concat(),
        );
        let files = files
            .iter()
            .map(|path| Ok(std::path::absolute(path)?.display().to_string()))
            .collect::<Result<Vec<_>>>()?;
        let (matter, simulation) = match resolution {
            Some(_) => (
                "a particle-mesh stand-in from cosmoflow",
                format!("seed {}, mock {id}", self.seed),
            ),
            None => (
                "an N-body simulation",
                simulation_folder(Path::new(&files[0]))?
                    .display()
                    .to_string(),
            ),
        };
        let galaxies = if self.source.haloes.is_empty() {
            "a stochastic bias model"
        } else {
            "abundance matching"
        };
        let tables = [survey.footprint.values(), survey.selection.values()]
            .map(|values| crc32fast::hash(bytemuck::cast_slice(values)));
        let source = serde_json::json!({
            "files": files,
            "redshifts": Vec::from_iter(loaded.iter().map(|own| own.redshift)),
            "simulator": resolution.map(|own| serde_json::json!({"particles": own.particles, "steps": own.steps, "box_size": own.box_size})),
        });
        let mut model = serde_json::to_value(&self.galaxies)?;
        model["flux_limit"] = recipe.flux_limit.into();
        let tabulated: Vec<f64> = recipe.bias.bins.iter().filter_map(|bin| bin.bias).collect();
        model["bias"] = if tabulated.is_empty() {
            recipe.bias.bias.into()
        } else {
            tabulated.into()
        };
        let own = [
            (
                "origin",
                Attribute::Text(format!("mock surveys by {galaxies}, on {matter}")),
            ),
            (SIMULATION, Attribute::Text(simulation)),
            ("seed", Attribute::Count(self.seed)),
            ("id", Attribute::Count(id as u64)),
            ("grid", Attribute::Count(survey.frame.grid as u64)),
            (
                "box_size",
                Attribute::Number(survey.frame.box_size.mpc_per_h()),
            ),
            ("footprint", Attribute::Count(tables[0].into())),
            ("selection", Attribute::Count(tables[1].into())),
            ("source", Attribute::text(source)),
            ("galaxy_model", Attribute::text(model)),
        ];
        Ok(own.into_iter().chain(survey_attributes(survey)).collect())
    }
}

/// Where all of one simulation's epochs lie, so that mocks of any of them are known to share their structure.
fn simulation_folder(file: &Path) -> Result<PathBuf> {
    let folder = file.parent().unwrap_or(file).canonicalize()?;
    let is_one_epochs = folder.file_name().is_some_and(|name| {
        ["snapdir", "groups"]
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
    });
    Ok(folder
        .parent()
        .filter(|_| is_one_epochs)
        .unwrap_or(&folder)
        .to_owned())
}

impl Loaded {
    fn epoch(&self) -> Epoch<'_> {
        let particles = self.particles.as_ref().map(|particles| particles as _);
        Epoch {
            redshift: self.redshift,
            box_size: self.box_size,
            particles,
            haloes: self.haloes.as_ref(),
        }
    }
}
