//! `simulate` takes its cosmology from a flag, a table and a spectrum, and says what it assumes.

use crate::scratch::{Scratch, largest_difference, write_number};

const SIMULATE: &str = "simulate --grid 16 --particles 16 --steps 1";

#[test]
fn stated_parameters_hold_for_every_pair_and_the_rest_are_logged() {
    let scratch = Scratch::new();
    let value = |file: &str, name: &str| scratch.attribute(file, name)[0];

    let options = "--count 1 --cosmology ombh2=0.0245,omch2=0.1225,H0=70 --seed 7";
    let (_, log) = scratch.ok(&format!("{SIMULATE} {options} --out one"));
    assert!((value("one/0.h5", "Omega_m") - 0.3).abs() < 1e-12);
    for words in [
        "fiducial n_s=0.9624,sigma_8=0.834;",
        "box of 1000",
        "seed: 7",
    ] {
        assert_eq!(log.matches(words).count(), 1, "{log}");
    }

    let options = "--suite lh --count 2 --cosmology h=0.7 --box-size 500";
    let (_, log) = scratch.ok(&format!("{SIMULATE} {options} --out lh"));
    assert!(!log.contains("assuming"), "{log}");
    assert_eq!([value("lh/0.h5", "h"), value("lh/1.h5", "h")], [0.7; 2]);
    assert_ne!(value("lh/0.h5", "Omega_m"), value("lh/1.h5", "Omega_m"));

    scratch.write("table.csv", "run,Omega_m\nlow,0.2\nhigh,0.4\n");
    let from_table = format!("{SIMULATE} --params table.csv --out table --cosmology");
    scratch.refuses(
        &format!("{from_table} Omega_m=0.3"),
        &["table.csv", "Omega_m"],
    );
    scratch.refuses(&format!("{from_table} A_s=2e-9"), &["A_s", "sigma_8"]);
    let (_, log) = scratch.ok(&format!("{from_table} sigma_8=0.7"));
    assert!(
        log.contains("fiducial Omega_b=0.049,h=0.6711,n_s=0.9624;"),
        "{log}"
    );
    assert_eq!(value("table/1.h5", "Omega_m"), 0.4);
    assert_eq!(value("table/1.h5", "sigma_8"), 0.7);
}

#[test]
fn a_spectrum_without_h_gives_the_same_universe() {
    /// The formula of Bardeen, Bond, Kaiser and Szalay, for k in h/Mpc.
    fn power(k: f64) -> f64 {
        let q = k / 0.15;
        let series = 1.0 + 3.89 * q + (16.1 * q).powi(2) + (5.46 * q).powi(3) + (6.71 * q).powi(4);
        k * ((1.0 + 2.34 * q).ln() / (2.34 * q)).powi(2) / series.sqrt()
    }
    let scratch = Scratch::new();
    let write = |name: &str, header: &str, h: f64| {
        let wavenumbers = (0..100).map(|i| 1e-4 * 1.13_f64.powi(i));
        let rows: String = wavenumbers
            .map(|k| format!("{} {}\n", k * h, power(k)))
            .collect();
        scratch.write(name, format!("{header}\n{rows}"));
    };
    write("plain.txt", "# k P_m(k) [Mpc^3/h^3]", 1.0);
    write("labelled.txt", "# k [1/Mpc] P [Mpc^3]", 0.7);
    write("unlabelled.txt", "", 0.7);

    let simulate = |name: &str| format!("{SIMULATE} --count 1 --spectrum {name}.txt --out {name}");
    scratch.refuses(&simulate("labelled"), &["1/Mpc", "--cosmology h="]);
    scratch.refuses(&simulate("unlabelled"), &["--spectrum", "1/Mpc"]);
    // This one is between the two units, as a table of another cosmology may be.
    write("between.txt", "", 0.8);
    scratch.refuses(&simulate("between"), &["states no unit", "# k [1/Mpc] P"]);
    write("other.txt", "", 1.6);
    scratch.refuses(&simulate("other"), &["unlike", "# k [h/Mpc] P"]);
    let [plain, labelled] = ["plain", "labelled"].map(|name| {
        scratch.ok(&format!("{} --cosmology h=0.7", simulate(name)));
        scratch.dataset(&format!("{name}/0.h5"), "z0")
    });
    assert!(largest_difference(&plain, &labelled) < 1e-4);
}

#[test]
fn labels_that_are_read_as_physical_densities_are_logged() {
    let scratch = Scratch::with_pairs(1);
    let today = scratch.cube("data/tiny/0.h5", "z0");
    scratch.write_h5("class.h5", |file| {
        let builder = file.new_dataset_builder().with_data(&today);
        builder.create("delta").unwrap();
        for (name, value) in [("omega_m", 0.147), ("omega_b", 0.0245), ("h", 0.7)] {
            write_number(file, name, value);
        }
    });
    let (_, log) = scratch.ok("power class.h5 --box-size 1000");
    assert!(log.contains("omega_m, omega_b: read as Ωh²"), "{log}");
}
