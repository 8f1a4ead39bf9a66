//! How users name a field.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The extensions of files that hold named arrays.
pub const CONTAINERS: [&str; 5] = ["h5", "hdf5", "hdf", "he5", "npz"];

/// A field's place, written as `file` or `file.h5:dataset`, and then `[index]` for one of a stack.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldAddress {
    pub path: PathBuf,
    pub dataset: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
}

impl FieldAddress {
    pub fn whole_file(path: &Path) -> Self {
        Self {
            path: path.to_owned(),
            dataset: None,
            index: None,
        }
    }

    /// Parses an address. A colon starts a dataset's name only straight after a container's
    /// extension, so paths may hold colons.
    pub fn parse(text: &str) -> Self {
        let (text, index) = match split_index(text) {
            Some((rest, index)) if !Path::new(text).exists() => (rest, Some(index)),
            _ => (text, None),
        };
        let (path, dataset) = match text.rsplit_once(':') {
            Some((path, dataset)) if is_container(path) => (path, Some(dataset.to_owned())),
            _ => (text, None),
        };
        Self {
            path: path.into(),
            dataset,
            index,
        }
    }
}

/// Splits `rest[index]`.
fn split_index(text: &str) -> Option<(&str, usize)> {
    let (rest, index) = text.strip_suffix(']')?.rsplit_once('[')?;
    Some((rest, index.parse().ok()?))
}

fn is_container(path: &str) -> bool {
    path.rsplit_once('.')
        .is_some_and(|(_, extension)| CONTAINERS.contains(&extension.to_lowercase().as_str()))
}

impl Display for FieldAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.path.display())?;
        if let Some(dataset) = &self.dataset {
            write!(formatter, ":{dataset}")?;
        }
        if let Some(index) = self.index {
            write!(formatter, "[{index}]")?;
        }
        Ok(())
    }
}
