//! Snapshots and halo catalogues, in one or many pieces, streamed a chunk at a time.

mod extent;
mod gadget;
mod groups;
mod header;
mod piece;
mod types;

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use extent::Extent;
use header::Header;
use piece::Column;
pub use piece::{Piece, sibling};
pub use types::Types;

use super::fields::BoxRule;
use crate::grid::BoxSize;

/// Particles read at once: a whole number of Quijote's compressed chunks.
const CHUNK: usize = 16 * 65_536;
const MAX_SIDE: u64 = 8192;
/// Gadget's, in M☉/h.
const MASS_UNIT: f64 = 1e10;

/// What to take from a snapshot, and what its files may not say.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub types: Types,
    /// Of haloes, in M☉/h.
    pub min_mass: Option<f64>,
    pub box_rule: BoxRule,
    pub redshift: Option<f64>,
    pub omega_m: Option<f64>,
}

/// The chosen particles of a snapshot whose pieces are all present.
pub struct Snapshot {
    pub redshift: f64,
    pub box_size: BoxSize,
    /// In the unit of the positions.
    pub box_length: f64,
    pub particles: usize,
    /// The side of the lattice that they started from, if their number is a cube.
    pub lattice: Option<usize>,
    pub types: Vec<usize>,
    pub other_types: Vec<usize>,
    /// In M☉/h, if they are haloes.
    pub min_halo_mass: Option<f64>,
    is_weighted: bool,
    pub omega_m: Option<f64>,
    pieces: Vec<Piece>,
}

pub struct Particles {
    pub positions: Vec<[f32; 3]>,
    /// None if they all count the same.
    pub masses: Option<Vec<f32>>,
    /// Of some of the coordinates, as they are stored.
    pub extent: Extent,
}

impl Snapshot {
    /// `name` is any piece, or the base name without piece number and extension.
    pub fn open(name: &Path, request: &Request) -> Result<Self> {
        let spellings = ["", "0.hdf5", "hdf5", "0", "0.h5", "h5", "1.hdf5", "1"]
            .map(|extension| name.with_added_extension(extension));
        let given: PathBuf = spellings.into_iter().find(|path| path.is_file()).with_context(|| {
            let name = name.display();
            format!(
                "{name}: no such snapshot; give one of its pieces, or their base name, such as snapdir_004/snap_004"
            )
        })?;
        let (pieces, totals) = Piece::open(&given)?.with_siblings()?;
        super::in_file(&given, || Self::select(pieces, &totals, request))
    }

    fn select(pieces: Vec<Piece>, totals: &[u64], request: &Request) -> Result<Self> {
        let header = pieces[0].header.clone();
        let is_catalogue = header.redshift.is_none();
        ensure!(
            is_catalogue || request.min_mass.is_none(),
            "--min-mass is for halo catalogues, and this is a snapshot"
        );
        let redshift = (header.redshift.or(request.redshift)).context(
            "a FoF catalogue records no redshift or box size; pass --redshift and --box-size",
        )?;
        if let Some(stated) = request.redshift {
            ensure!(
                (stated - redshift).abs() < 0.01,
                "the header's redshift is {redshift:.2}, not {stated}"
            );
        }
        if let (Some(stated), Some(recorded)) = (request.omega_m, header.omega_m) {
            ensure!(
                (stated - recorded).abs() < 0.005,
                "the header's Omega0 is {recorded}, not {stated}"
            );
        }
        let present: Vec<usize> = (0..totals.len()).filter(|&kind| totals[kind] > 0).collect();
        let types = request.types.among(&present)?;
        let particles = types
            .iter()
            .fold(0, |sum, &kind| totals[kind].saturating_add(sum));
        ensure!(
            particles <= MAX_SIDE.pow(3),
            "it has {particles} particles, and the limit is {MAX_SIDE}³"
        );
        let main_count = totals[if types.contains(&1) { 1 } else { types[0] }];
        let side = (main_count as f64).cbrt().round() as u64;

        let mut snapshot = Self {
            redshift,
            box_size: BoxSize::QUIJOTE,
            box_length: 0.0,
            particles: particles as usize,
            lattice: (!is_catalogue && side.pow(3) == main_count).then_some(side as usize),
            other_types: present
                .into_iter()
                .filter(|kind| !types.contains(kind))
                .collect(),
            types,
            min_halo_mass: is_catalogue.then_some(request.min_mass.unwrap_or_default()),
            is_weighted: false,
            omega_m: header.omega_m.or(request.omega_m),
            pieces,
        };
        snapshot.require(Column::Positions)?;
        snapshot.is_weighted = !is_catalogue && snapshot.masses_differ()?;
        (snapshot.box_size, snapshot.box_length) =
            snapshot.find_box(&header, totals, request.box_rule)?;
        if let Some(cut) = request.min_mass {
            let kept = snapshot
                .chunks(None)
                .map(|chunk| Ok(chunk?.positions.len()))
                .sum::<Result<usize>>()?;
            ensure!(
                kept > 0,
                "none of its {particles} haloes has a mass of {cut:e} M☉/h or more"
            );
            snapshot.particles = kept;
        }
        Ok(snapshot)
    }

    /// Each piece's share of each chosen type.
    fn parts(&self) -> impl Iterator<Item = (&Piece, usize)> + Send {
        let all = self
            .pieces
            .iter()
            .flat_map(|piece| self.types.iter().map(move |&kind| (piece, kind)));
        all.filter(|(piece, kind)| piece.header.counts[*kind] > 0)
    }

    fn ranges(&self) -> impl Iterator<Item = (&Piece, usize, Range<usize>)> + Send {
        self.parts().flat_map(|(piece, kind)| {
            let count = piece.header.counts[kind] as usize;
            (0..count)
                .step_by(CHUNK)
                .map(move |start| (piece, kind, start..count.min(start + CHUNK)))
        })
    }

    fn require(&self, column: Column) -> Result<()> {
        for (piece, kind) in self.parts() {
            let is_tabulated = column == Column::Masses && piece.header.masses[kind] > 0.0;
            let (path, name) = (piece.path.display(), column.name());
            ensure!(
                is_tabulated || piece.has(column, kind)?,
                "{path} has no {name} for type {kind}"
            );
        }
        Ok(())
    }

    /// One type alone needs no masses at all.
    fn masses_differ(&self) -> Result<bool> {
        let mut differ = self.types.len() > 1;
        for (piece, kind) in self.parts() {
            differ =
                differ || piece.header.masses[kind] == 0.0 && piece.has(Column::Masses, kind)?;
        }
        if differ {
            self.require(Column::Masses)?;
        }
        Ok(differ)
    }

    /// The box in Mpc/h, and in the unit of the positions.
    fn find_box(&self, header: &Header, totals: &[u64], rule: BoxRule) -> Result<(BoxSize, f64)> {
        let Some(length) = header.box_length else {
            let size = rule
                .hint()
                .context("the header has no box size; pass --box-size, in Mpc/h")?;
            return Ok((size, self.length_from_extent(size, header.length_unit)?));
        };
        let recorded = header.box_size(totals, rule.hint())?;
        if let (Some(recorded), Some(stated), Some(h)) = (recorded, rule.stated, header.h)
            && (stated.mpc_per_h() / recorded.mpc_per_h() / h - 1.0).abs() < 1e-3
        {
            // Its lengths are in kpc or Mpc, without h.
            return Ok((stated, length));
        }
        let fits = |size: &BoxSize| {
            [1.0, 1e3]
                .iter()
                .any(|unit| (length / unit / size.mpc_per_h() - 1.0).abs() < 1e-4)
        };
        let size = match (recorded, rule.stated.or(rule.fallback.filter(fits))) {
            (None, Some(size)) => size,
            (None, None) => bail!(
                "the header's BoxSize of {length} has no clear unit; pass --box-size, in Mpc/h"
            ),
            _ => rule.apply(recorded)?,
        };
        Ok((size, length))
    }

    /// Only the positions can tell their unit, and whether the user's box is the right one.
    fn length_from_extent(&self, size: BoxSize, unit: Option<f64>) -> Result<f64> {
        let mut extent = Extent::EMPTY;
        for (piece, kind, rows) in self.ranges() {
            extent = extent.join(Extent::of(&piece.read(Column::Positions, kind, rows)?));
        }
        let Extent { low, high } = extent;
        let lengths = unit
            .map_or(vec![1.0, 1e-3], |unit| vec![unit])
            .into_iter()
            .map(|unit| size.mpc_per_h() / unit);
        lengths.into_iter().find(|&length| extent.fills(length, self.particles, self.lattice)).with_context(|| {
            format!(
                "its positions run from {low} to {high}, which is not a box of {size} in its unit; check --box-size"
            )
        })
    }

    /// Given the extent of all the chunks. A few particles can lie anywhere. Returns any warning.
    pub fn check_unit(&self, extent: Extent) -> Result<Option<String>> {
        if self.particles < 1000 {
            Ok(None)
        } else {
            extent.check_unit(self.box_length, &self.pieces[0].header)
        }
    }

    /// How far a unit of stored velocity shifts a position in redshift space. The comoving shift is v/(aH),
    /// with H = 100 E(a) km/s per Mpc/h.
    pub fn shift_per_velocity(&self) -> Result<f32> {
        self.require(Column::Velocities)
            .context("redshift space needs velocities")?;
        let (header, a) = (&self.pieces[0].header, 1.0 / (1.0 + self.redshift));
        let expansion = match self.omega_m {
            Some(matter) => {
                let lambda = header
                    .omega_m
                    .and(header.omega_lambda)
                    .unwrap_or(1.0 - matter);
                (matter / a.powi(3) + (1.0 - matter - lambda) / (a * a) + lambda).sqrt()
            }
            None if self.redshift.abs() < 1e-3 => 1.0,
            None => bail!(
                "the header has no Omega0, which redshift space needs at z = {:.2}; pass --omega-m",
                self.redshift
            ),
        };
        let km_per_s = header.velocity.km_per_s * a.powf(header.velocity.power);
        let shift = (km_per_s / (100.0 * expansion * a) * self.box_length
            / self.box_size.mpc_per_h()) as f32;
        ensure!(
            shift.is_normal(),
            "the header's cosmology or velocity unit is impossible"
        );
        Ok(shift)
    }

    /// Each chunk's positions in Mpc/h and peculiar velocities in km/s, and for haloes their masses.
    pub fn phase_space(&self) -> Result<impl Iterator<Item = Result<(Particles, Vec<[f32; 3]>)>>> {
        self.require(Column::Velocities)?;
        ensure!(
            !self.is_weighted,
            "its particles differ in mass, and a mock takes equal ones"
        );
        let (velocity, side) = (
            self.pieces[0].header.velocity,
            self.box_size.mpc_per_h() as f32,
        );
        let km_per_s = (velocity.km_per_s * (1.0 + self.redshift).powf(-velocity.power)) as f32;
        Ok(self
            .chunks(None)
            .zip(self.ranges())
            .map(move |(chunk, (piece, kind, rows))| {
                let (mut chunk, read) = (chunk?, |column| piece.read(column, kind, rows.clone()));
                chunk
                    .positions
                    .iter_mut()
                    .flatten()
                    .for_each(|x| *x = (*x / self.box_length as f32 * side).min(side));
                chunk.masses = self
                    .min_halo_mass
                    .map(|_| read(Column::Masses))
                    .transpose()?;
                let velocities = read(Column::Velocities)?;
                ensure!(
                    velocities.iter().all(|v| v.is_finite()),
                    "{}: a velocity is not finite",
                    piece.path.display()
                );
                Ok((
                    chunk,
                    velocities
                        .as_chunks()
                        .0
                        .iter()
                        .map(|v: &[f32; 3]| v.map(|v| v * km_per_s))
                        .collect(),
                ))
            }))
    }

    /// Positions are moved along z by `shift` times the velocity if given, and wrapped into the box.
    pub fn chunks(&self, shift: Option<f32>) -> impl Iterator<Item = Result<Particles>> + Send {
        self.ranges().map(move |(piece, kind, rows)| {
            let read = |column| piece.read(column, kind, rows.clone());
            let mut values = read(Column::Positions)?;
            let extent = Extent::of(values.iter().step_by(7));
            if let Some(shift) = shift {
                let along_z = values
                    .iter_mut()
                    .zip(read(Column::Velocities)?)
                    .skip(2)
                    .step_by(3);
                along_z.for_each(|(z, velocity)| *z += shift * velocity);
            }
            let length = self.box_length as f32;
            for value in values
                .iter_mut()
                .filter(|value| !(0.0..length).contains(*value))
            {
                // So far out, a position is not a stray but has another unit than the box.
                let path = piece.path.display();
                ensure!(
                    value.abs() < 100.0 * length,
                    "{path}: a particle lies at {value}, in a box of {length}"
                );
                *value = value.rem_euclid(length);
            }
            let mut positions: Vec<[f32; 3]> = bytemuck::cast_slice(&values).to_vec();
            if let Some(cut) = self.min_halo_mass {
                let mut masses = read(Column::Masses)?.into_iter();
                positions.retain(|_| masses.next() >= Some((cut / MASS_UNIT) as f32));
            }
            let masses = match piece.header.masses[kind] {
                _ if !self.is_weighted => None,
                0.0 => Some(read(Column::Masses)?),
                mass => Some(vec![mass as f32; positions.len()]),
            };
            ensure!(
                masses.iter().flatten().all(|&mass| mass >= 0.0),
                "{}: a mass is negative",
                piece.path.display()
            );
            Ok(Particles {
                positions,
                masses,
                extent,
            })
        })
    }
}
