//! Runs of raw numbers, as NumPy and Gadget store them.

use std::io::Read;

use anyhow::{Context, Result, bail};
use burn::tensor::f16;

/// How many numbers are read from the file at once.
const BUFFER: usize = 1 << 15;

/// How each element of an array is stored.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ElementType {
    /// NumPy's letter for the type. Numbers are f, i or u.
    pub kind: char,
    /// The size in bytes.
    pub width: usize,
    pub is_big_endian: bool,
}

impl ElementType {
    pub fn float(width: usize, is_big_endian: bool) -> Self {
        Self {
            kind: 'f',
            width,
            is_big_endian,
        }
    }

    /// Reads `count` numbers. The caller has checked that the file holds this many.
    pub fn read(self, reader: &mut impl Read, count: usize) -> Result<Vec<f32>> {
        let mut values = Vec::with_capacity(count);
        let mut bytes = Vec::new();
        while values.len() < count {
            let batch = (count - values.len()).min(BUFFER);
            bytes.resize(batch * self.width, 0);
            reader
                .read_exact(&mut bytes)
                .context("the data is damaged or truncated")?;
            self.decode(&bytes, &mut values)?;
        }
        Ok(values)
    }

    /// Appends the numbers in `bytes` to `values`.
    fn decode(self, bytes: &[u8], values: &mut Vec<f32>) -> Result<()> {
        match (self.kind, self.width) {
            ('f', 2) => self.append(bytes, values, |item| f16::from_le_bytes(item).to_f32()),
            ('f', 4) => self.append(bytes, values, f32::from_le_bytes),
            ('f', 8) => self.append(bytes, values, |item| f64::from_le_bytes(item) as f32),
            ('i', 1) => self.append(bytes, values, |item| i8::from_le_bytes(item).into()),
            ('i', 2) => self.append(bytes, values, |item| i16::from_le_bytes(item).into()),
            ('i', 4) => self.append(bytes, values, |item| i32::from_le_bytes(item) as f32),
            ('i', 8) => self.append(bytes, values, |item| i64::from_le_bytes(item) as f32),
            ('u', 1) => self.append(bytes, values, |item| u8::from_le_bytes(item).into()),
            ('u', 2) => self.append(bytes, values, |item| u16::from_le_bytes(item).into()),
            ('u', 4) => self.append(bytes, values, |item| u32::from_le_bytes(item) as f32),
            ('u', 8) => self.append(bytes, values, |item| u64::from_le_bytes(item) as f32),
            (kind, width) => {
                bail!("the array's type is {kind}{width}; save it as float32 or float64")
            }
        }
        Ok(())
    }

    fn append<const WIDTH: usize>(
        self,
        bytes: &[u8],
        values: &mut Vec<f32>,
        from_little_endian: impl Fn([u8; WIDTH]) -> f32,
    ) {
        let items = bytes.as_chunks::<WIDTH>().0.iter().copied();
        if self.is_big_endian {
            values.extend(items.map(|mut item| {
                item.reverse();
                from_little_endian(item)
            }));
        } else {
            values.extend(items.map(from_little_endian));
        }
    }
}
