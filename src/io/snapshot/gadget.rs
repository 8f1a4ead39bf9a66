//! Gadget's binary formats 1 and 2, and its FoF halo catalogues, which are all flat arrays at known
//! offsets.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::column::Column;
use super::header::{Header, MPC_PER_KPC, VelocityUnit, redshift};
use crate::io::binary::ElementType;

/// The length of the header, with which a file of format 1 begins.
const HEADER_LENGTH: u32 = 256;
/// The length of a block's label, with which a file of format 2 begins.
const LABEL_LENGTH: u32 = 8;
/// Records past this many are not looked at.
const MAX_RECORDS: usize = 256;
const TYPE_COUNT: usize = 6;
const WORD_BYTES: u64 = 4;
const DOUBLE_BYTES: u64 = 8;

/// Where a snapshot's header has each of its items, in bytes.
mod in_header {
    pub const COUNTS: u64 = 0;
    pub const MASSES: u64 = 24;
    pub const SCALE_FACTOR: u64 = 72;
    pub const REDSHIFT: u64 = 80;
    pub const TOTALS: u64 = 96;
    pub const PIECES: u64 = 124;
    pub const BOX_SIZE: u64 = 128;
    pub const OMEGA_M: u64 = 136;
    pub const OMEGA_LAMBDA: u64 = 144;
    pub const H: u64 = 152;
}

/// Where a FoF catalogue has each of its items, in bytes.
mod in_catalogue {
    pub const COUNT: u64 = 0;
    pub const TOTAL: u64 = 4;
    pub const PIECES: u64 = 20;
    pub const ARRAYS: u64 = 24;
    pub const BYTES_PER_HALO: u64 = 84;
}

/// Where a file has each [`Column`].
pub(super) struct Blocks {
    positions: Option<Block>,
    velocities: Option<Block>,
    masses: Option<Block>,
}

#[derive(Clone, Copy)]
struct Block {
    /// The offset in the file, in bytes.
    start: u64,
    element: ElementType,
}

impl Blocks {
    pub fn has(&self, column: Column) -> bool {
        self.block(column).is_some()
    }

    pub fn read(
        &self,
        path: &Path,
        header: &Header,
        column: Column,
        kind: usize,
        rows: Range<usize>,
    ) -> Result<Vec<f32>> {
        let Block { start, element } = self
            .block(column)
            .with_context(|| format!("it has no {}", column.name()))?;
        let first_row = rows_before_type(header, column, kind) + rows.start as u64;
        let row_bytes = (column.width() * element.width) as u64;

        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start + first_row * row_bytes))?;
        element.read(&mut file, rows.len() * column.width())
    }

    fn block(&self, column: Column) -> Option<Block> {
        match column {
            Column::Positions => self.positions,
            Column::Velocities => self.velocities,
            Column::Masses => self.masses,
        }
    }
}

/// Counts a column's rows for the types before `end`. A type whose mass is in the header has no
/// rows of masses.
fn rows_before_type(header: &Header, column: Column, end: usize) -> u64 {
    (0..end)
        .filter(|&kind| column != Column::Masses || header.masses[kind] == 0.0)
        .map(|kind| header.counts[kind])
        .sum()
}

/// Tells whether a file's first bytes are the length of a header or a label, in either byte order.
pub(super) fn is_snapshot(signature: [u8; 4]) -> bool {
    let is_first_length = |length| matches!(length, HEADER_LENGTH | LABEL_LENGTH);
    is_first_length(u32::from_le_bytes(signature)) || is_first_length(u32::from_be_bytes(signature))
}

pub(super) fn open_snapshot(path: &Path, signature: [u8; 4]) -> Result<(Header, Blocks)> {
    let is_big_endian = signature.starts_with(&[0, 0]);
    let file = BinaryFile::open(path, is_big_endian)?;
    let records = if file.word(0)? == LABEL_LENGTH {
        Records::by_label(&file)?
    } else {
        Records::by_order(&file)?
    };

    ensure!(
        length_of(&records.header) == u64::from(HEADER_LENGTH),
        "its header is not Gadget-2's {HEADER_LENGTH} bytes; have Gadget-4 write HDF5, or build \
         it with GADGET2_HEADER"
    );
    let header = read_header(&file, records.header.start)?;

    let block = |column, record| block_in(record, column, &header, is_big_endian);
    let blocks = Blocks {
        positions: block(Column::Positions, records.positions)?,
        velocities: block(Column::Velocities, records.velocities)?,
        masses: block(Column::Masses, records.masses)?,
    };
    Ok((header, blocks))
}

/// Real files have junk from byte 160 on, where the totals' high words should be, so those are not
/// read.
fn read_header(file: &BinaryFile, start: u64) -> Result<Header> {
    let word = |offset| file.word(start + offset).map(u64::from);
    let double = |offset| file.double(start + offset);

    let mut counts = Vec::new();
    let mut totals = Vec::new();
    let mut masses = Vec::new();
    for kind in 0..TYPE_COUNT as u64 {
        counts.push(word(in_header::COUNTS + kind * WORD_BYTES)?);
        totals.push(word(in_header::TOTALS + kind * WORD_BYTES)?);
        masses.push(double(in_header::MASSES + kind * DOUBLE_BYTES)?);
    }

    let scale_factor = double(in_header::SCALE_FACTOR)?;
    let header = Header {
        is_catalogue: false,
        counts,
        totals,
        masses,
        redshift: redshift(Some(double(in_header::REDSHIFT)?), Some(scale_factor)),
        pieces: word(in_header::PIECES)? as usize,
        box_length: Some(double(in_header::BOX_SIZE)?),
        omega_m: Some(double(in_header::OMEGA_M)?),
        omega_lambda: Some(double(in_header::OMEGA_LAMBDA)?),
        h: Some(double(in_header::H)?),
        length_unit: None,
        unit_without_h: None,
        velocity_unit: VelocityUnit::GADGET,
    };
    header.checked()
}

/// Works out from a record's length whether its column is in single or double precision.
fn block_in(
    record: Range<u64>,
    column: Column,
    header: &Header,
    is_big_endian: bool,
) -> Result<Option<Block>> {
    let rows = rows_before_type(header, column, TYPE_COUNT);
    let is_left_out = record.is_empty() && column != Column::Positions;
    if rows == 0 || is_left_out {
        return Ok(None);
    }

    let bytes = length_of(&record);
    for width in [size_of::<f32>(), size_of::<f64>()] {
        if rows * (column.width() * width) as u64 == bytes {
            return Ok(Some(Block {
                start: record.start,
                element: ElementType::float(width, is_big_endian),
            }));
        }
    }
    bail!(
        "the header lists {rows} {}, but their block has {bytes} bytes, so the file is damaged or \
         truncated",
        column.name()
    )
}

/// The bytes of the records that are read. One that the file lacks is empty.
struct Records {
    header: Range<u64>,
    positions: Range<u64>,
    velocities: Range<u64>,
    masses: Range<u64>,
}

impl Records {
    /// In format 1, the records come in a fixed order. The fourth holds the particles' IDs.
    fn by_order(file: &BinaryFile) -> Result<Self> {
        let records = file.records()?;
        let nth = |index: usize| records.get(index).cloned().unwrap_or_default();
        Ok(Self {
            header: nth(0),
            positions: nth(1),
            velocities: nth(2),
            masses: nth(4),
        })
    }

    /// In format 2, each record follows a short one that names it.
    fn by_label(file: &BinaryFile) -> Result<Self> {
        let mut labelled = Vec::new();
        for pair in file.records()?.chunks(2) {
            let [label, record] = pair else {
                bail!("the file is truncated after a block's label")
            };
            ensure!(
                length_of(label) == u64::from(LABEL_LENGTH),
                "a block has no label, so the file is damaged"
            );
            labelled.push((file.bytes::<4>(label.start)?, record.clone()));
        }

        let named = |name: &[u8; 4]| {
            let found = labelled.iter().find(|(label, _)| label == name);
            found.map_or(0..0, |(_, record)| record.clone())
        };
        Ok(Self {
            header: named(b"HEAD"),
            positions: named(b"POS "),
            velocities: named(b"VEL "),
            masses: named(b"MASS"),
        })
    }
}

fn length_of(record: &Range<u64>) -> u64 {
    record.end - record.start
}

/// A catalogue has no signature, but it has a usual name, and its length follows from its first
/// number.
pub(super) fn is_catalogue(path: &Path, signature: [u8; 4]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let length = catalogue_length(u32::from_le_bytes(signature).into());
    name.starts_with("group_tab") || path.metadata().is_ok_and(|file| file.len() == length)
}

fn catalogue_length(haloes: u64) -> u64 {
    in_catalogue::ARRAYS + in_catalogue::BYTES_PER_HALO * haloes
}

/// Opens a FoF catalogue, whose haloes pass for particles of type 1.
pub(super) fn open_catalogue(path: &Path) -> Result<(Header, Blocks)> {
    let is_big_endian = false;
    let file = BinaryFile::open(path, is_big_endian)?;
    let haloes = u64::from(file.word(in_catalogue::COUNT)?);
    let total = u64::from(file.word(in_catalogue::TOTAL)?);
    ensure!(
        file.length == catalogue_length(haloes),
        "a FoF catalogue of {haloes} haloes has {} bytes, but this has {}; is it truncated?",
        catalogue_length(haloes),
        file.length
    );

    let header = Header {
        is_catalogue: true,
        redshift: None,
        box_length: None,
        counts: vec![0, haloes],
        totals: vec![0, total],
        masses: Vec::new(),
        pieces: file.word(in_catalogue::PIECES)? as usize,
        length_unit: Some(MPC_PER_KPC),
        unit_without_h: None,
        velocity_unit: VelocityUnit {
            km_per_s: 1.0,
            power: -1.0,
        },
        omega_m: None,
        omega_lambda: None,
        h: None,
    };

    // The arrays are lengths, offsets, masses, positions and velocities, at a word for a number.
    let block_after = |words_per_halo: u64| Block {
        start: in_catalogue::ARRAYS + WORD_BYTES * words_per_halo * haloes,
        element: ElementType::float(size_of::<f32>(), is_big_endian),
    };
    let blocks = Blocks {
        masses: Some(block_after(2)),
        positions: Some(block_after(3)),
        velocities: Some(block_after(6)),
    };
    Ok((header.checked()?, blocks))
}

/// A file whose numbers are read at given offsets.
struct BinaryFile {
    file: File,
    length: u64,
    is_big_endian: bool,
}

impl BinaryFile {
    fn open(path: &Path, is_big_endian: bool) -> Result<Self> {
        let file = File::open(path)?;
        Ok(Self {
            length: file.metadata()?.len(),
            file,
            is_big_endian,
        })
    }

    /// Finds the contents of the Fortran records. Each lies between two copies of its length,
    /// modulo 2³².
    fn records(&self) -> Result<Vec<Range<u64>>> {
        let mut records = Vec::new();
        let mut at = 0;
        while at < self.length && records.len() < MAX_RECORDS {
            let marker = self.word(at)?;
            let start = at + WORD_BYTES;
            let mut possible_ends = (start + u64::from(marker)..self.length).step_by(1 << 32);
            let closes = |&end: &u64| self.word(end).is_ok_and(|closing| closing == marker);
            let Some(end) = possible_ends.find(closes) else {
                bail!(
                    "the file is truncated or damaged: the record of {marker} bytes at byte {at} \
                     does not end"
                );
            };
            records.push(start..end);
            at = end + WORD_BYTES;
        }
        Ok(records)
    }

    fn word(&self, at: u64) -> Result<u32> {
        self.little_endian_bytes(at).map(u32::from_le_bytes)
    }

    fn double(&self, at: u64) -> Result<f64> {
        self.little_endian_bytes(at).map(f64::from_le_bytes)
    }

    fn little_endian_bytes<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut bytes = self.bytes(at)?;
        if self.is_big_endian {
            bytes.reverse();
        }
        Ok(bytes)
    }

    fn bytes<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file
            .read_exact_at(&mut bytes, at)
            .context("the file is truncated")?;
        Ok(bytes)
    }
}
