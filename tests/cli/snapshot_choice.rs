//! Which of the files in a simulation's folder are taken for its two snapshots.

use std::f32::consts::TAU;

use ndarray::ArrayD;

use crate::binary_files::{Gadget, Species};
use crate::scratch::{Scratch, largest_difference};

const SIDE: usize = 16;
const BOX: f32 = 1e6;
const SUITE: &str = "grid-suite --config tiny.toml --set data.path=tree";

/// Writes one in `stride` of the particles of a lattice that a wave has displaced.
fn write(scratch: &Scratch, name: &str, redshift: f64, amplitude: f32, stride: usize) {
    let position = |particle: usize| {
        let [x, y, z] = [SIDE * SIDE, SIDE, 1].map(|step| (particle / step % SIDE) as f32 + 0.25);
        let displaced = y - amplitude * (TAU * y / SIDE as f32).sin();
        [x, displaced, z].map(|cells| cells * BOX / SIDE as f32)
    };
    let positions: Vec<[f32; 3]> = (0..SIDE.pow(3)).step_by(stride).map(position).collect();
    let matter = Species {
        velocities: vec![[0.0; 3]; positions.len()],
        positions,
        mass: 1.0,
        masses: Vec::new(),
    };
    let snapshot = Gadget {
        species: vec![Species::default(), matter],
        redshift,
        box_length: BOX.into(),
        ..Gadget::default()
    };
    scratch.write(&format!("tree/0/{name}"), snapshot.bytes(0, 1));
}

fn pair_file(scratch: &Scratch) -> String {
    let pair = scratch
        .files()
        .into_iter()
        .find(|path| path.ends_with("0.h5"));
    pair.unwrap().display().to_string()
}

fn gridded_alone(scratch: &Scratch, name: &str) -> ArrayD<f32> {
    scratch.ok(&format!(
        "grid tree/0/{name} --grid 16 --out alone.h5 --overwrite"
    ));
    scratch.dataset("alone.h5", "delta")
}

fn assert_has_the_true_pair(scratch: &Scratch) {
    for (dataset, name) in [("z127", "ics"), ("z0", "snapshot_004")] {
        let cached = scratch.dataset(&pair_file(scratch), dataset);
        assert_eq!(
            largest_difference(&cached, &gridded_alone(scratch, name)),
            0.0
        );
    }
}

fn with_true_pair() -> Scratch {
    let scratch = Scratch::new();
    write(&scratch, "ics", 127.0, 0.01, 1);
    write(&scratch, "snapshot_004", 0.0, 1.0, 1);
    scratch
}

#[test]
fn subsamples_backups_and_copies_are_passed_over() {
    let scratch = with_true_pair();
    write(&scratch, "snapshot-prevmostboundonly_004", 0.0, 1.0, 101);
    write(&scratch, "a_tenth", 0.0, 1.0, 11);
    write(&scratch, "thinned/ics", 127.0, 0.01, 7);
    write(&scratch, "bak-snapshot_004", 0.0, 0.5, 1);
    write(&scratch, "old/ics", 199.0, 0.02, 1);
    write(&scratch, "snapshot_003", 0.008, 0.9, 1);
    write(&scratch, "snapshot_000", 127.0, 0.01, 1);
    scratch.write_h5("tree/0/fof_subhalo_tab_004.hdf5", |file| {
        let header = file.create_group("Header").unwrap();
        crate::scratch::write_number(&header, "Redshift", 0.0);
    });

    let (_, log) = scratch.ok(SUITE);
    assert!(
        log.contains("the start is ics and the observation is snapshot_004"),
        "{log}"
    );
    assert_has_the_true_pair(&scratch);
    assert!(!scratch.ok(SUITE).1.contains("gridding snapshots"));

    // A pair file that 0.6.0 made here could be of any of them.
    let pair = hdf5::File::open_rw(scratch.path(&pair_file(&scratch))).unwrap();
    pair.delete_attr("particle_count").unwrap();
    pair.dataset("z0")
        .unwrap()
        .write_raw(&[0.0_f32; 16 * 16 * 16])
        .unwrap();
    pair.close().unwrap();
    scratch.ok(SUITE);
    assert_has_the_true_pair(&scratch);
}

#[test]
fn two_different_snapshots_or_only_a_subsample_are_refused() {
    let scratch = with_true_pair();
    write(&scratch, "rerun/snapshot_004", 0.0, 0.9, 1);
    scratch.refuses(
        SUITE,
        &["rerun/snapshot_004", "0/snapshot_004", "not the same field"],
    );

    let scratch = with_true_pair();
    write(&scratch, "snapshot_004", 0.0, 1.0, 11);
    scratch.refuses(SUITE, &["snapshot_004", "subsample"]);

    let scratch = with_true_pair();
    write(&scratch, "ics", 127.0, 0.01, 11);
    scratch.refuses(SUITE, &["ics", "subsample"]);
}
