use hdf5::filters::{Blosc, BloscShuffle};
use hdf5::types::FixedAscii;
use ndarray::{Array3, Axis, ShapeBuilder, s, stack};

use crate::binary_files::{npy, npz};
use crate::scratch::{Scratch, largest_difference, write_number};

/// What a file holds, given ρ/ρ̄.
type Form = fn(f64) -> f64;

fn single(field: &Array3<f32>) -> Vec<u8> {
    npy(
        "<f4",
        "(16, 16, 16)",
        false,
        field.iter().flat_map(|value| value.to_le_bytes()),
    )
}

fn scalar(value: f64) -> Vec<u8> {
    npy("<f8", "()", false, value.to_le_bytes())
}

#[test]
fn a_field_reads_the_same_however_it_was_stored() {
    let scratch = Scratch::with_model();
    let (field, other) = (
        scratch.cube("data/tiny/3.h5", "z0"),
        scratch.cube("data/tiny/2.h5", "z0"),
    );
    let both = stack![Axis(0), other, field];
    scratch.npy("double.npy", &field.mapv(f64::from));
    scratch.npy(
        "fortran.npy",
        &Array3::from_shape_fn((16, 16, 16).f(), |cell| field[cell]),
    );
    let big_endian = field
        .iter()
        .flat_map(|&value| f64::from(value).to_be_bytes());
    scratch.write(
        "big.npy",
        npy(">f8", "(1, 16, 16, 16, 1)", false, big_endian),
    );
    let stack_bytes = npy(
        "<f4",
        "(2, 1, 16, 16, 16)",
        false,
        both.iter().flat_map(|value| value.to_le_bytes()),
    );
    scratch.write("stack.npy", &stack_bytes);
    scratch.write(
        "fstack.npy",
        npy(
            "<f4",
            "(2, 16, 16, 16)",
            true,
            both.t().iter().flat_map(|value| value.to_le_bytes()),
        ),
    );
    for (name, is_compressed) in [("plain", false), ("packed", true)] {
        scratch.write(
            &format!("{name}.npz"),
            npz(
                &[("seed", scalar(3.0)), ("arr_0", single(&field))],
                is_compressed,
            ),
        );
        let arrays = [("z127", single(&other)), ("all", stack_bytes.clone())];
        scratch.write(&format!("{name}_two.NPZ"), npz(&arrays, is_compressed));
    }
    scratch.write_h5("own:name.h5", |file| {
        file.new_dataset_builder()
            .deflate(4)
            .with_data(&field)
            .create("rho")
            .unwrap();
        file.new_dataset_builder()
            .with_data(&[1.0, 2.0])
            .create("notes")
            .unwrap();
    });
    scratch.write_h5("lzf.hdf5", |file| {
        file.new_dataset_builder()
            .shuffle()
            .lzf()
            .with_data(&field)
            .create("sim/fields/df")
            .unwrap();
    });
    scratch.write_h5("blosc.h5", |file| {
        let builder = file
            .new_dataset_builder()
            .blosc(Blosc::ZStd, 5, BloscShuffle::Bit);
        builder
            .with_data(&both.clone().insert_axis(Axis(0)).insert_axis(Axis(5)))
            .create("boxes")
            .unwrap();
    });
    let names = "double.npy fortran.npy big.npy stack.npy[1] fstack.npy[1] plain.npz packed.npz plain_two.NPZ:all[1] \
                 packed_two.NPZ:all[1] own:name.h5 own:name.h5:rho lzf.hdf5 blosc.h5[1]";
    // An untrained network nearly ignores its observation, so the test reads back what it was
    // given.
    for name in names.split(' ') {
        scratch.ok(&format!("sample --obs {name} --steps 0 --overwrite"));
        assert_eq!(scratch.cube("samples.h5", "observation"), field, "{name}");
    }
    scratch.refuses(
        "sample --obs packed_two.NPZ",
        &["z127 [16, 16, 16]", "all [2, 1, 16, 16, 16]"],
    );
    scratch.refuses("sample --obs stack.npy", &["stack of 2", "stack.npy[0]"]);
    scratch.refuses("sample --obs stack.npy[2]", &["stack.npy", "holds 2"]);

    let mut damaged = scratch.read("plain.npz");
    damaged[9000] ^= 1;
    scratch.write("damaged.npz", damaged);
    scratch.refuses("sample --obs damaged.npz", &["damaged.npz", "damaged"]);
}

#[test]
fn density_counts_and_logarithms_are_converted_if_they_can_be_told_apart() {
    let scratch = Scratch::with_model();
    let field = scratch.cube("data/tiny/3.h5", "z0");
    let forms: [(&str, Form); 6] = [
        ("ρ/ρ̄", |rho| rho),
        ("counts", |rho| 8.0 * rho),
        ("density", |rho| 8.8e10 * rho),
        ("density", |rho| 2.7e-30 * rho),
        ("ln(1 + δ)", f64::ln),
        ("log10(1 + δ)", |rho| (rho + 1e-5).log10()),
    ];
    for (held, form) in forms {
        scratch.npy(
            "form.npy",
            &field.mapv(|delta| form(1.0 + f64::from(delta))),
        );
        let log = scratch.ok("sample --obs form.npy --steps 0 --overwrite").1;
        assert!(log.contains(held) && log.contains("converted"), "{log}");
        let error = largest_difference(
            &scratch.dataset("samples.h5", "observation"),
            &field.clone().into_dyn(),
        );
        assert!(error < 1e-6, "{held}: {error}");
    }
    let unclear: [Form; 5] = [
        |rho| (4096.0 * rho).ln(),
        |rho| rho.ln_1p(),
        |rho| (2.7e-30 * rho).log10(),
        |rho| 3.7 * rho,
        |rho| (0.1 + rho).log10(),
    ];
    for form in unclear {
        scratch.npy(
            "form.npy",
            &field.mapv(|delta| form(1.0 + f64::from(delta))),
        );
        scratch.refuses(
            "power form.npy --box-size 1000",
            &["form.npy", "not an overdensity", "logarithm"],
        );
    }

    // At z = 127 a logarithm's mean is only 1e-7 or so, and in base 10 the power would be five
    // times too low.
    let start = scratch.cube("data/tiny/3.h5", "z127");
    scratch.npy(
        "start.npy",
        &start.mapv(|delta| f64::from(delta).ln_1p() / std::f64::consts::LN_10),
    );
    scratch.refuses(
        "power start.npy --box-size 1000",
        &["log10(1 + δ)", "too faint"],
    );
    // One cell in sixteen has three haloes, in planes 4 apart and rows 4 apart.
    scratch.npy(
        "ngp.npy",
        &Array3::from_shape_fn((16, 16, 16), |(x, y, _)| 3 * u16::from(x % 4 + y % 4 == 0)),
    );
    scratch.npy(
        "ngp_delta.npy",
        &Array3::from_shape_fn((16, 16, 16), |(x, y, _)| {
            16.0 * f32::from(x % 4 + y % 4 == 0) - 1.0
        }),
    );
    let power = |name: &str| {
        scratch.json(&format!("power {name} --box-size 1000 --mas none"))["power"][3]
            .as_f64()
            .unwrap()
    };
    assert_eq!(power("ngp.npy"), power("ngp_delta.npy"));
    // All the mass in one cell has P = L³, though its mean is small beside its σ.
    scratch.npy(
        "spike.npy",
        &Array3::from_shape_fn(
            (16, 16, 16),
            |cell| if cell == (1, 2, 3) { 64.0 } else { 0.0 },
        ),
    );
    assert!((power("spike.npy") / 1e9 - 1.0).abs() < 1e-5);
}

#[test]
fn what_a_file_records_must_be_the_models_however_it_is_spelt() {
    let scratch = Scratch::with_model();
    let field = scratch.cube("data/tiny/3.h5", "z0");
    let labelled = |name: &str, value: f64| {
        scratch.write_h5("own.h5", |file| {
            file.new_dataset_builder()
                .with_data(&field)
                .create("df")
                .unwrap();
            write_number(&file.create_group("Header").unwrap(), name, value);
        });
        scratch.write(
            "own.npz",
            npz(&[("delta", single(&field)), (name, scalar(value))], true),
        );
    };
    for (name, value, cause) in [
        ("Redshift", 0.5, "redshift 0.50"),
        ("boxsize", 500.0, "cells of 62.5"),
        ("cell_size", 31.25, "500 Mpc/h"),
    ] {
        labelled(name, value);
        ["own.h5", "own.npz"]
            .iter()
            .for_each(|file| scratch.refuses(&format!("sample --obs {file}"), &[file, cause]));
    }
    labelled("BoxSize", 1e6);
    assert!(scratch.ok("sample --obs own.h5").1.contains("kpc/h"));
    assert_eq!(
        scratch.json("power own.npz --mas pcs"),
        scratch.json("power data/tiny/3.h5:z0")
    );

    scratch.write_h5("cic.h5", |file| {
        let dataset = file
            .new_dataset_builder()
            .with_data(&field)
            .create("df")
            .unwrap();
        let scheme = FixedAscii::<3>::from_ascii("CIC").unwrap();
        dataset
            .new_attr::<FixedAscii<3>>()
            .create("MAS")
            .unwrap()
            .write_scalar(&scheme)
            .unwrap();
    });
    scratch.refuses("sample --obs cic.h5", &["cic.h5", "--mas pcs"]);
    for (name, cause) in [
        ("df_m_16_CIC_z=0.npy", "--mas pcs"),
        ("df_m_16_PCS_z=0.5.npy", "redshift 0.50"),
        ("7_z0p5.npy", "rename it"),
        ("delta_tsc.npy", "--mas pcs"),
    ] {
        scratch.npy(name, &field);
        scratch.refuses(&format!("sample --obs {name}"), &[name, cause]);
    }
    for name in [
        "z7.npy",
        "z_7.npy",
        "7_z=2.2e-16.npy",
        "z1_5.npy",
        "z127_to_z0.npy",
    ] {
        scratch.npy(name, &field);
        scratch.ok(&format!("sample --obs {name} --steps 0 --overwrite"));
    }
    scratch.refuses(
        "eval --samples samples.h5 --truth z7.npy",
        &["z7.npy", "is it the start"],
    );
}

#[test]
fn labels_go_with_their_own_field_and_must_agree() {
    let scratch = Scratch::with_model();
    let [today, start] = ["z0", "z127"].map(|name| scratch.cube("data/tiny/3.h5", name));
    let with_arrays = |arrays: &[(&str, &[f64])]| {
        scratch.write_h5("own.h5", |file| {
            let stack = file
                .new_dataset::<f32>()
                .shape([4, 16, 16, 16])
                .create("all")
                .unwrap();
            (0..2).for_each(|row| stack.write_slice(&today, (row, .., .., ..)).unwrap());
            stack
                .write_slice(today.slice(s![..8, .., ..]), (2, ..8, .., ..))
                .unwrap();
            arrays.iter().for_each(|(name, values)| {
                drop(file.new_dataset_builder().with_data(*values).create(*name))
            });
        });
    };
    with_arrays(&[
        ("z", &[9.0, 8.0, 7.0, 6.0]),
        ("REDSHIFT", &[0.0, 1.0, 0.0, 0.0]),
    ]);
    scratch.ok("sample --obs own.h5[0]");
    scratch.refuses("sample --obs own.h5[1]", &["redshift 1.00"]);
    scratch.refuses("power own.h5[2] --box-size 1000", &["ever written"]);
    with_arrays(&[("BoxSize", &[1000.0, 1000.0, 500.0])]);
    scratch.refuses("sample --obs own.h5[0]", &["not a cube"]);
    with_arrays(&[("BoxSize", &[1000.0]), ("cell_size", &[10.0])]);
    scratch.refuses("sample --obs own.h5[0]", &["cell size makes that 160"]);

    let unit = npy("|S5", "()", false, *b"kpc/h");
    let arrays = [
        ("z0", single(&today)),
        ("z127", single(&start)),
        ("Redshift", scalar(127.0)),
    ];
    scratch.write("pair.npz", npz(&arrays, false));
    scratch.ok("sample --obs pair.npz");
    scratch.write(
        "small.npz",
        npz(
            &[
                ("z0", single(&today)),
                ("BoxSize", scalar(5000.0)),
                ("units", unit),
            ],
            false,
        ),
    );
    assert!(scratch.ok("power small.npz").1.contains("box: 5 Mpc/h"));
}

#[test]
fn an_observation_far_from_the_training_range_is_refused_and_none_of_the_sets_own_is() {
    let scratch = Scratch::new();
    // In cells this small, gravity has made the field skewed.
    let simulate = "simulate --grid 16 --particles 32 --steps 3 --box-size 300";
    scratch.ok(&format!("{simulate} --out fixed --count 6"));
    scratch.ok(&format!("{simulate} --out varied --count 5 --suite lh"));
    for set in ["fixed", "varied"] {
        scratch.ok(&format!(
            "train --config tiny.toml --set data.path={set} --set train.epochs=0 --out runs/{set}"
        ));
        (0..5).for_each(|id| {
            drop(scratch.ok(&format!(
                "sample --model runs/{set} --obs {set}/{id}.h5 --overwrite"
            )))
        });
    }
    let today = scratch.cube("fixed/5.h5", "z0");
    let logarithm = today.mapv(f32::ln_1p);
    let smoothed = Array3::from_shape_fn((16, 16, 16), |(x, y, z)| {
        let corner = |i: usize| today[[(x + i / 4) % 16, (y + i / 2 % 2) % 16, (z + i % 2) % 16]];
        (0..8).map(corner).sum::<f32>() / 8.0
    });
    for (field, cause) in [
        (&today * 0.42, "scaled down"),
        ((&logarithm - logarithm.mean().unwrap()) * 0.7, "logarithm"),
        (smoothed, "smoothing"),
    ] {
        scratch.npy("odd.npy", &field);
        scratch.refuses(
            "sample --model runs/fixed --obs odd.npy",
            &["odd.npy", cause],
        );
    }
}

#[test]
fn power_removes_the_recorded_window_unless_told_otherwise() {
    let scratch = Scratch::with_pairs(1);
    scratch.npy("bare.npy", &scratch.cube("data/tiny/0.h5", "z0"));
    assert_eq!(
        scratch.json("power data/tiny/0.h5:z0"),
        scratch.json("power bare.npy --box-size 1000 --mas PCS")
    );
    assert_eq!(
        scratch.json("power data/tiny/0.h5:z0 --mas none"),
        scratch.json("power bare.npy --box-size 1000")
    );
    assert_ne!(
        scratch.json("power data/tiny/0.h5:z0"),
        scratch.json("power bare.npy --box-size 1000")
    );
}
