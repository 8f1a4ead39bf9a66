//! What a field's name says of it, which for a `.npy` file is all that is recorded.

use std::ops::Range;

use super::{FieldAddress, Provenance, Role};
use crate::mesh::{Scheme, is_start};

impl Provenance {
    /// From names such as `7_z0.5.npy` and Quijote's `df_m_128_PCS_z=0.npy`. Other files may hold several
    /// fields, and their names need not be about this one.
    pub fn or_named(self, address: &FieldAddress, role: Role) -> Self {
        let name = address.path.file_stem().unwrap_or_default().to_string_lossy();
        let is_alone = address.path.extension().is_some_and(|extension| extension == "npy") && address.index.is_none();
        if !is_alone && !name.starts_with("df_") {
            return self;
        }
        // `z_7` may be simulation 7, `z127_z0` is of two minds, and a start may be named for its observation.
        let is_clear = |(redshift, place): &(f64, Range<usize>)| {
            !(name[..place.start].ends_with('_') && redshift.fract() == 0.0)
                && redshift_in(&name[..place.start]).is_none()
                && (role == Role::Observation || is_start(*redshift))
        };
        let redshift = redshift_in(&name).filter(is_clear).map(|(redshift, _)| redshift);
        // Quijote's older names give no scheme, and those grids are CIC.
        let is_older = match name.split('_').collect::<Vec<_>>()[..] {
            ["df", "m", side, last] => side.parse::<usize>().is_ok() && last.starts_with("z="),
            ["df", "m", last] => last.starts_with("z="),
            _ => false,
        };
        let scheme = name.split(|c: char| !c.is_alphabetic()).find_map(Scheme::from_name);
        Self {
            redshift: self.redshift.or(redshift),
            scheme: self.scheme.or(scheme).or(is_older.then_some(Scheme::Cic)),
            ..self
        }
    }
}

/// The last `z0`, `z=0.5`, `z0p5` or `Z_127` that is a word of its own, and where its number lies.
pub fn redshift_in(name: &str) -> Option<(f64, Range<usize>)> {
    name.rmatch_indices(['z', 'Z']).find_map(|(at, _)| {
        let start = name.len() - name[at + 1..].trim_start_matches(['=', '_']).len();
        let is_part = |c: char| c.is_ascii_digit() || matches!(c, '.' | 'p');
        let digits = name[start..].split(|c| !is_part(c)).next()?.trim_end_matches(['.', 'p']);
        let redshift: f64 = digits.replace('p', ".").parse().ok()?;
        // `z05` could be 0.5, 5 or a simulation's number.
        let is_padded = digits.starts_with('0') && redshift >= 1.0 && !digits.contains(['.', 'p']);
        let is_word = !name[..at].ends_with(|c: char| c.is_alphabetic());
        (is_word && !is_padded).then_some((redshift, start..start + digits.len()))
    })
}
