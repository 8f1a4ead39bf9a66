//! Writes a sample as white noise or as the linear field, at the resolution of an N-body run.

use std::path::Path;

use anyhow::{Result, ensure};

use super::Code;
use super::codes::{CodeConfig, CodeFiles};
use super::survey::{SurveySample, Viewpoint};
use super::whitening::{SampleNoise, Whitening};
use crate::cosmology::{Cosmology, LinearSpectrum, Parameters, SpectrumTable};
use crate::datasets::survey::SurveyFile;
use crate::gravity::{NoiseModes, START_REDSHIFT, Start};
use crate::grid::{BoxSize, Field, is_start, mean_and_variance};
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role, write_npy};
use crate::io::noise::{LINEAR_DENSITY, WHITE_NOISE, write_hdf5_cube, write_music};
use crate::io::samples::{SAMPLES, check_has_samples};
use crate::io::transfer_table::{transfer_table_output, write_transfer_table};
use crate::io::{Attribute, Format, cosmology_attributes};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;

const MIN_GRID: usize = 8;
/// Whitening takes this much for each cell of the sample.
const WHITENING_BYTES_PER_CELL: f64 = 20.0;
/// The result's modes, their copy in the inverse transform, and its values take this much.
const RESULT_BYTES_PER_CELL: f64 = 13.0;

/// What a sample is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// White noise in a code's own format, with a table of the transfer function beside it.
    NoiseFor(Code),
    /// White noise as a NumPy array.
    NoiseArray,
    /// The linear δ today, with no window.
    LinearField,
}

impl Product {
    /// Lists the formats that it can be written in, with the default one first.
    pub fn formats(self) -> &'static [Format] {
        match self {
            Self::NoiseFor(Code::Monofonic) => &[Format::Hdf5],
            Self::NoiseFor(Code::Music) => &[Format::Music],
            Self::NoiseArray => &[Format::Npy],
            Self::LinearField => &[Format::Hdf5, Format::Npy],
        }
    }
}

/// A sample to export, and what the user says of it.
pub struct SampleExport<'a> {
    /// The sample, which without an index is the first of its stack.
    pub sample: &'a FieldAddress,
    /// A periodic box's side, if its file does not record that; or the side of the box that a
    /// survey is to be set in.
    pub stated_box: Option<BoxSize>,
    /// Parameters to use in place of any that the file records.
    pub cosmology: Parameters,
    /// A linear spectrum to use in place of the built-in one.
    pub spectrum: Option<SpectrumTable>,
    pub product: Product,
    /// The cells along a side of the result, if it is to be finer than the sample.
    pub resolution: Option<usize>,
    /// With the sample's own values, this picks the modes that are finer than its grid.
    pub seed: u64,
}

/// A sample's noise at the result's resolution, and what goes with it.
struct Prepared {
    noise: NoiseModes,
    description: Description,
}

/// What is recorded or printed of the result.
struct Description {
    resolution: usize,
    box_size: BoxSize,
    cosmology: Cosmology,
    /// What the sample's file records of it.
    provenance: Provenance,
    /// Only a survey has an observer.
    viewpoint: Option<Viewpoint>,
}

impl SampleExport<'_> {
    /// Writes the result. It returns a code's whole config, or else a line that describes the file.
    pub fn write(&self, output: Output, progress: &dyn Progress) -> Result<String> {
        match self.product {
            Product::NoiseFor(code) => self.write_for(code, output, progress),
            Product::NoiseArray => {
                let Prepared { noise, description } = self.prepare(progress)?;
                write_npy(output, &noise.at_points()?)?;
                Ok(description.in_words(output.path, "white noise"))
            }
            Product::LinearField => self.write_linear_field(output, progress),
        }
    }

    fn write_for(&self, code: Code, output: Output, progress: &dyn Progress) -> Result<String> {
        let files = CodeFiles::beside(output.path)?;
        let table_path = files.transfer();
        let table = transfer_table_output(&table_path)?;

        let Prepared { noise, description } = self.prepare(progress)?;
        match code {
            Code::Monofonic => {
                let attributes = self.attributes(&description, "white noise");
                write_hdf5_cube(output, WHITE_NOISE, &noise.at_points()?, &attributes)?;
            }
            Code::Music => write_music(output, &noise.at_centres()?)?,
        }

        // The codes make P(k) = A kⁿ T², so this T gives them the spectrum that we divided by.
        let spectrum = self.linear_spectrum(&description)?;
        let n_s = description.cosmology.n_s;
        let transfer = |k: f64| (spectrum.power(k) / k.powf(n_s)).sqrt();
        write_transfer_table(table, description.k_corner(), transfer)?;

        progress.note(&format!(
            "{}: white noise at {}³, with its transfer function in {}; run the code on this config",
            output.path.display(),
            description.resolution,
            table_path.display()
        ));
        let config = CodeConfig {
            files: &files,
            resolution: description.resolution,
            box_size: description.box_size,
            start_redshift: description.provenance.view(START_REDSHIFT).redshift,
            cosmology: description.cosmology,
        };
        let comments = description.viewpoint_lines().into_iter();
        let comments: String = comments.map(|line| format!("# {line}\n")).collect();
        Ok(comments + &config.text(code))
    }

    fn write_linear_field(&self, output: Output, progress: &dyn Progress) -> Result<String> {
        const CONTENTS: &str = "the linear δ at z = 0";
        let Prepared { noise, description } = self.prepare(progress)?;
        let field = noise.linear_density(&self.linear_spectrum(&description)?)?;

        if Format::of(output.path) == Some(Format::Npy) {
            write_npy(output, &field)?;
        } else {
            let mut attributes = self.attributes(&description, CONTENTS);
            attributes.push(("redshift", Attribute::Number(0.0)));
            write_hdf5_cube(output, LINEAR_DENSITY, &field, &attributes)?;
        }
        Ok(description.in_words(output.path, CONTENTS))
    }

    /// Reads the sample, whitens it, and draws any finer modes.
    fn prepare(&self, progress: &dyn Progress) -> Result<Prepared> {
        if SurveyFile::is_one(&self.sample.path) {
            return self.prepare_survey(progress);
        }
        let (field, provenance) = self.read(progress)?;
        let resolution = self.resolution.unwrap_or(field.grid());
        let box_size = field.box_size();
        let stream = self.stream_of(&field);
        let start = Start::new(&field, provenance.view(START_REDSHIFT));
        drop(field);
        let (noise, cosmology) = self.whiten(start, &provenance, progress)?;

        Ok(Prepared {
            noise: noise.on_grid(resolution, stream)?,
            description: Description {
                resolution,
                box_size,
                cosmology,
                provenance,
                viewpoint: None,
            },
        })
    }

    /// Does the same for a survey's sample, which may be set in a larger box.
    fn prepare_survey(&self, progress: &dyn Progress) -> Result<Prepared> {
        let sample = SurveySample::open(self.sample)?;
        let outer = sample.outer_lattice(self.stated_box, self.resolution)?;
        let resolution = match (self.resolution, self.product) {
            (Some(chosen), _) => chosen,
            (None, Product::NoiseFor(Code::Music)) => outer.side().next_power_of_two(),
            (None, _) => outer.side(),
        };
        ensure!(
            resolution >= MIN_GRID && resolution.is_multiple_of(2),
            "{} counts the cells along a side, so it must be even and at least {MIN_GRID}, not \
             {resolution}",
            Choice::Resolution
        );
        self.check_grids(outer.side(), resolution)?;
        let (field, provenance) = sample.read()?;
        if self.sample.index.is_none() {
            tell_which_sample(sample.count(), progress);
        }

        let stream = self.stream_of(&field);
        let (noise, cosmology) = self.whiten(Start::of_survey(&field), &provenance, progress)?;
        let box_size = outer.box_size();
        let spectrum = LinearSpectrum::new(cosmology, self.spectrum.as_ref())?;
        let (noise, viewpoint) = sample.embed(noise, outer, &spectrum, stream)?;

        Ok(Prepared {
            noise: noise.on_grid(resolution, stream)?,
            description: Description {
                resolution,
                box_size,
                cosmology,
                provenance,
                viewpoint: Some(viewpoint),
            },
        })
    }

    /// Each sample gets drawn modes of its own, whatever file it is in.
    fn stream_of(&self, sample: &Field) -> Stream {
        Stream::new(self.seed)
            .named("finer modes")
            .at(sample.checksum().into())
    }

    fn whiten(
        &self,
        start: Start,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<(NoiseModes, Cosmology)> {
        let whitening = Whitening {
            address: self.sample,
            start,
            provenance,
            spectrum: self.spectrum.as_ref(),
            progress,
        };
        let SampleNoise {
            whitened,
            cosmology,
        } = whitening.run(self.cosmology)?;
        Ok((whitened.into_noise(), cosmology))
    }

    /// Reads the one sample, with its own labels.
    fn read(&self, progress: &dyn Progress) -> Result<(Field, Provenance)> {
        let address = self.sample;
        let box_rule = BoxRule {
            stated: self.stated_box,
            fallback: None,
        };
        check_has_samples(address)?;
        let count = FieldStack::open(address, SAMPLES, box_rule)?.count;

        let one_sample = FieldAddress {
            index: address.index.or(Some(0)),
            ..address.clone()
        };
        let stack = FieldStack::open(&one_sample, SAMPLES, box_rule)?;
        let provenance = stack.provenance.clone().or_named(address, Role::Target);
        self.check_is_sample(&provenance)?;
        self.check_grids(stack.grid, self.resolution.unwrap_or(stack.grid))?;
        tell_which_sample(count, progress);

        let (field, as_read) = stack.into_overdensity()?;
        as_read.tell(address, progress)?;
        let (_, variance) = mean_and_variance(field.values());
        ensure!(variance > 0.0, "{address}: the field is constant");
        self.tell_assumed_view(&provenance, progress);
        Ok((field, provenance))
    }

    /// Checks that the field is one sample of the initial conditions.
    fn check_is_sample(&self, provenance: &Provenance) -> Result<()> {
        let address = self.sample;
        let dataset = address.dataset.as_deref().unwrap_or_default();
        let is_summary = matches!(dataset.rsplit('/').next(), Some("mean" | "std"));
        ensure!(
            !is_summary,
            "{address}: only a sample has the full power of initial conditions; \
             leave out the dataset's name"
        );

        let redshift = provenance.view(START_REDSHIFT).redshift;
        ensure!(
            is_start(redshift),
            "{address}: this is a field at z = {redshift:.2}, not initial conditions"
        );
        Ok(())
    }

    /// Checks the sample's grid and the result's, and that both fit in memory.
    fn check_grids(&self, grid: usize, resolution: usize) -> Result<()> {
        let address = self.sample;
        let choice = Choice::Resolution;
        ensure!(
            grid >= MIN_GRID && grid.is_multiple_of(2),
            "{address}: its grid is {grid}³, but must be even, and at least {MIN_GRID}"
        );

        ensure!(
            resolution >= grid && resolution.is_multiple_of(2),
            "{choice} counts the cells along a side, so it must be even and at least the sample's \
             {grid}, not {resolution}"
        );
        ensure!(
            self.product != Product::NoiseFor(Code::Music) || resolution.is_power_of_two(),
            "MUSIC needs a grid that is a power of two, and this is {resolution}³; pass {choice} \
             {}, or use monofonIC, which takes any",
            resolution.next_power_of_two()
        );

        check_cube(
            grid,
            WHITENING_BYTES_PER_CELL,
            "exporting this sample",
            "use a coarser grid",
        )?;
        check_cube(
            resolution,
            RESULT_BYTES_PER_CELL,
            &format!("exporting at {resolution}³"),
            &format!("lower {choice}"),
        )
    }

    fn tell_assumed_view(&self, provenance: &Provenance, progress: &dyn Progress) {
        let address = self.sample;
        let view = provenance.view(START_REDSHIFT);
        if provenance.redshift.is_none() {
            progress.note(&format!(
                "{address}: it records no redshift, so z = {} is assumed",
                view.redshift
            ));
        }
        if provenance.scheme.is_none() {
            progress.note(&format!(
                "{address}: it records no assignment scheme, so {} is assumed",
                view.scheme.name().to_uppercase()
            ));
        }
    }

    fn linear_spectrum(&self, description: &Description) -> Result<LinearSpectrum> {
        LinearSpectrum::new(description.cosmology, self.spectrum.as_ref())
    }

    fn attributes(
        &self,
        description: &Description,
        contents: &str,
    ) -> Vec<(&'static str, Attribute)> {
        let origin = description.provenance.origin.as_deref();
        let origin = origin.unwrap_or("a field of unrecorded origin");
        let mut attributes = vec![
            (
                "origin",
                Attribute::Text(format!("{contents} from {origin}")),
            ),
            ("sample", Attribute::text(self.sample)),
            ("seed", Attribute::Count(self.seed)),
            ("mas", Attribute::text("none")),
        ];
        // The sample has any non-Gaussianity in it already.
        attributes.extend(cosmology_attributes(Cosmology {
            f_nl: 0.0,
            ..description.cosmology
        }));
        attributes.extend(description.viewpoint.iter().flat_map(Viewpoint::attributes));
        attributes
    }
}

fn tell_which_sample(count: usize, progress: &dyn Progress) {
    if count > 1 {
        progress.note(&format!(
            "exporting the first of {count} samples; {} picks another",
            Choice::Sample
        ));
    }
}

impl Description {
    /// Gives the wavenumber at a corner of the cube of modes, √3 πN/L, in h/Mpc.
    fn k_corner(&self) -> f64 {
        3.0_f64.sqrt() * self.box_size.k_fundamental() * self.resolution as f64 / 2.0
    }

    /// Describes the file in words, since an array has no place for its box and cosmology.
    fn in_words(&self, path: &Path, contents: &str) -> String {
        let mut lines = vec![format!(
            "{}: {contents}, on {}³ points in {}, for {}",
            path.display(),
            self.resolution,
            self.box_size,
            self.cosmology
        )];
        lines.extend(self.viewpoint_lines());
        lines.join("\n")
    }

    fn viewpoint_lines(&self) -> Vec<String> {
        self.viewpoint.iter().flat_map(Viewpoint::lines).collect()
    }
}
