//! A survey that is too large to train on, or to hold in memory.

use crate::scratch::{Scratch, largest_difference};

const SURVEY: &str = "--nz nz.txt --z-range 0.02,0.05 --galactic-cut 0 --cell-size 5";
const SIMULATION: &str = "--steps 4 --simulation-box 320 --particles 96";

/// Makes a mock of a whole sky in 72³ cells, and trains on mocks of a cone of it in 32³.
fn with_narrow_model() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("nz.txt", "zmin zmax nbar bias\n0 0.1 0.02 1.2\n");
    scratch.ok(&format!(
        "survey mock {SURVEY} {SIMULATION} --seed 1 --out whole"
    ));
    let (_, log) = scratch.ok(
        "survey mock --like whole/0.h5 --narrow-to 32 --bias 1.2 --steps 4 \
         --particles 48 --count 12 --out data/mocks",
    );
    assert!(log.contains("on 32³ cells of 5.00 Mpc/h"), "{log}");
    assert!(!log.contains("cuts off"), "{log}");
    scratch.write(
        "flow.toml",
        "extends = 'survey128'\n[survey]\nsmoothing = 1\n[data]\ngrid = 32\n\
         [model]\nwidth = 8\nstem_width = 8\nstem_blocks = 1\n[train]\nepochs = 1\n",
    );
    scratch.ok("train --config flow.toml");
    scratch
}

#[test]
fn a_cones_model_samples_the_whole_survey_and_a_swap_changes_nothing() {
    let scratch = with_narrow_model();
    let (_, log) = scratch.ok("sample --obs whole/0.h5 --samples 2 --out ample.h5");
    assert!(!log.contains("on disk"), "{log}");

    let scores = scratch.json("eval --samples ample.h5 --truth whole/0.h5");
    let in_cones = scratch.json("eval");
    for field in ["density", "initial"] {
        let correlation = |scores: &serde_json::Value| {
            let line = &scores["fields"][field]["model"]["relations"]["all"][0];
            line["correlation"].as_f64().unwrap()
        };
        assert!(
            correlation(&scores) > correlation(&in_cones) - 0.05,
            "{field}"
        );
        let spread_skill = scores["calibration"][field]["spread_skill"].as_f64();
        assert!(
            (spread_skill.unwrap() - 1.0).abs() < 0.2,
            "{spread_skill:?}"
        );
    }

    let (_, log) = scratch.ok("eval --samples ample.h5 --predictive 1");
    assert!(log.contains("only that cone is compared"), "{log}");
    let check = scratch.json("eval --obs whole/0.h5");
    assert_eq!(check["agrees"], true, "{check}");

    let before = scratch.files().len();
    let (_, log) = scratch.ok("sample --obs whole/0.h5 --samples 2 --out lean.h5 --memory-gb 0.15");
    assert!(log.contains("idle fields are kept on disk"), "{log}");
    assert_eq!(scratch.files().len(), before + 1);
    for field in ["density", "velocity", "initial"] {
        for kind in ["mean", "samples", "std"] {
            let name = format!("{field}/{kind}");
            let [ample, lean] = ["ample.h5", "lean.h5"].map(|file| scratch.dataset(file, &name));
            let difference = largest_difference(&ample, &lean) / ample.std(0.0);
            assert!(difference < 1e-3, "{name}: {difference}");
        }
    }

    let swapped = scratch.json("eval --samples ample.h5 --truth whole/0.h5 --memory-gb 0.05");
    assert_eq!(swapped["fields"], scores["fields"]);

    scratch.refuses(
        "sample --obs whole/0.h5 --memory-gb 0.02",
        &["even with the idle fields on disk", "--memory-gb allows"],
    );
    scratch.ok(&format!(
        "survey mock --like whole/0.h5 --grid 48 --bias 1.2 --dispersion 300 {SIMULATION} \
         --out coarse"
    ));
    scratch.refuses(
        "sample --obs coarse/0.h5 --model runs/flow",
        &["its cells are 7.500 Mpc/h", "not 5.000", "--cell-size 5.0"],
    );
}

#[test]
fn a_grid_that_no_cone_suits_is_refused() {
    let scratch = Scratch::new();
    scratch.write("nz.txt", "zmin zmax nbar bias\n0 0.1 0.02 1.2\n");
    let narrow_to = |grid: usize| format!("survey mock {SURVEY} --narrow-to {grid} --out mocks");
    scratch.refuses(&narrow_to(72), &["only 72³ cells"]);
    scratch.refuses(&narrow_to(16), &["18 cells deep", "raise --narrow-to"]);
}
