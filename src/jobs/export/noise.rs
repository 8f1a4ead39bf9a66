//! A sample as white noise for an initial-conditions code, with the lines for that code's config.

use anyhow::{Context, Result, ensure};

use crate::cosmology::{Cosmology, SpectrumTable};
use crate::gravity::{START_REDSHIFT, Start};
use crate::grid::{BoxSize, Field, is_start, mean_and_variance};
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role};
use crate::io::noise::{WHITE_NOISE, write_monofonic, write_music};
use crate::io::samples::SAMPLES;
use crate::io::{Attribute, cosmology_attributes};
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

/// Factors in power. A model that infers the cosmology may miss it by the first. Past the second, the field is not
/// what it was taken for.
const NOTABLE_MISMATCH: f64 = 1.2;
const MOST_MISMATCH: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Monofonic,
    Music,
}

pub struct NoiseExport<'a> {
    /// Without an index, the first of a stack.
    pub sample: &'a FieldAddress,
    pub stated_box: Option<BoxSize>,
    /// In place of any that the file records.
    pub cosmology: Option<Cosmology>,
    pub spectrum: Option<SpectrumTable>,
    pub code: Code,
}

impl NoiseExport<'_> {
    /// Returns the lines for the code's config.
    pub fn write(&self, output: Output, progress: &dyn Progress) -> Result<String> {
        let path = std::path::absolute(output.path)?.display().to_string();
        ensure!(
            !path.contains(|letter: char| letter.is_control() || "#;%".contains(letter)),
            "{path:?}: the code's config would end this path at a #, a ; or a %, or at a new line; choose another --out"
        );
        let (field, provenance) = self.read(progress)?;
        let (grid, box_size, table) = (field.grid(), field.box_size(), self.spectrum.as_ref());
        let start = Start::new(&field, provenance.view(START_REDSHIFT));
        drop(field);
        let cosmology = match self.cosmology.or(provenance.cosmology) {
            Some(cosmology) => cosmology,
            None => self.fit(&start, &provenance, progress)?,
        };
        let whitened = start.whiten(cosmology, table)?;
        let (power, redshift) = (
            whitened.amplitude().powi(2),
            provenance.view(START_REDSHIFT).redshift,
        );
        let overall = (power.ln().abs() > NOTABLE_MISMATCH.ln()).then(|| {
            (
                power,
                format!(
                    "it has {power:.2} times the power of {cosmology}, which the run will have"
                ),
            )
        });
        let by_shell = whitened.worst_shell().map(|(k, ratio)| {
            (ratio, format!("its noise is not white: at k = {k:.3} h/Mpc it has {ratio:.2} times the mean power"))
        });
        for (ratio, mismatch) in overall.into_iter().chain(by_shell) {
            let doubt =
                format!("is it a sample of δ at z = {redshift}, in this box and cosmology?");
            ensure!(
                ratio.ln().abs() < MOST_MISMATCH.ln(),
                "{}: {mismatch}; {doubt}",
                self.sample
            );
            progress.note(&format!("warning: {}: {mismatch}", self.sample));
        }
        // monofonIC's values are at the grid points, as ours are, and MUSIC's at the cells' centres.
        let noise = Field::new(
            whitened.values(if self.code == Code::Music { 0.5 } else { 0.0 }),
            grid,
            box_size,
        )?;
        match self.code {
            Code::Music => write_music(output, &noise)?,
            Code::Monofonic => {
                let origin = provenance
                    .origin
                    .unwrap_or_else(|| "a field of unrecorded origin".into());
                let mut settings = vec![
                    (
                        "origin",
                        Attribute::text(format!("white noise from {origin}")),
                    ),
                    ("sample", Attribute::text(self.sample)),
                ];
                // The sample has any non-Gaussianity in it already.
                settings.extend(cosmology_attributes(Cosmology {
                    f_nl: 0.0,
                    ..cosmology
                }));
                write_monofonic(output, &noise, &settings)?;
            }
        }
        Ok(config_lines(self.code, &path, &noise, cosmology))
    }

    fn read(&self, progress: &dyn Progress) -> Result<(Field, Provenance)> {
        let (address, box_rule) = (
            self.sample,
            BoxRule {
                stated: self.stated_box,
                fallback: None,
            },
        );
        let stack = FieldStack::open(address, SAMPLES, box_rule)?;
        let (grid, provenance) = (
            stack.grid,
            stack.provenance.clone().or_named(address, Role::Target),
        );
        ensure!(
            !provenance.is_survey,
            "{address}: a survey's box is not periodic, as a simulation's must be"
        );
        ensure!(
            !address
                .dataset
                .as_deref()
                .is_some_and(|name| matches!(name.rsplit('/').next(), Some("mean" | "std"))),
            "{address}: only a sample has the full power of initial conditions; leave out the dataset's name"
        );
        let redshift = provenance.view(START_REDSHIFT).redshift;
        ensure!(
            is_start(redshift),
            "{address}: this is a field at z = {redshift:.2}, not initial conditions"
        );
        ensure!(
            grid >= 8 && grid.is_multiple_of(2),
            "{address}: its grid is {grid}³, but must be even, and at least 8"
        );
        ensure!(
            self.code != Code::Music || grid.is_power_of_two(),
            "{address}: MUSIC needs a grid that is a power of two, and this is {grid}³; monofonIC takes any"
        );
        check_cube(grid, 20.0, "exporting this sample", "use a coarser grid")?;
        if stack.count > 1 {
            progress.note(&format!(
                "exporting the first of {} samples; --sample picks another",
                stack.count
            ));
        }
        let one = FieldAddress {
            index: address.index.or(Some(0)),
            ..address.clone()
        };
        let (field, as_read) = FieldStack::open(&one, SAMPLES, box_rule)?.into_overdensity()?;
        as_read.tell(address, progress)?;
        ensure!(
            mean_and_variance(field.values()).1 > 0.0,
            "{address}: the field is constant"
        );
        Ok((field, provenance))
    }

    fn fit(
        &self,
        start: &Start,
        provenance: &Provenance,
        progress: &dyn Progress,
    ) -> Result<Cosmology> {
        let (omega_m, source) = match provenance.inferred_omega_m {
            // The built-in spectrum has limits of its own.
            Some(omega_m) => (
                omega_m.clamp(0.1, 0.52),
                "the Omega_m that the model inferred",
            ),
            None => (Cosmology::FIDUCIAL.omega_m, "Quijote's fiducial Omega_m"),
        };
        let cosmology = start.fit_cosmology(omega_m, self.spectrum.as_ref());
        let cosmology = cosmology
            .with_context(|| format!("{}: no cosmology has this field's spectrum", self.sample))?;
        progress.note(&format!(
            "no cosmology is recorded, so one was fitted to the sample's spectrum, with {source}; if you know yours, pass --cosmology"
        ));
        Ok(cosmology)
    }
}

fn config_lines(code: Code, path: &str, noise: &Field, cosmology: Cosmology) -> String {
    let Cosmology {
        omega_m,
        omega_b,
        h,
        n_s,
        sigma_8,
        ..
    } = cosmology;
    let (grid, length, level) = (
        noise.grid(),
        noise.box_size().mpc_per_h(),
        noise.grid().ilog2(),
    );
    // The codes' versions differ in how they spell the tilt, and default to a massive neutrino.
    let names = [
        "Omega_m", "Omega_L", "Omega_b", "H0", "n_s", "nspec", "sigma_8", "m_nu1",
    ];
    let values = [
        omega_m,
        1.0 - omega_m,
        omega_b,
        100.0 * h,
        n_s,
        n_s,
        sigma_8,
        0.0,
    ]
    .map(|value| value as f32);
    let parameters: String = names
        .iter()
        .zip(values)
        .map(|(name, value)| format!("{name} = {value}\n"))
        .collect();
    match code {
        Code::Monofonic => format!(
            "[setup]\n\
             BoxLength = {length}\n\
             # Or more, for random smaller scales.\n\
             GridRes = {grid}\n\
             DoFixing = no\n\
             DoInversion = no\n\n\
             [cosmology]\n\
             ParameterSet = none\n\
             {parameters}\n\
             [random]\n\
             ConstraintFieldFile = {path}\n\
             ConstraintFieldName = {WHITE_NOISE}"
        ),
        Code::Music => format!(
            "[setup]\n\
             boxlength = {length}\n\
             # Or more, with a seed of your own for each further level.\n\
             levelmin = {level}\n\
             levelmax = {level}\n\n\
             [cosmology]\n\
             ParameterSet = none\n\
             {parameters}\n\
             [random]\n\
             seed[{level}] = {path}\n\
             grafic_sign = no"
        ),
    }
}
