//! A journal's open files.
//!
//! The HDF5 library only says where each reserved dataset lies. Values are then written at those
//! offsets without it, so a kill or a full disk cannot damage the file's structure, and several
//! processes can write at once.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow, ensure};

use crate::io::in_file;
use crate::io::samples::{SAMPLES, SampleLayout};

pub(super) const RESULT: &str = "result";
const CHECKSUMS: &str = "checksums";
/// The checksum of a sample that has not been written.
const UNWRITTEN: u32 = 0;
/// The disk is set to work whenever this many bytes are waiting for it.
const WRITE_BACK_BYTES: usize = 1 << 26;

pub(super) struct Files {
    layout: SampleLayout,
    result: File,
    checksums: File,
    /// Where each reserved dataset starts in the result, in bytes.
    offsets: BTreeMap<String, u64>,
    write_back: Mutex<WriteBack>,
}

impl Files {
    pub fn open(folder: &Path, checksums: File, layout: &SampleLayout) -> Result<Self> {
        let path = folder.join(RESULT);
        Ok(Self {
            layout: layout.clone(),
            result: File::options().read(true).write(true).open(&path)?,
            checksums,
            offsets: find_offsets(&path, layout)?,
            write_back: Mutex::default(),
        })
    }

    pub fn write_sample(&self, number: usize, cubes: &[Vec<f32>]) -> Result<()> {
        self.write_cubes(SAMPLES, number, cubes)?;
        let checksum = checksum(cubes).to_le_bytes();
        self.checksums
            .write_all_at(&checksum, checksum_offset(number))?;
        Ok(())
    }

    /// Writes a cube for each component, as entry `index` of the fields' datasets of this kind.
    pub fn write_cubes(&self, kind: &str, index: usize, cubes: &[Vec<f32>]) -> Result<()> {
        let mut write_back = self.write_back();
        for (cube, offset) in cubes.iter().zip(self.cube_offsets(kind, index)) {
            let bytes: &[u8] = bytemuck::cast_slice(cube);
            self.result.write_all_at(bytes, offset)?;
            write_back.note(bytes.len(), &self.result)?;
        }
        Ok(())
    }

    pub fn read_sample(&self, number: usize) -> Option<Vec<Vec<f32>>> {
        let expected = self.stored_checksum(number)?;
        let mut cubes = Vec::new();
        for offset in self.cube_offsets(SAMPLES, number) {
            let mut cube = vec![0.0_f32; self.layout.cells()];
            let bytes = bytemuck::cast_slice_mut(&mut cube);
            self.result.read_exact_at(bytes, offset).ok()?;
            cubes.push(cube);
        }
        (checksum(&cubes) == expected).then_some(cubes)
    }

    pub fn numbers_written(&self) -> Vec<usize> {
        (0..self.layout.kept)
            .filter(|&number| self.stored_checksum(number).is_some())
            .collect()
    }

    pub fn sync(&self) -> Result<()> {
        self.write_back().wait()?;
        self.result.sync_all()?;
        Ok(self.checksums.sync_all()?)
    }

    fn stored_checksum(&self, number: usize) -> Option<u32> {
        if number >= self.layout.kept {
            return None;
        }
        let mut bytes = [0; 4];
        self.checksums
            .read_exact_at(&mut bytes, checksum_offset(number))
            .ok()?;
        let checksum = u32::from_le_bytes(bytes);
        (checksum != UNWRITTEN).then_some(checksum)
    }

    /// Says where each component's cube lies, for entry `index` of the datasets of this kind.
    fn cube_offsets(&self, kind: &str, index: usize) -> Vec<u64> {
        let cube_bytes = self.layout.cells() * size_of::<f32>();
        let mut offsets = Vec::new();
        for field in &self.layout.fields {
            let start = self.offsets[&field.dataset(kind)];
            for component in 0..field.components {
                let cubes_before = index * field.components + component;
                offsets.push(start + (cubes_before * cube_bytes) as u64);
            }
        }
        offsets
    }

    fn write_back(&self) -> std::sync::MutexGuard<'_, WriteBack> {
        let locked = self.write_back.lock();
        locked.unwrap_or_else(PoisonError::into_inner)
    }
}

/// Sends what has been written to the disk while more is written, so that little is left to wait
/// for at the end.
#[derive(Default)]
struct WriteBack {
    waiting_bytes: usize,
    running: Option<JoinHandle<std::io::Result<()>>>,
}

impl WriteBack {
    fn note(&mut self, bytes: usize, file: &File) -> Result<()> {
        self.waiting_bytes += bytes;
        let is_idle = self.running.as_ref().is_none_or(JoinHandle::is_finished);
        if is_idle && self.waiting_bytes >= WRITE_BACK_BYTES {
            self.wait()?;
            let file = file.try_clone()?;
            self.running = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
            self.waiting_bytes = 0;
        }
        Ok(())
    }

    /// The system reports a failed write only once, so each outcome must be looked at.
    fn wait(&mut self) -> Result<()> {
        if let Some(running) = self.running.take() {
            running
                .join()
                .map_err(|_| anyhow!("the thread that writes to the disk failed"))??;
        }
        Ok(())
    }
}

pub(super) fn open_checksums(folder: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    in_file(folder, || Ok(options.open(folder.join(CHECKSUMS))?))
}

/// Whether no job holds the journal in this folder.
pub(super) fn is_idle(folder: &Path) -> bool {
    let checksums = File::options().write(true).open(folder.join(CHECKSUMS));
    checksums.is_ok_and(|file| file.try_lock().is_ok())
}

/// Gives the CRC-32 of some cubes, which is never [`UNWRITTEN`].
pub(super) fn checksum(cubes: &[Vec<f32>]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for cube in cubes {
        hasher.update(bytemuck::cast_slice(cube));
    }
    hasher.finalize().max(UNWRITTEN + 1)
}

fn checksum_offset(number: usize) -> u64 {
    (number * size_of::<u32>()) as u64
}

fn find_offsets(path: &Path, layout: &SampleLayout) -> Result<BTreeMap<String, u64>> {
    // The job that laid the file out may not have let go of it yet.
    let file = hdf5::File::with_options()
        .with_fapl(|access| access.file_locking(false))
        .open(path)?;

    let mut offsets = BTreeMap::new();
    for (name, shape) in layout.datasets() {
        let dataset = file.dataset(&name)?;
        ensure!(dataset.shape() == shape, "{name} has the wrong shape");
        let offset = dataset.offset();
        let offset = offset.with_context(|| format!("{name} has no room"))?;
        offsets.insert(name, offset);
    }
    Ok(offsets)
}
