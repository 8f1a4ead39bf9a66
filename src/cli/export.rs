//! `cosmoflow export`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{box_size, field_address};
use crate::cosmology::Cosmology;
use crate::grid::BoxSize;
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::io::tables::{parse_cosmology, read_spectrum};
use crate::jobs::export::{Code, NoiseExport, export_weights};
use crate::runtime::progress::Progress;

/// Write a sample as white noise for monofonIC or MUSIC, and print the lines for its config; or a
/// model's weights for PyTorch
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cosmoflow export samples.h5 --to monofonic --out noise.h5
  cosmoflow export runs/demo --to pytorch --out demo.safetensors")]
pub struct Args {
    /// A file from `cosmoflow sample`, or any gridded initial conditions; for PyTorch, a run folder
    #[arg(value_parser = field_address)]
    source: FieldAddress,
    /// The program that will read the file
    #[arg(long, value_enum, ignore_case = true)]
    to: Program,
    /// The file to write
    #[arg(long)]
    out: PathBuf,
    /// Which sample, counted from 0 [default: the first]
    #[arg(long, value_name = "NUMBER")]
    sample: Option<usize>,
    /// The cosmology, written as for `sample` [default: the recorded one, or else one that is
    /// fitted to the sample]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology)]
    cosmology: Option<Cosmology>,
    /// The linear spectrum that the code will use, as columns k and P, in place of the built-in one
    #[arg(long, value_name = "TABLE")]
    spectrum: Option<PathBuf>,
    /// The box's side in Mpc/h, for a file that does not record it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// Replace the output file if it exists
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Monofonic,
    Music,
    Pytorch,
}

impl Program {
    fn format(self) -> Format {
        match self {
            Self::Monofonic => Format::Hdf5,
            Self::Music => Format::Music,
            Self::Pytorch => Format::Safetensors,
        }
    }
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let output = Output::new(&self.out, self.overwrite)
            .holding(&[self.to.format()])?
            .check()?;
        match self.to {
            Program::Monofonic => self.write_noise(Code::Monofonic, output, progress),
            Program::Music => self.write_noise(Code::Music, output, progress),
            Program::Pytorch => self.write_weights(output),
        }
    }

    fn write_noise(&self, code: Code, output: Output, progress: &dyn Progress) -> Result<String> {
        let sample = self.sample_address()?;
        let spectrum = match &self.spectrum {
            Some(path) => Some(read_spectrum(path)?),
            None => None,
        };
        let export = NoiseExport {
            sample: &sample,
            stated_box: self.box_size,
            cosmology: self.cosmology,
            spectrum,
            code,
        };

        let mut inputs = vec![&sample.path];
        inputs.extend(&self.spectrum);
        let config_lines = export.write(output.apart_from(inputs)?, progress)?;
        progress.note(&format!(
            "{}: white noise; put these lines in the code's config",
            self.out.display()
        ));
        Ok(config_lines)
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

    fn write_weights(&self, output: Output) -> Result<String> {
        ensure!(
            self.sample.is_none()
                && self.cosmology.is_none()
                && self.spectrum.is_none()
                && self.box_size.is_none(),
            "--sample, --cosmology, --spectrum and --box-size are for white noise, not for weights"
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
