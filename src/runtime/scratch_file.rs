//! Arrays of one length, set aside on disk while a job runs.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

/// Numbered arrays in a file that has no name, so that nothing can leave it behind.
pub struct ScratchFile {
    file: File,
    /// The values in one array.
    length: usize,
}

impl ScratchFile {
    pub fn new(folder: &Path, length: usize) -> Result<Self> {
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            length,
        })
    }

    pub fn write(&self, index: usize, values: &[f32]) -> Result<()> {
        assert_eq!(values.len(), self.length);
        Ok(self
            .file
            .write_all_at(bytemuck::cast_slice(values), self.offset(index))?)
    }

    pub fn read(&self, index: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.length];
        self.read_from(index * self.length, &mut values)?;
        Ok(values)
    }

    /// Fills `values` from the `first` value on, counting through all the arrays.
    pub fn read_from(&self, first: usize, values: &mut [f32]) -> Result<()> {
        let offset = (first * size_of::<f32>()) as u64;
        Ok(self
            .file
            .read_exact_at(bytemuck::cast_slice_mut(values), offset)?)
    }

    fn offset(&self, index: usize) -> u64 {
        (index * self.length * size_of::<f32>()) as u64
    }
}

impl Drop for ScratchFile {
    fn drop(&mut self) {
        // A network file system would otherwise finish writing the arrays before it deleted them.
        self.file.set_len(0).ok();
    }
}

/// Gives the bytes that this user may still write to a folder's file system.
pub fn free_bytes(folder: &Path) -> Result<f64> {
    let statistics = rustix::fs::statvfs(folder)?;
    Ok(statistics.f_bavail as f64 * statistics.f_frsize as f64)
}
