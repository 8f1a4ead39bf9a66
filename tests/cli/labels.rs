//! What a field's file records of it, or is named for, in forms other than our own.

use ndarray::Array3;

use crate::binary_files::npz;
use crate::scratch::{Scratch, write_number};

/// Writes the `field` under each of the `datasets`' names, with some numbers as attributes.
fn write(
    scratch: &Scratch,
    name: &str,
    field: &Array3<f32>,
    datasets: &[&str],
    labels: &[(&str, f64)],
) {
    scratch.write_h5(name, |file| {
        for &dataset in datasets {
            file.new_dataset_builder()
                .with_data(field)
                .create(dataset)
                .unwrap();
        }
        for &(label, value) in labels {
            write_number(file, label, value);
        }
    });
}

fn sample(name: &str) -> String {
    format!("sample --obs {name} --steps 0 --overwrite")
}

#[test]
fn a_redshift_or_a_scheme_is_found_in_any_label_or_name() {
    let scratch = Scratch::with_model();
    let field = scratch.cube("data/tiny/3.h5", "z0");
    let is_early = ["redshift 0.50"];

    for label in [("scale_factor", 0.6667), ("Time", 0.6667), ("z_eff", 0.5)] {
        write(&scratch, "a.h5", &field, &["delta"], &[label]);
        scratch.refuses(&sample("a.h5"), &is_early);
    }
    for (name, dataset) in [
        ("a.h5", "z0.5"),
        ("a.h5", "z=0.5/delta"),
        ("a_z0.5.h5", "delta"),
    ] {
        write(&scratch, name, &field, &[dataset], &[]);
        scratch.refuses(&sample(name), &is_early);
    }
    scratch.npy("a.npy", &field);
    scratch.write(
        "a_z0.5.npz",
        npz(&[("arr_0", scratch.read("a.npy"))], false),
    );
    scratch.refuses(&sample("a_z0.5.npz"), &is_early);

    write(&scratch, "a_cic.h5", &field, &["delta"], &[]);
    scratch.refuses(&sample("a_cic.h5"), &["--mas pcs"]);
    assert_eq!(
        scratch.json("power a_cic.h5 --box-size 1000"),
        scratch.json("power a_cic.h5 --box-size 1000 --mas cic")
    );

    // A record wins over a name, a pair's name may be about its start, and this time is in Gyr.
    write(
        &scratch,
        "b_z0.5.h5",
        &field,
        &["delta"],
        &[("redshift", 0.0), ("Time", 0.014)],
    );
    write(&scratch, "cic_z127.h5", &field, &["z0", "z127"], &[]);
    write(&scratch, "b.h5", &field, &["delta"], &[("Time", 13.8)]);
    for name in ["b_z0.5.h5", "cic_z127.h5", "b.h5"] {
        scratch.ok(&sample(name));
    }

    let extensions = [("M_nu", 0.4), ("w0", -0.7), ("Omega_k", 0.0)];
    write(&scratch, "c.h5", &field, &["delta"], &extensions);
    let (_, log) = scratch.ok(&sample("c.h5"));
    assert!(
        log.contains("M_nu of 0.4 is ignored") && log.contains("w0 of -0.7"),
        "{log}"
    );
    assert!(!log.contains("Omega_k"), "{log}");

    for count in [2, 4] {
        scratch.ok(&format!(
            "simulate --out other{count} --count {count} --grid 16 --particles 32 --steps 1 --seed 5"
        ));
        scratch.refuses(
            &format!("eval --data other{count}"),
            &["run's own data", "--truth"],
        );
    }
}

#[test]
fn a_box_without_h_is_converted_or_refused() {
    let scratch = Scratch::with_pairs(1);
    let field = scratch.cube("data/tiny/0.h5", "z0");
    let write_box = |length: f64, unit: &str, h: Option<f64>| {
        scratch.write_h5("a.h5", |file| {
            file.new_dataset_builder()
                .with_data(&field)
                .create("delta")
                .unwrap();
            write_number(file, "box_size", length);
            if let Some(h) = h {
                write_number(file, "h", h);
            }
            let unit: hdf5::types::VarLenUnicode = unit.parse().unwrap();
            let attribute = file
                .new_attr::<hdf5::types::VarLenUnicode>()
                .create("units");
            attribute.unwrap().write_scalar(&unit).unwrap();
        });
    };

    write_box(1000.0, "h^-1 Mpc", Some(0.5));
    let expected = scratch.json("power a.h5");
    for (length, unit) in [
        (2000.0, "Mpc"),
        (2e6, "ckpc"),
        (1.0, "Gpc/h"),
        (1000.0, "Msun/Mpc^3"),
    ] {
        write_box(length, unit, Some(0.5));
        assert_eq!(scratch.json("power a.h5"), expected, "{unit}");
    }
    write_box(2000.0, "Mpc", None);
    scratch.refuses("power a.h5", &["no h", "--box-size"]);
    assert_eq!(scratch.json("power a.h5 --box-size 1000"), expected);
}
