//! What a field's name says of it, which for a `.npy` file is all that is recorded.

use std::borrow::Cow;
use std::ops::Range;

use super::address::FieldAddress;
use super::role::Role;
use super::stored_array::StoredArray;
use crate::grid::{Scheme, is_start};
use crate::io::provenance::Provenance;

impl Provenance {
    /// Fills in the redshift and the scheme where the file records none: from a dataset's name
    /// such as `z0.5`, or else from a file's such as `7_z0.5.h5` or `df_m_128_PCS_z=0.npy`.
    pub fn or_named(mut self, address: &FieldAddress, role: Role) -> Self {
        if self.redshift.is_some() && self.scheme.is_some() {
            return self;
        }
        let named = address.dataset.as_deref();
        let Ok((array, _)) = StoredArray::open(&address.path, named, role.dataset()) else {
            return self;
        };
        let dataset = array.full_name().unwrap_or_default();
        let file = stem_of(address);

        let mut redshift = clear_redshift_in(&file, role);
        let mut scheme = scheme_in(&file);
        let is_only_field = || address.index.is_none() && array.is_only_cube_in(&address.path);
        let says_something = redshift.is_some() || scheme.is_some();
        if says_something && !file.starts_with("df_") && !is_only_field() {
            // The name may be about another field, but only an observation has a late redshift.
            let has_own_redshift = redshift_in(&dataset).is_some();
            redshift = redshift.filter(|&redshift| !is_start(redshift) && !has_own_redshift);
            scheme = None;
        }
        let redshift = redshift_of_dataset(&dataset, role).or(redshift);
        let scheme = scheme_in(&dataset).or(scheme);

        self.is_by_name = (self.redshift.is_none() && redshift.is_some())
            || (self.scheme.is_none() && scheme.is_some());
        self.redshift = self.redshift.or(redshift);
        self.scheme = self.scheme.or(scheme);
        self
    }
}

fn scheme_in(name: &str) -> Option<Scheme> {
    let mut words = name.split(|c: char| !c.is_alphabetic());
    words.find_map(Scheme::from_name)
}

/// Returns the redshift in the name of a dataset, or of a group that it lies in.
fn redshift_of_dataset(full_name: &str, role: Role) -> Option<f64> {
    // A pair's fields have these names whatever their redshifts.
    let usual_names = [Role::Observation.dataset(), Role::Target.dataset()];
    let mut names = full_name
        .rsplit('/')
        .filter(|name| !usual_names.contains(name));
    // With a slash before it, `z1` is not taken for simulation 1, as a file of that name is.
    names.find_map(|name| clear_redshift_in(&format!("/{name}"), role))
}

/// Returns the redshift in a name, unless the name could mean something else.
fn clear_redshift_in(name: &str, role: Role) -> Option<f64> {
    let NamedRedshift { redshift, digits } = redshift_in(name)?;
    let before = &name[..digits.start];
    let after = &name[digits.end..];

    // `z7` and `z_7` may be simulation 7.
    let stands_as_an_id = before.ends_with('_') || digits == (1..name.len());
    let may_be_an_id = stands_as_an_id && redshift.fract() == 0.0;
    // `z127_z0` is of two minds.
    let has_another = redshift_in(before).is_some();
    // A start may be named for its observation.
    let suits_role = role == Role::Observation || is_start(redshift);

    let is_clear = suits_role && !may_be_an_id && !has_another && !starts_as_a_decimal(after);
    is_clear.then_some(redshift)
}

/// Tells whether a field is named as Quijote's older grids are, such as `df_m_128_z=0.npy`. Those
/// are CIC, but users give their own grids such names too.
pub fn has_older_name(address: &FieldAddress) -> bool {
    let name = stem_of(address);
    let words: Vec<&str> = name.split('_').collect();
    match words[..] {
        ["df", "m", side, last] => side.parse::<usize>().is_ok() && last.starts_with("z="),
        ["df", "m", last] => last.starts_with("z="),
        _ => false,
    }
}

fn stem_of(address: &FieldAddress) -> Cow<'_, str> {
    let stem = address.path.file_stem().unwrap_or_default();
    stem.to_string_lossy()
}

/// Tells whether what follows a redshift could be its decimal part, as `z0_5` may mean 0.5.
pub fn starts_as_a_decimal(rest: &str) -> bool {
    let Some(rest) = rest.strip_prefix('_') else {
        return false;
    };
    let word = rest.split(|c: char| !c.is_alphanumeric()).next();
    word.is_some_and(|word| matches!(word.as_bytes(), [b'0'..=b'9']))
}

/// A redshift in a file's name.
pub struct NamedRedshift {
    pub redshift: f64,
    /// Where its number lies in the name.
    pub digits: Range<usize>,
}

/// Finds the last `z0`, `z=0.5`, `z0p5` or `Z_127` that is a word of its own.
pub fn redshift_in(name: &str) -> Option<NamedRedshift> {
    name.rmatch_indices(['z', 'Z'])
        .find_map(|(at, _)| redshift_at(name, at))
}

/// Reads the redshift whose letter z is byte `at` of `name`.
fn redshift_at(name: &str, at: usize) -> Option<NamedRedshift> {
    if name[..at].ends_with(char::is_alphabetic) {
        return None;
    }
    let rest = name[at + 1..].trim_start_matches(['=', '_']);
    let number = leading_number(rest);
    let redshift: f64 = number.replace('p', ".").parse().ok()?;

    // `z05` could be 0.5, 5 or a simulation's number.
    if number.starts_with('0') && redshift >= 1.0 && !number.contains(['.', 'p']) {
        return None;
    }
    let start = name.len() - rest.len();
    let digits = start..start + number.len();
    Some(NamedRedshift { redshift, digits })
}

/// Returns the number that `text` starts with, whose decimal point may be a p.
fn leading_number(text: &str) -> &str {
    let is_in_number = |c: char| c.is_ascii_digit() || matches!(c, '.' | 'p');
    let end = text.find(|c| !is_in_number(c)).unwrap_or(text.len());
    let mantissa = text[..end].trim_end_matches(['.', 'p']);

    // A header's zero is often printed as 2.2e-16.
    if let Some(exponent) = text[mantissa.len()..].strip_prefix("e-") {
        let digits = exponent.chars().take_while(char::is_ascii_digit).count();
        if digits > 0 {
            return &text[..mantissa.len() + "e-".len() + digits];
        }
    }
    mantissa
}
