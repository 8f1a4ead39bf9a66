use crate::scratch::{Scratch, TINY};

#[test]
fn a_resumed_run_ends_as_an_unbroken_one_whatever_the_threads_and_memory() {
    let scratch = Scratch::with_pairs(7);
    // A cosine would end at max_steps, which here stands in for an interruption.
    let train = "train --config tiny.toml --set train.epochs=3 --set train.dropout=0.1 --set train.schedule=plateau";
    scratch.ok(&format!("{train} --out whole --threads 1"));
    scratch.ok(&format!(
        "{train} --out parts --set train.max_steps=4 --set data.memory_gb=0"
    ));
    assert!(
        scratch
            .ok(&format!("{train} --out parts --threads 3"))
            .1
            .contains("resuming at step 4")
    );
    assert!(scratch.arrays("whole/state.safetensors") == scratch.arrays("parts/state.safetensors"));
    scratch.refuses(
        &format!("{train} --out parts --set train.batch=3"),
        &["parts", "batch = 2", "batch = 3"],
    );
    scratch.ok("simulate --out data/tiny --count 7 --grid 16 --particles 32 --seed 9 --overwrite");
    scratch.refuses(
        &format!("{train} --out parts"),
        &["parts", "data has changed"],
    );
}

#[test]
fn a_command_that_has_nothing_to_train_changes_nothing_and_relabelled_data_is_refused() {
    let scratch = Scratch::with_pairs(4);
    scratch.ok("train --config tiny.toml --set train.epochs=3");
    scratch.ok("eval");
    let stored = || {
        ["config.toml", "report.html", "state.safetensors"]
            .map(|name| scratch.read(&format!("runs/tiny/{name}")))
    };
    let before = stored();
    for epochs in [3, 1, 0] {
        assert!(
            scratch
                .ok(&format!(
                    "train --config tiny.toml --set train.epochs={epochs}"
                ))
                .1
                .contains("already taken")
        );
        assert!(stored() == before, "{epochs}");
    }
    assert!(
        scratch
            .ok("train --config tiny.toml --set train.epochs=4 --precision bf16")
            .1
            .contains("in f32 so far")
    );

    for (id, (name, dataset)) in
        (0..4).flat_map(|id| [(id, ("TSC_z0", "z0")), (id, ("z127", "z127"))])
    {
        scratch.npy(
            &format!("copy/{id}_{name}.npy"),
            &scratch.cube(&format!("data/tiny/{id}.h5"), dataset),
        );
    }
    scratch.refuses(
        "train --config tiny.toml --set train.epochs=5 --set data.path=copy",
        &["data has changed"],
    );
}

#[test]
fn the_weights_kept_are_those_of_the_best_validation() {
    let scratch = Scratch::with_pairs(4);
    // A rate this high makes the loss rise and fall.
    let train = "train --config tiny.toml --set train.learning_rate=0.3 --set train.ema=0 --set train.schedule=plateau";
    scratch.ok(&format!("{train} --set train.epochs=6"));
    let metrics = String::from_utf8(scratch.read("runs/tiny/metrics.jsonl")).unwrap();
    let loss = |line: &str| {
        serde_json::from_str::<serde_json::Value>(line).unwrap()["validation_loss"]
            .as_f64()
            .unwrap()
    };
    let losses: Vec<f64> = metrics.lines().map(loss).collect();
    let best = 1 + losses
        .windows(2)
        .position(|pair| pair[1] > pair[0])
        .expect("the loss rises at some epoch");
    scratch.ok(&format!("{train} --set train.epochs={best} --out short"));
    scratch.ok(&format!(
        "{train} --set train.epochs={} --out long",
        best + 1
    ));
    assert!(
        scratch.arrays("long/weights.safetensors") == scratch.arrays("short/weights.safetensors")
    );
}

#[test]
fn patterns_pair_files_by_number_and_start_from_the_configs_folder() {
    let scratch = Scratch::with_model();
    // The order of these names as text is not that of their numbers.
    for (id, number) in [2, 10, 11, 100].into_iter().enumerate() {
        scratch.npy(
            &format!("own [1]/{number}_z0.npy"),
            &scratch.cube(&format!("data/tiny/{id}.h5"), "z0"),
        );
        let start = scratch
            .cube(&format!("data/tiny/{id}.h5"), "z127")
            .mapv(f64::from);
        scratch.write_h5(&format!("own [1]/{number:04}/ic.h5"), |file| {
            file.new_dataset_builder()
                .with_data(&start)
                .create("df")
                .unwrap();
        });
    }
    scratch.npy("own [1]/5_z0.npy", &scratch.cube("data/tiny/0.h5", "z0"));
    let patterns = "[data]\nobservation = \"{id}_z0.npy\"\ntarget = \"{id}/ic.h5:df\"\n";
    scratch.write("own [1]/own.toml", TINY.replace("[data]\n", patterns));
    let output = scratch
        .command("train --config")
        .arg("own [1]/own.toml")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("leaving out simulation 5"),
        "{output:?}"
    );
    assert!(
        scratch.arrays("runs/own/weights.safetensors")
            == scratch.arrays("runs/tiny/weights.safetensors")
    );
}

#[test]
fn held_out_pairs_have_no_effect_on_training() {
    let scratch = Scratch::with_model();
    scratch.ok("simulate --out other --count 2 --grid 16 --particles 32 --seed 3 --suite lh");
    for (from, to) in [(0, 2), (1, 3)] {
        scratch.write(
            &format!("data/tiny/{to}.h5"),
            scratch.read(&format!("other/{from}.h5")),
        );
    }
    scratch.ok("train --config tiny.toml --out again");
    assert!(
        scratch.arrays("again/state.safetensors") == scratch.arrays("runs/tiny/state.safetensors")
    );
}

#[test]
fn a_config_extends_presets_and_overrides_come_last() {
    let scratch = Scratch::with_pairs(3);
    scratch.write(
        "mine/a.toml",
        "extends = [\"paper/lh32.toml\", \"../tiny.toml\"]\ndata.path = \"../data/tiny\"\n",
    );
    scratch.ok("train --config mine/a.toml --set train.seed=7");
    let config: toml::Table = String::from_utf8(scratch.read("runs/a/config.toml"))
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        (
            config["sample"]["solver"].as_str(),
            config["data"]["grid"].as_integer()
        ),
        (Some("heun"), Some(16))
    );
    assert_eq!(config["train"]["seed"].as_integer(), Some(7));
    // A run's own config repeats it.
    scratch.ok("train --config runs/a/config.toml --out b");
    assert!(scratch.arrays("b/state.safetensors") == scratch.arrays("runs/a/state.safetensors"));
}

#[test]
fn data_may_move_but_not_change() {
    let scratch = Scratch::with_model();
    let scores = scratch.json("eval");
    std::fs::rename(scratch.path("data/tiny"), scratch.path("moved")).unwrap();
    scratch.refuses("eval", &["3.h5", "--data"]);
    assert_eq!(scratch.json("eval --data moved"), scores);
    assert!(
        scratch
            .ok("train --config tiny.toml --set data.path=moved --set train.epochs=2")
            .1
            .contains("resuming")
    );
    scratch.write("moved/3.h5", scratch.read("moved/0.h5"));
    scratch.refuses("eval", &["3.h5", "has changed"]);
}

#[test]
fn fields_in_the_wrong_roles_are_refused() {
    let scratch = Scratch::with_pairs(3);
    let train = |observation, target| {
        format!(
            "train --config tiny.toml --set data.path=data/tiny --set data.observation={{id}}.h5:{observation} --set data.target={{id}}.h5:{target}"
        )
    };
    scratch.refuses(&train("z0", "z0"), &["0.h5:z0", "vary no less"]);
    scratch.refuses(&train("z127", "z0"), &["0.h5:z127", "data.redshift"]);
}
