//! Moves a survey's observation and its matter between the host and the device.

use anyhow::Result;
use burn::tensor::Device;

use crate::grid::{Grid, Lattice};
use crate::observe::survey::{Frame, Matter, Observed, Quantity};

/// A cell is away from the edge if more than this share of the 3³ cells round it are in the mask.
const INTERIOR_SHARE: f32 = 0.99;

/// An [`Observed`] survey's grids, on the device.
#[derive(Clone)]
pub(super) struct Galaxies {
    /// This is 1 inside the survey and 0 outside.
    pub mask: Grid,
    /// The counts that uniform matter would give, over what the weights add to their variance.
    pub expected: Grid,
    /// The overdensity y wherever any galaxies are expected, and 0 elsewhere.
    pub contrast: Grid,
}

impl Galaxies {
    /// The true mean density is taken to be `normalisation` times the one that is expected.
    pub fn upload(observed: Observed, normalisation: f32, lattice: &Lattice) -> Self {
        let effective = lattice.upload(observed.effective_expected());
        let counts = lattice.upload(observed.counts);
        let expected = lattice.upload(observed.expected);
        Self {
            mask: lattice.upload(observed.mask),
            contrast: expected
                .select(counts / (&expected * normalisation) - 1.0, 0.0)
                .stored(),
            expected: (effective * normalisation).stored(),
        }
    }

    /// Gives 1 in the cells whose neighbours are all in the mask, and 0 in the others.
    pub fn interior(&self) -> Grid {
        self.mask.boxcar(3).greater_than(INTERIOR_SHARE)
    }

    pub fn mean_square_in_mask(&self, field: &Grid) -> Result<f64> {
        let [squares, cells] = Grid::sums([&(&self.mask * field.squared()), &self.mask])?;
        Ok(squares / cells)
    }
}

/// Gives the lattice of a survey's box.
pub fn lattice_of(frame: &Frame, device: &Device) -> Lattice {
    Lattice::new(frame.grid, frame.box_size, device)
}

/// Uploads each component of those `quantities` that `matter` has.
pub fn upload_matter(matter: &Matter, quantities: &[Quantity], lattice: &Lattice) -> Vec<Grid> {
    quantities
        .iter()
        .filter_map(|&quantity| matter.get(quantity))
        .flat_map(|values| values.chunks(lattice.cells()))
        .map(|component| lattice.upload(component.to_vec()))
        .collect()
}

/// Brings the fields of these `quantities` to the host.
pub fn download_matter(fields: &[Grid], quantities: &[Quantity]) -> Result<Matter> {
    let cubes: Result<Vec<_>> = fields.iter().map(Grid::to_vec).collect();
    Ok(Matter::from_cubes(quantities, cubes?))
}
