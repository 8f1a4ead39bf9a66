//! Damages valid inputs at random, and hands them to the parsers.

use std::path::Path;

use burn::tensor::f16;
use cosmoflow::runtime::random::Stream;
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus as Rng;

use crate::binary_files::{Gadget, Species, catalogue, npy, npz};
use crate::parsers::{
    ALL_TYPES, CONFIG, COUNTS, FIELD, FROM_STACK, HALOES, OPTION, OVERRIDES, REDSHIFT_SPACE,
    SNAPSHOT, SPECTRUM, SURVEY, TABLE, parse,
};

const TRIALS: usize = 300;
/// If fewer of a seed's trials are refused, the damage is not reaching its parser.
const MIN_REFUSED: usize = 50;
/// A FITS file is made of blocks of this many bytes.
const FITS_BLOCK: usize = 2880;

/// `scripts/fuzz` starts from these seeds too, and has them written to its folder.
#[test]
fn no_damage_to_a_file_makes_a_parser_panic() {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = Stream::new(5).rng();
    let seeds = [
        survey_seeds(),
        field_seeds(),
        snapshot_seeds(),
        text_seeds(),
    ]
    .concat();

    for (number, seed) in seeds.iter().enumerate() {
        parse(seed, folder.path()).unwrap_or_else(|error| panic!("seed {number}: {error:#}"));
        if let Some(corpus) = std::env::var_os("COSMOFLOW_FUZZ_CORPUS") {
            std::fs::write(Path::new(&corpus).join(format!("seed{number}")), seed).unwrap();
        }

        let mut refused = 0;
        for _ in 0..TRIALS {
            if parse(&damaged(seed, &mut rng), folder.path()).is_err() {
                refused += 1;
            }
        }
        assert!(
            refused > MIN_REFUSED,
            "seed {number}: only {refused} were refused"
        );
    }
}

/// Damages a seed in one to three places, but never in the byte that picks its parser.
fn damaged(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    const EXTREME_BYTES: [u8; 4] = [0, 0x7f, 0x80, 0xff];
    let mut input = seed.to_vec();
    for _ in 0..rng.random_range(1..4) {
        let at = rng.random_range(1..input.len());
        match rng.random_range(0..8) {
            0 => input.truncate(at + 1),
            1 => drop(input.splice(at..at, *b"99999999999")),
            2 | 3 => input[at] = EXTREME_BYTES[rng.random_range(0..4)],
            _ => input[at] = rng.random(),
        }
    }
    input
}

/// Puts the byte that picks a parser in front of an input that it accepts.
fn seed(choice: u8, input: impl AsRef<[u8]>) -> Vec<u8> {
    [&[choice], input.as_ref()].concat()
}

fn survey_seeds() -> Vec<Vec<u8>> {
    let counts = "# zmin zmax nz bias\n0 0.1 5 1.3\n0.1 0.2 9 1.4\n";
    vec![
        seed(SURVEY, "Mine\nRA;Dec (deg);z;w\n150,5;20;0,1;1\n"),
        seed(SURVEY, fits_table_of_one_galaxy()),
        seed(SURVEY | COUNTS, counts),
    ]
}

fn fits_table_of_one_galaxy() -> Vec<u8> {
    let mut cards = format!(
        "XTENSION='{:18}';BITPIX=8;NAXIS=2;NAXIS1=12;NAXIS2=1;PCOUNT=0;GCOUNT=1;TFIELDS=3;",
        "BINTABLE"
    );
    for (number, name) in (1..).zip(["RA", "DEC", "Z"]) {
        cards += &format!("TTYPE{number}='{name:18}';TFORM{number}='{:18}';", "E");
    }
    cards += "END";

    let mut bytes = fits_header("SIMPLE=T;BITPIX=8;NAXIS=0;END");
    bytes.extend(fits_header(&cards));
    bytes.extend([150.0, 20.0, 0.1].map(f32::to_be_bytes).concat());
    bytes.resize(3 * FITS_BLOCK, 0);
    bytes
}

/// Lays out cards that are given as `KEY=value`, with semicolons between them.
fn fits_header(cards: &str) -> Vec<u8> {
    let mut header = String::new();
    for card in cards.split(';') {
        let card = match card.split_once('=') {
            Some((key, value)) => format!("{key:8}= {value:>20}"),
            None => card.to_owned(),
        };
        header += &format!("{card:80}");
    }
    format!("{header:FITS_BLOCK$}").into_bytes()
}

fn field_seeds() -> Vec<Vec<u8>> {
    let values = || (0..8).map(|cell| cell as f32 / 10.0 - 0.35);
    let cube = npy(
        "<f4",
        "(2, 2, 2)",
        false,
        values().flat_map(f32::to_le_bytes),
    );
    let halves = values().map(f16::from_f32).flat_map(f16::to_be_bytes);
    let half_cube = npy(">f2", "(2, 2, 2)", false, halves);
    let stack = npy("<f4", "(3, 1, 2, 2, 2)", true, [0; 24 * size_of::<f32>()]);

    let box_size = npy(">i8", "(1,)", false, 50_000_i64.to_be_bytes());
    let scheme = npy("|S3", "()", false, *b"CIC");
    let labelled = [("df", cube.clone()), ("BoxSize", box_size), ("mas", scheme)];
    vec![
        seed(FIELD, cube),
        seed(FIELD, half_cube),
        seed(FIELD | FROM_STACK, &stack),
        seed(FIELD, npz(&labelled, false)),
        seed(FIELD | FROM_STACK, npz(&[("z0", stack)], true)),
    ]
}

fn snapshot_seeds() -> Vec<Vec<u8>> {
    let corners: Vec<[f32; 3]> = (0..8)
        .map(|i| [i & 1, i >> 1 & 1, i >> 2].map(|bit| 9e4 * bit as f32))
        .collect();
    let gas = Species {
        positions: corners.clone(),
        velocities: corners,
        mass: 0.0,
        masses: vec![2.0; 8],
    };
    let dark_matter = Species {
        mass: 3.0,
        masses: Vec::new(),
        ..gas.clone()
    };
    let today = Gadget {
        species: vec![gas.clone(), dark_matter],
        box_length: 1e5,
        omega_m: 0.3,
        ..Gadget::default()
    };
    let start = Gadget {
        redshift: 127.0,
        box_length: 0.0,
        is_format_2: true,
        is_big_endian: true,
        ..today.clone()
    };
    vec![
        seed(SNAPSHOT | ALL_TYPES | REDSHIFT_SPACE, today.bytes(0, 1)),
        seed(SNAPSHOT, start.bytes(0, 1)),
        seed(SNAPSHOT | HALOES | REDSHIFT_SPACE, catalogue(&gas, 0, 1)),
    ]
}

fn text_seeds() -> Vec<Vec<u8>> {
    let cosmologies = "Runs\n#Omega_m; sigma_8\n0,25; 9D-1\n\n\"0.4\",0.7 # last\n";
    let spectrum: String = (0..12)
        .map(|i| format!("{:e} {}\n", 0.001 * 2f64.powi(i), 100 - i))
        .collect();
    let config = "extends = 'paper/lh32'\n\
                  [data]\ngrid = 64\ntypes = [0, 1]\n\
                  [model]\nmultipliers = [1, 2]\n\
                  [train]\nepochs = 1e3\n";
    let overrides = "train.crop=16\ntrain.margin=4\ntrain.warmup_steps=5\n\
                     model.multipliers=1,2\ndata.test=0.2";
    let cosmology = "Omega_m=0.3,Omega_b=0.05 h = 0.7;n_s=0.96,sigma_8=0.8";
    vec![
        seed(TABLE, cosmologies),
        seed(TABLE | SPECTRUM, spectrum),
        seed(CONFIG, config),
        seed(CONFIG | OVERRIDES, overrides),
        seed(OPTION, cosmology),
    ]
}
