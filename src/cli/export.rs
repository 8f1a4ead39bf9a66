use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{box_size, field_address};
use crate::cosmology::Cosmology;
use crate::grid::BoxSize;
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::io::tables::{parse_cosmology, read_spectrum};
use crate::jobs::export::{Code, NoiseExport, export_weights};
use crate::runtime::progress::Progress;

/// Write a sample as white noise for monofonIC or MUSIC, and print the lines for its config; or a model's weights for PyTorch
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cosmoflow export samples.h5 --to monofonic --out noise.h5
  cosmoflow export runs/demo --to pytorch --out demo.safetensors")]
pub struct Args {
    /// A file from `cosmoflow sample`, or any gridded initial conditions; for PyTorch, a run folder
    #[arg(value_parser = field_address)]
    source: FieldAddress,
    #[arg(long, value_enum, ignore_case = true)]
    to: Program,
    #[arg(long)]
    out: PathBuf,
    /// Which one, counted from 0 [default: the first]
    #[arg(long, value_name = "NUMBER")]
    sample: Option<usize>,
    /// Written as for `sample` [default: the recorded one, or else one that is fitted to the sample]
    #[arg(long, value_name = "PARAMETERS", value_parser = parse_cosmology)]
    cosmology: Option<Cosmology>,
    /// The linear spectrum that the code will use, as columns k and P, in place of the built-in one
    #[arg(long, value_name = "TABLE")]
    spectrum: Option<PathBuf>,
    /// In Mpc/h, for a file that does not record it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// Replace that file if it exists
    #[arg(long)]
    overwrite: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Program {
    Monofonic,
    Music,
    Pytorch,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let Self {
            source,
            cosmology,
            box_size: stated_box,
            ..
        } = &self;
        let output = Output::new(&self.out, self.overwrite).check()?;
        let code = match self.to {
            Program::Monofonic => Code::Monofonic,
            Program::Music => Code::Music,
            Program::Pytorch => return self.weights(output),
        };
        ensure!(
            !source.path.is_dir(),
            "{source}: this is a folder; give a file of samples, or pass --to pytorch"
        );
        ensure!(
            source.index.and(self.sample).is_none(),
            "{source} picks a sample already, so leave out --sample"
        );
        let export = NoiseExport {
            sample: &FieldAddress {
                index: source.index.or(self.sample),
                ..source.clone()
            },
            stated_box: *stated_box,
            cosmology: *cosmology,
            spectrum: self.spectrum.as_deref().map(read_spectrum).transpose()?,
            code,
        };
        let lines = export.write(
            output.apart_from([&source.path].into_iter().chain(&self.spectrum))?,
            progress,
        )?;
        progress.note(&format!(
            "{}: white noise; put these lines in the code's config",
            self.out.display()
        ));
        Ok(lines)
    }

    fn weights(&self, output: Output) -> Result<String> {
        ensure!(
            self.sample.is_none()
                && self.cosmology.is_none()
                && self.spectrum.is_none()
                && self.box_size.is_none(),
            "--sample, --cosmology, --spectrum and --box-size are for white noise, not for weights"
        );
        let folder = PathBuf::from(self.source.to_string());
        let count = export_weights(&folder, output.apart_from(crate::run::files(&folder))?)?;
        Ok(format!(
            "{}: {count} parameters, which `load` in benches/torch_weights.py reads",
            self.out.display()
        ))
    }
}
