//! Gadget's binary formats 1 and 2, and its FoF halo catalogues, which are all flat arrays at known offsets.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::header::{Header, Velocity, redshift};
use super::piece::Column;
use crate::io::binary::Number;

/// A file's first four bytes are the length of format 1's header, or of format 2's label.
const HEADER_LENGTH: u32 = 256;
const LABEL_LENGTH: u32 = 8;
/// Records past these are not looked at.
const MAX_RECORDS: usize = 256;

/// Where each [`Column`] begins, and how it is stored.
#[derive(Clone, Default)]
pub(super) struct Blocks([Option<(u64, Number)>; 3]);

impl Blocks {
    pub fn has(&self, column: Column) -> bool {
        self.0[column as usize].is_some()
    }

    pub fn read(
        &self,
        path: &Path,
        header: &Header,
        column: Column,
        kind: usize,
        rows: Range<usize>,
    ) -> Result<Vec<f32>> {
        let (start, number) =
            self.0[column as usize].with_context(|| format!("it has no {}", column.name()))?;
        let first = stored_rows(header, column, kind) + rows.start as u64;
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(
            start + first * (column.width() * number.width) as u64,
        ))?;
        number.read(&mut file, rows.len() * column.width())
    }
}

/// The rows that a column has for the types before `end`.
fn stored_rows(header: &Header, column: Column, end: usize) -> u64 {
    (0..end)
        .filter(|&kind| column != Column::Masses || header.masses[kind] == 0.0)
        .map(|kind| header.counts[kind])
        .sum()
}

pub(super) fn is_snapshot(signature: [u8; 4]) -> bool {
    [u32::from_le_bytes(signature), u32::from_be_bytes(signature)]
        .iter()
        .any(|length| [HEADER_LENGTH, LABEL_LENGTH].contains(length))
}

pub(super) fn open_snapshot(path: &Path, signature: [u8; 4]) -> Result<(Header, Blocks)> {
    let file = File::open(path)?;
    let source = Source {
        length: file.metadata()?.len(),
        file,
        is_big_endian: signature[..2] == [0, 0],
    };
    let mut records = source.records()?;
    if source.word(0)? == LABEL_LENGTH {
        let mut labelled = Vec::new();
        for pair in records.chunks(2) {
            let [label, block] = pair else {
                bail!("the file is truncated after a block's label")
            };
            ensure!(
                label.end - label.start == u64::from(LABEL_LENGTH),
                "a block has no label, so the file is damaged"
            );
            labelled.push((source.bytes::<4>(label.start)?, block.clone()));
        }
        let find = |name: &[u8; 4]| {
            labelled
                .iter()
                .find(|(label, _)| label == name)
                .map_or(0..0, |(_, at)| at.clone())
        };
        records = [b"HEAD", b"POS ", b"VEL ", b"ID  ", b"MASS"]
            .map(find)
            .into();
    }
    records.resize(5, 0..0);
    ensure!(
        records[0].end - records[0].start == u64::from(HEADER_LENGTH),
        "its header is not Gadget-2's {HEADER_LENGTH} bytes; have Gadget-4 write HDF5, or build it with GADGET2_HEADER"
    );
    let header = source.header(records[0].start)?;

    let mut blocks = Blocks::default();
    for (column, record) in [
        (Column::Positions, 1),
        (Column::Velocities, 2),
        (Column::Masses, 4),
    ] {
        let (Range { start, end }, rows) =
            (records[record].clone(), stored_rows(&header, column, 6));
        let width = [4, 8]
            .into_iter()
            .find(|width| rows * (column.width() * width) as u64 == end - start);
        let number = width.map(|width| Number {
            kind: 'f',
            width,
            is_big_endian: source.is_big_endian,
        });
        ensure!(
            number.is_some() || rows == 0 || start == end && column != Column::Positions,
            "the header lists {rows} {}, but their block has {} bytes, so the file is damaged or truncated",
            column.name(),
            end - start
        );
        blocks.0[column as usize] = number.filter(|_| rows > 0).map(|number| (start, number));
    }
    Ok((header, blocks))
}

/// A catalogue has no signature, but its length follows from its first number.
pub(super) fn is_catalogue(path: &Path, signature: [u8; 4]) -> bool {
    path.file_name()
        .is_some_and(|name| name.to_string_lossy().starts_with("group_tab"))
        || path
            .metadata()
            .is_ok_and(|file| file.len() == catalogue_length(u32::from_le_bytes(signature).into()))
}

fn catalogue_length(haloes: u64) -> u64 {
    24 + 84 * haloes
}

/// The haloes pass for particles of type 1.
pub(super) fn open_catalogue(path: &Path) -> Result<(Header, Blocks)> {
    let file = File::open(path)?;
    let source = Source {
        length: file.metadata()?.len(),
        file,
        is_big_endian: false,
    };
    let (haloes, total) = (u64::from(source.word(0)?), u64::from(source.word(4)?));
    ensure!(
        source.length == catalogue_length(haloes),
        "a FoF catalogue of {haloes} haloes has {} bytes, but this has {}; is it truncated?",
        catalogue_length(haloes),
        source.length
    );
    let header = Header {
        redshift: None,
        box_length: None,
        counts: vec![0, haloes],
        totals: vec![0, total],
        masses: Vec::new(),
        pieces: source.word(20)? as usize,
        length_unit: Some(1e-3),
        velocity: Velocity {
            km_per_s: 1.0,
            power: -1.0,
        },
        omega_m: None,
        omega_lambda: None,
        h: None,
    };
    // The arrays are lengths, offsets, masses, positions and velocities, at four bytes a number.
    let after = |numbers: u64| {
        Some((
            24 + 4 * numbers * haloes,
            Number {
                kind: 'f',
                width: 4,
                is_big_endian: false,
            },
        ))
    };
    Ok((header.checked()?, Blocks([after(3), after(6), after(2)])))
}

struct Source {
    file: File,
    length: u64,
    is_big_endian: bool,
}

impl Source {
    /// The payloads. Each lies between two copies of its length, modulo 2³².
    fn records(&self) -> Result<Vec<Range<u64>>> {
        let (mut records, mut at) = (Vec::new(), 0);
        while at < self.length && records.len() < MAX_RECORDS {
            let marker = self.word(at)?;
            let mut ends = (at + 4 + u64::from(marker)..self.length).step_by(1 << 32);
            let end = ends.find(|&end| self.word(end).is_ok_and(|closing| closing == marker)).with_context(|| {
                format!("the file is truncated or damaged: the record of {marker} bytes at byte {at} does not end")
            })?;
            records.push(at + 4..end);
            at = end + 4;
        }
        Ok(records)
    }

    /// Real files have junk from byte 160 on, where the totals' high words should be.
    fn header(&self, start: u64) -> Result<Header> {
        let word = |offset| self.word(start + offset).map(u64::from);
        let double = |offset| self.ordered(start + offset).map(f64::from_le_bytes);
        let header = Header {
            counts: (0..6).map(|kind| word(4 * kind)).collect::<Result<_>>()?,
            masses: (0..6)
                .map(|kind| double(24 + 8 * kind))
                .collect::<Result<_>>()?,
            redshift: redshift(Some(double(80)?), Some(double(72)?)),
            totals: (0..6)
                .map(|kind| word(96 + 4 * kind))
                .collect::<Result<_>>()?,
            pieces: word(124)? as usize,
            box_length: Some(double(128)?),
            omega_m: Some(double(136)?),
            omega_lambda: Some(double(144)?),
            h: Some(double(152)?),
            length_unit: None,
            velocity: Velocity::GADGET,
        };
        header.checked()
    }

    fn word(&self, at: u64) -> Result<u32> {
        self.ordered(at).map(u32::from_le_bytes)
    }

    /// Least significant first.
    fn ordered<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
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
