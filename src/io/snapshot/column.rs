//! The quantities that are read of each particle.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Positions,
    Velocities,
    Masses,
}

impl Column {
    /// Returns how many numbers each particle has in this column.
    pub fn width(self) -> usize {
        match self {
            Self::Positions | Self::Velocities => 3,
            Self::Masses => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Positions => "positions",
            Self::Velocities => "velocities",
            Self::Masses => "masses",
        }
    }
}
