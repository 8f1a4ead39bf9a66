//! What earlier releases wrote must still open. Never regenerate these files: add a new version's.

use std::path::Path;

use crate::scratch::{Scratch, largest_difference};

fn copied(version: &str) -> Scratch {
    let (scratch, stored) = (
        Scratch::new(),
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/stored")
            .join(version),
    );
    for path in glob::glob(&format!(
        "{}/**/*.*",
        glob::Pattern::escape(stored.to_str().unwrap())
    ))
    .unwrap()
    .flatten()
    {
        scratch.write(
            path.strip_prefix(&stored).unwrap().to_str().unwrap(),
            std::fs::read(&path).unwrap(),
        );
    }
    scratch
}

/// A copy of one version's files, whose run has been checked to give its stored samples again.
fn resampled(version: &str) -> Scratch {
    let scratch = copied(version);
    scratch.ok("sample --model run --obs pairs/2.h5 --out again.h5");
    // The samples' σ is 6e-4. Changing the observation's last bit moves version 1's by up to 1.5e-9, and
    // version 2's by up to 2.7e-7, since its features are nearly collinear on so small a grid.
    let difference = largest_difference(
        &scratch.dataset("again.h5", "samples"),
        &scratch.dataset("samples.h5", "samples"),
    );
    assert!(
        difference < if version == "v1" { 1e-8 } else { 1e-6 },
        "{version}: {difference}"
    );
    assert!(
        scratch.json("eval --samples samples.h5 --truth pairs/2.h5")["ck"]
            .as_f64()
            .unwrap()
            > 0.3
    );
    assert_eq!(scratch.json("eval --model run")["pairs"], 1);
    scratch
}

#[test]
fn every_versions_run_samples_as_it_did_and_resumes() {
    for version in ["v1", "v2", "v2-stack"] {
        let log = resampled(version)
            .ok("train --config run/config.toml --out run --set train.epochs=301")
            .1;
        assert!(log.contains("resuming at step 300"), "{version}: {log}");
    }
}

#[test]
fn a_surveys_models_reconstruct_its_mock_as_they_did() {
    let scratch = copied("v2-survey");
    for (model, datasets) in [
        (
            "flow",
            &["density/samples", "velocity/samples", "initial/samples"][..],
        ),
        ("pix2pix", &["density/mean", "velocity/mean"]),
    ] {
        scratch.ok(&format!(
            "sample --model {model} --obs mock.h5 --out again.h5 --overwrite"
        ));
        for name in datasets {
            let [stored, again] =
                [&format!("{model}.h5"), "again.h5"].map(|file| scratch.dataset(file, name));
            assert!(
                largest_difference(&stored, &again) < 0.01 * stored.std(0.0),
                "{model}, {name}"
            );
        }
        assert!(
            scratch.json(&format!("eval --samples {model}.h5 --truth mock.h5"))["ck"]
                .as_f64()
                .unwrap()
                > 0.5
        );
    }
}

#[test]
fn a_later_format_is_refused() {
    let scratch = Scratch::with_model();
    let record = String::from_utf8(scratch.read("runs/tiny/run.json")).unwrap();
    scratch.write(
        "runs/tiny/run.json",
        record.replace("\"format_version\": 2", "\"format_version\": 99"),
    );
    scratch.refuses("eval", &["run.json", "version 99", "upgrade"]);
}
