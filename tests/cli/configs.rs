use crate::scratch::{Scratch, TINY};

#[test]
fn a_bad_config_is_named_with_its_cause() {
    let scratch = Scratch::new();
    for (text, cause) in [
        (
            TINY.replace("epochs", "epocs"),
            "`train.epocs`; the nearest valid one is `train.epochs`",
        ),
        (
            TINY.replace("[model]", "[modle]"),
            "the nearest valid one is `model.blocks`",
        ),
        (
            TINY.replace("batch = 2", "batch = 0"),
            "train.batch is 0, but must be from 1 to 4096",
        ),
        (
            TINY.replace("batch = 2", "batch = -2"),
            "train.batch is -2, but must be from 1 to 4096",
        ),
        (
            TINY.replace("batch = 2", "ema = 1"),
            "train.ema is 1.0, but must be at least 0 and below 1",
        ),
        (
            TINY.replace("batch = 2", "learning_rate = nan"),
            "must be from 1e-12 to 1",
        ),
        (
            TINY.replace("batch = 2", "schedule = \"linear\""),
            "`plateau` or `cosine`",
        ),
        (TINY.replace("batch = 2", "batch = \"two\""), "train.batch"),
        (TINY.replace("batch = 2", "batch = 2.5"), "train.batch"),
        (
            TINY.replace("grid = 16", "grid = 16\nbox_size = 1e6"),
            "kpc/h",
        ),
        (TINY.replace("grid = 16", "grid = 18"), "multiple of 4"),
        (TINY.replace("grid = 16", ""), "data.grid is not set"),
        (TINY.replace("= 16", "16"), "line 2"),
        (format!("extends = \"bad.toml\"\n{TINY}"), "circle"),
    ] {
        scratch.write("bad.toml", text);
        scratch.refuses("train --config bad.toml", &["bad.toml", cause]);
    }
    scratch.refuses(
        "train --config lh32.toml --set learning_rate=1",
        &["train.learning_rate"],
    );
    scratch.refuses("train --config lh33.toml", &["lh33.toml", "lh32.toml"]);
    scratch.refuses(
        "train --config lh128.toml",
        &[
            "data/lh128",
            "Quijote",
            "cosmoflow simulate --suite lh --grid 128",
        ],
    );
}

#[test]
fn a_config_means_the_same_however_it_is_spelt_and_wherever_it_is_used_from() {
    let scratch = Scratch::with_model();
    let text = TINY
        .replace("[train]", "[Train]")
        .replace("grid = 16", "GRID = \"16\"")
        .replace("batch = 2", "batch = 2e0");
    scratch.write(
        "tiny.toml",
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
    );
    scratch.write("elsewhere/notes.txt", "");
    let arguments = "train --config ../tiny.toml --set model.multipliers=1,2 --set train.augment=True --set data.cache=../data/grids";
    assert!(
        scratch
            .command(arguments)
            .current_dir(scratch.path("elsewhere"))
            .output()
            .unwrap()
            .status
            .success()
    );
    let resolved = |name: &str| {
        String::from_utf8(scratch.read(name))
            .unwrap()
            .replace("elsewhere/../", "")
    };
    assert_eq!(
        resolved("elsewhere/runs/tiny/config.toml"),
        resolved("runs/tiny/config.toml")
    );
}

#[test]
fn names_and_config_text_stay_text_in_the_report_and_in_suggested_commands() {
    let (scratch, name) = (Scratch::with_pairs(3), "<script>alert(\"&$(id)\")");
    scratch.refuses(
        &format!("train --config tiny.toml --set data.path={name}"),
        &["--out '/", &format!("{name}'")],
    );
    std::fs::rename(scratch.path("data/tiny"), scratch.path(name)).unwrap();
    scratch.ok(&format!(
        "train --config tiny.toml --set data.path={name} --set data.cache=</pre><img> --out <i>run"
    ));
    let report = String::from_utf8(scratch.read("<i>run/report.html")).unwrap();
    assert!(
        ["<script", "<img>", "<i>", "\"&$"]
            .iter()
            .all(|markup| !report.contains(markup))
    );
    assert!(
        ["&lt;script&gt;alert(", "&lt;img&gt;", "&lt;i&gt;run"]
            .iter()
            .all(|text| report.contains(text))
    );
}
