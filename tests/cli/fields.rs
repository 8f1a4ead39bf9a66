use ndarray::{Array3, Axis, ShapeBuilder};

use crate::scratch::Scratch;

#[test]
fn a_field_reads_the_same_however_it_was_stored() {
    let scratch = Scratch::with_model();
    let field = scratch.cube("data/tiny/3.h5", "z0");
    scratch.npy("double.npy", &field.mapv(f64::from));
    scratch.npy("stack.npy", &field.clone().insert_axis(Axis(0)));
    scratch.npy("fortran.npy", &Array3::from_shape_fn((16, 16, 16).f(), |cell| field[cell]));
    scratch.write_h5("own:name.h5", |file| {
        file.new_dataset_builder().deflate(4).with_data(&field).create("rho").unwrap();
        file.new_dataset_builder().with_data(&[1.0, 2.0]).create("notes").unwrap();
    });
    // An untrained network nearly ignores its observation, so the test reads back what it was given.
    for name in ["double.npy", "stack.npy", "fortran.npy", "own:name.h5", "own:name.h5:rho"] {
        scratch.ok(&format!("sample --obs {name} --overwrite"));
        assert_eq!(scratch.cube("samples.h5", "observation"), field, "{name}");
    }
}

#[test]
fn power_removes_the_recorded_window_unless_told_otherwise() {
    let scratch = Scratch::with_pairs(1);
    scratch.npy("bare.npy", &scratch.cube("data/tiny/0.h5", "z0"));
    assert_eq!(scratch.json("power data/tiny/0.h5:z0"), scratch.json("power bare.npy --box-size 1000 --mas PCS"));
    assert_eq!(scratch.json("power data/tiny/0.h5:z0 --mas none"), scratch.json("power bare.npy --box-size 1000"));
    assert_ne!(scratch.json("power data/tiny/0.h5:z0"), scratch.json("power bare.npy --box-size 1000"));
}
