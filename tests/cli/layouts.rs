//! However a data set is laid out and named, it trains the same model.

use ndarray::{Array3, Axis, stack};

use crate::binary_files::{Gadget, Species, npy, npz};
use crate::scratch::{Scratch, write_number};

const TRAIN: &str = "train --config tiny.toml --set train.epochs=0";
/// The order of these as text is not that of their values. One is also the grid's size.
const NUMBERS: [usize; 4] = [2, 16, 17, 100];

fn fitted() -> (Scratch, Vec<[Array3<f32>; 2]>) {
    let scratch = Scratch::with_pairs(4);
    scratch.ok(TRAIN);
    let pair = |id| ["z0", "z127"].map(|name| scratch.cube(&format!("data/tiny/{id}.h5"), name));
    let pairs = (0..4).map(pair).collect();
    (scratch, pairs)
}

/// Returns the log.
fn assert_fits_the_same(scratch: &Scratch, folder: &str, options: &str) -> String {
    let log = scratch
        .ok(&format!(
            "{TRAIN} --set data.path={folder} --out runs/{folder}{options}"
        ))
        .1;
    let fit = |run: &str| scratch.arrays(&format!("runs/{run}/physics.safetensors"));
    assert!(fit(folder) == fit("tiny"), "{folder}");
    assert_eq!(
        scratch.json(&format!("eval --model runs/{folder}"))["pairs"],
        1
    );
    log
}

#[test]
fn users_names_and_quijotes_are_paired_by_number_without_a_pattern() {
    let (scratch, pairs) = fitted();
    for (id, [today, start]) in NUMBERS.into_iter().zip(&pairs) {
        scratch.npy(&format!("a/{id}_z0.npy"), today);
        scratch.npy(&format!("a/df_m_z=127_sim{id}.npy"), start);
        scratch.npy(&format!("b/z0/z0_{id:04}.npy"), today);
        scratch.npy(&format!("b/z127/z127_{id:04}.npy"), start);
        for (name, field) in [
            ("16_PCS_z=0", today),
            ("16_PCS_z=0.5", today),
            ("16_CIC_z=127", start),
        ] {
            scratch.npy(&format!("cubes/{id}/df_m_{name}.npy"), field);
        }
        scratch.npy(
            &format!("cubes/{id}/df_m_8_PCS_z=0.npy"),
            &Array3::<f32>::zeros((8, 8, 8)),
        );
    }
    for id in 0..9 {
        for name in [
            "cubes/NCV_{id}/df_m_16_PCS_z=0",
            "a/{id}_z0p5",
            "a/z0_5_sim{id}",
        ] {
            scratch.npy(
                &format!("{}.npy", name.replace("{id}", &id.to_string())),
                &pairs[0][0],
            );
        }
    }
    scratch.npy("a/5_z0.npy", &pairs[0][0]);
    assert!(assert_fits_the_same(&scratch, "a", "").contains("simulation 5"));
    assert!(assert_fits_the_same(&scratch, "b", "").contains("z0/z0_{id}.npy"));
    assert_fits_the_same(&scratch, "cubes", "");

    // BSQ's cubes hold counts, by CIC.
    for (id, [today, _]) in NUMBERS.into_iter().zip(&pairs) {
        scratch.write_h5(&format!("cubes/{id}/df_m_CIC_z=0.00.hdf5"), |file| {
            file.new_dataset_builder()
                .with_data(&((today + 1.0) * 8.0))
                .create("df")
                .unwrap();
        });
    }
    let train = format!("{TRAIN} --set data.path=cubes --out bsq");
    scratch.refuses(
        &train,
        &[
            "{id}/df_m_CIC_z=0.00.hdf5",
            "{id}/df_m_16_PCS_z=0.npy",
            "data.observation",
        ],
    );
    assert!(
        scratch
            .ok(&format!("{train} --set data.mas=cic"))
            .1
            .contains("particle counts")
    );
    scratch.refuses("sample --model bsq --obs data/tiny/3.h5", &["--mas cic"]);
}

#[test]
fn stacks_and_groups_are_paired_by_row_and_by_number() {
    let (scratch, pairs) = fitted();
    let stacked = |role: usize, count| {
        stack(
            Axis(0),
            &Vec::from_iter(pairs[..count].iter().map(|pair| pair[role].view())),
        )
    };
    for (name, role, count) in [("today", 0, 4), ("start", 1, 4), ("short", 1, 3)] {
        scratch.npy(
            &format!("stacks/{name}.npy"),
            &stacked(role, count).unwrap(),
        );
    }
    assert_fits_the_same(
        &scratch,
        "stacks",
        " --set data.observation=today.npy --set data.target=start.npy",
    );
    let short =
        "--set data.path=stacks --set data.observation=today.npy --set data.target=short.npy";
    scratch.refuses(
        &format!("{TRAIN} --out new {short}"),
        &["4 fields", "short.npy 3"],
    );

    scratch.write_h5("groups/all.h5", |file| {
        // This is of the late fields alone.
        write_number(file, "redshift", 0.0);
        for (id, pair) in NUMBERS.into_iter().zip(&pairs) {
            for (name, field) in ["late", "early"].into_iter().zip(pair) {
                file.new_dataset_builder()
                    .with_data(field)
                    .create(&*format!("sim{id:03}/{name}"))
                    .unwrap();
            }
        }
    });
    assert_fits_the_same(
        &scratch,
        "groups",
        " --set data.observation=all.h5:sim{id}/late --set data.target=all.h5:sim{id}/early",
    );
}

#[test]
fn a_pair_of_two_universes_is_caught_in_any_split_by_any_recipe() {
    let (scratch, pairs) = fitted();
    let transposed = pairs[3][1].t().as_standard_layout().into_owned();
    for (id, wrong) in [(0, &pairs[1][1]), (3, &pairs[0][1]), (3, &transposed)] {
        for (number, [today, start]) in pairs.iter().enumerate() {
            scratch.npy(&format!("own/{number}_z0.npy"), today);
            scratch.npy(
                &format!("own/{number}_z127.npy"),
                if number == id { wrong } else { start },
            );
        }
        for train in [TRAIN, "train --config paper/lh32 --set data.grid=16"] {
            scratch.refuses(
                &format!("{train} --set data.path=own --out new"),
                &[&format!("{id}_z127.npy"), "uncorrelated"],
            );
        }
    }
}

#[test]
fn a_sets_scheme_is_the_one_that_any_of_its_files_record() {
    let (scratch, pairs) = fitted();
    let write = |id: usize, scheme: Option<&str>| {
        let mut arrays = Vec::from_iter(["z0", "z127"].into_iter().zip(&pairs[id]).map(
            |(name, field)| {
                (
                    name,
                    npy(
                        "<f4",
                        "(16, 16, 16)",
                        false,
                        field.iter().flat_map(|value| value.to_le_bytes()),
                    ),
                )
            },
        ));
        arrays.extend(scheme.map(|scheme| ("mas", npy("|S3", "()", false, scheme.bytes()))));
        scratch.write(&format!("own/{id}.npz"), npz(&arrays, false));
    };
    [None, Some("tsc"), Some("ngp"), None]
        .into_iter()
        .enumerate()
        .for_each(|(id, scheme)| write(id, scheme));
    scratch.refuses(
        &format!("{TRAIN} --set data.path=own --out own_run"),
        &["2.npz was gridded with ngp", "1.npz with tsc"],
    );
    write(2, None);
    scratch.ok(&format!("{TRAIN} --set data.path=own --out own_run"));
    scratch.refuses(
        "sample --model own_run --obs data/tiny/3.h5",
        &["--mas tsc"],
    );

    for (id, [today, start]) in pairs.iter().enumerate() {
        scratch.npy(&format!("older/{id}/df_m_16_z=0.npy"), today);
        scratch.npy(&format!("older/{id}/df_m_z=127.npy"), start);
    }
    // Quijote's grids of these names are CIC, but the spectra of these ones say otherwise.
    let (_, log) = scratch.ok(&format!("{TRAIN} --set data.path=older --out named"));
    assert!(log.contains("those of pcs"), "{log}");
    assert_fits_the_same(&scratch, "older", " --set data.mas=pcs");
}

#[test]
fn a_set_of_faint_logarithms_is_refused() {
    let (scratch, pairs) = fitted();
    for (id, [today, start]) in pairs.iter().enumerate() {
        scratch.npy(&format!("own/{id}_z0.npy"), today);
        scratch.npy(
            &format!("own/{id}_z127.npy"),
            &start.mapv(|delta| (1.0 + f64::from(delta)).log10()),
        );
    }
    scratch.refuses(
        &format!("{TRAIN} --set data.path=own --out new"),
        &["0_z127.npy", "log10(1 + δ)"],
    );
}

/// A lattice moved by a few waves, which differ between simulations.
fn universe(id: usize, redshift: f64) -> Gadget {
    let place = |particle: usize, axis: usize| {
        let q = (particle >> (5 * axis) & 31) as f32 / 32.0;
        let waves =
            (1..4).map(|n| (std::f32::consts::TAU * n as f32 * q + (id + n * axis) as f32).sin());
        1e6 * (q + 0.005 * waves.sum::<f32>() / (1.0 + redshift as f32))
    };
    let positions = (0..1 << 15)
        .map(|particle| [0, 1, 2].map(|axis| place(particle, axis)))
        .collect();
    let species = vec![
        Species::default(),
        Species {
            positions,
            mass: 1.0,
            ..Species::default()
        },
    ];
    Gadget {
        species,
        redshift,
        box_length: 1e6,
        ..Gadget::default()
    }
}

#[test]
fn the_three_suites_trees_give_the_same_grids_by_their_headers() {
    let scratch = Scratch::new();
    let suites = [
        (
            "latin_hypercube",
            [
                ("snapdir_004/snap_004", 0.0, 8),
                ("snapdir_002/snap_002", 1.0, 8),
            ],
        ),
        ("BSQ", [("snap_010", 0.0, 1), ("snap_004", 2.0, 1)]),
        (
            "latin_hypercube_LC",
            [
                ("snapdir_045/snap_045", 0.0, 2),
                ("snapdir_030/snap_030", 1.0, 2),
            ],
        ),
    ];
    for (suite, snapshots) in suites {
        for id in [0, 2, 10] {
            scratch.write(
                &format!("{suite}/{id}/Cosmo_params.dat"),
                "0.3 0.05 0.7 0.96 0.8\n",
            );
            scratch.write(&format!("{suite}/{id}/ICs/2LPT.param"), "Nmesh 1024\n");
            for (base, redshift, pieces) in snapshots.into_iter().chain([("ICs/ics", 127.0, 12)]) {
                let (snapshot, name) = (universe(id, redshift), format!("{suite}/{id}/{base}"));
                let piece_name = |piece| {
                    if pieces == 1 {
                        name.clone()
                    } else {
                        format!("{name}.{piece}")
                    }
                };
                (0..pieces).for_each(|piece| {
                    scratch.write(&piece_name(piece), snapshot.bytes(piece, pieces))
                });
            }
        }
        scratch.ok(&format!(
            "{TRAIN} --set data.path={suite} --set data.cache=grids/{suite} --out runs/{suite}"
        ));
        let cached = scratch.files().into_iter().find(|path| {
            path.starts_with(scratch.path(&format!("grids/{suite}"))) && path.ends_with("10.h5")
        });
        for (dataset, redshift) in [("z0", 0.0), ("z127", 127.0)] {
            scratch.write("whole", universe(10, redshift).bytes(0, 1));
            scratch.ok("grid whole --grid 16 --out whole.h5 --overwrite");
            let found = scratch.dataset(cached.as_ref().unwrap().to_str().unwrap(), dataset);
            assert!(
                crate::scratch::largest_difference(&found, &scratch.dataset("whole.h5", "delta"))
                    < 2e-6
            );
        }
    }
    scratch.refuses(
        &format!("{TRAIN} --set data.path=BSQ --set data.types=[0,1] --out new"),
        &["no particles of type 0"],
    );
    scratch.ok(&format!(
        "{TRAIN} --set data.path=BSQ --set data.types=all --set data.mas=tsc --set data.target_mas=pcs --out tsc"
    ));
    scratch.ok("grid BSQ/10/snap_010 --grid 16 --mas tsc --out tsc.h5");
    scratch.ok("sample --model tsc --obs tsc.h5 --no-check");
    scratch.refuses("eval --samples samples.h5 --truth whole.h5", &["--mas pcs"]);
    std::fs::remove_file(scratch.path("BSQ/2/ICs/ics.11")).unwrap();
    scratch.refuses(
        &format!("{TRAIN} --set data.path=BSQ --out new"),
        &["BSQ/2/ICs/ics.11", "missing"],
    );
}

#[test]
fn gridding_a_tree_goes_on_after_a_kill() {
    let scratch = Scratch::new();
    for id in 0..60 {
        scratch.write(&format!("tree/{id}/ics"), universe(id, 127.0).bytes(0, 1));
        scratch.write(&format!("tree/{id}/snap"), universe(id, 0.0).bytes(0, 1));
    }
    let train = format!("{TRAIN} --set data.path=tree --set train.max_pairs=2");
    let grids = || {
        Vec::from_iter(
            scratch
                .files()
                .into_iter()
                .filter(|path| path.extension().is_some_and(|end| end == "h5")),
        )
    };
    scratch.signal_when(&train, "KILL", || !grids().is_empty());
    let dates = |paths: &[std::path::PathBuf]| {
        Vec::from_iter(
            paths
                .iter()
                .map(|path| path.metadata().unwrap().modified().unwrap()),
        )
    };
    let (kept, made) = (grids(), dates(&grids()));
    scratch.ok(&train);
    assert!(kept.len() < 60 && grids().len() == 60 && dates(&kept) == made);
    scratch.assert_nothing_is_half_written();
}

#[test]
fn a_grid_that_is_no_power_of_two_goes_from_simulation_to_scores() {
    let scratch = Scratch::new();
    scratch.ok("simulate --out data/tiny --count 6 --grid 24 --particles 48 --steps 3");
    scratch.ok("train --config tiny.toml --set data.grid=24");
    let scores = scratch.json("eval --draws 4");
    assert!(
        scores["ck"].as_f64().unwrap() > 0.9
            && (scores["spread_skill"].as_f64().unwrap() - 1.0).abs() < 0.15,
        "{scores}"
    );
}
