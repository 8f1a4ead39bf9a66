//! The names of journals' folders.

use std::path::{Path, PathBuf};

const SUFFIX: &str = ".resume";
/// At most this many characters of the result's name are used, as a name's length is limited.
const LONGEST_NAME: usize = 45;

/// What tells apart the journals of one result.
pub(super) struct JournalName {
    pub key: u64,
    pub drawn: usize,
    pub kept: usize,
}

impl JournalName {
    pub fn folder(&self, result: &Path) -> PathBuf {
        let Self { key, drawn, kept } = self;
        let prefix = prefix(result);
        result.with_file_name(format!("{prefix}{key:016x}-{drawn}-{kept}{SUFFIX}"))
    }

    /// Finds the journals of a result, whatever jobs made them.
    pub fn all_for(result: &Path) -> Vec<(PathBuf, Self)> {
        let prefix = prefix(result);
        let start = glob::Pattern::escape(&result.with_file_name(&prefix).to_string_lossy());
        let Ok(folders) = glob::glob(&format!("{start}*{SUFFIX}")) else {
            return Vec::new();
        };

        let mut journals = Vec::new();
        for folder in folders.flatten() {
            if let Some(name) = Self::parse(&folder, &prefix) {
                journals.push((folder, name));
            }
        }
        journals
    }

    fn parse(folder: &Path, prefix: &str) -> Option<Self> {
        let name = folder.file_name()?.to_str()?;
        let (key, counts) = name
            .strip_prefix(prefix)?
            .strip_suffix(SUFFIX)?
            .split_once('-')?;
        let (drawn, kept) = counts.split_once('-')?;
        Some(Self {
            key: u64::from_str_radix(key, 16).ok()?,
            drawn: drawn.parse().ok()?,
            kept: kept.parse().ok()?,
        })
    }
}

fn prefix(result: &Path) -> String {
    let name = result.file_name().unwrap_or_default().to_string_lossy();
    let start: String = name.chars().take(LONGEST_NAME).collect();
    if start == name {
        format!(".{name}.")
    } else {
        // Long names may differ only at their ends.
        format!(".{start}{:08x}.", crc32fast::hash(name.as_bytes()))
    }
}
