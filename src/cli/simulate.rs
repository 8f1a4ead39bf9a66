//! The `simulate` command.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{EffectArgs, PartArgs, box_size, count_up_to, field_address, one_of};
use crate::compute::{Compute, DeviceChoice, Precision};
use crate::cosmology::{Cosmology, Suite};
use crate::gravity::Resolution;
use crate::grid::{BoxSize, Field, mean_and_variance};
use crate::io::fields::{BoxRule, FieldAddress, FieldStack};
use crate::io::inputs::Inputs;
use crate::io::noise::WHITE_NOISE;
use crate::io::tables::{read_cosmologies, read_spectrum};
use crate::jobs::simulate::SimulationSet;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

/// Make Quijote-like pairs of fields, at z = 127 and z = 0, with a particle-mesh simulator
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cosmoflow simulate --suite lh --grid 128 --count 20 --out data/lh128"
)]
pub struct Args {
    /// The folder for 0.h5, 1.h5 and so on
    #[arg(long)]
    out: PathBuf,
    /// Pairs to make; with --params, the table's first rows [default: all of them]
    #[arg(long, required_unless_present = "params", value_parser = count_up_to(Suite::MAX_COUNT))]
    count: Option<usize>,
    /// Cells along a side
    #[arg(long)]
    grid: usize,
    /// The range of cosmologies: Quijote's fiducial one, or that of one of its suites
    #[arg(long, default_value = "fiducial", ignore_case = true)]
    #[arg(value_parser = one_of::<Suite>(&["fiducial", "lh", "bsq", "fnl"]))]
    suite: Suite,
    /// A table of cosmologies, one a row, in place of the suite's
    #[arg(long, value_name = "TABLE")]
    params: Option<PathBuf>,
    /// A linear spectrum at z = 0, as columns k and P, in place of the built-in one
    #[arg(long, value_name = "TABLE")]
    spectrum: Option<PathBuf>,
    /// Particles along a side, a multiple of the grid [default: enough for the grid]
    #[arg(long)]
    particles: Option<usize>,
    /// Time steps
    #[arg(long, default_value_t = Resolution::DEFAULT_STEPS)]
    steps: usize,
    /// In Mpc/h [default: 1000, or the white noise's]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// A cube from `export --to monofonic`, which gives the cosmology and the phases as far as its
    /// grid reaches
    #[arg(long, value_name = "FIELD", value_parser = field_address, conflicts_with = "suite")]
    white_noise: Option<FieldAddress>,
    #[command(flatten)]
    effects: EffectArgs,
    /// The same seed gives the same universes, so a separate test set needs another
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Replace pairs that are already there
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    part: PartArgs,
    /// auto, cpu, cuda, cuda:N, wgpu or wgpu:N; all give the same universes, to rounding
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
}

/// A cube of white noise, with the cosmology that its file records.
struct WhiteNoise {
    field: Field,
    cosmology: Option<Cosmology>,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let noise = match &self.white_noise {
            Some(address) => Some(read_white_noise(address, self.box_size)?),
            None => None,
        };
        let part = self.part.part()?;
        let box_size = match &noise {
            Some(noise) => noise.field.box_size(),
            None => self.box_size.unwrap_or(BoxSize::QUIJOTE),
        };
        let resolution = Resolution::new(self.grid, self.particles, self.steps, box_size)?;
        let cosmologies = self.cosmologies(noise.as_ref().and_then(|noise| noise.cosmology))?;
        let spectrum = match &self.spectrum {
            Some(path) => Some(read_spectrum(path)?),
            None => None,
        };
        ensure!(
            spectrum.is_none() || share_a_shape(&cosmologies),
            "--spectrum fits one cosmology, but these differ in Omega_m, Omega_b, h or n_s; leave \
             it out, or simulate them one at a time"
        );

        let noise_file = self.white_noise.iter().map(|address| &address.path);
        let inputs = noise_file.chain(&self.params).chain(&self.spectrum);
        Inputs::new(inputs).check_numbered(&self.out, 0..cosmologies.len())?;

        let set = SimulationSet {
            cosmologies,
            spectrum,
            resolution,
            effects: self.effects.effects()?,
            suite: if self.params.is_some() {
                "table"
            } else {
                self.suite.name()
            },
            seed: self.seed,
            white_noise: noise.map(|noise| noise.field),
        };
        let compute = Compute::open(self.device, Some(Precision::F32), progress)?;
        set.write(&self.out, self.overwrite, part, &compute, progress)?;
        Ok(format!(
            "{}: {} pairs at {}³, from {}³ particles{}",
            self.out.display(),
            set.cosmologies.len(),
            self.grid,
            resolution.particles,
            part.remark()
        ))
    }

    /// Takes the table's cosmologies, or else the one that the white noise records, or else the
    /// suite's.
    fn cosmologies(&self, recorded: Option<Cosmology>) -> Result<Vec<Cosmology>> {
        if let Some(path) = &self.params {
            let mut rows = read_cosmologies(path)?;
            let count = self.count.unwrap_or(rows.len());
            ensure!(
                count <= rows.len(),
                "{}: --count is {count}, but the table has {} rows",
                path.display(),
                rows.len()
            );
            rows.truncate(count);
            return Ok(rows);
        }

        let count = self.count.unwrap_or_default();
        Ok(match recorded {
            Some(cosmology) => vec![cosmology; count],
            None => self
                .suite
                .cosmologies(count, Stream::new(self.seed).named("suite")),
        })
    }
}

/// Tells whether the cosmologies' linear spectra differ only in amplitude.
fn share_a_shape(cosmologies: &[Cosmology]) -> bool {
    let shape = |one: &Cosmology| [one.omega_m, one.omega_b, one.h, one.n_s];
    cosmologies
        .iter()
        .all(|one| shape(one) == shape(&cosmologies[0]))
}

fn read_white_noise(address: &FieldAddress, stated: Option<BoxSize>) -> Result<WhiteNoise> {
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
    Ok(WhiteNoise {
        field,
        cosmology: stack.provenance.cosmology,
    })
}
