//! One file of a snapshot, whose format is told by its content, and the way from it to the others.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::gadget::{self, Blocks};
use super::groups;
use super::header::Header;
use crate::io::{h5, in_file};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Column {
    Positions,
    Velocities,
    Masses,
}

impl Column {
    pub fn width(self) -> usize {
        if self == Self::Masses { 1 } else { 3 }
    }

    pub fn name(self) -> &'static str {
        ["positions", "velocities", "masses"][self as usize]
    }
}

pub struct Piece {
    pub header: Header,
    pub(super) path: PathBuf,
    /// None for HDF5.
    blocks: Option<Blocks>,
}

impl Piece {
    pub fn open(path: &Path) -> Result<Self> {
        in_file(path, || {
            let flat = |(header, blocks)| (header, Some(blocks));
            let (header, blocks) = match h5::signature(path)? {
                h5::SIGNATURE => (groups::read_header(path)?, None),
                signature if gadget::is_catalogue(path, signature) => {
                    flat(gadget::open_catalogue(path)?)
                }
                signature if gadget::is_snapshot(signature) => {
                    flat(gadget::open_snapshot(path, signature)?)
                }
                _ => bail!(
                    "this is not a snapshot in HDF5 or Gadget's formats 1 and 2, nor a FoF catalogue"
                ),
            };
            Ok(Self {
                header,
                path: path.to_owned(),
                blocks,
            })
        })
    }

    /// Whether a file begins as a snapshot does, though it may be damaged further on.
    pub fn seems_a_snapshot(path: &Path) -> bool {
        h5::signature(path).is_ok_and(|signature| match signature {
            h5::SIGNATURE => groups::read_header(path).is_ok(),
            _ => gadget::is_snapshot(signature) && !gadget::is_catalogue(path, signature),
        })
    }

    pub fn seems_a_catalogue(path: &Path) -> bool {
        h5::signature(path).is_ok_and(|signature| {
            signature != h5::SIGNATURE && gadget::is_catalogue(path, signature)
        })
    }

    /// Every piece of the snapshot that this is one of, and their particles by type.
    pub(super) fn with_siblings(self) -> Result<(Vec<Self>, Vec<u64>)> {
        if self.header.is_whole() {
            let counts = self.header.counts.clone();
            return Ok((vec![self], counts));
        }
        let (header, given) = (&self.header, self.path.display());
        let (mut pieces, mut found) = (Vec::new(), vec![0_u64; header.counts.len()]);
        let agrees = |found: &[u64]| {
            found
                .iter()
                .zip(&header.totals)
                .all(|(&a, &b)| a as u32 == b as u32)
        };
        // Where the header does not count the pieces, they go on until they hold its particles.
        while if header.pieces > 1 {
            pieces.len() < header.pieces
        } else {
            pieces.is_empty() || !agrees(&found)
        } {
            let path = sibling(&self.path, pieces.len()).with_context(|| {
                format!(
                    "{given}: it holds only some of the particles, but its name is not like snap_004.0.hdf5 or ics.0"
                )
            })?;
            let size = if header.pieces > 1 {
                header.pieces.to_string()
            } else {
                "more particles".into()
            };
            ensure!(
                path.is_file(),
                "{}: this piece is missing, and the snapshot has {size}",
                path.display()
            );
            let piece = Self::open(&path)?;
            let own = &piece.header;
            ensure!(
                (own.redshift, own.box_length, &own.totals)
                    == (header.redshift, header.box_length, &header.totals),
                "{}: its redshift, box or particle count differs from that of {given}",
                path.display()
            );
            found
                .iter_mut()
                .zip(&own.counts)
                .for_each(|(sum, count)| *sum = sum.saturating_add(*count));
            pieces.push(piece);
        }
        ensure!(
            agrees(&found) || header.totals.iter().all(|&total| total == 0),
            "{given}: the header lists {:?} particles of each type, but its pieces hold {found:?}",
            header.totals
        );
        Ok((pieces, found))
    }

    /// Whether the column is there for this type. If so, it has been checked to be whole.
    pub(super) fn has(&self, column: Column, kind: usize) -> Result<bool> {
        in_file(&self.path, || match &self.blocks {
            Some(blocks) => Ok(blocks.has(column)),
            None => {
                let dataset = groups::find(&h5::open(&self.path)?, &self.header, column, kind)?;
                Ok(dataset
                    .as_ref()
                    .map(h5::check_written)
                    .transpose()?
                    .is_some())
            }
        })
    }

    /// Finite values, row by row.
    pub(super) fn read(&self, column: Column, kind: usize, rows: Range<usize>) -> Result<Vec<f32>> {
        in_file(&self.path, || {
            let values = match &self.blocks {
                Some(blocks) => blocks.read(&self.path, &self.header, column, kind, rows)?,
                None => groups::read(&self.path, &self.header, column, kind, rows)?,
            };
            let is_finite = values
                .iter()
                .fold(true, |all, value| all & value.is_finite());
            ensure!(
                is_finite,
                "some {} of type {kind} are non-finite",
                column.name()
            );
            Ok(values)
        })
    }
}

/// Piece `index` of the snapshot that has the piece `base.N` or `base.N.extension`.
pub fn sibling(piece: &Path, index: usize) -> Option<PathBuf> {
    let renumbered = |path: &Path| {
        path.extension()?.to_str()?.parse::<usize>().ok()?;
        Some(path.with_extension(index.to_string()))
    };
    renumbered(piece).or_else(|| {
        Some(renumbered(&piece.with_extension(""))?.with_added_extension(piece.extension()?))
    })
}
