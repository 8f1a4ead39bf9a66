//! Settles a box's size between what a file records and what the user says.

use anyhow::{Context, Result, ensure};

use crate::grid::BoxSize;
use crate::runtime::choice::Choice;

/// Where a file's box size comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct BoxRule {
    /// What the user said. A file that records another size is an error.
    pub stated: Option<BoxSize>,
    /// The size to use when neither the user nor the file gives one.
    pub fallback: Option<BoxSize>,
}

impl BoxRule {
    /// Makes the rule that takes the file's size, or else `fallback`.
    pub fn or(fallback: BoxSize) -> Self {
        Self {
            stated: None,
            fallback: Some(fallback),
        }
    }

    /// Returns the size that is expected before the file is read.
    pub(in crate::io) fn expected(self) -> Option<BoxSize> {
        self.stated.or(self.fallback)
    }

    pub(in crate::io) fn apply(self, recorded: Option<BoxSize>) -> Result<BoxSize> {
        if let (Some(recorded), Some(stated)) = (recorded, self.stated) {
            ensure!(
                recorded.matches(stated),
                "the file records a box of {recorded}, but {} says {stated}",
                Choice::BoxSize
            );
        }
        recorded.or(self.expected()).with_context(|| {
            format!(
                "the file does not record its box size; pass {}, in Mpc/h",
                Choice::BoxSize
            )
        })
    }
}
