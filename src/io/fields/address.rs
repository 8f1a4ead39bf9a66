//! How users name a field.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The extensions of files that hold named arrays.
pub const CONTAINERS: [&str; 5] = ["h5", "hdf5", "hdf", "he5", "npz"];

/// `file` or `file.h5:dataset`, and then `[index]` for one field of a stack.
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

    /// A colon starts a dataset's name only straight after a container's extension, so paths may hold colons.
    pub fn parse(text: &str) -> Self {
        let indexed = || {
            let (rest, index) = text.strip_suffix(']')?.rsplit_once('[')?;
            Some((rest, Some(index.parse().ok()?))).filter(|_| !Path::new(text).exists())
        };
        let (text, index) = indexed().unwrap_or((text, None));
        let is_container = |path: &str| {
            path.rsplit_once('.')
                .is_some_and(|(_, extension)| CONTAINERS.contains(&&*extension.to_lowercase()))
        };
        match text.rsplit_once(':').filter(|(path, _)| is_container(path)) {
            Some((path, dataset)) => Self {
                path: path.into(),
                dataset: Some(dataset.to_owned()),
                index,
            },
            None => Self {
                path: text.into(),
                dataset: None,
                index,
            },
        }
    }
}

impl std::fmt::Display for FieldAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.dataset
            .iter()
            .try_for_each(|dataset| write!(f, ":{dataset}"))?;
        self.index
            .iter()
            .try_for_each(|index| write!(f, "[{index}]"))
    }
}
