//! A user's simulation, as the source of a mock.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::gravity::PhaseSpace;
use crate::grid::BoxSize;
use crate::io::columns::{Columns, split_address};
use crate::io::fields::BoxRule;
use crate::io::in_file;
use crate::io::snapshot::{Extent, Piece, Request, Snapshot};
use crate::mocks::{Particles, Visitor};
use crate::runtime::progress::Progress;

/// Best first: a subhalo keeps its galaxy as it is stripped.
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
const POSITION: (&[&str], [&[&str]; 3]) = (
    &["position", "positions", "pos", "coordinates", "subhalo_pos"],
    [&["x", "pos_x"], &["y", "pos_y"], &["z", "pos_z"]],
);
const VELOCITY: (&[&str], [&[&str]; 3]) = (
    &["velocity", "velocities", "vel", "subhalo_vel"],
    [&["vx", "vel_x"], &["vy", "vel_y"], &["vz", "vel_z"]],
);

/// Read from its files each time, so that it need not fit in memory.
pub struct SnapshotParticles(pub Snapshot);

impl Particles for SnapshotParticles {
    fn count(&self) -> usize {
        self.0.particles
    }

    fn visit(&self, take: Visitor) -> Result<()> {
        let mut extent = Extent::EMPTY;
        for chunk in self.0.phase_space()? {
            let (particles, velocities) = chunk?;
            extent = extent.join(particles.extent);
            take(&particles.positions, &velocities);
        }
        self.0.check_unit(extent).map(drop)
    }
}

/// With their masses, from a table in Mpc/h and km/s, or from a FoF catalogue.
pub fn read_haloes(
    path: &Path,
    box_size: BoxSize,
    redshift: f64,
    progress: &dyn Progress,
) -> Result<(PhaseSpace, Vec<f32>)> {
    if !split_address(path).0.exists() || Piece::seems_a_catalogue(path) {
        let request = Request {
            box_rule: BoxRule::or(box_size),
            redshift: Some(redshift),
            ..Request::default()
        };
        let (catalogue, mut haloes, mut masses) = (
            Snapshot::open(path, &request)?,
            PhaseSpace::default(),
            Vec::new(),
        );
        for chunk in catalogue.phase_space()? {
            let (chunk, velocities) = chunk?;
            masses.extend(
                chunk.masses.with_context(|| {
                    format!("{}: this is a snapshot, not haloes", path.display())
                })?,
            );
            haloes.positions.extend(chunk.positions);
            haloes.velocities.extend(velocities);
        }
        return Ok((haloes, masses));
    }
    let table = Columns::open(path, &[MASS, &[POSITION.0, POSITION.1[0]].concat()])?;
    in_file(path, || {
        let vectors = |(whole, parts): (&[&str], [&[&str]; 3])| -> Result<Vec<[f32; 3]>> {
            if let Some(column) = table.find(whole) {
                return Ok(table
                    .numbers(column, 3)?
                    .as_chunks()
                    .0
                    .iter()
                    .map(|vector: &[f64; 3]| vector.map(|x| x as f32))
                    .collect());
            }
            let parts = parts
                .iter()
                .map(|names| table.numbers(table.require(names)?, 1))
                .collect::<Result<Vec<_>>>()?;
            Ok((0..table.rows())
                .map(|row| [0, 1, 2].map(|axis| parts[axis][row] as f32))
                .collect())
        };
        let (mut positions, velocities, mass) =
            (vectors(POSITION)?, vectors(VELOCITY)?, table.require(MASS)?);
        let masses: Vec<f32> = table
            .numbers(mass, 1)?
            .into_iter()
            .map(|mass| mass as f32)
            .collect();
        let is_whole = |row: usize| {
            positions[row]
                .iter()
                .chain(&velocities[row])
                .chain([&masses[row]])
                .all(|x| x.is_finite())
        };
        if let Some(row) = (0..table.rows()).find(|&row| !is_whole(row)) {
            bail!("{}: a value is missing or not a number", table.locate(row));
        }
        let (Extent { low, high }, side) = (
            Extent::of(positions.as_flattened()),
            box_size.mpc_per_h() as f32,
        );
        ensure!(
            (0.9..1.02).contains(&((high - low) / side)),
            "its positions run from {low} to {high}, which is not a box of {box_size}; give them in Mpc/h, and check --simulation-box"
        );
        positions
            .iter_mut()
            .flatten()
            .for_each(|x| *x = x.rem_euclid(side));
        let speed = (velocities
            .as_flattened()
            .iter()
            .map(|&v| f64::from(v).powi(2))
            .sum::<f64>()
            / (3 * table.rows()) as f64)
            .sqrt();
        ensure!(
            speed == 0.0 || (20.0..3000.0).contains(&speed),
            "its velocities have an rms of {speed:.3}; give them in km/s"
        );
        progress.note(&format!(
            "{}: {} haloes, ranked by `{}`",
            path.display(),
            table.rows(),
            table.names()[mass]
        ));
        Ok((
            PhaseSpace {
                positions,
                velocities,
            },
            masses,
        ))
    })
}
