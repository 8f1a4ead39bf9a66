//! A user's simulation, as the source of a mock.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::gravity::PhaseSpace;
use crate::grid::BoxSize;
use crate::io::columns::{
    Columns, POSITION, Scalar, VELOCITY, VectorNames, check_speeds, split_address,
};
use crate::io::fields::BoxRule;
use crate::io::in_file;
use crate::io::snapshot::{Extent, Piece, Request, Snapshot};
use crate::mocks::{ParticleSource, Visitor};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// The columns by which haloes can be ranked, with the best first: a subhalo keeps its galaxy as it
/// is stripped.
const MASS: &[&str] = &[
    "mpeak",
    "peak_mass",
    "last_max_mass",
    "mass",
    "mvir",
    "m200",
    "m200c",
    "m200m",
    "m200b",
    "subhalo_mass",
    "halo_mass",
    "vpeak",
    "vmax",
    "m",
];
/// Haloes must span this share of their box's side.
const PLAUSIBLE_SPANS: Range<f32> = 0.9..1.02;

/// A snapshot that is read from its files each time, so that it need not fit in memory.
pub struct SnapshotParticles(pub Snapshot);

impl ParticleSource for SnapshotParticles {
    fn count(&self) -> usize {
        self.0.particles
    }

    fn visit(&self, take: Visitor) -> Result<()> {
        let mut extent = Extent::EMPTY;
        for chunk in self.0.phase_space()? {
            let (chunk, velocities) = chunk?;
            extent = extent.join(chunk.extent);
            take(&chunk.positions, &velocities)?;
        }
        self.0.check_unit(extent)?;
        Ok(())
    }
}

/// Reads haloes and their masses from a FoF catalogue, or from a table in Mpc/h and km/s.
pub fn read_haloes(
    path: &Path,
    box_size: BoxSize,
    redshift: f64,
    progress: &dyn Progress,
) -> Result<(PhaseSpace, Vec<f32>)> {
    // A path that names no file may be the base name of a catalogue's pieces.
    let (file, _) = split_address(path);
    if !file.exists() || Piece::seems_a_catalogue(path) {
        return read_fof_catalogue(path, box_size, redshift);
    }

    let table = Columns::open(path, &[MASS, &POSITION.telltale()])?;
    let mass_column = in_file(path, || table.require(MASS))?;
    let haloes = in_file(path, || read_table(&table, mass_column, box_size))?;
    progress.note(&format!(
        "{}: {} haloes, ranked by `{}`",
        path.display(),
        table.rows(),
        table.names()[mass_column]
    ));
    Ok(haloes)
}

fn read_fof_catalogue(
    path: &Path,
    box_size: BoxSize,
    redshift: f64,
) -> Result<(PhaseSpace, Vec<f32>)> {
    let request = Request {
        box_rule: BoxRule::or(box_size),
        redshift: Some(redshift),
        ..Request::default()
    };
    let catalogue = Snapshot::open(path, &request)?;

    let mut haloes = PhaseSpace::default();
    let mut all_masses = Vec::new();
    for chunk in catalogue.phase_space()? {
        let (chunk, velocities) = chunk?;
        let Some(masses) = chunk.masses else {
            bail!("{}: this is a snapshot, not haloes", path.display());
        };
        all_masses.extend(masses);
        haloes.positions.extend(chunk.positions);
        haloes.velocities.extend(velocities);
    }
    Ok((haloes, all_masses))
}

fn read_table(
    table: &Columns,
    mass_column: usize,
    box_size: BoxSize,
) -> Result<(PhaseSpace, Vec<f32>)> {
    let mut positions = read_vectors(table, &POSITION)?;
    let velocities = read_vectors(table, &VELOCITY)?;
    let masses = table.numbers(mass_column, 1)?.into_iter();
    let masses: Vec<f32> = masses.map(|mass| mass as f32).collect();

    let is_finite = |vector: [f32; 3]| vector.iter().all(|x| x.is_finite());
    for row in 0..table.rows() {
        ensure!(
            is_finite(positions[row]) && is_finite(velocities[row]) && masses[row].is_finite(),
            "{}: a value is missing or not a number",
            table.locate(row)
        );
    }
    wrap_into_box(positions.as_flattened_mut(), box_size)?;
    check_speeds(velocities.as_flattened())?;

    let haloes = PhaseSpace {
        positions,
        velocities,
    };
    Ok((haloes, masses))
}

fn read_vectors(table: &Columns, names: &VectorNames) -> Result<Vec<[f32; 3]>> {
    let axes = names.find(table)?;
    ensure!(
        axes[0].rows() == table.rows(),
        "{} does not have a value for each of the {} haloes",
        axes[0].name,
        table.rows()
    );
    let components = Scalar::read_together(&axes, 0..table.rows())?;
    Ok(components.as_chunks().0.to_vec())
}

/// Checks that the coordinates span the box, and wraps any that stray outside it.
fn wrap_into_box(coordinates: &mut [f32], box_size: BoxSize) -> Result<()> {
    let Extent { low, high } = Extent::of(coordinates.iter());
    let side = box_size.mpc_per_h() as f32;
    ensure!(
        PLAUSIBLE_SPANS.contains(&((high - low) / side)),
        "its positions run from {low} to {high}, which is not a box of {box_size}; give them in \
         Mpc/h, and check {}",
        Choice::SimulationBox
    );
    for x in coordinates {
        *x = x.rem_euclid(side);
    }
    Ok(())
}
