//! Hands any bytes to one of our parsers, which may refuse them but must not panic.

use std::path::Path;

use anyhow::Result;
use cosmoflow::cosmology::{Cosmology, Distances, LinearSpectrum};
use cosmoflow::datasets::survey::{Catalogue, Spelling, read_counts};
use cosmoflow::datasets::{Gridding, detour};
use cosmoflow::grid::{BoxSize, Effects, View};
use cosmoflow::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role};
use cosmoflow::io::snapshot::{Request, Snapshot, Types};
use cosmoflow::io::tables::{parse_cosmology, read_cosmologies, read_spectrum};
use cosmoflow::runtime::progress::Silent;
use cosmoflow::runtime::random::Stream;

pub const FIELD: u8 = 0;
pub const SNAPSHOT: u8 = 1;
pub const TABLE: u8 = 2;
pub const CONFIG: u8 = 3;
pub const OPTION: u8 = 4;
pub const SURVEY: u8 = 5;

/// The first byte picks the parser and its options. The rest goes in a file in `folder`.
pub fn parse(input: &[u8], folder: &Path) -> Result<()> {
    // HDF5 is parsed by its own library.
    let Some((&choice, bytes)) = input
        .split_first()
        .filter(|(_, bytes)| !bytes.starts_with(b"\x89HDF"))
    else {
        return Ok(());
    };
    let (path, text, has) = (
        folder.join("input.0"),
        String::from_utf8_lossy(bytes),
        |bit: u8| choice >> bit & 1 > 0,
    );
    std::fs::write(&path, bytes)?;
    match choice & 7 {
        FIELD => {
            let address = FieldAddress {
                index: has(3).then_some(1),
                ..FieldAddress::whole_file(&path)
            };
            FieldStack::open(&address, "z0", BoxRule::or(BoxSize::QUIJOTE))?
                .into_overdensity()
                .map(drop)
        }
        SNAPSHOT => {
            let request = Request {
                types: if has(3) { Types::All } else { Types::default() },
                min_mass: has(4).then_some(1e10),
                box_rule: BoxRule::or(BoxSize::new(100.0)?),
                redshift: has(4).then_some(0.0),
                omega_m: None,
            };
            let snapshot = Snapshot::open(&path, &request)?;
            let effects = Effects {
                redshift_space: has(5),
                ..Effects::default()
            };
            let (view, through) = (
                View {
                    effects,
                    ..View::usual(snapshot.redshift)
                },
                detour(&snapshot, 3),
            );
            Gridding {
                grid: 3,
                view,
                through,
                stream: Stream::new(0),
            }
            .apply(&snapshot, &Silent)
            .map(drop)
        }
        TABLE if has(3) => LinearSpectrum::check(Cosmology::FIDUCIAL, Some(&read_spectrum(&path)?)),
        TABLE => read_cosmologies(&path).map(drop),
        CONFIG => {
            let (config, _) = match has(3) {
                true => cosmoflow::config::load(
                    Path::new("lh32"),
                    &Vec::from_iter(text.lines().map(String::from)),
                )?,
                false => cosmoflow::config::load(&path, &[])?,
            };
            let [training, validation] = config.data.split_sizes(100)?;
            cosmoflow::jobs::train::Plan::new(&config, training, validation).validation_draws();
            Ok(())
        }
        OPTION => {
            drop((
                Provenance::default().or_named(&FieldAddress::parse(&text), Role::Observation),
                text.parse::<Types>(),
                cosmoflow::datasets::patterns_in(&text),
            ));
            parse_cosmology(&text).map(drop)
        }
        SURVEY if has(3) => read_counts(&path, &Distances::new(0.3)).map(drop),
        SURVEY => Catalogue::read(&path, &Spelling::default(), &Silent).map(drop),
        _ => Ok(()),
    }
}
