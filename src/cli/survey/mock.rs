//! `cosmoflow survey mock`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;

use super::options::{SurveyArgs, trainable_grid};
use crate::cli::options::{PartArgs, box_size, count_up_to, note_seed, number_within, one_of};
use crate::compute::{Compute, DeviceChoice, Precision};
use crate::grid::BoxSize;
use crate::io::columns::split_address;
use crate::io::inputs::Inputs;
use crate::jobs::survey::define::describe;
use crate::jobs::survey::mock::{GalaxyModel, MatterSource, MockSet, ResolveHaloes};
use crate::mocks::Schechter;
use crate::runtime::progress::Progress;

/// Make mock galaxy catalogues on a light cone, each with its true dark matter fields. Repeat the
/// command to resume a killed job
#[derive(clap::Args)]
#[command(after_help = "Example:
  cosmoflow survey mock --like survey.h5 --count 20 --out data/mocks")]
pub struct Args {
    /// The folder to write the mocks to, as 0.h5, 1.h5 and so on
    #[arg(long)]
    out: PathBuf,
    /// The number of mocks to make
    #[arg(long, default_value_t = 1, value_parser = count_up_to(100_000))]
    count: usize,
    /// The number of the first mock, so that several jobs can fill one folder
    #[arg(long, default_value_t = 0)]
    first: u32,
    /// The random seed. The same seed gives the same universes, so use another for a separate test
    /// set
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Make smaller mocks, of a cone of the survey that fits in this many cells along a side. A
    /// model trained on them can still sample the whole survey
    #[arg(long, value_name = "GRID", value_parser = trainable_grid)]
    narrow_to: Option<usize>,
    /// Replace mocks that are already there
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    part: PartArgs,
    /// Where to simulate: auto, cpu, cuda, cuda:N, wgpu or wgpu:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    survey: SurveyArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    galaxies: GalaxyArgs,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        self.check_output()?;
        let source = self.matter_source()?;
        let definition = self
            .survey
            .definition_in(source.recorded_cosmology()?, progress)?;
        let like = match self.survey.like_catalogue() {
            Some(path) => Some(self.survey.read_catalogues(path, progress)?),
            None => None,
        };
        ensure!(
            like.is_some() || !self.survey.describes_a_catalogue(),
            "--randoms, --volume-limited, --columns and --angles describe a catalogue; \
             give it as --like"
        );

        note_seed(self.seed, progress);
        let ids = self.ids();
        let set = MockSet {
            definition,
            like,
            narrow_to: self.narrow_to,
            source,
            galaxies: self.galaxies.into(),
            ids,
            seed: self.seed,
        };
        let part = self.part.part()?;
        let compute = Compute::open(self.device, Some(Precision::F32), progress)?;
        let survey = set.write(&self.out, self.overwrite, part, &compute, progress)?;
        Ok(format!(
            "{}: {} mocks of {}{}",
            self.out.display(),
            self.count,
            describe(&survey),
            part.remark()
        ))
    }

    /// Options that are meant for a simulation without haloes turn them off, unless told otherwise.
    fn matter_source(&self) -> Result<MatterSource> {
        let source = &self.source;
        let sets_motions = self.galaxies.satellites.is_some() || self.galaxies.dispersion.is_some();
        let resolve_haloes = match source.resolve_haloes {
            ResolveHaloes::Auto if sets_motions || source.steps.is_some() => ResolveHaloes::Never,
            chosen => chosen,
        };
        ensure!(
            !sets_motions || resolve_haloes == ResolveHaloes::Never,
            "haloes bring their own satellites and motions; leave out --satellites and \
             --dispersion, or --resolve-haloes"
        );
        Ok(MatterSource {
            snapshots: source.snapshot.clone(),
            haloes: source.haloes.clone(),
            redshifts: source.redshift.clone(),
            box_size: source.simulation_box,
            particles: source.particles,
            steps: source.steps,
            resolve_haloes,
        })
    }

    fn ids(&self) -> Range<usize> {
        let first = self.first as usize;
        first..first + self.count
    }

    /// Checks that the mocks can be written, and would replace nothing that they are made from.
    fn check_output(&self) -> Result<()> {
        let mut addresses = self.survey.addresses();
        addresses.extend(&self.source.snapshot);
        addresses.extend(&self.source.haloes);
        let files = addresses.iter().map(|address| split_address(address).0);
        Inputs::new(files).check_numbered(&self.out, self.ids())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "The matter (by default, a new simulation for each mock)")]
struct SourceArgs {
    /// A snapshot of your own simulation. Repeat the option for each epoch of the light cone
    #[arg(long)]
    snapshot: Vec<PathBuf>,
    /// Your own (sub)haloes, for abundance matching: a table in Mpc/h and km/s, a FoF catalogue, or
    /// a catalogue from `simulate --haloes`. Repeat the option for each epoch
    #[arg(long, alias = "halos", value_name = "CATALOGUE")]
    haloes: Vec<PathBuf>,
    /// The redshift of a --haloes catalogue that records none and has no --snapshot. Repeat the
    /// option for each epoch
    #[arg(long, value_parser = number_within(0.0, 5.0))]
    redshift: Vec<f64>,
    /// The side of the simulation's box in Mpc/h [default: the snapshot's box, or else the
    /// survey's]
    #[arg(long, value_name = "SIZE", value_parser = box_size)]
    simulation_box: Option<BoxSize>,
    /// Particles along a side [default: twice the grid, kept within 64 to 512]
    #[arg(long, conflicts_with_all = ["snapshot", "haloes"])]
    particles: Option<usize>,
    /// The number of time steps [default: 6, or 20 when haloes are resolved]
    #[arg(long, conflicts_with_all = ["snapshot", "haloes"])]
    steps: Option<usize>,
    /// Whether to form haloes and put the brighter galaxies in them. auto does so if haloes are
    /// resolved down to 4e13 M☉/h, unless you give --steps, --satellites or --dispersion
    #[arg(
        long,
        alias = "resolve-halos",
        value_name = "WHEN",
        default_value = "auto"
    )]
    #[arg(ignore_case = true, value_parser = resolve_haloes())]
    #[arg(conflicts_with_all = ["snapshot", "haloes"])]
    resolve_haloes: ResolveHaloes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The galaxies")]
struct GalaxyArgs {
    /// The faintest apparent magnitude, in the z band [default: 19, unless --nz or --like gives
    /// n(z)]
    #[arg(long, value_name = "MAGNITUDE", conflicts_with_all = ["nz", "like"])]
    #[arg(value_parser = number_within(8.0, 30.0))]
    flux_limit: Option<f64>,
    /// The Schechter function's φ* in (h/Mpc)³, M* − 5 log h and α
    #[arg(long, value_name = "PHI,M,ALPHA")]
    #[arg(default_value_t = GalaxyModel::default().schechter)]
    luminosity_function: Schechter,
    /// With --haloes, the scatter of luminosity at fixed halo mass, in dex
    #[arg(long, default_value_t = GalaxyModel::default().scatter, requires = "haloes")]
    #[arg(value_parser = number_within(0.0, 2.0))]
    scatter: f64,
    /// The galaxies' linear bias, for mocks without --haloes [default: from the --nz table, or else
    /// measured from the clustering of --like, or else 1.34]
    #[arg(long, conflicts_with = "haloes", value_parser = number_within(0.3, 5.0))]
    bias: Option<f64>,
    /// The fraction of galaxies that get virial motions, in mocks with no haloes [default: 0.25]
    #[arg(long, value_name = "SHARE")]
    #[arg(conflicts_with = "haloes", value_parser = number_within(0.0, 1.0))]
    satellites: Option<f64>,
    /// The smallest σ of those virial motions along one axis, in km/s [default: 300; without this
    /// option and --satellites, the motions are scaled to match --like]
    #[arg(long, conflicts_with = "haloes")]
    #[arg(value_parser = number_within(0.0, 1500.0))]
    dispersion: Option<f64>,
    /// Model fibre assignment, so that this fraction of the galaxies is observed. The DarkAI paper
    /// uses 0.8 [default: every galaxy is observed]
    #[arg(long, value_name = "SHARE", value_parser = number_within(0.1, 1.0))]
    fibre_completeness: Option<f64>,
    /// Give the weight of each galaxy that gets no fibre to its nearest observed neighbour
    #[arg(long, alias = "nearest-neighbor", requires = "fibre_completeness")]
    nearest_neighbour: bool,
}

/// Makes the parser of `--resolve-haloes`.
pub(super) fn resolve_haloes() -> impl TypedValueParser<Value = ResolveHaloes> {
    one_of(&["auto", "always", "never"])
}

impl From<GalaxyArgs> for GalaxyModel {
    fn from(args: GalaxyArgs) -> Self {
        Self {
            flux_limit: args.flux_limit,
            schechter: args.luminosity_function,
            scatter: args.scatter,
            bias: args.bias,
            satellites: args.satellites,
            dispersion: args.dispersion,
            fibre_completeness: args.fibre_completeness,
            nearest_neighbour: args.nearest_neighbour,
        }
    }
}
