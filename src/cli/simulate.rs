//! The `simulate` command.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::options::{
    EffectArgs, PartArgs, box_size, count_up_to, field_address, note_assumed, note_seed, one_of,
};
use super::simulate_boxes::{Boxes, GriddedBox, LEAST_TRAINING_PAIRS};
use super::simulate_haloes::HaloArgs;
use crate::compute::{Compute, DeviceChoice, Precision};
use crate::cosmology::{Cosmology, Parameters, QuijoteSuite, SpectrumTable, Suite};
use crate::gravity::Resolution;
use crate::grid::{BoxSize, Field, Scheme, View, mean_and_variance};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack};
use crate::io::in_file;
use crate::io::inputs::Inputs;
use crate::io::noise::WHITE_NOISE;
use crate::io::tables::{CosmologyTable, parse_parameters, read_spectrum};
use crate::jobs::simulate::SimulationSet;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// Simulate Quijote-like universes with a particle-mesh code, and write each as a pair of fields,
/// at z = 127 and z = 0
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cosmoflow simulate --quijote lh --grid 64 --count 20 --out data/lh64"
)]
pub struct Args {
    /// The folder to write the pairs to, as 0.h5, 1.h5 and so on
    #[arg(long)]
    out: PathBuf,
    /// The number of pairs to make. Required, except with --params [default: one for each row of
    /// --params]
    #[arg(long, required_unless_present = "params", value_parser = count_up_to(Suite::MAX_COUNT))]
    count: Option<usize>,
    /// Cells along a side of the grid
    #[arg(long)]
    grid: usize,
    /// Re-simulate the runs of this Quijote suite, with their phases and cosmologies. Each file is
    /// named by its run's number
    #[arg(long, value_name = "SUITE", ignore_case = true)]
    #[arg(value_parser = one_of::<QuijoteSuite>(&["lh", "fiducial"]))]
    #[arg(conflicts_with_all = ["suite", "params", "cosmology", "white_noise"])]
    quijote: Option<QuijoteSuite>,
    /// With --quijote, the number of the first run [default: 0]
    #[arg(long, value_name = "NUMBER")]
    first: Option<usize>,
    /// The cosmologies to simulate: Quijote's fiducial one, or the range of one of Quijote's suites
    #[arg(long, default_value = "fiducial", ignore_case = true)]
    #[arg(value_parser = one_of::<Suite>(&["fiducial", "lh", "bsq", "fnl"]))]
    suite: Suite,
    /// A table with one cosmology in each row, to use in place of --suite
    #[arg(long, value_name = "TABLE")]
    params: Option<PathBuf>,
    /// Fix these parameters in every pair, as Omega_m=0.3,sigma_8=0.8. The others come from
    /// --suite, --params or --white-noise
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_parameters)]
    cosmology: Option<Parameters>,
    /// A table of the linear power spectrum at z = 0, with columns k in h/Mpc and P. It is rescaled
    /// to sigma_8 [default: the built-in spectrum]
    #[arg(long, value_name = "TABLE")]
    spectrum: Option<PathBuf>,
    /// Particles along a side, a multiple of --grid [default: 4 times --grid, and at least 128]
    #[arg(long)]
    particles: Option<usize>,
    /// The number of time steps [default: chosen from the particles' spacing]
    #[arg(long)]
    steps: Option<usize>,
    /// The box's side in Mpc/h [default: 1000, or the box of --white-noise]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// `small` makes a cheaper training set, of boxes with half the side and the same cell size
    /// [default: whole, or small if a set in the default box does not fit in memory]
    #[arg(long, ignore_case = true, value_parser = one_of::<Boxes>(&["whole", "small"]))]
    boxes: Option<Boxes>,
    /// Take the cosmology and phases from this file, written by `export --to monofonic`. Modes
    /// finer than its grid are drawn at random
    #[arg(long, value_name = "FIELD", value_parser = field_address, conflicts_with = "suite")]
    white_noise: Option<FieldAddress>,
    /// The mass-assignment scheme of the field at z = 0. The initial conditions always use cic
    #[arg(long, default_value = "pcs", ignore_case = true)]
    #[arg(value_parser = one_of::<Scheme>(&["ngp", "cic", "tsc", "pcs"]))]
    mas: Scheme,
    #[command(flatten)]
    effects: EffectArgs,
    /// The random seed. The same seed gives the same universes, so use another for a separate test
    /// set [default: 0]
    #[arg(long)]
    seed: Option<u64>,
    /// Replace existing pairs, except those that would come out the same
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    part: PartArgs,
    /// Where to simulate: auto, cpu, cuda, cuda:N, wgpu or wgpu:N. All give the same universes, up
    /// to rounding
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
    #[command(flatten)]
    haloes: HaloArgs,
}

/// A cube of white noise, with whichever parameters its file records.
struct WhiteNoise {
    field: Field,
    parameters: Parameters,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let noise = match &self.white_noise {
            Some(address) => Some(read_white_noise(address, self.box_size, progress)?),
            None => None,
        };
        let spectrum = match &self.spectrum {
            Some(path) => Some(read_spectrum(path)?),
            None => None,
        };
        let table = match &self.params {
            Some(path) => Some(CosmologyTable::read(path, progress)?),
            None => None,
        };
        let part = self.part.part()?;
        let box_size = match &noise {
            Some(noise) => noise.field.box_size(),
            None => self.box_size.unwrap_or(BoxSize::QUIJOTE),
        };
        let whole = GriddedBox {
            grid: self.grid,
            size: box_size,
        };
        let made = self.box_to_make(whole)?;
        let mut resolution = Resolution::new(made.grid, self.particles, self.steps, made.size)?;
        let haloes = self.haloes.settings();
        if haloes.is_some() {
            resolution = resolution.with_sharp_forces(self.steps)?;
        }

        self.check_quijote_choices(resolution)?;

        let recorded = noise.as_ref().map(|noise| noise.parameters);
        let stated = self.cosmology.unwrap_or_default();
        let shared = stated.with(recorded.unwrap_or_default());
        let cosmologies = if let Some(suite) = self.quijote {
            self.runs_of(suite)?
        } else if let Some((path, table)) = self.params.as_ref().zip(table.as_ref()) {
            in_file(path, || self.rows_of(table, shared))?
        } else {
            self.points_of_suite(shared)?
        };
        let assumed = self.assumed_parameters(table.as_ref(), shared);
        if let Some(spectrum) = &spectrum {
            check_spectrum(spectrum, &cosmologies, assumed)?;
        }

        let set = SimulationSet {
            first: self.first.unwrap_or(0),
            cosmologies,
            spectrum,
            resolution,
            view: View {
                redshift: 0.0,
                scheme: self.mas,
                effects: self.effects.effects()?,
            },
            suite: self.suite_name(),
            seed: self.seed(),
            white_noise: noise.map(|noise| noise.field),
            quijote: self.quijote,
            haloes,
        };
        let noise_file = self.white_noise.iter().map(|address| &address.path);
        let inputs = noise_file.chain(&self.params).chain(&self.spectrum);
        Inputs::new(inputs).check_numbered(&self.out, set.ids())?;
        if self.quijote.is_none() {
            self.note_choices(&set.cosmologies, assumed, progress);
        }

        let compute = Compute::open(self.device, Some(Precision::F32), progress)?;
        if self.particles.is_none() {
            let is_training_on_cpu = self.may_shrink() && !compute.is_gpu;
            made.note_cost(resolution, is_training_on_cpu, progress);
        }
        if made != whole {
            progress.note(&format!("simulating {}³ cells in {}", made.grid, made.size));
        }
        set.write(&self.out, self.overwrite, part, &compute, progress)?;
        Ok(format!(
            "{}: {} pairs at {}³, from {}³ particles{}{}{}{}",
            self.out.display(),
            set.cosmologies.len(),
            made.grid,
            resolution.particles,
            self.haloes.remark(resolution),
            whole.remark(made),
            quijote_remark(&set),
            part.remark()
        ))
    }

    fn box_to_make(&self, whole: GriddedBox) -> Result<GriddedBox> {
        ensure!(
            self.boxes != Some(Boxes::Small) || !self.has_given_phases(),
            "--boxes small cannot take --quijote or --white-noise, whose phases are those of the \
             whole box; lower --particles to save time"
        );
        whole.chosen(self.boxes, self.may_shrink())
    }

    fn has_given_phases(&self) -> bool {
        self.quijote.is_some() || self.white_noise.is_some()
    }

    /// Tells whether this could be a training set, for which no option fixes the box or particles.
    fn may_shrink(&self) -> bool {
        self.boxes.is_none()
            && self.box_size.is_none()
            && self.particles.is_none()
            && !self.has_given_phases()
            && self.haloes.settings().is_none()
            && self.count.is_none_or(|count| count >= LEAST_TRAINING_PAIRS)
    }

    fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }

    fn suite_name(&self) -> &'static str {
        match self.quijote {
            Some(QuijoteSuite::Lh) => "quijote-lh",
            Some(QuijoteSuite::Fiducial) => "quijote-fiducial",
            None if self.params.is_some() => "table",
            None => self.suite.name(),
        }
    }

    /// Refuses what Quijote's runs cannot be, and what only they can.
    fn check_quijote_choices(&self, resolution: Resolution) -> Result<()> {
        if self.quijote.is_none() {
            ensure!(
                self.first.is_none(),
                "--first is the number of one of Quijote's runs, so it needs --quijote lh or \
                 --quijote fiducial; other sets start at 0, and --part shares them out"
            );
            return Ok(());
        }
        ensure!(
            resolution.box_size.matches(BoxSize::QUIJOTE),
            "Quijote's runs are in a box of {}; leave out --box-size, or take --suite in place of \
             --quijote",
            BoxSize::QUIJOTE
        );
        let effects = self.effects.effects()?;
        let draws_anything = effects.noise > 0.0
            || effects.tracer_density > 0.0
            || self.haloes.draws_galaxies()
            || resolution.particles > QuijoteSuite::PARTICLES;
        ensure!(
            self.seed() == 0 || draws_anything,
            "a Quijote run's phases follow from its number, so --seed would change nothing; \
             choose other runs with --first"
        );
        Ok(())
    }

    /// Takes the cosmologies of the runs that are asked for.
    fn runs_of(&self, suite: QuijoteSuite) -> Result<Vec<Cosmology>> {
        let first = self.first.unwrap_or(0);
        let count = self.count.unwrap_or_default();
        suite.run(first).context("--first")?;
        ensure!(
            first + count <= suite.runs(),
            "--count is {count}, but Quijote's {} runs end at {}, so it can be at most {} from \
             run {first}",
            suite.title(),
            suite.runs() - 1,
            suite.runs() - first
        );
        (first..first + count)
            .map(|number| Ok(suite.run(number)?.cosmology))
            .collect()
    }

    /// Takes the table's first rows, with the `shared` parameters for the columns that it lacks.
    fn rows_of(&self, table: &CosmologyTable, shared: Parameters) -> Result<Vec<Cosmology>> {
        for (name, _) in self.cosmology.unwrap_or_default().known() {
            ensure!(
                table.first().known().all(|(column, _)| column != name),
                "it gives {name}, and so does --cosmology; leave it out of one of them"
            );
        }
        let mut rows = table.cosmologies(shared)?;
        let count = self.count.unwrap_or(rows.len());
        ensure!(
            count <= rows.len(),
            "--count is {count}, but the table has {} rows",
            rows.len()
        );
        rows.truncate(count);
        Ok(rows)
    }

    /// Takes the suite's cosmologies, with the `shared` parameters held fixed.
    fn points_of_suite(&self, shared: Parameters) -> Result<Vec<Cosmology>> {
        let count = self.count.unwrap_or_default();
        let stream = Stream::new(self.seed()).named("suite");
        let points = self.suite.cosmologies(count, stream).into_iter();
        points
            .map(|point| shared.or(point).context("--cosmology"))
            .collect()
    }

    /// Returns the parameters that nothing gives or varies, which keep their fiducial values.
    fn assumed_parameters(&self, table: Option<&CosmologyTable>, shared: Parameters) -> Parameters {
        if self.quijote.is_some() {
            return Parameters::default();
        }
        match (table, self.suite) {
            (Some(table), _) => table.first().with(shared).fiducial_rest(),
            (None, Suite::Fiducial | Suite::Fnl) => shared.fiducial_rest(),
            (None, Suite::Lh | Suite::Bsq) => Parameters::default(),
        }
    }

    /// Logs what the universes depend on, and the user may not have chosen.
    fn note_choices(
        &self,
        cosmologies: &[Cosmology],
        assumed: Parameters,
        progress: &dyn Progress,
    ) {
        if self.cosmology.is_some() && cosmologies.iter().all(|one| *one == cosmologies[0]) {
            progress.note(&format!("cosmology: {}", cosmologies[0]));
        }
        note_assumed(assumed, progress);
        if self.box_size.is_none() && self.white_noise.is_none() {
            progress.note(&format!(
                "assuming a box of {}; --box-size sets another",
                BoxSize::QUIJOTE
            ));
        }
        note_seed(self.seed(), progress);
    }
}

/// Returns the words that say which of Quijote's runs a set re-simulates, if any.
fn quijote_remark(set: &SimulationSet) -> String {
    let Some(suite) = set.quijote else {
        return String::new();
    };
    let ids = set.ids();
    let runs = match ids.len() {
        1 => format!("run {}", ids.start),
        _ => format!("runs {} to {}", ids.start, ids.end - 1),
    };
    format!("; a re-simulation of Quijote's {} {runs}", suite.title())
}

/// Refuses a table that cannot be the spectrum of all these cosmologies.
fn check_spectrum(
    spectrum: &SpectrumTable,
    cosmologies: &[Cosmology],
    assumed: Parameters,
) -> Result<()> {
    ensure!(
        share_a_shape(cosmologies),
        "--spectrum fits one cosmology, but these differ in Omega_m, Omega_b, h or n_s; leave it \
         out, or simulate them one at a time"
    );
    ensure!(
        !spectrum.needs_h() || assumed.h.is_none(),
        "--spectrum has k in 1/Mpc, and converting to h/Mpc needs the h of that spectrum; give it \
         as in --cosmology h=0.6711"
    );
    Ok(())
}

/// Tells whether the cosmologies' linear spectra differ only in amplitude.
fn share_a_shape(cosmologies: &[Cosmology]) -> bool {
    let shape = |one: &Cosmology| [one.omega_m, one.omega_b, one.h, one.n_s];
    cosmologies
        .iter()
        .all(|one| shape(one) == shape(&cosmologies[0]))
}

fn read_white_noise(
    address: &FieldAddress,
    stated: Option<BoxSize>,
    progress: &dyn Progress,
) -> Result<WhiteNoise> {
    let rule = BoxRule {
        stated,
        fallback: Some(BoxSize::QUIJOTE),
    };
    let stack = FieldStack::open(address, WHITE_NOISE, rule)?;
    let field = stack.read(0)?;
    let (_, variance) = mean_and_variance(field.values());
    ensure!(
        stack.count == 1 && (0.9..1.1).contains(&variance.sqrt()),
        "{address}: this is not one cube of white noise, whose σ is 1; `cosmoflow export --to \
         monofonic` makes one"
    );
    stack.provenance.tell(address, progress)?;
    Ok(WhiteNoise {
        field,
        parameters: stack.provenance.parameters,
    })
}
