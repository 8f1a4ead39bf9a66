//! A field must come back from its file as δ, whatever it held and however precisely.

use anyhow::Result;
use burn::tensor::f16;
use cosmoflow::grid::{BoxSize, Field, View};
use cosmoflow::io::atomic::Output;
use cosmoflow::io::fields::{
    BoxRule, Entry, FieldAddress, Provenance, Role, read_field, write_fields,
};
use rand::RngExt;

use crate::binary_files::npy;
use crate::cases::{Rng, any_scheme, assert_close, for_all_cases, noise};

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Overdensity,
    /// A density with this mean.
    Density(f64),
    NaturalLogarithm,
    CommonLogarithm,
}

impl Form {
    /// Turns ρ/ρ̄ into this form.
    fn of(self, density: &[f64]) -> Vec<f32> {
        let value = |&rho: &f64| match self {
            Self::Overdensity => rho - 1.0,
            Self::Density(mean) => mean * rho,
            Self::NaturalLogarithm => rho.ln(),
            Self::CommonLogarithm => rho.log10(),
        };
        density.iter().map(|rho| value(rho) as f32).collect()
    }

    fn is_logarithm(self) -> bool {
        matches!(self, Self::NaturalLogarithm | Self::CommonLogarithm)
    }
}

/// Draws ρ/ρ̄ whose logarithm has this σ.
fn log_normal(rng: &mut Rng, grid: usize, sigma: f64) -> Vec<f64> {
    let draws = noise(rng, grid.pow(3)).into_iter();
    let density: Vec<f64> = draws.map(|draw| (sigma * f64::from(draw)).exp()).collect();
    let mean = density.iter().sum::<f64>() / density.len() as f64;
    density.into_iter().map(|rho| rho / mean).collect()
}

#[test]
fn a_field_comes_back_from_its_file_whatever_its_amplitude_and_form() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("field.h5");
    for_all_cases(|rng| {
        let grid: usize = rng.random_range(8..24);
        // This runs from as faint as a start to as clumpy as a small box today.
        let sigma = 10_f64.powf(rng.random_range(-2.5..0.2));
        let density = log_normal(rng, grid, sigma);
        let size = BoxSize::new(rng.random_range(1.0..20_000.0)).unwrap();
        let mut view = View::usual(0.5);
        view.scheme = any_scheme(rng);

        for form in [
            Form::Overdensity,
            Form::Density(1.0),
            Form::Density(27.0),
            Form::Density(3e11),
            Form::NaturalLogarithm,
            Form::CommonLogarithm,
        ] {
            let entry = Entry {
                name: "any",
                field: &Field::new(form.of(&density), grid, size).unwrap(),
                view,
            };
            write_fields(Output::new(&path, true), &[entry], &[]).unwrap();
            let address = FieldAddress::whole_file(&path);
            let (found, provenance) = read_field(&address, Role::Any, BoxRule::default()).unwrap();

            if provenance.might_hold.is_some() {
                let is_faint = sigma * (grid as f64).powf(1.5) < 10.0;
                assert!(form.is_logarithm() && is_faint, "{form:?} is in doubt");
                continue;
            }
            let is_converted = form != Form::Overdensity;
            let tolerance = if is_converted { 1e-6 } else { 0.0 };
            assert_close(found.values(), &Form::Overdensity.of(&density), tolerance);
            assert_eq!(found.box_size(), size);
            assert_eq!(provenance.scheme, Some(view.scheme));
            assert_eq!(provenance.redshift, Some(0.5));
            assert_eq!(provenance.remarks.len(), usize::from(is_converted));
        }
    });
}

/// An assumed box would add a remark to those of a conversion.
const STATED_BOX: BoxRule = BoxRule {
    stated: Some(BoxSize::QUIJOTE),
    fallback: None,
};

/// Saves a cube as float16, in either byte order, and reads it back.
fn through_float16(
    values: &[f32],
    grid: usize,
    is_big_endian: bool,
) -> Result<(Field, Provenance)> {
    let shape = format!("({grid}, {grid}, {grid})");
    let halves = values.iter().copied().map(f16::from_f32);
    let bytes = if is_big_endian {
        npy(">f2", &shape, false, halves.flat_map(f16::to_be_bytes))
    } else {
        npy("<f2", &shape, false, halves.flat_map(f16::to_le_bytes))
    };
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, bytes)?;
    let address = FieldAddress::whole_file(file.path());
    read_field(&address, Role::Any, STATED_BOX)
}

/// Checks that δ is read as it was rounded, and that other forms give δ to about three digits.
fn check_float16(density: &[f64], grid: usize, form: Form, is_big_endian: bool) {
    println!("{form:?}");
    let (found, provenance) = through_float16(&form.of(density), grid, is_big_endian).unwrap();
    let delta = Form::Overdensity.of(density);
    assert_eq!(provenance.might_hold, None);

    if form == Form::Overdensity {
        let rounded: Vec<f32> = delta.iter().map(|&x| f16::from_f32(x).into()).collect();
        assert_eq!(found.values(), rounded);
        assert!(provenance.remarks.is_empty());
    } else {
        assert_close(found.values(), &delta, 1e-2);
        assert!(found.values().iter().all(|&delta| delta >= -1.0));
        assert_eq!(provenance.remarks.len(), 1);
    }
}

#[test]
fn rounding_to_float16_does_not_hide_what_a_field_holds() {
    for_all_cases(|rng| {
        let grid: usize = rng.random_range(12..24);
        // At the top of this range, a few cells hold much of the mass, and their rounding counts.
        let sigma = 10_f64.powf(rng.random_range(-0.7..0.45));
        let density = log_normal(rng, grid, sigma);
        for form in [
            Form::Overdensity,
            Form::Density(1.0),
            Form::Density(8.0),
            Form::NaturalLogarithm,
            Form::CommonLogarithm,
        ] {
            check_float16(&density, grid, form, rng.random());
        }

        let start_sigma = 10_f64.powf(rng.random_range(-5.0..-1.5));
        let start = log_normal(rng, grid, start_sigma);
        check_float16(&start, grid, Form::Overdensity, rng.random());
    });
}

#[test]
fn float16_is_read_where_all_cells_are_rounded_the_same_way() {
    // Both values lie above their nearest float16s, so the mean falls by 2.4e-4.
    let low = 0.3335;
    let density: Vec<f64> = (0..512)
        .map(|cell| if cell % 2 == 0 { low } else { 2.0 - low })
        .collect();
    for form in [Form::Density(1.0), Form::NaturalLogarithm] {
        check_float16(&density, 8, form, false);
    }
}

#[test]
fn overflow_of_float16_is_named_as_the_cause() {
    let mut values = vec![-1.0; 64];
    values[5] = 7e4;
    let error = through_float16(&values, 4, false).err().unwrap();
    let message = format!("{error:#}");
    for word in ["float16", "65504", "float32"] {
        assert!(message.contains(word), "{message}");
    }
}
