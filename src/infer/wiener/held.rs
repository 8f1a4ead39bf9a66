//! How many mocks the fits that hold theirs in memory take, and what that costs.

/// More mocks than this add little, however small each is.
const MOST_MOCKS: usize = 32;

/// A fit that holds its mocks all at once.
#[derive(Clone, Copy)]
pub struct HeldMocks {
    /// This many cells, over all mocks, are enough for it.
    enough_cells: usize,
    bytes_per_cell: f64,
}

impl HeldMocks {
    /// Each mock keeps a stage's features until the filter has been solved.
    pub const FOR_STAGES: Self = Self {
        enough_cells: 1 << 23,
        bytes_per_cell: 190.0,
    };
    /// The density's error is mostly in rare peaks, so its spread takes more cells to measure.
    pub const FOR_SPREAD: Self = Self {
        enough_cells: 1 << 24,
        bytes_per_cell: 120.0,
    };

    /// Counts the mocks of so many `cells` that it takes, if there are that many.
    pub fn count(self, cells: usize) -> usize {
        self.enough_cells.div_ceil(cells).min(MOST_MOCKS)
    }

    /// Gives the bytes of all but the mock that is being worked on.
    pub fn waiting_bytes(self, cells: usize) -> f64 {
        ((self.count(cells) - 1) * cells) as f64 * self.bytes_per_cell
    }
}
