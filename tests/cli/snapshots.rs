use std::f32::consts::{PI, TAU};

use cosmoflow::runtime::random::{Stream, normal_values};
use hdf5::filters::{Blosc, BloscShuffle};
use ndarray::{Array2, Array3, s};

use crate::scratch::{Scratch, largest_difference};

const SIDE: usize = 48;
const BOX: f32 = 1e6;
/// Of a wave of motion along z, in km/s.
const SPEED: f32 = 200.0;

/// A lattice displaced by a wave along y, so that δ = `amplitude` cos(ky) to first order, written
/// as Quijote is: in kpc/h, in uneven pieces, compressed by Blosc.
pub fn write_snapshot(scratch: &Scratch, base: &str, redshift: f64, amplitude: f32) {
    write_displaced(scratch, base, redshift, amplitude, |_| 0.0);
}

/// Writes the same with a faint random field, so that each `id` has phases of its own.
fn write_universe(scratch: &Scratch, id: u64, base: &str, redshift: f64, amplitude: f32) {
    let jitter = normal_values(Stream::new(id), 3 * SIDE.pow(3));
    let base = format!("quijote/{id}/{base}");
    write_displaced(scratch, &base, redshift, amplitude, |index| {
        0.01 * jitter[index]
    });
}

/// `jitter` moves each coordinate, in units of the box times the `amplitude`.
fn write_displaced(
    scratch: &Scratch,
    base: &str,
    redshift: f64,
    amplitude: f32,
    jitter: impl Fn(usize) -> f32,
) {
    let total = SIDE.pow(3);
    let positions = Array2::from_shape_fn((total, 3), |(particle, axis)| {
        let q = ((particle / SIDE.pow(2 - axis as u32) % SIDE) as f32 + 0.5) / SIDE as f32;
        // Some programs leave positions outside the box.
        let in_wave = [q - 1.0, q - amplitude / TAU * (TAU * q).sin(), q][axis];
        BOX * (in_wave + amplitude * jitter(3 * particle + axis))
    });
    let velocities = Array2::from_shape_fn((total, 3), |(particle, axis)| {
        [
            50.0,
            0.0,
            -SPEED * (TAU * positions[[particle, 2]] / BOX).sin(),
        ][axis]
    });
    for (piece, rows) in [0..70_000, 70_000..70_000, 70_000..total]
        .into_iter()
        .enumerate()
    {
        scratch.write_h5(&format!("{base}.{piece}.hdf5"), |file| {
            let header = file.create_group("Header").unwrap();
            for (name, value) in [
                ("BoxSize", BOX.into()),
                ("Redshift", redshift),
                ("NumFilesPerSnapshot", 3.0),
            ] {
                header
                    .new_attr::<f64>()
                    .create(name)
                    .unwrap()
                    .write_scalar(&value)
                    .unwrap();
            }
            for (name, count) in [("NumPart_Total", total), ("NumPart_ThisFile", rows.len())] {
                header
                    .new_attr_builder()
                    .with_data(&[0, count as u32, 0, 0, 0, 0])
                    .create(name)
                    .unwrap();
            }
            if !rows.is_empty() {
                let builder = file.new_dataset_builder().chunk((32_768, 3)).blosc(
                    Blosc::ZStd,
                    5,
                    BloscShuffle::Bit,
                );
                builder
                    .with_data(positions.slice(s![rows.clone(), ..]))
                    .create("PartType1/Coordinates")
                    .unwrap();
                file.new_dataset_builder()
                    .with_data(velocities.slice(s![rows, ..]))
                    .create("PartType1/Velocities")
                    .unwrap();
            }
        });
    }
}

#[test]
fn a_wave_is_gridded_with_its_axis_phase_and_window() {
    let scratch = Scratch::new();
    for (base, name, redshift, order) in [
        ("ICs/ics", "ICs/ics", 127.0, 2),
        ("snap_004", "snap_004.2.hdf5", 0.0, 4),
    ] {
        write_snapshot(&scratch, base, redshift, 0.01);
        scratch.ok(&format!("grid {name} --grid 8 --out field.h5 --overwrite"));
        let window = ((PI / 8.0).sin() / (PI / 8.0)).powi(order);
        let exact = Array3::from_shape_fn((8, 8, 8), |(_, y, _)| {
            0.01 * window * (TAU * y as f32 / 8.0).cos()
        });
        assert!(
            largest_difference(&scratch.dataset("field.h5", "delta"), &exact.into_dyn()) < 1.3e-4
        );
        assert_eq!(
            scratch.h5("field.h5", |file| file
                .attr("box_size")
                .unwrap()
                .read_scalar::<f64>()
                .unwrap()),
            1000.0
        );
    }
}

/// Gridded directly, the lattice would leave a pattern several times as strong as the wave.
#[test]
fn a_start_is_gridded_without_beats_on_a_grid_that_does_not_divide_its_lattice() {
    let scratch = Scratch::new();
    write_snapshot(&scratch, "ics", 127.0, 0.003);
    for grid in [9, 20, 36, 96] {
        assert!(
            scratch
                .ok(&format!(
                    "grid ics --grid {grid} --out field.h5 --overwrite"
                ))
                .1
                .contains("resampled")
        );
        let step = PI / grid as f32;
        let wave = |(_, y, _): (usize, usize, usize)| {
            0.003 * (step.sin() / step).powi(2) * (2.0 * step * y as f32).cos()
        };
        let exact = Array3::from_shape_fn((grid, grid, grid), wave).into_dyn();
        let error = largest_difference(&scratch.dataset("field.h5", "delta"), &exact);
        assert!(error < 3e-5, "{grid}: {error}");
    }
    assert!(
        scratch
            .ok("grid ics --grid 20 --mas cic --out direct.h5")
            .1
            .contains("warning")
    );
    assert!(scratch.cube("direct.h5", "delta").std(0.0) > 0.02);
}

/// Today, 200 km/s looks like 2 Mpc/h, and δ is minus the gradient of that shift.
#[test]
fn redshift_space_shifts_particles_along_z_and_noise_follows_its_seed() {
    let scratch = Scratch::new();
    write_snapshot(&scratch, "snap", 0.0, 0.0);
    let grid = |options: &str| {
        scratch.ok(&format!(
            "grid snap --grid 8 --out field.h5 --overwrite {options}"
        ));
        scratch.dataset("field.h5", "delta")
    };
    let amplitude = SPEED / 100.0 * TAU / 1000.0 * ((PI / 8.0).sin() / (PI / 8.0)).powi(4);
    let exact = Array3::from_shape_fn((8, 8, 8), |(_, _, z)| {
        amplitude * (TAU * z as f32 / 8.0).cos()
    });
    assert!(largest_difference(&grid("--redshift-space"), &exact.into_dyn()) < 2e-4);

    let noisy = "--noise 0.1 --tracer-density 1e-5";
    assert_eq!(
        grid(&format!("{noisy} --seed 1")),
        grid(&format!("{noisy} --seed 1"))
    );
    assert_ne!(grid(noisy), grid(noisy));
}

#[test]
fn a_damaged_snapshot_is_refused() {
    let scratch = Scratch::new();
    write_snapshot(&scratch, "snap", 0.0, 0.1);
    let grid = "grid snap --grid 8 --out out/field.h5";
    let piece = scratch.read("snap.2.hdf5");
    scratch.write("snap.2.hdf5", &piece[..piece.len() / 2]);
    scratch.refuses(grid, &["snap.2.hdf5", "truncated"]);
    std::fs::remove_file(scratch.path("snap.2.hdf5")).unwrap();
    scratch.refuses(grid, &["snap.2.hdf5", "missing"]);
    write_snapshot(&scratch, "snap", 0.0, f32::NAN);
    scratch.refuses(grid, &["snap.0.hdf5", "non-finite"]);
    scratch.refuses(
        "grid nothing --grid 8 --out field.h5",
        &["nothing", "no such snapshot"],
    );
    scratch.write("binary.0", 256_u32.to_le_bytes());
    scratch.refuses(
        "grid binary --grid 8 --out field.h5",
        &["binary.0", "truncated"],
    );
}

#[test]
fn a_snapshot_tree_is_gridded_once_by_redshift_and_again_when_it_changes() {
    let scratch = Scratch::new();
    for id in 0..3 {
        write_universe(&scratch, id, "ICs/ics", 127.0, 0.003);
        // As in BSQ, number 004 is not z = 0.
        write_universe(&scratch, id, "snapdir_004/snap_004", 2.0, 0.1);
        write_universe(&scratch, id, "snap_010", 1e-15, 0.3);
    }
    scratch.write("quijote/NCV_0/notes.txt", "");
    let train = "train --config tiny.toml --set data.path=quijote";
    assert!(scratch.ok(train).1.contains("gridding snapshots"));
    assert!(
        !scratch
            .ok(&format!("{train} --out second"))
            .1
            .contains("gridding snapshots")
    );

    let cached = scratch
        .files()
        .into_iter()
        .find(|path| path.ends_with("1.h5"))
        .unwrap();
    let matches_snapshot = || {
        scratch.ok("grid quijote/1/snap_010 --grid 16 --out direct.h5 --overwrite");
        scratch.dataset(cached.to_str().unwrap(), "z0") == scratch.dataset("direct.h5", "delta")
    };
    assert!(matches_snapshot());
    write_universe(&scratch, 1, "snap_010", 0.0, 0.4);
    assert!(!matches_snapshot());
    scratch.ok(&format!("{train} --out third"));
    assert!(matches_snapshot());
    std::fs::remove_dir_all(scratch.path("quijote/1/ICs")).unwrap();
    assert!(
        scratch
            .ok(&format!("{train} --out fourth"))
            .1
            .contains("earlier grids are used")
    );
    scratch.write("elsewhere/tiny.toml", crate::scratch::TINY);
    let mut resume =
        scratch.command("train --config tiny.toml --set data.path=../quijote --out ../fourth");
    assert!(
        resume
            .current_dir(scratch.path("elsewhere"))
            .output()
            .unwrap()
            .status
            .success()
    );
    scratch.refuses(
        &format!("{train} --set data.redshift=1"),
        &["quijote/0", "at z = 1"],
    );
}
