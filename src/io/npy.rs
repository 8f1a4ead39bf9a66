//! NumPy arrays of floats, in either width, byte order and axis order.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ndarray::ArrayD;
use ndarray_npy::npy::header::Header;
use ndarray_npy::read_npy;

pub(super) const SIGNATURE: [u8; 4] = *b"\x93NUM";

pub(super) struct Npy {
    pub shape: Vec<usize>,
    width: usize,
}

impl Npy {
    /// Reads the header, and checks it against the file's length before anything is allocated.
    pub fn inspect(path: &Path) -> Result<Self> {
        let mut reader = BufReader::new(File::open(path)?);
        let header = Header::from_reader(&mut reader).context("the .npy header is damaged or truncated")?;
        let width = match header.type_descriptor.as_string().and_then(|text| text.get(1..)) {
            Some("f4") => 4,
            Some("f8") => 8,
            _ => bail!("the array's type is {}; save it as float32 or float64", header.type_descriptor),
        };
        let needed = header.shape.iter().fold(width as u64, |bytes, &side| bytes.saturating_mul(side as u64));
        let present = path.metadata()?.len() - reader.stream_position()?;
        ensure!(
            present >= needed,
            "the file is truncated: shape {:?} needs {needed} bytes of data, and it has {present}",
            header.shape
        );
        Ok(Self { shape: header.shape, width })
    }

    /// The values in C order.
    pub fn read(&self, path: &Path) -> Result<Vec<f32>> {
        let array: ArrayD<f32> = match self.width {
            4 => read_npy(path)?,
            _ => read_npy::<_, ArrayD<f64>>(path)?.mapv(|value| value as f32),
        };
        Ok(if array.is_standard_layout() { array.into_raw_vec_and_offset().0 } else { array.into_iter().collect() })
    }
}
