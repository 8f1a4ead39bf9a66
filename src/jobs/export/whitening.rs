//! Settles which cosmology a sample is exported in, and whitens it for that one.

use anyhow::{Context, Result, ensure};

use crate::cosmology::{Cosmology, Parameters, SpectrumTable};
use crate::gravity::{Start, Whitened};
use crate::io::arrays::ArrayFile;
use crate::io::fields::{FieldAddress, Provenance};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// Chance and a briefly trained model can change a sample's power by this factor.
const NOTABLE_MISMATCH: f64 = 1.2;
/// Past this factor in power, the field is not what it was taken for.
const MAX_MISMATCH: f64 = 2.0;

/// A sample's white noise, and the cosmology whose spectrum it is to be multiplied by.
pub(super) struct SampleNoise {
    pub whitened: Whitened,
    pub cosmology: Cosmology,
}

/// A sample that is about to be whitened.
pub(super) struct Whitening<'a> {
    pub address: &'a FieldAddress,
    pub start: Start,
    /// This is the one sample's, since each of a stack may have its own cosmology.
    pub provenance: &'a Provenance,
    pub spectrum: Option<&'a SpectrumTable>,
    pub progress: &'a dyn Progress,
}

impl Whitening<'_> {
    /// Takes each parameter as it is `stated`, or else as it is recorded, or else from a fit.
    pub fn run(self, stated: Parameters) -> Result<SampleNoise> {
        let recorded = self.provenance.parameters;
        let has_recorded_growth = self.has_recorded_growth();
        let mut known = stated.with(recorded);
        // The recorded σ8 belongs to the recorded shape. With the growth unchanged, fitting it
        // again keeps the sample's amplitude.
        let changes_only_shape =
            known != recorded && stated.omega_m.is_none() && stated.sigma_8.is_none();
        if changes_only_shape && has_recorded_growth {
            known.sigma_8 = None;
        }
        let cosmology = match known.whole() {
            Ok(cosmology) => cosmology,
            Err(_) => self.fit_cosmology(known)?,
        };

        let is_own = known == recorded && has_recorded_growth;
        if is_own || known.sigma_8.is_none() {
            self.keep_amplitude(cosmology)
        } else {
            self.impose_amplitude(cosmology)
        }
    }

    /// Tells whether the sample grows as its recorded cosmology says. That is not so where a file
    /// has one inferred Ω_m for all its samples, since each of them then has a growth of its own.
    fn has_recorded_growth(&self) -> bool {
        self.provenance.inferred_omega_m.is_none()
            || ArrayFile::open(&self.address.path).is_ok_and(|file| file.shape("Omega_m").is_some())
    }

    /// Makes noise from which the sample's own cosmology gives the sample back. Its variance is
    /// left as it falls, since scaling it would move the large scales off the observation's.
    fn keep_amplitude(&self, cosmology: Cosmology) -> Result<SampleNoise> {
        let whitened = self.whiten(cosmology)?;
        let amplitude = whitened.amplitude();
        if !is_notable(amplitude.powi(2)) {
            return Ok(SampleNoise {
                whitened,
                cosmology,
            });
        }

        let sigma_8 = cosmology.sigma_8 * amplitude;
        self.progress.note(&format!(
            "sigma_8 is changed to the sample's own, {sigma_8:.4}"
        ));
        Ok(SampleNoise {
            whitened: whitened.with_unit_amplitude(),
            cosmology: Cosmology {
                sigma_8,
                ..cosmology
            },
        })
    }

    /// Makes noise with the sample's phases, from which a run gets this cosmology's amplitude.
    fn impose_amplitude(&self, cosmology: Cosmology) -> Result<SampleNoise> {
        let whitened = self.whiten(cosmology)?;
        self.progress.note(&format!(
            "the sample is multiplied by {:.3}, to have the amplitude of {cosmology}",
            whitened.amplitude().recip()
        ));
        Ok(SampleNoise {
            whitened: whitened.with_unit_amplitude(),
            cosmology,
        })
    }

    /// Fits the parameters that are not `known` to the sample's spectrum.
    fn fit_cosmology(&self, mut known: Parameters) -> Result<Cosmology> {
        if known.omega_m.is_none() {
            let inferred = self.provenance.inferred_omega_m;
            known.omega_m = inferred.map(Cosmology::nearest_built_in_omega_m);
        }
        let fitted = self
            .start
            .fit_cosmology(known, self.spectrum)
            .with_context(|| format!("{}: no cosmology has this field's spectrum", self.address))?;

        self.progress.note(&format!(
            "what is not known of the cosmology was fitted to the sample's spectrum; if you know \
             it, pass {}",
            Choice::Cosmology
        ));
        let assumed = left_fiducial(known, fitted);
        if !assumed.is_empty() {
            self.progress
                .note(&format!("assuming the fiducial {assumed}"));
        }
        Ok(fitted)
    }

    /// Whitens the sample, and checks its power overall and in each shell.
    fn whiten(&self, cosmology: Cosmology) -> Result<Whitened> {
        let whitened = self.start.whiten(cosmology, self.spectrum)?;

        let power = whitened.amplitude().powi(2);
        if is_notable(power) {
            let mismatch = format!("it has {power:.2} times the power of {cosmology}");
            self.warn_or_refuse(power, &mismatch)?;
        }
        if let Some((k, ratio)) = whitened.worst_shell() {
            let mismatch = format!(
                "its noise is not white: at k = {k:.3} h/Mpc it has {ratio:.2} times the mean power"
            );
            self.warn_or_refuse(ratio, &mismatch)?;
        }
        Ok(whitened)
    }

    fn warn_or_refuse(&self, power_ratio: f64, mismatch: &str) -> Result<()> {
        let address = self.address;
        ensure!(
            power_ratio.ln().abs() < MAX_MISMATCH.ln(),
            "{address}: {mismatch}; is it a sample of δ at z = {}, in this box and cosmology?",
            self.start.redshift()
        );
        self.progress
            .note(&format!("warning: {address}: {mismatch}"));
        Ok(())
    }
}

/// Returns the parameters that were not `known`, and that the fit left at their fiducial values.
fn left_fiducial(known: Parameters, fitted: Cosmology) -> Parameters {
    let mut values = known.fiducial_rest().values();
    for (value, fitted) in values.iter_mut().zip(fitted.values()) {
        *value = value.filter(|&fiducial| fiducial == fitted);
    }
    Parameters::from_values(values)
}

fn is_notable(power_ratio: f64) -> bool {
    power_ratio.ln().abs() > NOTABLE_MISMATCH.ln()
}
