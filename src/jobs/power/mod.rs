//! Measures the power spectrum of a field, or those of two fields and their cross-spectrum.

mod noise;
mod source;

use anyhow::{Result, ensure};
pub use noise::NoiseLevels;
pub use source::Window;
use source::{Source, SurveyMask, Transformed};

use crate::grid::{BoxSize, Filter, Scheme, SpectrumBins};
use crate::io::fields::FieldAddress;
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::score::correlation;

/// A field, its modes and a survey's mask each take about this much.
const BYTES_PER_CELL_OF_EACH: f64 = 4.0;

/// What to measure, and of which fields.
pub struct PowerJob<'a> {
    pub field: &'a FieldAddress,
    pub window: Window,
    /// A second field, to cross with the first.
    pub other: Option<&'a FieldAddress>,
    pub other_window: Window,
    pub stated_box: Option<BoxSize>,
    /// Multipoles are measured about this axis, if there is one.
    pub line_of_sight: Option<usize>,
}

/// Spectra in all of Pylians' bins.
pub struct Measurement {
    pub bins: SpectrumBins,
    /// This is πN/L, in h/Mpc. The bins past it hold only the corners of the cube of modes.
    pub k_nyquist: f64,
    /// The share of the box that was measured, if that is a survey's mask.
    pub mask_share: Option<f64>,
    pub field: AutoSpectrum,
    pub comparison: Option<Comparison>,
}

/// One field's own spectrum, and what is in it.
pub struct AutoSpectrum {
    pub power: Power,
    /// The scheme whose window was divided out.
    pub scheme: Option<Scheme>,
    pub noise: NoiseLevels,
}

/// What a second field adds.
pub struct Comparison {
    pub other: AutoSpectrum,
    pub cross: Power,
    /// This is r = P_cross / √(P P_other), of the monopoles.
    pub correlation: Vec<f64>,
}

/// A spectrum in (Mpc/h)³, with its higher multipoles if they were asked for.
pub struct Power {
    pub monopole: Vec<f64>,
    pub quadrupole: Option<Vec<f64>>,
    pub hexadecapole: Option<Vec<f64>>,
}

impl PowerJob<'_> {
    pub fn measure(&self, progress: &dyn Progress) -> Result<Measurement> {
        let source = Source::open(
            self.field,
            self.window,
            self.stated_box,
            self.other,
            progress,
        )?;
        let mut other = None;
        if let Some(address) = self.other {
            let partner = Some(self.field);
            let second = Source::open(
                address,
                self.other_window,
                self.stated_box,
                partner,
                progress,
            )?;
            source.check_goes_with(&second)?;
            other = Some(second);
        }
        let sources: Vec<&Source> = [&source].into_iter().chain(&other).collect();
        self.check(&sources)?;

        let lattice = source.lattice();
        let mask = SurveyMask::of(&sources, &lattice)?;
        let bins = SpectrumBins::to_corner(&lattice);
        let transformed = source.transform(mask.as_ref(), progress)?;
        let field = self.auto_spectrum(&bins, &transformed)?;

        let mut comparison = None;
        if let Some(other) = other {
            let other = other.transform(mask.as_ref(), progress)?;
            let cross = self.power(&bins, &transformed.products_with(&other))?;
            let other = self.auto_spectrum(&bins, &other)?;
            comparison = Some(Comparison {
                correlation: correlation(
                    &cross.monopole,
                    &field.power.monopole,
                    &other.power.monopole,
                ),
                other,
                cross,
            });
        }

        Ok(Measurement {
            bins,
            k_nyquist: lattice.k_nyquist(),
            mask_share: mask.map(|mask| mask.share),
            field,
            comparison,
        })
    }

    /// Refuses what cannot be measured, before any field is read.
    fn check(&self, sources: &[&Source]) -> Result<()> {
        let has_survey = sources.iter().any(|source| source.is_survey());
        ensure!(
            !has_survey || self.line_of_sight.is_none(),
            "a survey's line of sight is not an axis of its box, so {} would be wrong; \
             `cosmoflow eval` gives a reconstruction's multipoles about its observer",
            Choice::Multipoles
        );

        // Each field is let go once it has been transformed.
        let arrays = sources.len() + 1 + usize::from(has_survey);
        check_cube(
            sources[0].lattice().side(),
            arrays as f64 * BYTES_PER_CELL_OF_EACH,
            &format!("the spectrum of {}", self.field),
            "use a coarser grid",
        )
    }

    fn auto_spectrum(&self, bins: &SpectrumBins, field: &Transformed) -> Result<AutoSpectrum> {
        Ok(AutoSpectrum {
            power: self.power(bins, &field.products_with(field))?,
            scheme: field.scheme,
            noise: field.noise,
        })
    }

    fn power(&self, bins: &SpectrumBins, products: &Filter) -> Result<Power> {
        let Some(axis) = self.line_of_sight else {
            let [monopole] = bins.power([products])?;
            return Ok(Power {
                monopole,
                quadrupole: None,
                hexadecapole: None,
            });
        };
        let multipoles = bins.multipoles(products, axis)?;
        Ok(Power {
            monopole: multipoles.monopole,
            quadrupole: Some(multipoles.quadrupole),
            hexadecapole: Some(multipoles.hexadecapole),
        })
    }
}
