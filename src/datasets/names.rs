//! Works out the patterns of a folder of grids from names such as `z0_0007.npy` and `7/df_m_64_PCS_z=127.npy`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail};

use super::DataConfig;
use super::patterns::ID;
use super::snapshot_tree::files_near;
use crate::grid::is_start;
use crate::io::fields::{
    BoxRule, CONTAINERS, FieldAddress, FieldStack, Provenance, Role, redshift_in,
    starts_as_a_decimal,
};

/// Of the observations and of the targets. None if no name gives a redshift.
pub(super) fn guess_patterns(config: &DataConfig) -> Result<Option<[String; 2]>> {
    let mut by_pattern: BTreeMap<String, (f64, Vec<_>)> = BTreeMap::new();
    for path in files_near(&config.path)? {
        let name = path
            .strip_prefix(std::path::absolute(&config.path)?)
            .unwrap_or(&path)
            .to_string_lossy();
        // Quijote's NCV runs lie beside a suite's own, and share one seed.
        for (pattern, redshift) in patterns_in(&name)
            .into_iter()
            .filter(|_| !name.starts_with("NCV_"))
        {
            by_pattern
                .entry(pattern)
                .or_insert((redshift, Vec::new()))
                .1
                .push(path.clone());
        }
    }
    if by_pattern.is_empty() {
        return Ok(None);
    }

    let choose = |role: Role, scheme, what: &str, fits: &dyn Fn(f64) -> bool| {
        // A file that will not open stays in, so that its own error is the one shown.
        let suits = |path: &Path| {
            let stack = FieldStack::open(
                &FieldAddress::whole_file(path),
                role.dataset(),
                BoxRule::or(config.box_size),
            );
            let named = Provenance::default()
                .or_named(&FieldAddress::whole_file(path), role)
                .scheme;
            stack.map_or(true, |stack| stack.grid == config.grid)
                && named.zip(scheme).is_none_or(|(a, b)| a == b)
        };
        // A number that is not the simulation's varies less than the one that is.
        let mut candidates: Vec<_> = by_pattern
            .iter()
            .filter(|(_, (redshift, _))| fits(*redshift))
            .collect();
        candidates.sort_by_key(|(_, (_, files))| std::cmp::Reverse(files.len()));
        let (mut chosen, mut most) = (Vec::new(), 0);
        for (pattern, (_, files)) in candidates {
            if 2 * files.len() > most
                && files.len() > 1
                && files.iter().take(2).all(|path| suits(path))
            {
                chosen.push(pattern.clone());
                most = most.max(files.len());
            }
        }
        let (folder, grid) = (config.path.display(), config.grid);
        let key = if role == Role::Observation {
            "data.observation"
        } else {
            "data.target"
        };
        match &chosen[..] {
            [only] => Ok(only.clone()),
            [] => bail!(
                "{folder}: no numbered {grid}³ grids here are named as {what}; give a pattern as {key}"
            ),
            _ => bail!(
                "{folder}: the grids {what} could be {}; choose with {key}",
                chosen.join(" or ")
            ),
        }
    };
    let is_observed = |redshift: f64| (redshift - config.redshift).abs() < 0.01;
    Ok(Some([
        choose(
            Role::Observation,
            config.mas,
            &format!("at z = {}", config.redshift),
            &is_observed,
        )?,
        choose(
            Role::Target,
            config.target_mas,
            "at the start, such as z127",
            &is_start,
        )?,
    ]))
}

/// The patterns that a field's name could be an instance of, with the redshift that it gives.
pub fn patterns_in(name: &str) -> Vec<(String, f64)> {
    let is_field = |extension: &str| extension == "npy" || CONTAINERS.contains(&extension);
    let stem = name
        .rsplit_once('.')
        .filter(|(_, extension)| is_field(&extension.to_lowercase()))
        .map(|(stem, _)| stem);
    let Some((stem, (redshift, place))) = stem.zip(stem.and_then(redshift_in)) else {
        return Vec::new();
    };
    // Unless the 5 of `z0_5` is the simulation's number, it may be a decimal.
    let is_decimal = |pattern: &String| {
        pattern
            .rsplit_once(&name[place.start - 1..place.end])
            .is_some_and(|(_, rest)| starts_as_a_decimal(rest))
    };
    patterns_of(name, &place, stem.len())
        .into_iter()
        .filter(|pattern| !is_decimal(pattern))
        .map(|pattern| (pattern, redshift))
        .collect()
}

/// The name with `{id}` for each of its other numbers before `end`: singly, and together where they are equal.
fn patterns_of(name: &str, redshift: &Range<usize>, end: usize) -> Vec<String> {
    let (mut numbers, mut at) = (Vec::new(), 0);
    for run in name.as_bytes()[..end].chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() && !redshift.contains(&at) {
            numbers.push(at..at + run.len());
        }
        at += run.len();
    }
    let with_id = |places: Vec<&Range<usize>>| {
        places
            .into_iter()
            .rev()
            .fold(name.to_owned(), |mut name, place| {
                name.replace_range(place.clone(), ID);
                name
            })
    };
    let value = |place: &Range<usize>| name[place.clone()].trim_start_matches('0');
    let equal_to = |place| {
        numbers
            .iter()
            .filter(|other| value(other) == value(place))
            .collect()
    };
    let both = numbers
        .iter()
        .flat_map(|place| [with_id(vec![place]), with_id(equal_to(place))]);
    both.collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect()
}
