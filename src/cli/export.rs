//! `cosmoflow export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{box_size, count_up_to, field_address};
use crate::cosmology::Parameters;
use crate::grid::{BoxSize, MAX_GRID};
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::io::tables::{parse_parameters, read_spectrum};
use crate::jobs::export::{Code, Product, SampleExport, export_weights};
use crate::runtime::progress::Progress;

/// Export a sample as white noise for monofonIC or MUSIC or as a linear field, or a model's weights
/// for PyTorch
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cosmoflow export samples.h5 --to monofonic --resolution 512 --out noise.h5
  cosmoflow export samples.h5 --to linear --out linear.npy
  cosmoflow export maps/fields.h5 --to monofonic --box-size 500 --resolution 256 --out noise.h5
  cosmoflow export runs/demo --to pytorch --out demo.safetensors")]
pub struct Args {
    /// A file from `cosmoflow sample` or `survey reconstruct`, or any gridded initial conditions.
    /// With --to pytorch, a run folder
    #[arg(value_parser = field_address)]
    source: FieldAddress,
    /// What to write
    #[arg(long, value_enum, ignore_case = true)]
    to: Destination,
    /// The file to write
    #[arg(long)]
    out: PathBuf,
    /// The sample to export, counted from 0 [default: 0]
    #[arg(long, value_name = "NUMBER")]
    sample: Option<usize>,
    /// Cells along a side of the output; match your N-body run's particles along a side. Modes
    /// finer than the sample's grid are drawn at random [default: enough to keep all of the
    /// sample's detail]
    #[arg(long, value_name = "SIDE", value_parser = count_up_to(MAX_GRID))]
    resolution: Option<usize>,
    /// The seed of those finer modes. Different samples get different modes, even with one seed
    /// [default: 0]
    #[arg(long)]
    seed: Option<u64>,
    /// The cosmology, as Omega_m=0.3,sigma_8=0.8 [default: as recorded with the sample, or else
    /// fitted to its power spectrum]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_parameters)]
    cosmology: Option<Parameters>,
    /// A table of the linear power spectrum, with columns k in h/Mpc and P [default: the built-in
    /// spectrum]
    #[arg(long, value_name = "TABLE")]
    spectrum: Option<PathBuf>,
    /// The box's side in Mpc/h, if the file does not record it. For a survey, the side of a larger
    /// box to place the survey in [default: the survey's box]
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Destination {
    /// White noise in HDF5; also prints a config for monofonIC
    Monofonic,
    /// White noise in Fortran records; also prints a config for MUSIC
    Music,
    /// White noise as a NumPy array
    Npy,
    /// The linear density at z = 0, with no mass-assignment window, as .h5 or .npy
    Linear,
    /// A trained model's weights, as a state dict
    Pytorch,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let product = match self.to {
            Destination::Monofonic => Product::NoiseFor(Code::Monofonic),
            Destination::Music => Product::NoiseFor(Code::Music),
            Destination::Npy => Product::NoiseArray,
            Destination::Linear => Product::LinearField,
            Destination::Pytorch => return self.write_weights(),
        };
        self.write_sample(product, progress)
    }

    fn output(&self, formats: &[Format]) -> Result<Output<'_>> {
        Output::new(&self.out, self.overwrite)
            .holding(formats)?
            .check()
    }

    fn write_sample(&self, product: Product, progress: &dyn Progress) -> Result<String> {
        let output = self.output(product.formats())?;
        let sample = self.sample_address()?;
        let spectrum = match &self.spectrum {
            Some(path) => Some(read_spectrum(path)?),
            None => None,
        };
        let export = SampleExport {
            sample: &sample,
            stated_box: self.box_size,
            cosmology: self.cosmology.unwrap_or_default(),
            spectrum,
            product,
            resolution: self.resolution,
            seed: self.seed.unwrap_or_default(),
        };

        let mut inputs = vec![&sample.path];
        inputs.extend(&self.spectrum);
        export.write(output.apart_from(inputs)?, progress)
    }

    /// Joins the source's address with `--sample`.
    fn sample_address(&self) -> Result<FieldAddress> {
        let source = &self.source;
        ensure!(
            !source.path.is_dir(),
            "{source}: this is a folder; give a file of samples, or pass --to pytorch"
        );
        ensure!(
            source.index.is_none() || self.sample.is_none(),
            "{source} picks a sample already, so leave out --sample"
        );
        Ok(FieldAddress {
            index: source.index.or(self.sample),
            ..source.clone()
        })
    }

    fn write_weights(&self) -> Result<String> {
        let output = self.output(&[Format::Safetensors])?;
        ensure!(
            self.sample.is_none()
                && self.resolution.is_none()
                && self.seed.is_none()
                && self.cosmology.is_none()
                && self.spectrum.is_none()
                && self.box_size.is_none(),
            "--sample, --resolution, --seed, --cosmology, --spectrum and --box-size are for a \
             sample, not for weights"
        );
        let folder = PathBuf::from(self.source.to_string());
        let output = output.apart_from(crate::run::files(&folder))?;
        let count = export_weights(&folder, output)?;
        Ok(format!(
            "{}: {count} parameters, which `load` in benches/torch_weights.py reads",
            self.out.display()
        ))
    }
}
