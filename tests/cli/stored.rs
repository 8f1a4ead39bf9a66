//! What earlier releases wrote must still open. Never regenerate these files: add a new version's.

use std::path::Path;

use cosmoflow::compute::Compute;
use cosmoflow::datasets::survey::SurveyFile;
use cosmoflow::grid::{Grid, Lattice, Noise};
use cosmoflow::model::{Model, Options, SampleOptions, Samples};
use cosmoflow::observe::survey::Quantity;
use cosmoflow::runtime::random::{Stream, normal_values};
use ndarray::{ArrayD, Axis};

use crate::scratch::{Scratch, largest_difference};

/// The white noise of releases up to 0.6.0, from which the stored samples were drawn.
struct HostNoise;

impl Noise for HostNoise {
    fn white(&self, lattice: &Lattice, stream: Stream) -> Grid {
        lattice.upload(normal_values(stream, lattice.cells()))
    }
}

fn with_host_noise() -> SampleOptions<'static> {
    SampleOptions {
        noise: Some(&HostNoise),
        ..SampleOptions::default()
    }
}

/// Copies one version's files into a scratch folder.
fn copied(version: &str) -> Scratch {
    let scratch = Scratch::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/stored")
        .join(version);
    let pattern = format!("{}/**/*.*", glob::Pattern::escape(stored.to_str().unwrap()));
    for path in glob::glob(&pattern).unwrap().flatten() {
        let name = path.strip_prefix(&stored).unwrap().to_str().unwrap();
        scratch.write(name, std::fs::read(&path).unwrap());
    }
    scratch
}

fn open(scratch: &Scratch, run: &str) -> Model {
    // The stored samples were drawn with this seed.
    let options = Options {
        seed: Some(0),
        ..Options::default()
    };
    Model::open(&scratch.path(run), options, &Compute::cpu()).unwrap()
}

fn correlation(scratch: &Scratch, samples: &str, truth: &str) -> f64 {
    let scores = scratch.json(&format!("eval --samples {samples} --truth {truth}"));
    scores["ck"].as_f64().unwrap()
}

#[test]
fn every_versions_run_samples_as_it_did_and_resumes() {
    // The samples' σ is 6e-4. Changing the observation's last bit moves version 1's by up to
    // 1.5e-9, and version 2's by up to 2.7e-7, since its features are nearly collinear on so small
    // a grid.
    for (version, tolerance) in [("v1", 1e-8), ("v2", 1e-6), ("v2-stack", 1e-6)] {
        let scratch = copied(version);
        let observation = scratch.cube("pairs/2.h5", "z0");
        let again = open(&scratch, "run").sample(observation.view(), &with_host_noise());
        let difference = largest_difference(
            &again.unwrap().samples.into_dyn(),
            &scratch.dataset("samples.h5", "samples"),
        );
        assert!(difference < tolerance, "{version}: {difference}");

        // Only in version 1 is the stored sample's box, pair 2, the test split.
        let test = match version {
            "v1" => "pairs/2.h5",
            "v2" => "pairs/17.h5",
            _ => "pairs/stack.npz[4]",
        };
        scratch.ok(&format!("sample --model run --obs {test} --out again.h5"));
        if test == "pairs/2.h5" {
            assert!(correlation(&scratch, "samples.h5", test) > 0.3);
        } else {
            scratch.refuses("eval --samples samples.h5 --truth pairs/2.h5", &["no test"]);
        }
        assert!(correlation(&scratch, "again.h5", test) > 0.3);
        assert_eq!(scratch.json("eval --model run")["pairs"], 1);

        let (_, log) =
            scratch.ok("train --config run/config.toml --out run --set train.epochs=301");
        assert!(log.contains("resuming at step 300"), "{version}: {log}");
        assert!(log.contains("validated again"), "{version}: {log}");

        let (_, log) =
            scratch.ok("train --config run/config.toml --out run --set train.epochs=302");
        assert!(log.contains("resuming at step 301"), "{version}: {log}");
        assert!(!log.contains("validated again"), "{version}: {log}");
    }
}

/// Joins a quantity's components along an `axis`, as a file stores them. A scalar has no such axis.
fn as_stored(
    components: &[Samples],
    axis: usize,
    array: impl Fn(&Samples) -> ArrayD<f32>,
) -> ArrayD<f32> {
    let mut arrays: Vec<_> = components.iter().map(array).collect();
    if arrays.len() == 1 {
        return arrays.remove(0);
    }
    let views: Vec<_> = arrays.iter().map(|array| array.view()).collect();
    ndarray::stack(Axis(axis), &views).unwrap()
}

#[test]
fn a_surveys_models_reconstruct_its_mock_as_they_did() {
    let scratch = copied("v2-survey");
    let mock = SurveyFile::open(&scratch.path("mock.h5")).unwrap();
    let observed = mock.observed().unwrap();
    let assert_stored = |run: &str, name: String, again: ArrayD<f32>| {
        let stored = scratch.dataset(&format!("{run}.h5"), &name);
        let difference = largest_difference(&stored, &again) / stored.std(0.0);
        assert!(difference < 0.01, "{run}, {name}: {difference}");
    };

    for (run, quantities) in [
        ("flow", &Quantity::ALL[..]),
        ("pix2pix", &Quantity::ALL[..2]),
    ] {
        let fields = open(&scratch, run).sample_survey(&observed, &with_host_noise());
        let fields = fields.unwrap();
        for quantity in quantities {
            let name = quantity.name();
            let mean = as_stored(&fields[quantity], 0, |field| field.mean.clone().into_dyn());
            assert_stored(run, format!("{name}/mean"), mean);
            if run == "flow" {
                let samples = |field: &Samples| field.samples.clone().into_dyn();
                let samples = as_stored(&fields[quantity], 1, samples);
                assert_stored(run, format!("{name}/samples"), samples);
            }
        }

        scratch.ok(&format!(
            "sample --model {run} --obs mock.h5 --out again.h5 --overwrite"
        ));
        assert!(correlation(&scratch, &format!("{run}.h5"), "mock.h5") > 0.5);
        assert!(correlation(&scratch, "again.h5", "mock.h5") > 0.5);
    }
}

#[test]
fn the_library_gives_the_commands_samples_and_makes_its_checks() {
    let scratch = Scratch::with_model();
    scratch.ok("sample --obs data/tiny/3.h5 --seed 0");
    let model = open(&scratch, "runs/tiny");
    let sample =
        |delta: ndarray::Array3<f32>| model.sample(delta.view(), &SampleOptions::default());

    let delta = scratch.cube("data/tiny/3.h5", "z0");
    let drawn = sample(delta.clone()).unwrap();
    // The command may be another build of this code, so the last bits may differ.
    let tolerance = 1e-3 * drawn.samples.std(0.0);
    for (name, array) in [
        ("samples", drawn.samples.into_dyn()),
        ("mean", drawn.mean.into_dyn()),
        ("std", drawn.std.into_dyn()),
    ] {
        let difference = largest_difference(&array, &scratch.dataset("samples.h5", name));
        assert!(difference < tolerance, "{name}: {difference}");
    }

    let mut with_a_gap = delta.clone();
    with_a_gap[[1, 2, 3]] = f32::NAN;
    for (field, cause) in [
        (delta.slice(ndarray::s![..8, .., ..]).to_owned(), "cube"),
        (delta.slice(ndarray::s![..8, ..8, ..8]).to_owned(), ""),
        (&delta * 20.0, "overdensity"),
        (with_a_gap, ""),
    ] {
        let error = format!("{:#}", sample(field).unwrap_err());
        assert!(error.contains(cause), "{error}");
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
