//! Writes a set of mock surveys.

mod bias;
mod motions;
mod narrow;
mod recorded;
mod resolve;
mod settings;
mod source;

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use recorded::RecordedRecipe;
pub use resolve::ResolveHaloes;
use settings::Settings;
pub use source::MatterSource;
use source::Universe;

use super::define::{Catalogues, MakeSelection, ResolvedSurvey, SurveyDefinition, describe};
use super::grid::observe_catalogue;
use crate::compute::Compute;
use crate::cosmology::Distances;
use crate::datasets::survey::{BIAS_ERROR, SurveyFile, THINNED, write_mock};
use crate::grid::mean_of;
use crate::infer::clustering::Clustering;
use crate::io::Attribute;
use crate::io::atomic::Output;
use crate::io::fields::first_difference;
use crate::mocks::{Epoch, Fibres, FluxLimit, LuminosityFunction, Mock, MockMaker, Schechter};
use crate::observe::survey::{Galaxy, Observed, Survey};
use crate::runtime::choice::Choice;
use crate::runtime::memory::Limit;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;
use crate::runtime::ranks::{self, Part};
use crate::sky::Vector;

/// The DarkAI paper's faintest magnitude, in the z band.
const DEFAULT_FLUX_LIMIT: f64 = 19.0;
const BYTES_PER_GALAXY: f64 = 130.0;
const BYTES_PER_CELL: f64 = 80.0;
/// A box that the user chose is remarked on if it cuts off more than this share of the galaxies.
const NOTABLE_CUT_OFF: f64 = 2e-3;

/// A numbered set of mocks of one survey.
pub struct MockSet {
    pub definition: SurveyDefinition,
    /// A real survey, whose footprint and n(z) the mocks are to have.
    pub like: Option<Catalogues>,
    /// With this, the mocks are of a cone of the survey that fits a grid of this side.
    pub narrow_to: Option<usize>,
    pub source: MatterSource,
    pub galaxies: GalaxyModel,
    /// The numbers of the mocks.
    pub ids: Range<usize>,
    pub seed: u64,
}

/// How galaxies follow the matter, and which of them are observed. Each mock records this.
#[derive(Debug, serde::Serialize)]
pub struct GalaxyModel {
    /// The faintest apparent magnitude.
    pub flux_limit: Option<f64>,
    pub schechter: Schechter,
    /// The σ of log₁₀ L at a halo's mass.
    pub scatter: f64,
    /// The linear bias, which overrules any in a table of n(z).
    pub bias: Option<f64>,
    /// The share of galaxies that have virial motions.
    pub satellites: Option<f64>,
    /// The least σ of those motions along an axis, in km/s. If neither this nor the share is given,
    /// the motions are matched to those of any real galaxies.
    pub dispersion: Option<f64>,
    /// The share of galaxies that get a fibre, if fibres are assigned at all.
    pub fibre_completeness: Option<f64>,
    /// Whether a galaxy without a fibre gives its weight to the nearest that has one.
    pub nearest_neighbour: bool,
}

impl Default for GalaxyModel {
    fn default() -> Self {
        Self {
            flux_limit: None,
            schechter: Schechter::BRIGHT_GALAXIES,
            scatter: 0.15,
            bias: None,
            satellites: None,
            dispersion: None,
            fibre_completeness: None,
            nearest_neighbour: false,
        }
    }
}

impl MockSet {
    /// Writes `<id>.h5` in `folder` for each mock of this `part`. A mock that is already there with
    /// the same settings is kept, so an interrupted set can be finished.
    pub fn write(
        &self,
        folder: &Path,
        overwrite: bool,
        part: Part,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Survey> {
        let folder = MockFolder {
            path: folder,
            overwrite,
        };
        let part = part.of_this_rank();
        ranks::apart(|| self.write_part(folder, part, compute, progress))
    }

    fn write_part(
        &self,
        folder: MockFolder,
        part: Part,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Survey> {
        // A folder that cannot be written should show before any long work.
        Output::new(&folder.file(self.ids.start), true).check()?;

        let luminosities = LuminosityFunction::new(self.galaxies.schechter);
        let flux_limit = self.flux_limit(&luminosities);
        let scatter_stream = Stream::new(self.seed).named("scatter");
        let loaded = self.source.load(
            &luminosities,
            self.galaxies.scatter,
            scatter_stream,
            progress,
        )?;

        let resolved = self.resolve_survey(flux_limit, &loaded.epochs(), progress)?;
        let mut survey = resolved.survey;
        progress.note(&format!("survey: {}", describe(&survey)));
        let real = self.real_galaxies(&survey)?;
        if let Some(real) = &real {
            real.thin_to_same_noise(&mut survey)?;
        }
        let is_thinned = real.as_ref().is_some_and(|real| real.shot_noise.is_some());
        // Haloes bring their own bias and motions.
        let real = real.filter(|_| self.source.haloes.is_empty());
        if let Some(grid) = self.narrow_to {
            survey = narrow::narrowed(&survey, grid)?;
            progress.note(&format!("narrowed to {}", describe(&survey)));
        }
        check_memory(&survey)?;
        let universe = self
            .source
            .for_survey(loaded, &survey, flux_limit, compute, progress)?;

        let fibres = self.galaxies.fibres(resolved.tiles);
        let bias = self
            .galaxies
            .choose_bias(&resolved.bins, real.as_ref(), progress)?;
        let mut maker = MockMaker {
            survey: &survey,
            flux_limit: flux_limit.map(|limit| limit.magnitude),
            luminosities: &luminosities,
            bias: bias.model,
            fibres: fibres.as_ref(),
        };
        if let Some(mut real) = real {
            if self.narrow_to.is_some() {
                real = real.within(&survey.footprint)?;
            }
            self.match_motions(&mut maker, &universe, &real, progress)?;
        }
        let mut settings = Settings::new(self, &maker, &universe)?;
        settings.add(BIAS_ERROR, Attribute::Number(bias.error));
        settings.add(THINNED, Attribute::Count(is_thinned.into()));
        self.write_missing(&maker, &universe, &settings, folder, part, progress)?;
        Ok(survey)
    }

    /// Scales the virial motions to those of the `real` galaxies, unless the user has set them.
    fn match_motions(
        &self,
        maker: &mut MockMaker,
        universe: &Universe,
        real: &Observed,
        progress: &dyn Progress,
    ) -> Result<()> {
        let GalaxyModel {
            satellites,
            dispersion,
            ..
        } = self.galaxies;
        let is_free = satellites.is_none() && dispersion.is_none();
        if !is_free || !Clustering::measure(real)?.is_measured() {
            return Ok(());
        }
        maker.bias.virial_scales = motions::virial_scales(maker, universe, real, progress)?;
        if let [near, far] = maker.bias.virial_scales[..] {
            progress.note(&format!(
                "the catalogue's fingers of God need {:.2} times the usual virial motions nearby, \
                 and {:.2} times further out",
                near.factor, far.factor
            ));
        }
        Ok(())
    }

    /// Gives the galaxies that the mocks are to be like, if there are any.
    fn real_galaxies(&self, survey: &Survey) -> Result<Option<Observed>> {
        if let Some(catalogues) = &self.like {
            let (observed, _) = observe_catalogue(survey.clone(), catalogues, &Silent)?;
            return Ok(Some(observed));
        }
        let Some(path) = &self.definition.like else {
            return Ok(None);
        };
        let file = SurveyFile::open(path)?;
        let mut observed = file.observed()?;
        // A mock's weights come from its fibres, and the new mocks get their own.
        if file.is_mock() {
            observed.shot_noise = None;
        }
        Ok(Some(observed))
    }

    /// Returns the flux limit that the user gave, or the default if nothing else sets the n(z).
    fn flux_limit<'a>(&self, luminosities: &'a LuminosityFunction) -> Option<FluxLimit<'a>> {
        let has_counts = self.definition.like.is_some()
            || self.definition.counts.is_some()
            || self.like.is_some();
        let magnitude = match self.galaxies.flux_limit {
            Some(magnitude) => magnitude,
            None if has_counts => return None,
            None => DEFAULT_FLUX_LIMIT,
        };
        Some(FluxLimit {
            magnitude,
            luminosities,
        })
    }

    fn resolve_survey(
        &self,
        flux_limit: Option<FluxLimit>,
        epochs: &[Epoch],
        progress: &dyn Progress,
    ) -> Result<ResolvedSurvey> {
        let catalogues = self.like.as_ref();
        let Some(flux_limit) = flux_limit else {
            return self.definition.resolve(catalogues, None, progress);
        };
        let by_flux: MakeSelection =
            &|reach, distances: &Distances| flux_limit.selection(epochs, reach, distances);
        self.definition.resolve(catalogues, Some(by_flux), progress)
    }

    /// Makes and writes those mocks of `part` that the folder lacks.
    fn write_missing(
        &self,
        maker: &MockMaker,
        universe: &Universe,
        settings: &Settings,
        folder: MockFolder,
        part: Part,
        progress: &dyn Progress,
    ) -> Result<()> {
        let survey = maker.survey;
        let is_own = |id: &usize| part.has(id - self.ids.start);
        // The other parts' mocks are checked too, so that no part adds to another set.
        let mut missing = folder.missing(self.ids.clone(), settings)?;
        missing.retain(is_own);

        let expected = survey.expected_counts();
        self.note_cut_off(survey, &expected, progress);

        let total = self.ids.clone().filter(is_own).count();
        progress.begin("making mocks", total - missing.len(), total);
        for id in missing {
            let stream = Stream::new(self.seed).named("mock").at(id as u64);
            let mock = universe.make(maker, stream)?;
            let (observed, used) = observe_mock(survey, &mock, expected.clone(), stream)?;

            let mut attributes = settings.of_mock(id);
            attributes.push(("galaxies", Attribute::Count(used as u64)));
            let path = folder.file(id);
            write_mock(
                Output::new(&path, folder.overwrite),
                &observed,
                &mock,
                &survey.selection,
                &attributes,
            )?;
            progress.advance(1);
        }
        Ok(())
    }

    /// Says if a box that was not fitted to this survey loses some of its galaxies.
    fn note_cut_off(&self, survey: &Survey, expected: &[f32], progress: &dyn Progress) {
        let in_box = mean_of(expected, |count| count) * expected.len() as f64;
        let cut_off = 1.0 - in_box / survey.expected_galaxies();
        let is_box_given = self.definition.box_size.is_some() || self.definition.like.is_some();
        if is_box_given && cut_off > NOTABLE_CUT_OFF {
            progress.note(&format!(
                "the box cuts off {:.1}% of the galaxies; \
                 one that is fitted to the survey would hold them all",
                100.0 * cut_off
            ));
        }
    }
}

/// Treats a mock's galaxies as the real ones were treated, and counts those that are on the grid.
fn observe_mock(
    survey: &Survey,
    mock: &Mock,
    expected: Vec<f32>,
    stream: Stream,
) -> Result<(Observed, usize)> {
    let seen: Vec<Galaxy> = mock.galaxies.iter().map(|galaxy| galaxy.seen).collect();
    let assigned = survey.assign(&seen);
    let mut observed = Observed::new(survey, assigned.counts, expected)?;
    observed.measure_shot_noise(&seen)?;

    if survey.selection.source.is_measured() {
        let selection = survey.selection.as_measured(
            &survey.sightings(&seen),
            survey.footprint.solid_angle(),
            stream.named("selection"),
        )?;
        observed = observed.with_selection(selection)?;
    }
    Ok((observed, assigned.used))
}

impl GalaxyModel {
    fn fibres(&self, tiles: Option<Vec<Vector>>) -> Option<Fibres> {
        let completeness = self.fibre_completeness?;
        Some(Fibres::new(tiles, completeness, self.nearest_neighbour))
    }
}

/// The folder that a set goes in.
#[derive(Clone, Copy)]
struct MockFolder<'a> {
    path: &'a Path,
    /// Whether to replace the mocks that are there.
    overwrite: bool,
}

impl MockFolder<'_> {
    fn file(self, id: usize) -> PathBuf {
        self.path.join(format!("{id}.h5"))
    }

    /// Lists the mocks that have to be made, and checks that the others have these settings.
    fn missing(self, ids: Range<usize>, settings: &Settings) -> Result<Vec<usize>> {
        let mut missing = Vec::new();
        for id in ids {
            let path = self.file(id);
            if self.overwrite || !path.exists() {
                missing.push(id);
            } else if let Some(setting) = first_difference(&path, &settings.of_mock(id))? {
                bail!(
                    "{}: this was made with another {setting}; choose another folder, or pass {}",
                    path.display(),
                    Choice::Overwrite
                );
            }
        }
        Ok(missing)
    }
}

fn check_memory(survey: &Survey) -> Result<()> {
    let galaxies = survey.expected_galaxies();
    let bytes = galaxies * BYTES_PER_GALAXY + survey.frame.cells() as f64 * BYTES_PER_CELL;
    Limit::of_host().check(
        bytes,
        &format!("a mock of {galaxies:.2e} galaxies"),
        &format!("lower {}, or select fewer", Choice::Grid),
    )
}
