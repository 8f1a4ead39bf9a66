//! Runs of raw numbers, as NumPy and Gadget store them.

use std::io::Read;

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Number {
    /// NumPy's letter: f, i or u.
    pub kind: char,
    /// In bytes.
    pub width: usize,
    pub is_big_endian: bool,
}

impl Number {
    /// The caller has checked that the file holds this many.
    pub fn read(self, reader: &mut impl Read, count: usize) -> Result<Vec<f32>> {
        const BUFFER: usize = 1 << 15;
        let (mut values, mut bytes) = (Vec::with_capacity(count), Vec::new());
        while values.len() < count {
            bytes.resize((count - values.len()).min(BUFFER) * self.width, 0);
            reader
                .read_exact(&mut bytes)
                .context("the data is damaged or truncated")?;
            macro_rules! decode {
                ($type:ty) => {
                    match (self.is_big_endian, bytes.as_chunks().0.iter()) {
                        (true, items) => {
                            values.extend(items.map(|&item| <$type>::from_be_bytes(item) as f32))
                        }
                        (false, items) => {
                            values.extend(items.map(|&item| <$type>::from_le_bytes(item) as f32))
                        }
                    }
                };
            }
            match (self.kind, self.width) {
                ('f', 4) => decode!(f32),
                ('f', 8) => decode!(f64),
                ('i', 1) => decode!(i8),
                ('i', 2) => decode!(i16),
                ('i', 4) => decode!(i32),
                ('i', 8) => decode!(i64),
                ('u', 1) => decode!(u8),
                ('u', 2) => decode!(u16),
                ('u', 4) => decode!(u32),
                ('u', 8) => decode!(u64),
                (kind, width) => {
                    bail!("the array's type is {kind}{width}; save it as float32 or float64")
                }
            }
        }
        Ok(values)
    }
}
