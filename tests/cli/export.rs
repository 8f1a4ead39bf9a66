//! `export`. `scripts/check_export.py` reads its files as other programs would.

use std::f64::consts::{PI, TAU};

use ndarray::{Array3, Axis};
use ndarray_npy::ReadNpyExt;
use rustfft::num_complex::Complex64;

use crate::scratch::{Scratch, largest_difference, write_number};

fn setting(lines: &str, name: &str) -> f64 {
    lines
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(" = "))
        .unwrap()
        .parse()
        .unwrap()
}

/// Runs `export` with these arguments, and reads the array that it writes.
fn exported(scratch: &Scratch, arguments: &str) -> Array3<f32> {
    scratch.ok(&format!("export {arguments} --out cube.npy --overwrite"));
    Array3::read_npy(scratch.read("cube.npy").as_slice()).unwrap()
}

/// Sums Σ x e^(−2πi n·i/N) over the cells, and divides by the root of their number.
fn mode(cube: &Array3<f32>, n: [i32; 3]) -> Complex64 {
    let side = cube.dim().0 as f64;
    let [nx, ny, nz] = n.map(f64::from);
    let mut sum = Complex64::ZERO;
    for ((x, y, z), &value) in cube.indexed_iter() {
        let turns = (nx * x as f64 + ny * y as f64 + nz * z as f64) / side;
        sum += Complex64::cis(-TAU * turns) * f64::from(value);
    }
    sum / side.powf(1.5)
}

#[test]
fn finer_noise_keeps_the_samples_modes_and_shares_its_own_between_resolutions() {
    let scratch = Scratch::with_pairs(1);
    let [own, fine, finer] = ["16", "24", "32"].map(|side| {
        let arguments = format!("data/tiny/0.h5:z127 --to npy --resolution {side}");
        exported(&scratch, &arguments)
    });
    assert_eq!(own, exported(&scratch, "data/tiny/0.h5:z127 --to npy"));

    for n in [[1, 0, 0], [-3, 2, 5], [7, -7, 7]] {
        assert!((mode(&own, n) - mode(&finer, n)).norm() < 1e-4, "{n:?}");
    }
    for n in [[8, 1, 2], [-8, 8, 0], [11, -9, 3]] {
        assert!((mode(&fine, n) - mode(&finer, n)).norm() < 1e-4, "{n:?}");
    }
    let twins = mode(&finer, [8, 1, 2]) + mode(&finer, [-8, 1, 2]);
    assert!((mode(&own, [8, 1, 2]) - twins / 2.0_f64.sqrt()).norm() < 1e-4);
    assert!((finer.var(0.0) - 1.0).abs() < 0.03);
}

#[test]
fn finer_modes_repeat_for_one_sample_and_seed_and_for_no_other() {
    let scratch = Scratch::with_pairs(2);
    let noise = |pair: usize, seed: u64| {
        let arguments = format!("data/tiny/{pair}.h5:z127 --to npy --resolution 48 --seed {seed}");
        exported(&scratch, &arguments)
    };
    let first = noise(0, 0);
    assert_eq!(first, noise(0, 0));

    let covariance = |other: Array3<f32>| (&first * other).mean().unwrap();
    assert!(covariance(noise(1, 0)).abs() < 0.012);
    // Another seed shares only the sample's modes, which are one in 3³.
    assert!((covariance(noise(0, 1)) - 1.0 / 27.0).abs() < 0.012);
}

/// Linear growth from z = 127 is 101.0 for Ω_m = 0.3175, and 90.5 for Ω_m = 0.2.
#[test]
fn each_sample_comes_back_in_its_own_cosmology_with_its_own_amplitude() {
    let scratch = Scratch::new();
    scratch.write(
        "params.txt",
        "Omega_m Omega_b h n_s sigma_8\n0.3175 0.05 0.7 1 0.6\n0.2 0.05 0.7 1 0.9\n",
    );
    scratch.ok("simulate --params params.txt --grid 16 --particles 64 --steps 1 --out pairs");
    // Noise that was scaled to unit variance would lose this excess.
    let starts = ["pairs/0.h5", "pairs/1.h5"].map(|pair| scratch.cube(pair, "z127") * 1.03);
    scratch.write_h5("samples.h5", |file| {
        let stack = ndarray::stack![Axis(0), starts[0], starts[1]];
        let builder = || file.new_dataset_builder();
        builder().with_data(&stack).create("samples").unwrap();
        builder()
            .with_data(&[0.3175, 0.2])
            .create("Omega_m")
            .unwrap();
        builder().with_data(&[0.6, 0.9]).create("sigma_8").unwrap();
        for (name, value) in [
            ("Omega_b", 0.05),
            ("h", 0.7),
            ("n_s", 1.0),
            ("box_size", 1e3),
            ("inferred_Omega_m", 0.26),
        ] {
            write_number(file, name, value);
        }
    });

    let check = |sample: usize, omega_m: f64, sigma_8: f64, growth: f64| {
        let source = format!("samples.h5 --sample {sample} --resolution 32");
        let (config, _) = scratch.ok(&format!("export {source} --to music --out {sample}.bin"));
        assert_eq!(setting(&config, "Omega_m"), omega_m);
        assert_eq!(setting(&config, "sigma_8"), sigma_8);

        let linear = exported(&scratch, &format!("{source} --to linear"));
        let cic_window = ((PI / 16.0).sin() / (PI / 16.0)).powi(2);
        let wanted = mode(&starts[sample], [0, 1, 0]) * growth / cic_window;
        // A field's mode grows as the root of the number of cells.
        let found = mode(&linear, [0, 1, 0]) / 8.0_f64.sqrt();
        assert!((found / wanted - 1.0).norm() < 0.004, "{found} {wanted}");
    };
    check(0, 0.3175, 0.6, 101.0);
    check(1, 0.2, 0.9, 90.5);
}

#[test]
fn a_stated_cosmology_sets_the_amplitude_and_a_far_off_recorded_one_gives_way() {
    let scratch = Scratch::with_pairs(1);
    let source = "data/tiny/0.h5:z127";
    let stated = exported(
        &scratch,
        &format!("{source} --to npy --cosmology sigma_8=0.7"),
    );
    assert!((stated.std(0.0) - 1.0).abs() < 0.04);

    let wave = |options: &str| {
        let linear = exported(&scratch, &format!("{source} --to linear{options}"));
        mode(&linear, [1, 0, 0])
    };
    assert!((wave(" --cosmology h=0.75") / wave("") - 1.0).norm() < 1e-3);

    scratch.write_h5("strong.h5", |file| {
        let strong = scratch.cube("data/tiny/0.h5", "z127") * 1.25;
        let builder = file.new_dataset_builder().with_data(&strong);
        builder.create("samples").unwrap();
        let names = ["Omega_m", "Omega_b", "h", "n_s", "sigma_8", "box_size"];
        let values = [0.3175, 0.049, 0.6711, 0.9624, 0.834, 1e3];
        for (name, value) in names.into_iter().zip(values) {
            write_number(file, name, value);
        }
    });
    let (config, _) = scratch.ok("export strong.h5 --to monofonic --out noise.h5");
    assert!((setting(&config, "sigma_8") / 0.834 - 1.25).abs() < 0.1);
}

#[test]
fn a_lone_recorded_parameter_is_used_and_the_others_are_fitted() {
    let scratch = Scratch::new();
    scratch.write(
        "params.txt",
        "Omega_m Omega_b h n_s sigma_8\n0.2 0.049 0.6711 0.9624 0.8\n",
    );
    scratch.ok("simulate --params params.txt --grid 32 --particles 64 --steps 1 --out pairs");
    scratch.write_h5("start.h5", |file| {
        let start = scratch.cube("pairs/0.h5", "z127");
        file.new_dataset_builder()
            .with_data(&start)
            .create("delta")
            .unwrap();
        write_number(file, "Omega_m", 0.2);
    });

    let (config, log) = scratch.ok("export start.h5 --box-size 1000 --to music --out noise.bin");
    assert_eq!(setting(&config, "Omega_m"), 0.2);
    assert!((setting(&config, "sigma_8") - 0.8).abs() < 0.02, "{config}");
    assert!(log.contains("fiducial Omega_b=0.049,h=0.6711"), "{log}");
}

/// For P = 1/k², the codes' kⁿT² must fall as that too.
#[test]
fn a_config_is_whole_and_its_table_has_the_spectrum_that_was_divided_by() {
    let scratch = Scratch::with_pairs(1);
    let rows = (-30..20).map(|i| 1.3_f64.powi(i));
    let rows: String = rows.map(|k| format!("{k} {}\n", 1.0 / (k * k))).collect();
    scratch.write("pk.txt", rows);
    scratch.ok("simulate --spectrum pk.txt --count 1 --grid 16 --particles 32 --steps 1 --out law");
    let export = "export law/0.h5:z127 --spectrum pk.txt --resolution 32";

    let (music, _) = scratch.ok(&format!("{export} --to music --out noise.bin"));
    let (monofonic, _) = scratch.ok(&format!("{export} --to monofonic --out noise.h5"));
    assert_eq!(setting(&music, "levelmax"), 5.0);
    assert_eq!(setting(&monofonic, "GridRes"), 32.0);
    for config in [&music, &monofonic] {
        assert_eq!(setting(config, "zstart"), 127.0);
        assert!(config.contains("ZeroRadiation = true") && config.contains("[output]"));
    }

    let table = String::from_utf8(scratch.read("noise.h5.transfer.txt")).unwrap();
    let power_times_k_squared = |row: usize| {
        let line = table.lines().nth(row).unwrap();
        let columns: Vec<f64> = line.split(' ').map(|cell| cell.parse().unwrap()).collect();
        assert_eq!(columns.len(), 13);
        columns[0].powf(2.9624) * columns[6].powi(2)
    };
    assert!((power_times_k_squared(300) / power_times_k_squared(600) - 1.0).abs() < 1e-4);

    std::fs::remove_file(scratch.path("noise.h5")).unwrap();
    scratch.ok(&format!("{export} --to monofonic --out noise.h5"));
    scratch.write("mine.h5.transfer.txt", "notes");
    scratch.refuses(
        &format!("{export} --to monofonic --out mine.h5 --overwrite"),
        &["would replace"],
    );
}

#[test]
fn a_resolution_or_a_name_that_cannot_work_is_refused() {
    let scratch = Scratch::with_pairs(1);
    for (arguments, cause) in [
        (
            "--to npy --resolution 8 --out n.npy",
            "at least the sample's 16",
        ),
        ("--to npy --resolution 33 --out n.npy", "even"),
        ("--to music --resolution 48 --out n", "--resolution 64"),
        (
            "--to npy --resolution 2048 --memory-gb 8 --out n.npy",
            "lower --resolution",
        ),
        ("--to npy --out n.h5", ".npy"),
        ("--to linear --out n.fits", ".h5 or .npy"),
    ] {
        scratch.refuses(&format!("export data/tiny/0.h5:z127 {arguments}"), &[cause]);
    }
}

#[test]
fn a_starts_noise_gives_that_start_again_and_an_unrecorded_cosmology_is_fitted() {
    let scratch = Scratch::new();
    scratch.write(
        "params.txt",
        "Omega_m Omega_b h n_s sigma_8\n0.3175 0.04 0.8 1.1 0.7\n",
    );
    let simulate = "simulate --count 1 --grid 32 --steps 1";
    scratch.ok(&format!("{simulate} --params params.txt --out first"));
    let lines = scratch
        .ok("export first/0.h5:z127 --to monofonic --out noise.h5")
        .0;
    assert_eq!(
        ["H0", "nspec", "BoxLength"].map(|name| setting(&lines, name)),
        [80.0, 1.1, 1000.0]
    );
    scratch.ok(&format!(
        "{simulate} --white-noise noise.h5 --seed 1 --out again"
    ));
    let scores = scratch.json("eval --samples again/0.h5:z127 --truth first/0.h5");
    let correlations = &scores["curves"]["correlation"]["mean"].as_array().unwrap()[..6];
    assert!(
        correlations.iter().all(|own| own.as_f64().unwrap() > 0.995)
            && scores["tk"].as_f64().unwrap() > 0.98,
        "{scores}"
    );

    scratch.npy("bare.npy", &scratch.cube("first/0.h5", "z127"));
    let (lines, log) = scratch.ok("export bare.npy --box-size 1000 --to monofonic --out fitted.h5");
    assert!(
        log.contains("fitted")
            && log.contains("fiducial Omega_m=0.3175")
            && log.contains("z = 127 is assumed")
            && !log.contains("warning")
            && (setting(&lines, "sigma_8") - 0.7).abs() < 0.04,
        "{lines}"
    );
    let [known, fitted] =
        ["noise.h5", "fitted.h5"].map(|file| scratch.dataset(file, "white_noise"));
    assert!((known - fitted).std(0.0) < 0.02);
}

/// Such a lattice has no aliases to give the cube's corners.
#[test]
fn a_start_with_one_particle_a_cell_keeps_its_amplitude() {
    let scratch = Scratch::new();
    scratch.ok("simulate --count 1 --grid 64 --particles 64 --steps 1 --out first");
    scratch.ok("export first/0.h5:z127 --to monofonic --out noise.h5");
    let spectrum = scratch.json("power noise.h5 --mas none");
    let shells = |name: &str| {
        Vec::from_iter(
            spectrum[name].as_array().unwrap()[..20]
                .iter()
                .flat_map(|own| own.as_f64()),
        )
    };
    let total: f64 = shells("power")
        .iter()
        .zip(shells("modes"))
        .map(|(power, modes)| power * modes)
        .sum();
    let ratio = total / shells("modes").iter().sum::<f64>() / 15.625_f64.powi(3);
    assert!((ratio - 1.0).abs() < 0.05, "{ratio}");
    let variance = scratch.cube("noise.h5", "white_noise").var(0.0);
    assert!((variance - 1.0).abs() < 0.05, "{variance}");
}

#[test]
fn the_first_sample_goes_unless_another_is_named_and_nothing_else_passes_for_one() {
    let scratch = Scratch::with_model();
    scratch.ok("sample --obs data/tiny/3.h5");
    let noise = |source: &str| {
        scratch.ok(&format!(
            "export {source} --to monofonic --out noise.h5 --overwrite"
        ));
        scratch.dataset("noise.h5", "white_noise")
    };
    let [first, second] = ["samples.h5", "samples.h5 --sample 1"].map(noise);
    assert!(first == noise("samples.h5[0]") && second == noise("samples.h5:samples[1]"));
    assert!(largest_difference(&first, &second) > 0.1);

    let sample = scratch
        .dataset("samples.h5", "samples")
        .index_axis_move(Axis(0), 0);
    scratch.npy("today.npy", &(&sample * 100.0));
    scratch.npy(
        "twelve.npy",
        &sample.slice(ndarray::s![..12, ..12, ..12]).to_owned(),
    );
    scratch.npy("zero.npy", &(&sample * 0.0));
    let fiducial = "--cosmology Omega_m=0.3175,Omega_b=0.049,h=0.6711,n_s=0.9624,sigma_8=0.834";
    for (arguments, cause) in [
        ("samples.h5:mean --to music --out n", "only a sample"),
        (
            "samples.h5:observation --to music --out n",
            "not initial conditions",
        ),
        ("samples.h5 --sample 2 --to music --out n", "holds 2"),
        ("samples.h5 --to monofonic --out noise.h5", "--overwrite"),
        (
            "samples.h5 --to monofonic --out samples.h5 --overwrite",
            "one of the inputs",
        ),
        ("samples.h5 --to music --out a#b", "end this path"),
        (
            "twelve.npy --box-size 750 --to music --out n",
            "power of two",
        ),
        ("zero.npy --box-size 1000 --to music --out n", "constant"),
        (
            "today.npy --box-size 1000 --to music --out n",
            "no cosmology has",
        ),
        (
            &format!("today.npy --box-size 1000 {fiducial} --to music --out n"),
            "times the power",
        ),
        ("runs/tiny --to music --out n", "--to pytorch"),
        ("samples.h5 --to pytorch --out n", "not a run folder"),
        (
            "runs/tiny --to pytorch --out runs/tiny/weights.safetensors --overwrite",
            "one of the inputs",
        ),
    ] {
        scratch.refuses(&format!("export {arguments}"), &[cause]);
    }
    scratch.refuses(
        "simulate --white-noise samples.h5:mean --count 1 --grid 16 --out set",
        &["white noise"],
    );
}
