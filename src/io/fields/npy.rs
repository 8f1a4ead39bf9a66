//! NumPy's arrays, alone or in an `.npz` archive, in any byte order and axis order.

use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use ndarray::{ArrayD, IxDyn, ShapeBuilder};
use ndarray_npy::npy::header::Header;
use zip::{CompressionMethod, ZipArchive};

use super::labels::{Label, MAX_NUMBERS};
use crate::io::binary::Number;
use crate::runtime::memory::Limit;

pub(super) const SIGNATURE: [u8; 4] = *b"\x93NUM";
pub(super) const ARCHIVE_SIGNATURE: [u8; 4] = *b"PK\x03\x04";
/// NumPy's own limit.
const MAX_HEADER: usize = 10_000;
/// Deflate cannot do better.
const MAX_COMPRESSION: u64 = 1032;

#[derive(Clone, PartialEq)]
pub(super) struct Array {
    pub shape: Vec<usize>,
    number: Number,
    is_fortran: bool,
    header_length: u64,
    path: PathBuf,
    pub member: Option<String>,
    /// Where it begins in the file, unless it is compressed.
    start: Option<u64>,
    modified: SystemTime,
}

impl Array {
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let length = file.metadata()?.len();
        Self::inspect(&mut file, length, path)
    }

    /// Reads the header, and checks it against the `length` that there is, before anything is allocated.
    fn inspect(reader: &mut impl Read, length: u64, path: &Path) -> Result<Self> {
        const DAMAGED: &str = "the .npy header is damaged or truncated";
        let mut bytes = vec![0; 12];
        reader.read_exact(&mut bytes).context(DAMAGED)?;
        let header_length = match bytes[6] {
            1 => 10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]])),
            _ => 12 + u32::from_le_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]) as usize,
        };
        ensure!((12..=MAX_HEADER).contains(&header_length), DAMAGED);
        bytes.resize(header_length, 0);
        reader.read_exact(&mut bytes[12..]).context(DAMAGED)?;
        // The parser's time doubles with each level of nesting.
        let brackets = bytes[12..]
            .iter()
            .filter(|byte| b"([{".contains(byte))
            .count();
        ensure!(
            brackets <= 2,
            "this is an array of records, or its header is damaged; save the field alone"
        );
        let header = Header::from_reader(&mut &bytes[..]).ok().context(DAMAGED)?;

        let described = || {
            let mut letters = header.type_descriptor.as_string()?.chars();
            let (is_big_endian, kind) = (letters.next()? == '>', letters.next()?);
            let width: u16 = letters.as_str().parse().ok().filter(|&width| width > 0)?;
            Some(Number {
                kind,
                width: usize::from(width) * if kind == 'U' { 4 } else { 1 },
                is_big_endian,
            })
        };
        let number = described()
            .context("the array does not hold plain numbers; save it as float32 or float64")?;
        let needed = header
            .shape
            .iter()
            .fold(number.width as u64, |bytes, &side| {
                bytes.saturating_mul(side as u64)
            });
        let present = length.saturating_sub(header_length as u64);
        ensure!(
            present >= needed,
            "the file is truncated: shape {:?} needs {needed} bytes of data, and it has {present}",
            header.shape
        );
        Ok(Self {
            is_fortran: header.layout.is_fortran(),
            shape: header.shape,
            number,
            header_length: header_length as u64,
            path: path.to_owned(),
            member: None,
            start: Some(0),
            modified: path.metadata()?.modified()?,
        })
    }

    /// One of the equal parts of the array in C order, each of `cells` values.
    pub fn read(&self, index: usize, cells: usize) -> Result<Vec<f32>> {
        if cells == self.shape.iter().product::<usize>() {
            return self.read_all();
        }
        if let (Some(start), false) = (self.start, self.is_fortran) {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(
                start + self.header_length + (index * cells * self.number.width) as u64,
            ))?;
            return self.number.read(&mut file, cells);
        }
        // Any one field of this stack costs as much as all of them, so the latest few stacks stay in memory.
        static UNPACKED: Mutex<Vec<(Array, Arc<Vec<f32>>)>> = Mutex::new(Vec::new());
        let mut unpacked = UNPACKED.lock().unwrap_or_else(PoisonError::into_inner);
        if !unpacked.iter().any(|(array, _)| array == self) {
            unpacked.truncate(1);
            let values = self.read_all()?.into();
            unpacked.insert(0, (self.clone(), values));
        }
        let values = unpacked
            .iter()
            .find(|(array, _)| array == self)
            .expect("it was just added")
            .1
            .clone();
        drop(unpacked);
        Ok(values[index * cells..][..cells].to_vec())
    }

    fn read_all(&self) -> Result<Vec<f32>> {
        let count = self.shape.iter().product::<usize>();
        let remedy = "np.save a stack in C order, and its fields are read one at a time";
        Limit::of_host().check(
            count as f64 * if self.is_fortran { 8.0 } else { 4.0 },
            "this array",
            remedy,
        )?;
        let values = self.with_data(|mut reader| self.number.read(&mut reader, count))?;
        if !self.is_fortran {
            return Ok(values);
        }
        let array = ArrayD::from_shape_vec(IxDyn(&self.shape).f(), values)?;
        Ok(array
            .as_standard_layout()
            .into_owned()
            .into_raw_vec_and_offset()
            .0)
    }

    fn with_data<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let skip = |reader: &mut dyn Read| {
            std::io::copy(&mut reader.take(self.header_length), &mut std::io::sink())
        };
        let Some(name) = &self.member else {
            let mut file = File::open(&self.path)?;
            skip(&mut file)?;
            return read(&mut file);
        };
        let mut archive = Archive::open(&self.path)?;
        let mut member = archive.zip.by_name(name)?;
        skip(&mut member)?;
        let data = read(&mut member)?;
        // The checksum is compared at the member's end.
        std::io::copy(&mut member, &mut std::io::sink()).context("the archive is damaged")?;
        Ok(data)
    }

    /// The array as a label, if it is no more than a row of texts or numbers.
    pub fn label(&self) -> Option<Label> {
        let count = Some(self.shape.first().copied().unwrap_or(1))
            .filter(|&n| n <= MAX_NUMBERS && self.shape.len() < 2)?;
        if !"US".contains(self.number.kind) {
            return Some(Label::Numbers(
                self.read_all().ok()?.into_iter().map(f64::from).collect(),
            ));
        }
        let mut bytes =
            vec![0; Some(count * self.number.width).filter(|&length| length <= 16 * MAX_NUMBERS)?];
        self.with_data(|reader| Ok(reader.read_exact(&mut bytes)?))
            .ok()?;
        // Labels are ASCII, which NumPy pads with zeros to four bytes a letter.
        let text = |bytes: &[u8]| {
            bytes
                .iter()
                .filter(|&&byte| byte != 0)
                .map(|&byte| char::from(byte))
                .collect()
        };
        Some(Label::Texts(
            bytes.chunks(self.number.width).map(text).collect(),
        ))
    }
}

pub(super) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    path: PathBuf,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let zip = ZipArchive::new(BufReader::new(File::open(path)?));
        Ok(Self {
            zip: zip.context("the .npz archive is damaged or truncated")?,
            path: path.to_owned(),
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.zip
            .file_names()
            .flatten()
            .filter_map(|name| Some(name.strip_suffix(".npy")?.to_owned()))
            .collect()
    }

    pub fn array(&mut self, name: &str) -> Result<Array> {
        let name = format!("{name}.npy");
        let mut member = self.zip.by_name(&name)?;
        let (length, stored_length) = (member.size(), member.compressed_size());
        let is_plain = member.compression() == CompressionMethod::Stored;
        ensure!(
            stored_length <= self.path.metadata()?.len()
                && length <= stored_length * if is_plain { 1 } else { MAX_COMPRESSION },
            "the archive is damaged: it is too short to hold the {length} bytes of {name}"
        );
        let start = member.data_start().filter(|_| is_plain);
        let array =
            Array::inspect(&mut member, length, &self.path).with_context(|| name.clone())?;
        Ok(Array {
            member: Some(name),
            start,
            ..array
        })
    }
}
