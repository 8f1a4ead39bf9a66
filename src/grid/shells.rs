//! Shells of |n|, over which every spectrum is summed.

use std::ops::Range;

use anyhow::Result;

use super::{Filter, Lattice};
use crate::kernels::fields;

/// Neighbouring shells of modes. Shell i has those with `edges[i]` ≤ |n|² < `edges[i + 1]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shells {
    edges: Vec<u32>,
}

impl Shells {
    /// Takes at least two values of |n|², in order. A shell may be empty.
    pub fn from_edges(edges: Vec<u32>) -> Self {
        assert!(edges.len() >= 2 && edges.is_sorted());
        Self { edges }
    }

    /// Makes one shell, of the modes whose |n|² is in this range.
    pub fn single(norm_squared: Range<u32>) -> Self {
        Self::from_edges(vec![norm_squared.start, norm_squared.end])
    }

    /// Takes edges as shares of a lattice's Nyquist frequency. They are then the same wavenumbers
    /// in a box of any size, if its cells are alike.
    pub fn over_nyquist(edges: impl IntoIterator<Item = f64>, lattice: &Lattice) -> Self {
        // A mode on an edge must fall on the same side of it whatever the rounding.
        const NUDGE: f64 = 1e-6;

        let nyquist = (lattice.side() / 2) as f64;
        let norm_squared = |edge: f64| ((edge * nyquist).powi(2) - NUDGE).ceil().max(1.0) as u32;
        Self::from_edges(edges.into_iter().map(norm_squared).collect())
    }

    /// Makes Pylians' first `count` bins. Bin b, from 1, has the modes with b ≤ |n| < b + 1.
    pub fn of_unit_width(count: usize) -> Self {
        Self::from_edges((1..=count as u32 + 1).map(|n| n * n).collect())
    }

    /// Makes `count` shells, of which shell i, from 0, has the modes whose |n| is nearest to i.
    pub fn nearest(count: usize) -> Self {
        // The first whole number above (i − ½)² is i² − i + 1.
        let edge = |i: u32| if i == 0 { 0 } else { i * i - i + 1 };
        Self::from_edges((0..=count as u32).map(edge).collect())
    }

    pub fn count(&self) -> usize {
        self.edges.len() - 1
    }

    /// Gives each shell's range of |n|².
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let pairs = self.edges.windows(2);
        pairs.map(|edges| edges[0] as usize..edges[1] as usize)
    }

    /// Sums each term over each shell's stored modes, in one pass and in f64. It waits for the
    /// device.
    ///
    /// Only the modes with n_z ≥ 0 are stored. A term can be weighted by the lattice's
    /// `multiplicity` or `distinct_modes` to stand for all of them.
    pub fn sums<const TERMS: usize>(&self, terms: [&Filter; TERMS]) -> Result<[Vec<f64>; TERMS]> {
        let lattice = terms[0].lattice();
        let formulas = terms.map(|term| term.formula.clone());
        let sums = fields::shell_sums(lattice.side(), &self.edges, &formulas, lattice.device())?;
        Ok(sums.try_into().expect("there are sums for each term"))
    }
}
