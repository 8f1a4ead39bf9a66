//! Which of a snapshot's particle types make up a field.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::runtime::choice::Choice;

/// Gadget's number for the type of dark matter.
pub(super) const DARK_MATTER: usize = 1;

/// A choice of particle types, which is dark matter alone by default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Types {
    All,
    Listed(Vec<usize>),
}

impl Default for Types {
    fn default() -> Self {
        Self::Listed(vec![DARK_MATTER])
    }
}

impl Types {
    /// Returns the chosen types, of which there is at least one. All of them must be `present`.
    pub(super) fn among(&self, present: &[usize]) -> Result<Vec<usize>> {
        ensure!(!present.is_empty(), "it is empty");
        let Self::Listed(types) = self else {
            return Ok(present.to_vec());
        };
        for kind in types {
            ensure!(
                present.contains(kind),
                "it has no particles of type {kind}; {} can name any of {present:?}",
                Choice::Types
            );
        }
        Ok(types.clone())
    }
}

impl FromStr for Types {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const EXPECTED: &str = "expected `all`, or numbers such as 0,1,4";
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }

        let mut types = BTreeSet::new();
        for item in text.split([',', ';', ' ']).filter(|item| !item.is_empty()) {
            types.insert(item.parse().ok().context(EXPECTED)?);
        }
        ensure!(!types.is_empty(), EXPECTED);
        Ok(Self::Listed(types.into_iter().collect()))
    }
}

impl TryFrom<String> for Types {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Types> for String {
    fn from(types: Types) -> String {
        match types {
            Types::All => "all".into(),
            Types::Listed(types) => {
                let numbers: Vec<String> = types.iter().map(usize::to_string).collect();
                numbers.join(",")
            }
        }
    }
}
