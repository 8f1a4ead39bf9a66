//! What a field's name says of it, which for a `.npy` file is all that is recorded.

use std::ops::Range;

use super::{FieldAddress, Provenance, Role};
use crate::grid::{Scheme, is_start};

impl Provenance {
    /// From names such as `7_z0.5.npy` and Quijote's `df_m_128_PCS_z=0.npy`. Other files may hold several
    /// fields, and their names need not be about this one.
    pub fn or_named(self, address: &FieldAddress, role: Role) -> Self {
        let name = address
            .path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        let is_alone = address
            .path
            .extension()
            .is_some_and(|extension| extension == "npy")
            && address.index.is_none();
        if !is_alone && !name.starts_with("df_") {
            return self;
        }
        // `z7` and `z_7` may be simulation 7, `z127_z0` is of two minds, and a start may be named for its observation.
        let is_clear = |(redshift, place): &(f64, Range<usize>)| {
            let may_be_a_number = name[..place.start].ends_with('_') || *place == (1..name.len());
            !(may_be_a_number && redshift.fract() == 0.0 || starts_as_a_decimal(&name[place.end..]))
                && redshift_in(&name[..place.start]).is_none()
                && (role == Role::Observation || is_start(*redshift))
        };
        let redshift = redshift_in(&name)
            .filter(is_clear)
            .map(|(redshift, _)| redshift);
        let scheme = name
            .split(|c: char| !c.is_alphabetic())
            .find_map(Scheme::from_name);
        Self {
            is_by_name: self.redshift.is_none() && redshift.is_some()
                || self.scheme.is_none() && scheme.is_some(),
            redshift: self.redshift.or(redshift),
            scheme: self.scheme.or(scheme),
            ..self
        }
    }
}

/// Quijote's older grids, such as `df_m_128_z=0.npy`, are CIC. But users give their own grids such names too.
pub fn has_older_name(address: &FieldAddress) -> bool {
    match address
        .path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .split('_')
        .collect::<Vec<_>>()[..]
    {
        ["df", "m", side, last] => side.parse::<usize>().is_ok() && last.starts_with("z="),
        ["df", "m", last] => last.starts_with("z="),
        _ => false,
    }
}

/// Of what follows a redshift: `z0_5` may mean 0.5.
pub fn starts_as_a_decimal(rest: &str) -> bool {
    let word = rest
        .strip_prefix('_')
        .and_then(|rest| rest.split(|c: char| !c.is_alphanumeric()).next());
    word.is_some_and(|word| word.len() == 1 && word.parse::<u8>().is_ok())
}

/// The last `z0`, `z=0.5`, `z0p5` or `Z_127` that is a word of its own, and where its number lies.
pub fn redshift_in(name: &str) -> Option<(f64, Range<usize>)> {
    name.rmatch_indices(['z', 'Z']).find_map(|(at, _)| {
        let start = name.len() - name[at + 1..].trim_start_matches(['=', '_']).len();
        let is_part = |c: char| c.is_ascii_digit() || matches!(c, '.' | 'p');
        let digits = name[start..]
            .split(|c| !is_part(c))
            .next()?
            .trim_end_matches(['.', 'p']);
        // A header's zero is often printed as 2.2e-16.
        let exponent = name[start + digits.len()..]
            .strip_prefix("e-")
            .map(|rest| 2 + rest.chars().take_while(char::is_ascii_digit).count());
        let digits =
            &name[start..][..digits.len() + exponent.filter(|&length| length > 2).unwrap_or(0)];
        let redshift: f64 = digits.replace('p', ".").parse().ok()?;
        // `z05` could be 0.5, 5 or a simulation's number.
        let is_padded = digits.starts_with('0') && redshift >= 1.0 && !digits.contains(['.', 'p']);
        let is_word = !name[..at].ends_with(|c: char| c.is_alphabetic());
        (is_word && !is_padded).then_some((redshift, start..start + digits.len()))
    })
}
