//! Writes a sample as white noise for an initial-conditions code.

use anyhow::{Context, Result, ensure};

use super::Code;
use crate::cosmology::{Cosmology, SpectrumTable};
use crate::datasets::survey::SurveyFile;
use crate::gravity::{START_REDSHIFT, Start, Whitened};
use crate::grid::{BoxSize, Field, is_start, mean_and_variance};
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role};
use crate::io::noise::{write_monofonic, write_music};
use crate::io::samples::{SAMPLES, check_has_samples};
use crate::io::{Attribute, cosmology_attributes};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

/// A model that infers the cosmology may miss its power by this factor.
const NOTABLE_MISMATCH: f64 = 1.2;
/// Past this factor in power, the field is not what it was taken for.
const MAX_MISMATCH: f64 = 2.0;
/// The built-in spectrum holds for these values of Ω_m.
const MIN_OMEGA_M: f64 = 0.1;
const MAX_OMEGA_M: f64 = 0.52;
const MIN_GRID: usize = 8;
const BYTES_PER_CELL: f64 = 20.0;

/// A sample to export, and what the user says of it.
pub struct NoiseExport<'a> {
    /// The sample, which without an index is the first of its stack.
    pub sample: &'a FieldAddress,
    pub stated_box: Option<BoxSize>,
    /// A cosmology to use in place of any that the file records.
    pub cosmology: Option<Cosmology>,
    /// A linear spectrum to use in place of the built-in one.
    pub spectrum: Option<SpectrumTable>,
    pub code: Code,
}

impl NoiseExport<'_> {
    /// Writes the noise, and returns the lines for the code's config.
    pub fn write(&self, output: Output, progress: &dyn Progress) -> Result<String> {
        let path = path_for_config(output)?;
        let (field, provenance) = self.read(progress)?;
        let grid = field.grid();
        let box_size = field.box_size();
        let view = provenance.view(START_REDSHIFT);
        let start = Start::new(&field, view);
        drop(field);

        let cosmology = match self.cosmology.or(provenance.cosmology) {
            Some(cosmology) => cosmology,
            None => self.fit_cosmology(&start, &provenance, progress)?,
        };
        let whitened = start.whiten(cosmology, self.spectrum.as_ref())?;
        drop(start);
        self.check_power(&whitened, cosmology, view.redshift, progress)?;

        let noise = Field::new(whitened.values(self.code.offset())?, grid, box_size)?;
        match self.code {
            Code::Music => write_music(output, &noise)?,
            Code::Monofonic => {
                write_monofonic(output, &noise, &self.attributes(&provenance, cosmology))?;
            }
        }
        Ok(self.code.config_lines(&path, &noise, cosmology))
    }

    fn read(&self, progress: &dyn Progress) -> Result<(Field, Provenance)> {
        let address = self.sample;
        let box_rule = BoxRule {
            stated: self.stated_box,
            fallback: None,
        };
        ensure!(
            !SurveyFile::is_one(&address.path),
            "{address}: a survey's box is not periodic, as a simulation's must be"
        );
        check_has_samples(address)?;
        let stack = FieldStack::open(address, SAMPLES, box_rule)?;
        let provenance = stack.provenance.clone().or_named(address, Role::Target);
        self.check_is_sample(&provenance)?;
        self.check_grid(stack.grid)?;
        if stack.count > 1 {
            progress.note(&format!(
                "exporting the first of {} samples; {} picks another",
                stack.count,
                Choice::Sample
            ));
        }

        let one_sample = FieldAddress {
            index: address.index.or(Some(0)),
            ..address.clone()
        };
        let (field, as_read) =
            FieldStack::open(&one_sample, SAMPLES, box_rule)?.into_overdensity()?;
        as_read.tell(address, progress)?;
        let (_, variance) = mean_and_variance(field.values());
        ensure!(variance > 0.0, "{address}: the field is constant");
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

    fn check_grid(&self, grid: usize) -> Result<()> {
        let address = self.sample;
        ensure!(
            grid >= MIN_GRID && grid.is_multiple_of(2),
            "{address}: its grid is {grid}³, but must be even, and at least {MIN_GRID}"
        );
        ensure!(
            self.code != Code::Music || grid.is_power_of_two(),
            "{address}: MUSIC needs a grid that is a power of two, and this is {grid}³; \
             monofonIC takes any"
        );
        check_cube(
            grid,
            BYTES_PER_CELL,
            "exporting this sample",
            "use a coarser grid",
        )
    }

    /// Fits a cosmology to the sample's spectrum, for a file that records none.
    fn fit_cosmology(
        &self,
        start: &Start,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<Cosmology> {
        let omega_m = match provenance.inferred_omega_m {
            Some(inferred) => inferred.clamp(MIN_OMEGA_M, MAX_OMEGA_M),
            None => Cosmology::FIDUCIAL.omega_m,
        };
        let cosmology = start
            .fit_cosmology(omega_m, self.spectrum.as_ref())
            .with_context(|| format!("{}: no cosmology has this field's spectrum", self.sample))?;

        let assumption = match provenance.inferred_omega_m {
            Some(_) => "the Omega_m that the model inferred",
            None => "Quijote's fiducial Omega_m",
        };
        progress.note(&format!(
            "no cosmology is recorded, so one was fitted to the sample's spectrum, with \
             {assumption}; if you know yours, pass {}",
            Choice::Cosmology
        ));
        Ok(cosmology)
    }

    /// Warns of noise whose power is a little off, overall or in one shell, and refuses noise whose
    /// power is far off.
    fn check_power(
        &self,
        whitened: &Whitened,
        cosmology: Cosmology,
        redshift: f64,
        progress: &dyn Progress,
    ) -> Result<()> {
        let report = |ratio: f64, mismatch: String| {
            ensure!(
                ratio.ln().abs() < MAX_MISMATCH.ln(),
                "{}: {mismatch}; is it a sample of δ at z = {redshift}, in this box and cosmology?",
                self.sample
            );
            progress.note(&format!("warning: {}: {mismatch}", self.sample));
            Ok(())
        };

        let power = whitened.amplitude().powi(2);
        if power.ln().abs() > NOTABLE_MISMATCH.ln() {
            let mismatch = format!(
                "it has {power:.2} times the power of {cosmology}, which the run will have"
            );
            report(power, mismatch)?;
        }
        if let Some((k, ratio)) = whitened.worst_shell() {
            let mismatch = format!(
                "its noise is not white: at k = {k:.3} h/Mpc it has {ratio:.2} times the mean power"
            );
            report(ratio, mismatch)?;
        }
        Ok(())
    }

    fn attributes(
        &self,
        provenance: &Provenance,
        cosmology: Cosmology,
    ) -> Vec<(&'static str, Attribute)> {
        let origin = provenance.origin.as_deref();
        let origin = origin.unwrap_or("a field of unrecorded origin");
        let mut attributes = vec![
            (
                "origin",
                Attribute::Text(format!("white noise from {origin}")),
            ),
            ("sample", Attribute::text(self.sample)),
        ];
        // The sample has any non-Gaussianity in it already.
        attributes.extend(cosmology_attributes(Cosmology {
            f_nl: 0.0,
            ..cosmology
        }));
        attributes
    }
}

/// Returns the output's absolute path, if a code's config can hold it.
fn path_for_config(output: Output) -> Result<String> {
    let path = std::path::absolute(output.path)?.display().to_string();
    let ends_a_value = |letter: char| letter.is_control() || "#;%".contains(letter);
    ensure!(
        !path.contains(ends_a_value),
        "{path:?}: the code's config would end this path at a #, a ; or a %, or at a new line; \
         choose another {}",
        Choice::Out
    );
    Ok(path)
}
