//! Recognises a universe by the phases of its largest modes.
//!
//! A cosmology, a redshift and an assignment scheme each multiply a mode of the initial conditions
//! by a positive number, and so leave the signs of its real and imaginary parts alone. The
//! fingerprint is those 256 signs, for the 128 independent modes with |n|² ≤ 16.

use std::sync::LazyLock;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::host_modes::{Complex32, HostModes, WaveVector, norm_squared};
use super::{Field, Lattice, Modes};

/// The largest |n| among the modes.
const REACH: i32 = 4;
const WORDS: usize = 4;
const BITS: u32 = WORDS as u32 * u64::BITS;
/// Each mode takes two bits.
const MODES_PER_WORD: usize = u64::BITS as usize / 2;
/// Two boxes share their phases if at most this many signs differ, which allows for a mean phase
/// error of 45°. Unrelated boxes differ in 128 ± 8, and come this close with a chance of 2e-16.
/// Over 48 orientations, both signs and all pairs of 32,768 boxes, that adds up to 1e-5.
const MOST_DIFFERENCES: u32 = 64;
/// The first word holds the largest scales, which are the least disturbed. If more of its 64 signs
/// than this differ, the other words are not compared.
const MOST_DIFFERENCES_IN_FIRST_WORD: u32 = 20;

/// One of each pair of modes ±n, largest scale first. Stored fingerprints rely on this order.
static WAVE_VECTORS: LazyLock<Vec<WaveVector>> = LazyLock::new(|| {
    let mut vectors = Vec::new();
    for x in -REACH..=REACH {
        for y in -REACH..=REACH {
            for z in -REACH..=REACH {
                let n = [x, y, z];
                if n > [0; 3] && norm_squared(n) <= (REACH * REACH) as usize {
                    vectors.push(n);
                }
            }
        }
    }
    vectors.sort_by_key(|&n| (norm_squared(n), n));
    vectors
});

/// The signs of the largest modes of a box's initial conditions. It is stored as hexadecimal text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PhaseFingerprint([u64; WORDS]);

impl PhaseFingerprint {
    pub fn of_field(start: &Field) -> Result<Self> {
        let lattice = Lattice::on_host(start.grid(), start.box_size());
        Self::of_modes(lattice.grid(start).modes())
    }

    pub fn of_modes(start: Modes) -> Result<Self> {
        let modes = HostModes::of(start)?;
        Ok(Self::from_fn(|n| modes.at(n)))
    }

    fn from_fn(mode: impl Fn(WaveVector) -> Complex32) -> Self {
        let mut words = [0; WORDS];
        for (word, vectors) in words.iter_mut().zip(WAVE_VECTORS.chunks(MODES_PER_WORD)) {
            for (place, &n) in vectors.iter().enumerate() {
                let Complex32 { re, im } = mode(n);
                *word |= u64::from(re > 0.0) << (2 * place);
                *word |= u64::from(im > 0.0) << (2 * place + 1);
            }
        }
        Self(words)
    }

    /// Gives a mode's signs as ±1 ± i.
    fn signs(&self, n: WaveVector) -> Complex32 {
        if n < [0; 3] {
            return self.signs(n.map(|n| -n)).conj();
        }
        let index = WAVE_VECTORS
            .binary_search_by_key(&(norm_squared(n), n), |&n| (norm_squared(n), n))
            .expect("turning a wave vector keeps its length");
        let bits = self.0[index / MODES_PER_WORD] >> (2 * (index % MODES_PER_WORD));
        let sign = |bit: u64| if bit & 1 == 1 { 1.0 } else { -1.0 };
        Complex32::new(sign(bits), sign(bits >> 1))
    }

    /// Prepares to recognise this universe in any of a cube's 48 orientations, since training shows
    /// the network all of them.
    pub fn matcher(&self) -> PhaseMatcher {
        const AXIS_ORDERS: [[usize; 3]; 6] = [
            [0, 1, 2],
            [0, 2, 1],
            [1, 0, 2],
            [1, 2, 0],
            [2, 0, 1],
            [2, 1, 0],
        ];

        let mut orientations = Vec::new();
        for order in AXIS_ORDERS {
            for mirrored_axes in 0..8 {
                let direction = |axis: usize| 1 - 2 * (mirrored_axes >> axis & 1);
                let turn = |n: WaveVector| order.map(|axis| direction(axis) * n[axis]);
                orientations.push(Self::from_fn(|n| self.signs(turn(n))));
            }
        }
        PhaseMatcher { orientations }
    }

    /// Tells whether nearly all signs agree, or nearly all disagree, as those of paired runs do.
    fn resembles(&self, other: &Self) -> bool {
        let differences = |word: usize| (self.0[word] ^ other.0[word]).count_ones();
        let in_first_word = differences(0);
        if in_first_word.min(u64::BITS - in_first_word) > MOST_DIFFERENCES_IN_FIRST_WORD {
            return false;
        }
        let in_all: u32 = (0..WORDS).map(differences).sum();
        in_all.min(BITS - in_all) <= MOST_DIFFERENCES
    }
}

/// One universe's fingerprint in each orientation.
pub struct PhaseMatcher {
    orientations: Vec<PhaseFingerprint>,
}

impl PhaseMatcher {
    pub fn matches(&self, other: &PhaseFingerprint) -> bool {
        self.orientations.iter().any(|own| own.resembles(other))
    }
}

impl From<PhaseFingerprint> for String {
    fn from(fingerprint: PhaseFingerprint) -> Self {
        fingerprint.0.map(|word| format!("{word:016x}")).join("-")
    }
}

impl TryFrom<String> for PhaseFingerprint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words: Option<Vec<u64>> = text
            .split('-')
            .map(|word| u64::from_str_radix(word, 16).ok())
            .collect();
        match words.and_then(|words| words.try_into().ok()) {
            Some(words) => Ok(Self(words)),
            None => Err(format!("{text:?} is not a fingerprint of phases")),
        }
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{Array3, s};

    use super::*;
    use crate::grid::BoxSize;
    use crate::runtime::random::{Stream, normal_values};

    fn noise(seed: u64, side: usize) -> Array3<f32> {
        Array3::from_shape_vec([side; 3], normal_values(Stream::new(seed), side.pow(3))).unwrap()
    }

    fn fingerprint(cube: &Array3<f32>) -> PhaseFingerprint {
        let values = cube.iter().copied().collect();
        let field = Field::new(values, cube.dim().0, BoxSize::QUIJOTE).unwrap();
        PhaseFingerprint::of_field(&field).unwrap()
    }

    #[test]
    fn a_box_is_known_when_scaled_negated_turned_or_noisy() {
        assert_eq!(WAVE_VECTORS.len(), WORDS * MODES_PER_WORD);
        let cube = noise(0, 32);
        let matcher = fingerprint(&cube).matcher();
        for same in [
            &cube * 0.01,
            -&cube,
            cube.t().to_owned(),
            cube.slice(s![..;-1, .., ..;-1]).to_owned(),
            &cube + noise(1, 32) * 0.5,
        ] {
            assert!(matcher.matches(&fingerprint(&same)));
        }
    }

    /// The signs of unrelated boxes are fair coins, even on the smallest grid that is trained on.
    #[test]
    fn unrelated_boxes_differ_as_coins_do() {
        let all: Vec<_> = (0..300).map(|seed| fingerprint(&noise(seed, 8))).collect();
        let mut squares = Vec::new();
        for (index, one) in all.iter().enumerate() {
            let matcher = one.matcher();
            for other in &all[..index] {
                assert!(!matcher.matches(other));
                let words = std::iter::zip(one.0, other.0);
                let differences: u32 = words.map(|(a, b)| (a ^ b).count_ones()).sum();
                squares.push((f64::from(differences) - 128.0).powi(2));
            }
        }
        let sigma = (squares.iter().sum::<f64>() / squares.len() as f64).sqrt();
        assert!((sigma - 8.0).abs() < 0.3, "{sigma}");
    }
}
