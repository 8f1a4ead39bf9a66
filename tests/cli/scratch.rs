use std::path::PathBuf;
use std::process::{Command, Output};

use ndarray::{Array3, ArrayD};

/// A network small enough to train in a test, on 16³ pairs in `data/tiny`.
pub const TINY: &str = "[data]\ngrid = 16\n[model]\nwidth = 8\nblocks = 1\nmultipliers = [1, 2]\n\
                        stem_width = 8\nstem_blocks = 1\n\
                        [train]\nepochs = 1\nbatch = 2\n[sample]\nsteps = 2\nsamples = 2\n";

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.write("tiny.toml", TINY);
        scratch
    }

    pub fn with_pairs(count: usize) -> Self {
        let scratch = Self::new();
        scratch.ok(&format!("simulate --out data/tiny --count {count} --grid 16 --particles 32 --steps 2"));
        scratch
    }

    pub fn with_model() -> Self {
        let scratch = Self::with_pairs(4);
        scratch.ok("train --config tiny.toml");
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cosmoflow"));
        // Hiding any GPU keeps these tests exact and quick in a CUDA build.
        command.args(arguments.split(' ')).current_dir(self.0.path()).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    /// Stdout, then stderr.
    pub fn ok(&self, arguments: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert!(status.success(), "`{arguments}` failed:\n{stderr}");
        (stdout, stderr)
    }

    pub fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json")).0).unwrap()
    }

    /// The command must fail without a panic, say each of `words`, and leave no new file.
    pub fn refuses(&self, arguments: &str, words: &[&str]) {
        let before = self.files();
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "`{arguments}` gave {status}:\n{stderr}");
        assert!(words.iter().all(|word| stderr.contains(word)), "`{arguments}` should say {words:?}:\n{stderr}");
        assert_eq!(self.files(), before, "`{arguments}` left files behind");
    }

    pub fn files(&self) -> Vec<PathBuf> {
        glob::glob(self.path("**/*").to_str().unwrap()).unwrap().map(Result::unwrap).collect()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn npy(&self, name: &str, array: &impl ndarray_npy::WriteNpyExt) {
        let mut bytes = Vec::new();
        array.write_npy(&mut bytes).unwrap();
        self.write(name, bytes);
    }

    pub fn dataset(&self, file: &str, name: &str) -> ArrayD<f32> {
        self.h5(file, |file| file.dataset(name).unwrap().read_dyn().unwrap())
    }

    pub fn cube(&self, file: &str, name: &str) -> Array3<f32> {
        self.dataset(file, name).into_dimensionality().unwrap()
    }

    /// Opens a copy: another test's child could inherit the descriptor, and with it HDF5's lock.
    pub fn h5<T>(&self, name: &str, read: impl FnOnce(&hdf5::File) -> T) -> T {
        let copy = tempfile::NamedTempFile::new().unwrap();
        std::fs::copy(self.path(name), &copy).unwrap();
        read(&hdf5::File::open(&copy).unwrap())
    }

    /// Writes a copy, for the same reason.
    pub fn write_h5(&self, name: &str, fill: impl FnOnce(&hdf5::File)) {
        let original = tempfile::NamedTempFile::new().unwrap();
        let file = hdf5::File::create(&original).unwrap();
        fill(&file);
        file.close().unwrap();
        self.write(name, std::fs::read(&original).unwrap());
    }
}

pub fn largest_difference(a: &ArrayD<f32>, b: &ArrayD<f32>) -> f32 {
    (a - b).iter().fold(0.0, |largest, difference| difference.abs().max(largest))
}
