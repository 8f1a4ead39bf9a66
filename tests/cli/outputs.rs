//! An output holds what its name promises, and never replaces an input.

use std::os::unix::fs::symlink;

use ndarray::{Array3, stack};
use ndarray_npy::ReadNpyExt;

use crate::scratch::{Scratch, write_number};

/// Writes a Gadget snapshot of a few particles in two pieces, `snap.0.hdf5` and `snap.1.hdf5`.
fn write_snapshot(scratch: &Scratch) {
    for piece in 0..2 {
        scratch.write_h5(&format!("snap.{piece}.hdf5"), |file| {
            let header = file.create_group("Header").unwrap();
            write_number(&header, "BoxSize", 1e5);
            write_number(&header, "Redshift", 0.0);
            write_number(&header, "NumFilesPerSnapshot", 2.0);
            for (name, count) in [("NumPart_ThisFile", 2), ("NumPart_Total", 4)] {
                let attribute = header.new_attr_builder();
                attribute
                    .with_data(&[0, count, 0, 0, 0, 0])
                    .create(name)
                    .unwrap();
            }
            let positions = ndarray::array![[0.0, 25e3, 75e3], [50e3, 50e3, 25e3 * piece as f64]];
            let dataset = file.new_dataset_builder().with_data(&positions);
            dataset.create("PartType1/Coordinates").unwrap();
        });
    }
}

#[test]
fn a_grid_follows_its_extension_and_spares_every_piece() {
    let scratch = Scratch::new();
    write_snapshot(&scratch);
    let grid = "grid snap --grid 4 --mas ngp --overwrite --out";

    scratch.ok(&format!("{grid} field.NPY"));
    let delta = Array3::<f32>::read_npy(&scratch.read("field.NPY")[..]).unwrap();
    // Two of the four particles are in this one of the 64 cells.
    assert_eq!(delta[[0, 1, 3]], 31.0);
    scratch.ok(&format!("{grid} new/delta_z0.5"));
    assert_eq!(scratch.cube("new/delta_z0.5", "delta"), delta);

    for name in ["field.npz", "field.fits", "field.txt", "field.h5.gz"] {
        scratch.refuses(&format!("{grid} {name}"), &[name, ".h5 or .npy"]);
    }
    scratch.refuses(&format!("{grid} snap.1.hdf5"), &["one of the inputs"]);
}

#[test]
fn no_name_of_an_input_is_written_over() {
    let scratch = Scratch::with_pairs(1);
    let original = scratch.read("data/tiny/0.h5");
    symlink("data/tiny/0.h5", scratch.path("soft.h5")).unwrap();
    symlink("data/tiny", scratch.path("folder")).unwrap();
    std::fs::hard_link(scratch.path("data/tiny/0.h5"), scratch.path("hard.h5")).unwrap();
    scratch.write_h5("linked.h5", |file| {
        file.link_external("soft.h5", "z0", "z0").unwrap();
    });

    let outputs = [
        "data/tiny/0.h5",
        "soft.h5",
        "hard.h5",
        "folder/0.h5",
        "new/../hard.h5",
    ];
    for input in ["soft.h5", "linked.h5"] {
        for output in outputs {
            let command = format!("web {input}:z0 --out {output} --overwrite");
            scratch.refuses(&command, &[output, "one of the inputs"]);
        }
    }
    scratch.refuses(
        "survey mock --snapshot hard.h5 --out folder --overwrite",
        &["one of the inputs"],
    );
    assert!(scratch.read("data/tiny/0.h5") == original);

    scratch.write("set/1.h5", "Omega_m\n0.3\n0.4\n");
    scratch.refuses(
        "simulate --params set/1.h5 --grid 16 --out set --overwrite",
        &["set/1.h5", "one of the inputs"],
    );
}

/// The inputs are missing too, so a complaint about the output shows that it came first.
#[test]
fn a_bad_path_fails_before_any_work() {
    let scratch = Scratch::new();
    scratch.write("full/file", "");
    symlink("nowhere", scratch.path("broken")).unwrap();
    let too_long = "x".repeat(300);

    for command in ["grid absent --grid 8", "web absent", "survey grid absent"] {
        for path in ["full", "new/", "full/file/x.h5", "broken/x.h5", &too_long] {
            let words = ["cannot write", path];
            scratch.refuses(&format!("{command} --out {path} --overwrite"), &words);
        }
        scratch.refuses(&format!("{command} --out x.csv"), &["x.csv", ".h5"]);
    }
    scratch.refuses("eval --report full/file/x.html", &["cannot write"]);
    scratch.refuses("export absent --to music --out x.h5", &["x.h5", ".bin"]);
    for command in ["simulate --grid 16 --count 1", "survey mock"] {
        scratch.refuses(&format!("{command} --out x.npy"), &["x.npy", "folder"]);
        scratch.refuses(&format!("{command} --out full/file"), &["cannot write"]);
    }
}

#[test]
fn rows_of_a_stack_get_results_of_their_own() {
    let scratch = Scratch::with_model();
    let rows = ["2", "3"].map(|id| scratch.cube(&format!("data/tiny/{id}.h5"), "z0"));
    let both = stack(ndarray::Axis(0), &[rows[0].view(), rows[1].view()]);
    scratch.npy("stack.npy", &both.unwrap());

    for (observation, result) in [
        ("stack.npy[0]", "stack-0.h5"),
        ("stack.npy[1]", "stack-1.h5"),
        ("data/tiny/3.h5:z0", "3.h5"),
    ] {
        let (_, log) = scratch.ok(&format!("sample --obs {observation} --out results/"));
        assert!(scratch.path("results").join(result).exists());
        let assumptions = log.matches("1000 Mpc/h is assumed").count();
        assert_eq!(
            assumptions,
            usize::from(observation.contains("npy")),
            "{log}"
        );
    }
    scratch.refuses("sample --obs stack.npy[0] --out x.npy", &["x.npy", ".h5"]);
}
