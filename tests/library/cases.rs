//! Seeded random cases, for tests of what must hold for any input.

use cosmoflow::grid::Scheme;
use cosmoflow::runtime::random::{Stream, normal_values};
use rand::RngExt;
pub use rand_xoshiro::Xoshiro256PlusPlus as Rng;

const CASES: u64 = 40;

/// Runs `check` on each case. A failure prints its case's number, which is its seed.
pub fn for_all_cases(check: impl Fn(&mut Rng)) {
    for case in 0..CASES {
        println!("case {case}");
        check(&mut Stream::new(case).rng());
    }
}

/// Draws values from N(0, 1).
pub fn noise(rng: &mut Rng, count: usize) -> Vec<f32> {
    normal_values(Stream::new(rng.random()), count)
}

pub fn any_scheme(rng: &mut Rng) -> Scheme {
    Scheme::ALL[rng.random_range(0..Scheme::ALL.len())]
}

/// The tolerance is absolute for values below 1, and relative for larger ones.
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let error = (found - expected).abs() / expected.abs().max(1.0);
        assert!(error <= tolerance, "found {found}, not {expected}");
    }
}
