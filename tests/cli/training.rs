//! Training: what it depends on, what it keeps, and when it may resume.

use crate::scratch::{Scratch, TINY};

/// Reads one number from each epoch of a run's history.
pub fn history(scratch: &Scratch, run: &str, name: &str) -> Vec<f64> {
    let text = String::from_utf8(scratch.read(&format!("{run}/metrics.jsonl"))).unwrap();
    let number = |line: &str| {
        let epoch: serde_json::Value = serde_json::from_str(line).unwrap();
        epoch[name].as_f64().unwrap()
    };
    text.lines().map(number).collect()
}

/// Checks that one of the files `physics`, `state` and `weights` has the same bits in two runs.
pub fn assert_same_arrays(scratch: &Scratch, file: &str, runs: [&str; 2]) {
    let [first, second] = runs.map(|run| scratch.arrays(&format!("{run}/{file}.safetensors")));
    assert!(first == second, "{file} differs between {runs:?}");
}

/// Runs a command, which must succeed and have these words in its log.
pub fn assert_logs(scratch: &Scratch, command: &str, words: &str) {
    let (_, log) = scratch.ok(command);
    assert!(
        log.contains(words),
        "`{command}` should say {words:?}:\n{log}"
    );
}

/// Trains in one go, and again in two parts with other threads and with no examples in memory.
fn assert_resumes_exactly(scratch: &Scratch, train: &str, stop: usize) {
    // A cosine would end at max_steps, which here stands in for an interruption.
    let train = format!("{train} --set train.schedule=plateau");
    scratch.ok(&format!("{train} --out whole --threads 1"));
    scratch.ok(&format!(
        "{train} --out parts --set train.max_steps={stop} --set data.memory_gb=0"
    ));
    assert_logs(
        scratch,
        &format!("{train} --out parts --threads 3"),
        &format!("resuming at step {stop}"),
    );
    assert_same_arrays(scratch, "state", ["whole", "parts"]);
}

#[test]
fn a_resumed_run_ends_as_an_unbroken_one_whatever_the_threads_and_memory() {
    let scratch = Scratch::with_pairs(7);
    let train = "train --config tiny.toml --set train.epochs=3 --set train.dropout=0.1";
    assert_resumes_exactly(&scratch, train, 4);

    let resume = format!("{train} --set train.schedule=plateau --out parts");
    scratch.refuses(
        &format!("{resume} --set train.batch=3"),
        &["parts", "batch = 2", "batch = 3"],
    );
    scratch.ok("simulate --out data/tiny --count 7 --grid 16 --particles 32 --seed 9 --overwrite");
    scratch.refuses(&resume, &["parts", "data has changed"]);
}

#[test]
fn a_surveys_models_resume_exactly_too() {
    let scratch = Scratch::with_mocks(4);
    for model in ["flow.toml --set train.crop=8", "pix2pix.toml"] {
        assert_resumes_exactly(&scratch, &format!("train --config {model}"), 3);
        for run in ["whole", "parts"] {
            std::fs::remove_dir_all(scratch.path(run)).unwrap();
        }
    }
}

#[test]
fn a_command_that_has_nothing_to_train_changes_nothing_and_relabelled_data_is_refused() {
    let scratch = Scratch::with_pairs(4);
    let train = |epochs: usize| format!("train --config tiny.toml --set train.epochs={epochs}");
    scratch.ok(&train(3));
    scratch.ok("eval");

    let stored = || {
        ["config.toml", "report.html", "state.safetensors"]
            .map(|name| scratch.read(&format!("runs/tiny/{name}")))
    };
    let before = stored();
    for epochs in [3, 1, 0] {
        assert_logs(&scratch, &train(epochs), "already taken");
        assert!(stored() == before, "{epochs}");
    }
    assert_logs(
        &scratch,
        &format!("{} --precision bf16", train(4)),
        "in f32 so far",
    );

    // The copies hold the same numbers, but their names give another assignment scheme.
    for id in 0..4 {
        let pair = format!("data/tiny/{id}.h5");
        scratch.npy(&format!("copy/{id}_TSC_z0.npy"), &scratch.cube(&pair, "z0"));
        scratch.npy(&format!("copy/{id}_z127.npy"), &scratch.cube(&pair, "z127"));
    }
    scratch.refuses(
        &format!("{} --set data.path=copy", train(5)),
        &["data has changed"],
    );
}

#[test]
fn the_weights_kept_are_those_of_the_best_validation() {
    let scratch = Scratch::with_pairs(4);
    // A rate this high makes the loss rise and fall.
    let train = |epochs: usize, run: &str| {
        scratch.ok(&format!(
            "train --config tiny.toml --set train.learning_rate=0.3 --set train.ema=0 \
             --set train.schedule=plateau --set train.epochs={epochs} --out {run}"
        ))
    };
    train(6, "trial");
    let losses = history(&scratch, "trial", "validation_loss");
    let first_rise = losses.windows(2).position(|pair| pair[1] > pair[0]);
    let best_epoch = 1 + first_rise.expect("the loss rises at some epoch");

    train(best_epoch, "short");
    train(best_epoch + 1, "long");
    assert_same_arrays(&scratch, "weights", ["long", "short"]);
}

#[test]
fn patterns_pair_files_by_number_and_start_from_the_configs_folder() {
    let scratch = Scratch::with_model();
    // The order of these names as text is not that of their numbers.
    for (id, number) in [2, 10, 11, 100].into_iter().enumerate() {
        let pair = format!("data/tiny/{id}.h5");
        scratch.npy(
            &format!("own [1]/{number}_z0.npy"),
            &scratch.cube(&pair, "z0"),
        );
        let start = scratch.cube(&pair, "z127").mapv(f64::from);
        scratch.write_h5(&format!("own [1]/{number:04}/ic.h5"), |file| {
            let dataset = file.new_dataset_builder().with_data(&start);
            dataset.create("df").unwrap();
        });
    }
    scratch.npy("own [1]/5_z0.npy", &scratch.cube("data/tiny/0.h5", "z0"));
    let patterns = "[data]\nobservation = \"{id}_z0.npy\"\ntarget = \"{id}/ic.h5:df\"\n";
    scratch.write("own [1]/own.toml", TINY.replace("[data]\n", patterns));

    let mut train = scratch.command("train --config");
    train.arg("own [1]/own.toml");
    let (_, log) = scratch.succeeds(train);
    assert!(log.contains("leaving out simulation 5"), "{log}");
    assert_same_arrays(&scratch, "weights", ["runs/own", "runs/tiny"]);
}

#[test]
fn held_out_pairs_have_no_effect_on_training() {
    let scratch = Scratch::with_model();
    scratch.ok("simulate --out other --count 2 --grid 16 --particles 32 --seed 3 --suite lh");
    scratch.write("data/tiny/2.h5", scratch.read("other/0.h5"));
    scratch.write("data/tiny/3.h5", scratch.read("other/1.h5"));

    scratch.ok("train --config tiny.toml --out again");
    assert_same_arrays(&scratch, "state", ["again", "runs/tiny"]);
}

#[test]
fn a_config_extends_presets_and_overrides_come_last() {
    let scratch = Scratch::with_pairs(3);
    scratch.write(
        "mine/a.toml",
        "extends = [\"paper/lh32.toml\", \"../tiny.toml\"]\ndata.path = \"../data/tiny\"\n",
    );
    scratch.ok("train --config mine/a.toml --set train.seed=7");

    let text = String::from_utf8(scratch.read("runs/a/config.toml")).unwrap();
    let config: toml::Table = text.parse().unwrap();
    assert_eq!(config["sample"]["solver"].as_str(), Some("heun"));
    assert_eq!(config["data"]["grid"].as_integer(), Some(16));
    assert_eq!(config["train"]["seed"].as_integer(), Some(7));

    // A run's own config repeats it.
    scratch.ok("train --config runs/a/config.toml --out b");
    assert_same_arrays(&scratch, "state", ["b", "runs/a"]);
}

#[test]
fn data_may_move_but_not_change() {
    let scratch = Scratch::with_model();
    let scores = scratch.json("eval");

    std::fs::rename(scratch.path("data/tiny"), scratch.path("moved")).unwrap();
    scratch.refuses("eval", &["3.h5", "--data"]);
    assert_eq!(scratch.json("eval --data moved"), scores);
    let train = "train --config tiny.toml --set data.path=moved --set train.epochs=2";
    assert_logs(&scratch, train, "resuming");

    scratch.write("moved/3.h5", scratch.read("moved/0.h5"));
    scratch.refuses("eval", &["3.h5", "has changed"]);
}

#[test]
fn fields_in_the_wrong_roles_are_refused() {
    let scratch = Scratch::with_pairs(3);
    let train = |observation: &str, target: &str| {
        format!(
            "train --config tiny.toml --set data.path=data/tiny \
             --set data.observation={{id}}.h5:{observation} --set data.target={{id}}.h5:{target}"
        )
    };
    scratch.refuses(&train("z0", "z0"), &["0.h5:z0", "vary no less"]);
    scratch.refuses(&train("z127", "z0"), &["0.h5:z127", "data.redshift"]);
}
