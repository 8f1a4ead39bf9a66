//! How many mocks the fits that hold theirs in memory take, and what that costs.

/// More mocks than this add little, however small each is.
const MOST_MOCKS: usize = 32;
/// To bound the memory, no further mock is taken once the held ones have this many cells.
const MOST_CELLS: usize = 1 << 26;

/// A fit that holds its mocks all at once.
#[derive(Clone, Copy)]
pub struct HeldMocks {
    /// This many cells, over all mocks, are enough for it.
    enough_cells: usize,
    /// The fit takes at least this many mocks, as far as [`MOST_CELLS`] allows.
    least: usize,
    bytes_per_cell: f64,
}

impl HeldMocks {
    /// Each mock keeps a stage's features until the filter has been solved.
    pub const FOR_STAGES: Self = Self {
        enough_cells: 1 << 23,
        least: 1,
        bytes_per_cell: 190.0,
    };
    /// The density's error is mostly in rare peaks, so its spread takes more cells to measure. It
    /// takes several mocks too, since one universe may have unusually many or few peaks.
    pub const FOR_SPREAD: Self = Self {
        enough_cells: 1 << 24,
        least: 3,
        bytes_per_cell: 120.0,
    };

    /// Counts the mocks of so many `cells` that it takes, if there are that many.
    pub fn count(self, cells: usize) -> usize {
        let least = self.least.min(MOST_CELLS.div_ceil(cells));
        self.enough_cells.div_ceil(cells).clamp(least, MOST_MOCKS)
    }

    /// Gives the bytes of all but the mock that is being worked on.
    pub fn waiting_bytes(self, cells: usize) -> f64 {
        ((self.count(cells) - 1) * cells) as f64 * self.bytes_per_cell
    }
}
