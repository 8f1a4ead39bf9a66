//! Which of a snapshot's particle types make up a field.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Types {
    All,
    Listed(Vec<usize>),
}

/// Dark matter alone.
impl Default for Types {
    fn default() -> Self {
        Self::Listed(vec![1])
    }
}

impl Types {
    /// At least one.
    pub(super) fn among(&self, present: &[usize]) -> Result<Vec<usize>> {
        ensure!(!present.is_empty(), "it is empty");
        let Self::Listed(types) = self else {
            return Ok(present.to_vec());
        };
        for kind in types {
            ensure!(
                present.contains(kind),
                "it has no particles of type {kind}; --types can name any of {present:?}"
            );
        }
        Ok(types.clone())
    }
}

impl std::str::FromStr for Types {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(Self::All);
        }
        let numbers = text
            .split([',', ';', ' '])
            .filter(|item| !item.is_empty())
            .map(|item| item.parse().ok());
        let types: Option<std::collections::BTreeSet<usize>> = numbers.collect();
        let types = types
            .filter(|types| !types.is_empty())
            .context("expected `all`, or numbers such as 0,1,4")?;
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
            Types::Listed(types) => types
                .iter()
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join(","),
        }
    }
}
