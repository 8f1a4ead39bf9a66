//! Settles a reconstruction's sizes, config and bias, and refuses what could not work.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::account::describe_bias;
use super::{Reconstruction, sizes};
use crate::compute::Compute;
use crate::config::{self, Config, DEFAULT_CACHE};
use crate::datasets::survey::SurveyFile;
use crate::gravity::{Forces, Resolution};
use crate::infer::clustering::Clustering;
use crate::io::atomic::Output;
use crate::io::in_file;
use crate::jobs::survey::define::{Catalogues, SurveyDefinition, describe};
use crate::jobs::survey::grid::{GriddedCatalogue, grid_catalogue};
use crate::model::footprint::check_training;
use crate::observe::survey::{Frame, Observed};
use crate::runtime::choice::Choice;
use crate::runtime::memory::Limit;
use crate::runtime::progress::{Progress, Silent};

const PRESET: &str = "configs/reconstruct";
/// The smoothing's σ is at most this share of the box's side.
const MOST_SMOOTHING: f64 = 0.125;

/// What is settled before the long work.
pub(super) struct Settled {
    pub gridded: GriddedCatalogue,
    pub observed: Observed,
    pub clustering: Clustering,
    pub config: Config,
    pub simulation: Resolution,
}

impl Reconstruction {
    /// Chooses the sizes, checks that they fit, writes the survey to `gridded`, and finds its bias.
    pub(super) fn settle(
        &self,
        catalogues: &Catalogues,
        mut definition: SurveyDefinition,
        gridded: &Path,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Settled> {
        let trial = definition.resolve(Some(catalogues), None, &Silent)?.survey;
        let mut grid = trial.frame.grid;
        if definition.grid.is_none() && definition.cell_size.is_none() && definition.like.is_none()
        {
            grid = sizes::default_grid(&trial);
            definition.grid = Some(grid);
        }
        let box_size = trial.frame.box_size;
        ensure!(
            self.smoothing <= MOST_SMOOTHING * box_size.mpc_per_h(),
            "{} is {} Mpc/h, which would leave nothing of a box of {box_size}",
            Choice::Smoothing,
            self.smoothing
        );
        let config = self.load_config(Some(grid))?;
        let particles = sizes::particles(&Frame {
            grid,
            ..trial.frame
        });
        check_memory(&config, particles, compute)?;

        let output = Output::new(gridded, false);
        let catalogue = grid_catalogue(catalogues, &definition, output, progress)?;
        progress.note(&format!("survey: {}", describe(&catalogue.survey)));
        let observed = SurveyFile::open(gridded)?.observed()?;
        let clustering = in_file(&catalogues.galaxies.path, || {
            self.measure_clustering(&observed)
        })?;
        progress.note(&format!(
            "bias: {}",
            describe_bias(self.bias, &clustering, &observed.survey)
        ));

        let simulation_box = sizes::simulation_box(observed.survey.frame.box_size)?;
        let mesh = Resolution::of_particles(particles, Resolution::QUICK_STEPS, simulation_box)?;
        let omega_m = observed.survey.cosmology.omega_m;
        Ok(Settled {
            gridded: catalogue,
            observed,
            clustering,
            config,
            simulation: self.resolve_haloes.applied_to(mesh, None, omega_m)?,
        })
    }

    /// Measures the galaxies' clustering, and refuses it if it gives no bias or not the user's.
    fn measure_clustering(&self, observed: &Observed) -> Result<Clustering> {
        let clustering = Clustering::measure(observed)?;
        match self.bias {
            Some(bias) if clustering.is_measured() => ensure!(
                clustering.allows(bias),
                "its clustering has {clustering}, which rules out {flag} {bias}; leave out {flag}, \
                 or give the sigma_8 that goes with it in {}",
                Choice::Cosmology,
                flag = Choice::Bias
            ),
            Some(bias) => ensure!(
                clustering.allows(bias),
                "its clustering has {clustering}, which no mocks with a bias of {bias} would; \
                 check that these are galaxies with their own redshifts, each listed once, and \
                 that the footprint is theirs"
            ),
            None => ensure!(
                clustering.is_measured(),
                "its clustering has {clustering}; check that these are galaxies with their own \
                 redshifts, each listed once. If the survey is too small or sparse to show its \
                 bias, give {}",
                Choice::Bias
            ),
        }
        Ok(clustering)
    }

    /// Loads the model's config. Without a `grid`, it has the preset's.
    pub(super) fn load_config(&self, grid: Option<usize>) -> Result<Config> {
        let mut settings = Vec::new();
        settings.extend(grid.map(|grid| format!("train.epochs={}", sizes::epochs(grid))));
        settings.extend(self.seed.map(|seed| format!("train.seed={seed}")));
        for text in &self.overrides {
            let key = text.split('=').next().unwrap_or_default().trim();
            ensure!(
                !key.eq_ignore_ascii_case("data.grid") && !key.eq_ignore_ascii_case("data.path"),
                "{} cannot change {key} here, since {} and {} settle the grid and the mocks' \
                 folder",
                Choice::Set,
                Choice::Grid,
                Choice::Out
            );
            settings.push(text.clone());
        }
        settings.extend(self.samples.map(|count| format!("sample.samples={count}")));
        settings.extend(grid.map(|grid| format!("data.grid={grid}")));

        let (mut config, _) = config::load(Path::new(PRESET), &settings)?;
        ensure!(
            !config.is_pix2pix() && config.sample.samples >= 2,
            "error bars need survey.network = \"flow\", and at least 2 samples"
        );
        let splits = config.data.split_sizes(self.mocks);
        splits.with_context(|| format!("{} is too low", Choice::Mocks))?;

        config.data.path = std::path::absolute(&self.paths.mocks)?;
        if config.data.cache == std::path::absolute(DEFAULT_CACHE)? {
            config.data.cache = std::path::absolute(&self.paths.model)?;
        }
        Ok(config)
    }
}

fn check_memory(config: &Config, particles: usize, compute: &Compute) -> Result<()> {
    let remedy = format!("lower {}, or raise {}", Choice::Grid, Choice::CellSize);
    let work = format!("a mock's simulation of {particles}³ particles");
    Limit::of_host().check(Forces::Mesh.bytes(particles), &work, &remedy)?;
    check_training(config, config.train.piece(1), compute)?;
    Ok(())
}
