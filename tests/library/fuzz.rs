use rand::RngExt;

use crate::binary_files::{Gadget, Species, catalogue, npy, npz};
use crate::parsers::{CONFIG, FIELD, OPTION, SNAPSHOT, SURVEY, TABLE, parse};

/// Inputs that parse, each after the byte that picks its parser.
/// Of one galaxy.
fn fits_table() -> Vec<u8> {
    let header = |cards: &str| {
        let card = |card: &str| {
            card.split_once('=')
                .map_or(format!("{card:80}"), |(key, value)| {
                    format!("{key:8}= {value:>20}{:50}", "")
                })
        };
        format!("{:2880}", cards.split(';').map(card).collect::<String>())
    };
    let columns = ["RA", "DEC", "Z"]
        .iter()
        .zip(1..)
        .map(|(name, i)| format!("TTYPE{i}='{name:18}';TFORM{i}='{:18}';", "E"));
    let table = format!(
        "XTENSION='{:18}';BITPIX=8;NAXIS=2;NAXIS1=12;NAXIS2=1;PCOUNT=0;GCOUNT=1;TFIELDS=3;{}END",
        "BINTABLE",
        String::from_iter(columns)
    );
    let mut bytes = (header("SIMPLE=T;BITPIX=8;NAXIS=0;END") + &header(&table)).into_bytes();
    bytes.extend([150.0_f32, 20.0, 0.1].map(f32::to_be_bytes).concat());
    bytes.resize(3 * 2880, 0);
    bytes
}

fn seeds() -> Vec<Vec<u8>> {
    let values =
        |count: usize| (0..count).flat_map(|i| ((i % 8) as f32 / 10.0 - 0.35).to_le_bytes());
    let (cube, stack) = (
        npy("<f4", "(2, 2, 2)", false, values(8)),
        npy("<f4", "(3, 1, 2, 2, 2)", true, values(24).map(|_| 0)),
    );
    let labels = [
        (
            "BoxSize",
            npy(">i8", "(1,)", false, 50_000_i64.to_be_bytes()),
        ),
        ("mas", npy("|S3", "()", false, *b"CIC")),
    ];
    let positions: Vec<_> = (0..8)
        .map(|i| [i & 1, i >> 1 & 1, i >> 2].map(|bit| 9e4 * bit as f32))
        .collect();
    let gas = Species {
        velocities: positions.clone(),
        positions,
        mass: 0.0,
        masses: vec![2.0; 8],
    };
    let species = vec![
        gas.clone(),
        Species {
            mass: 3.0,
            masses: Vec::new(),
            ..gas.clone()
        },
    ];
    let today = Gadget {
        species,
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
    let spectrum: String = (0..12)
        .map(|i| format!("{:e} {}\n", 0.001 * 2f64.powi(i), 100 - i))
        .collect();
    let config = "extends = 'paper/lh32'\n[data]\ngrid = 64\ntypes = [0, 1]\n[model]\nmultipliers = [1, 2]\n[train]\nepochs = 1e3\n";
    let inputs: [(u8, Vec<u8>); 15] = [
        (SURVEY, "Mine\nRA;Dec (deg);z;w\n150,5;20;0,1;1\n".into()),
        (SURVEY, fits_table()),
        (SURVEY | 8, "# zmin zmax nz bias\n0 0.1 5 1.3\n0.1 0.2 9 1.4\n".into()),
        (FIELD, cube.clone()),
        (FIELD | 8, stack.clone()),
        (FIELD, npz(&[&[("df", cube)], &labels[..]].concat(), false)),
        (FIELD | 8, npz(&[("z0", stack)], true)),
        (SNAPSHOT | 8 | 32, today.bytes(0, 1)),
        (SNAPSHOT, start.bytes(0, 1)),
        (SNAPSHOT | 16 | 32, catalogue(&gas, 0, 1)),
        (TABLE, "Runs\n#Omega_m; sigma_8\n0,25; 9D-1\n\n\"0.4\",0.7 # last\n".into()),
        (TABLE | 8, spectrum.into()),
        (CONFIG, config.into()),
        (
            CONFIG | 8,
            "train.crop=16\ntrain.margin=4\ntrain.warmup_steps=5\nmodel.multipliers=1,2\ndata.test=0.2".into(),
        ),
        (OPTION, "Omega_m=0.3,Omega_b=0.05 h = 0.7;n_s=0.96,sigma_8=0.8".into()),
    ];
    inputs
        .into_iter()
        .map(|(choice, bytes)| [vec![choice], bytes].concat())
        .collect()
}

/// `scripts/fuzz` starts from these seeds too, and has them written to its folder.
#[test]
fn no_damage_to_a_file_makes_a_parser_panic() {
    let (folder, mut rng) = (
        tempfile::tempdir().unwrap(),
        cosmoflow::runtime::random::Stream::new(5).rng(),
    );
    for (number, seed) in seeds().iter().enumerate() {
        parse(seed, folder.path()).unwrap_or_else(|error| panic!("seed {number}: {error:#}"));
        if let Some(corpus) = std::env::var_os("COSMOFLOW_FUZZ_CORPUS") {
            std::fs::write(
                std::path::Path::new(&corpus).join(format!("seed{number}")),
                seed,
            )
            .unwrap();
        }
        let mut refused = 0;
        for _ in 0..300 {
            let mut input = seed.clone();
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(1..input.len());
                match rng.random_range(0..8) {
                    0 => input.truncate(at + 1),
                    1 => drop(input.splice(at..at, *b"99999999999")),
                    2 | 3 => input[at] = [0, 0x7f, 0x80, 0xff][rng.random_range(0..4)],
                    _ => input[at] = rng.random(),
                }
            }
            refused += usize::from(parse(&input, folder.path()).is_err());
        }
        assert!(refused > 50, "seed {number}: only {refused} were refused");
    }
}
