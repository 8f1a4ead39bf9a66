//! `cosmoflow plot` draws slices through a file of samples.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::options::{box_size, field_address};
use crate::compute::Compute;
use crate::datasets::survey::SurveyFile;
use crate::grid::BoxSize;
use crate::io::Format;
use crate::io::atomic::Output;
use crate::io::fields::FieldAddress;
use crate::jobs::eval::SampleFiles;
use crate::report::{draw_survey_file, is_our_picture};
use crate::runtime::progress::Progress;

/// Draw a picture of a reconstruction: the observation, a sample, and the posterior's mean and σ
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    cosmoflow plot samples.h5\n  \
    cosmoflow plot samples.h5 --truth z127.h5 --out figure.png")]
pub struct Args {
    /// A file from `cosmoflow sample`, or any stack of cubes
    #[arg(value_parser = field_address)]
    samples: FieldAddress,
    /// The true initial conditions of a periodic box, to show beside the samples
    #[arg(long, value_name = "FIELD", value_parser = field_address)]
    truth: Option<FieldAddress>,
    /// The box's side in Mpc/h, if no file records it
    #[arg(long, value_parser = box_size)]
    box_size: Option<BoxSize>,
    /// The PNG file to write. An earlier picture from `plot` is replaced [default: the samples'
    /// file name, ending in .png]
    #[arg(long)]
    out: Option<PathBuf>,
    /// Replace the output file even if `plot` did not make it
    #[arg(long)]
    overwrite: bool,
}

/// A PNG file's bytes, and what it shows in words.
struct Drawing {
    png: Vec<u8>,
    contents: String,
}

impl Args {
    pub fn run(self, progress: &dyn Progress) -> Result<String> {
        let samples = &self.samples;
        let default_path = samples.path.with_extension("png");
        let path = self.out.as_deref().unwrap_or(&default_path);
        let inputs = [samples].into_iter().chain(&self.truth);
        let output = Output::new(path, self.overwrite || is_our_picture(path))
            .apart_from(inputs.map(|input| &input.path))?
            .holding(&[Format::Png])?;

        let Drawing { png, contents } = if SurveyFile::is_one(&samples.path) {
            self.draw_survey()?
        } else {
            self.draw_box(progress)?
        };
        output
            .check()?
            .write_with(|staged| Ok(std::fs::write(staged, png)?))?;
        Ok(format!("{}: {contents}", path.display()))
    }

    fn draw_box(&self, progress: &dyn Progress) -> Result<Drawing> {
        let files = SampleFiles {
            samples: &self.samples,
            truth: self.truth.as_ref(),
            observation: None,
            stated_box: self.box_size,
            cosmology: None,
            grid: None,
        };
        // A few planes are not worth starting a GPU for.
        let planes = files.planes(&Compute::cpu(), progress)?;
        Ok(Drawing {
            png: planes.draw()?,
            contents: planes.describe(),
        })
    }

    fn draw_survey(&self) -> Result<Drawing> {
        let samples = &self.samples;
        ensure!(
            self.truth.is_none(),
            "{samples}: to draw a survey beside its mock, run `cosmoflow eval --samples FILE \
             --truth MOCK`"
        );
        ensure!(
            samples.dataset.is_none() && samples.index.is_none() && self.box_size.is_none(),
            "{samples}: a survey's file is taken whole, with its own box; give its name alone"
        );
        Ok(Drawing {
            png: draw_survey_file(&SurveyFile::open(&samples.path)?)?,
            contents: "the density in the plane in z that holds the most of the survey".into(),
        })
    }
}
