//! The predictive check's reference, and the cosmology that it evolves each sample in.

use ndarray::{Array3, Axis, arr1, stack};
use serde_json::Value;

use crate::scratch::{Scratch, write_number};

/// Runs the check on a stack of starts, against the observation of `pair/0.h5`.
fn check(scratch: &Scratch, samples: &str) -> Value {
    let command = format!("eval --samples {samples} --obs pair/0.h5:z0");
    scratch.json(&command)["predictive"].take()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The true start is a right sample. The noise leaves it far from C = 1.
#[test]
fn the_reference_is_what_the_true_start_scores_even_beside_a_wrong_sample() {
    let scratch = Scratch::new();
    scratch.ok("simulate --out pair --count 1 --grid 16 --noise 0.05 --redshift-space");
    let of_truth = check(&scratch, "pair/0.h5:z127");
    assert!(number(&of_truth["ck"]) < 0.85, "{of_truth}");

    scratch.npy("faint.npy", &(scratch.cube("pair/0.h5", "z127") * 0.3));
    let of_faint = check(&scratch, "faint.npy");
    for metric in ["ck", "tk"] {
        let right = number(&of_truth[metric]);
        assert!(number(&of_faint[metric]) < right - 0.15, "{of_faint}");
        for scores in [&of_truth, &of_faint] {
            let reference = number(&scores["reference"][metric]);
            assert!((reference - right).abs() < 0.05, "{reference} and {right}");
        }
    }
    let report = String::from_utf8(scratch.read("faint.report.html")).unwrap();
    let reference = number(&of_faint["reference"]["ck"]);
    assert!(report.contains(&format!("a right sample gets {reference:.4} ±")));
    assert!(!report.contains("1 is perfect"));
}

/// Structure grows by 0.707 of 1/a where Ω_m = 0.2, and by 0.831 where it is 0.4. So starts in that
/// ratio both end at the observation, but only if each has its own cosmology.
#[test]
fn each_sample_is_evolved_in_its_own_cosmology() {
    let scratch = Scratch::new();
    scratch.write("light.txt", "Omega_m\n0.2\n");
    scratch.ok("simulate --out pair --params light.txt --grid 16 --particles 32");
    let start = scratch.cube("pair/0.h5", "z127");
    let fainter: Array3<f32> = &start * (0.707 / 0.831);
    let samples = stack(Axis(0), &[start.view(), fainter.view()]).unwrap();
    scratch.write_h5("samples.h5", |file| {
        let new = || file.new_dataset_builder();
        new().with_data(&samples).create("samples").unwrap();
        new()
            .with_data(&arr1(&[0.2, 0.4]))
            .create("Omega_m")
            .unwrap();
        for (name, value) in [
            ("Omega_b", 0.049),
            ("h", 0.67),
            ("n_s", 0.96),
            ("sigma_8", 0.83),
        ] {
            write_number(file, name, value);
        }
    });

    let scores = check(&scratch, "samples.h5");
    let conditions = scores["conditions"].as_str().unwrap();
    assert!(conditions.contains("0.200 to 0.400"), "{conditions}");
    for edge in ["low", "high"] {
        let transfer = number(&scores["curves"]["transfer"][edge][1]);
        assert!((transfer - 1.0).abs() < 0.03, "{transfer}");
    }
}
