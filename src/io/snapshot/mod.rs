//! Snapshots and halo catalogues, in one or many pieces, streamed a chunk at a time.

mod chunks;
mod column;
mod extent;
mod gadget;
mod groups;
mod header;
mod piece;
mod types;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
pub use chunks::Chunk;
use column::Column;
pub use extent::Extent;
use header::{Header, MPC_PER_KPC};
pub use piece::{Piece, sibling};
use types::DARK_MATTER;
pub use types::Types;

use super::fields::BoxRule;
use super::in_file;
use crate::grid::BoxSize;
use crate::runtime::choice::Choice;

/// A snapshot may have as many particles as a lattice of this side.
const MAX_SIDE: u64 = 8192;
/// Fewer particles than this can lie anywhere, so their extent says nothing of their unit.
const MIN_PARTICLES_FOR_UNIT: usize = 1000;
/// What may follow a snapshot's base name in the name of one of its pieces.
const PIECE_ENDINGS: [&str; 8] = ["", "0.hdf5", "hdf5", "0", "0.h5", "h5", "1.hdf5", "1"];

/// The chosen particles of a snapshot whose pieces are all present.
pub struct Snapshot {
    pub redshift: f64,
    pub box_size: BoxSize,
    /// The box's side, in the unit of the positions.
    pub box_length: f64,
    pub particles: usize,
    /// The side of the lattice that the particles started from, if their number is a cube.
    pub lattice: Option<usize>,
    pub types: Vec<usize>,
    /// The types that the snapshot holds and that were not chosen.
    pub other_types: Vec<usize>,
    /// The least mass in M☉/h, if the particles are haloes.
    pub min_halo_mass: Option<f64>,
    pub omega_m: Option<f64>,
    /// Whether the particles differ in mass, and so count by it.
    is_weighted: bool,
    pieces: Vec<Piece>,
}

/// What to take from a snapshot, and what its files may not say.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub types: Types,
    /// The least mass of the haloes to take, in M☉/h.
    pub min_mass: Option<f64>,
    pub box_rule: BoxRule,
    pub redshift: Option<f64>,
    pub omega_m: Option<f64>,
}

impl Request {
    /// Refuses a request that a header contradicts.
    fn check(&self, header: &Header) -> Result<()> {
        if let Some(recorded) = header.redshift {
            ensure!(
                self.min_mass.is_none(),
                "{} is for halo catalogues, and this is a snapshot",
                Choice::MinMass
            );
            if let Some(stated) = self.redshift {
                ensure!(
                    (stated - recorded).abs() < 0.01,
                    "the header's redshift is {recorded:.2}, not {stated}"
                );
            }
        }
        if let (Some(stated), Some(recorded)) = (self.omega_m, header.omega_m) {
            ensure!(
                (stated - recorded).abs() < 0.005,
                "the header's Omega0 is {recorded}, not {stated}"
            );
        }
        Ok(())
    }
}

impl Snapshot {
    /// Opens a snapshot by any piece, or by the base name without piece number and extension.
    pub fn open(name: &Path, request: &Request) -> Result<Self> {
        let given = find_piece(name)?;
        let (pieces, totals) = Piece::open(&given)?.with_siblings()?;
        in_file(&given, || Self::select(pieces, &totals, request))
    }

    /// Takes the requested particles from pieces that hold `totals` of each type.
    fn select(pieces: Vec<Piece>, totals: &[u64], request: &Request) -> Result<Self> {
        let header = &pieces[0].header;
        request.check(header)?;
        let is_catalogue = header.redshift.is_none();
        let Some(redshift) = header.redshift.or(request.redshift) else {
            bail!(
                "a FoF catalogue records no redshift or box size; pass {} and {}",
                Choice::Redshift,
                Choice::BoxSize
            );
        };

        let present: Vec<usize> = (0..totals.len()).filter(|&kind| totals[kind] > 0).collect();
        let types = request.types.among(&present)?;
        let mut other_types = present;
        other_types.retain(|kind| !types.contains(kind));
        let counts = types.iter().map(|&kind| totals[kind]);
        let particles = counts.fold(0, u64::saturating_add);
        ensure!(
            particles <= MAX_SIDE.pow(3),
            "it has {particles} particles, and the limit is {MAX_SIDE}³"
        );

        let mut snapshot = Self {
            redshift,
            // The box and the weighting are settled below, since they may need the particles.
            box_size: BoxSize::QUIJOTE,
            box_length: 0.0,
            is_weighted: false,
            particles: particles as usize,
            lattice: None,
            types,
            other_types,
            min_halo_mass: None,
            omega_m: header.omega_m.or(request.omega_m),
            pieces,
        };
        snapshot.require(Column::Positions)?;
        if is_catalogue {
            snapshot.min_halo_mass = Some(request.min_mass.unwrap_or_default());
        } else {
            snapshot.lattice = lattice_side(totals, &snapshot.types);
            snapshot.is_weighted = snapshot.masses_differ()?;
        }
        if snapshot.is_weighted {
            snapshot.require(Column::Masses)?;
        }
        (snapshot.box_size, snapshot.box_length) = snapshot.find_box(totals, request.box_rule)?;
        if let Some(min_mass) = request.min_mass {
            snapshot.particles = snapshot.count_haloes(min_mass)?;
        }
        Ok(snapshot)
    }

    /// Lists the files of the snapshot's pieces.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.pieces.iter().map(|piece| piece.path.as_path())
    }

    fn header(&self) -> &Header {
        &self.pieces[0].header
    }

    /// Lists each piece with each of the chosen types that it holds.
    fn parts(&self) -> impl Iterator<Item = (&Piece, usize)> + Send {
        self.pieces.iter().flat_map(|piece| {
            let types = self.types.iter().copied();
            types
                .filter(|&kind| piece.header.counts[kind] > 0)
                .map(move |kind| (piece, kind))
        })
    }

    fn require(&self, column: Column) -> Result<()> {
        for (piece, kind) in self.parts() {
            let is_in_header = column == Column::Masses && piece.header.masses[kind] > 0.0;
            ensure!(
                is_in_header || piece.has(column, kind)?,
                "{} has no {} for type {kind}",
                piece.path.display(),
                column.name()
            );
        }
        Ok(())
    }

    /// Several types are taken to differ in mass. One type alone needs no masses at all.
    fn masses_differ(&self) -> Result<bool> {
        if self.types.len() > 1 {
            return Ok(true);
        }
        for (piece, kind) in self.parts() {
            if piece.header.masses[kind] == 0.0 && piece.has(Column::Masses, kind)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Counts the haloes that pass the cut at `min_mass`, of which there must be some.
    fn count_haloes(&self, min_mass: f64) -> Result<usize> {
        let mut kept = 0;
        for chunk in self.chunks(None) {
            kept += chunk?.positions.len();
        }
        ensure!(
            kept > 0,
            "none of its {} haloes has a mass of {min_mass:e} M☉/h or more",
            self.particles
        );
        Ok(kept)
    }

    /// Returns the box's side in Mpc/h, and in the unit of the positions.
    fn find_box(&self, totals: &[u64], rule: BoxRule) -> Result<(BoxSize, f64)> {
        if let Some(length) = self.header().box_length {
            return Ok((self.size_of_box(length, totals, rule)?, length));
        }
        let Some(size) = rule.expected() else {
            bail!(
                "the header has no box size; pass {}, in Mpc/h",
                Choice::BoxSize
            );
        };
        Ok((size, self.length_from_extent(size)?))
    }

    /// Returns the size of a box whose header gives its `length` in some unit.
    fn size_of_box(&self, length: f64, totals: &[u64], rule: BoxRule) -> Result<BoxSize> {
        let header = self.header();
        let Some(recorded) = header.box_size(totals, rule.expected())? else {
            let fits = |size: &BoxSize| {
                let ratio = length / size.mpc_per_h();
                (ratio - 1.0).abs() < 1e-4 || (ratio * MPC_PER_KPC - 1.0).abs() < 1e-4
            };
            return rule.stated.or(rule.fallback.filter(fits)).with_context(|| {
                format!(
                    "the header's BoxSize of {length} has no clear unit; pass {}, in Mpc/h",
                    Choice::BoxSize
                )
            });
        };

        // The file's lengths may be in kpc or Mpc, without h.
        if let (Some(stated), Some(h)) = (rule.stated, header.h)
            && (stated.mpc_per_h() / recorded.mpc_per_h() / h - 1.0).abs() < 1e-3
        {
            return Ok(stated);
        }
        rule.apply(Some(recorded))
    }

    /// Where the header has no box, only the positions can tell their unit, and whether the user's
    /// `size` is the right one.
    fn length_from_extent(&self, size: BoxSize) -> Result<f64> {
        let extent = self.extent()?;
        let units = match self.header().length_unit {
            Some(unit) => vec![unit],
            None => vec![1.0, MPC_PER_KPC],
        };
        for unit in units {
            let length = size.mpc_per_h() / unit;
            if extent.fills(length, self.particles, self.lattice) {
                return Ok(length);
            }
        }
        bail!(
            "its positions run from {} to {}, which is not a box of {size} in its unit; check {}",
            extent.low,
            extent.high,
            Choice::BoxSize
        )
    }

    /// Refuses positions in another unit than the box's, given the `extent` of all the chunks.
    /// It returns any warning.
    pub fn check_unit(&self, extent: Extent) -> Result<Option<String>> {
        if self.particles < MIN_PARTICLES_FOR_UNIT {
            return Ok(None);
        }
        extent.check_unit(self.box_length, self.header())
    }

    /// Returns how far a unit of stored velocity shifts a stored position in redshift space. The
    /// comoving shift is v/(aH), with H = 100 E(a) km/s per Mpc/h.
    pub fn shift_per_velocity(&self) -> Result<f32> {
        self.require(Column::Velocities)
            .context("redshift space needs velocities")?;
        let a = 1.0 / (1.0 + self.redshift);
        let hubble = 100.0 * self.expansion_rate(a)?;
        let km_per_s = self.header().velocity_unit.at(self.redshift);

        let mpc_per_h = km_per_s / (hubble * a);
        let shift = (mpc_per_h * self.box_length / self.box_size.mpc_per_h()) as f32;
        ensure!(
            shift.is_normal(),
            "the header's cosmology or velocity unit is impossible"
        );
        Ok(shift)
    }

    /// Returns E(a) = H/H₀. The universe is flat unless the header gives both Ω_m and Ω_Λ.
    fn expansion_rate(&self, a: f64) -> Result<f64> {
        let Some(matter) = self.omega_m else {
            ensure!(
                self.redshift.abs() < 1e-3,
                "the header has no Omega0, which redshift space needs at z = {:.2}; pass {}",
                self.redshift,
                Choice::OmegaM
            );
            return Ok(1.0);
        };
        let lambda = match (self.header().omega_m, self.header().omega_lambda) {
            (Some(_), Some(lambda)) => lambda,
            _ => 1.0 - matter,
        };
        let curvature = 1.0 - matter - lambda;
        Ok((matter / a.powi(3) + curvature / (a * a) + lambda).sqrt())
    }
}

fn find_piece(name: &Path) -> Result<PathBuf> {
    for ending in PIECE_ENDINGS {
        let path = name.with_added_extension(ending);
        if path.is_file() {
            return Ok(path);
        }
    }
    bail!(
        "{}: no such snapshot; give one of its pieces, or their base name, such as \
         snapdir_004/snap_004",
        name.display()
    )
}

/// Returns the cube root of the count of dark matter, or else of the first type, if it is whole.
fn lattice_side(totals: &[u64], types: &[usize]) -> Option<usize> {
    let count = if types.contains(&DARK_MATTER) {
        totals[DARK_MATTER]
    } else {
        totals[types[0]]
    };
    let side = (count as f64).cbrt().round() as u64;
    (side.pow(3) == count).then_some(side as usize)
}
