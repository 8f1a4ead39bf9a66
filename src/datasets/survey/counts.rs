//! A table of n(z).

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cosmology::Distances;
use crate::io::columns::{Columns, plain};
use crate::io::in_file;
use crate::observe::survey::CountBin;
use crate::sky::SQUARE_DEGREES_PER_STERADIAN;

const FROM: &[&str] = &["zmin", "zlow", "zlo", "zfrom", "z1"];
const TO: &[&str] = &["zmax", "zhigh", "zhi", "zto", "z2"];
const MIDDLE: &[&str] = &["z", "zmid", "zcen", "zcenter", "zcentre", "redshift"];

/// In order of redshift. The counts are per square degree per unit redshift, or as `nbar` in (h/Mpc)³.
pub fn read_counts(path: &Path, distances: &Distances) -> Result<Vec<CountBin>> {
    let table = Columns::open(path, &[&[FROM, MIDDLE].concat()])?;
    in_file(path, || {
        let starting = |starts: &[&str]| {
            let names = table.names().iter().enumerate();
            let found: Vec<_> = names
                .filter(|(_, name)| starts.iter().any(|start| plain(name).starts_with(start)))
                .collect();
            ensure!(
                found.len() < 2,
                "`{}` and `{}` could both be the one column; remove one",
                found[0].1,
                found[1].1
            );
            Ok(found.first().map(|(column, _)| *column))
        };
        let read = |column: usize| {
            let values = table.numbers(column, 1)?;
            match values.iter().position(|value| !(0.0..1e12).contains(value)) {
                Some(row) => {
                    bail!(
                        "{}: its `{}` is not a number of 0 or more",
                        table.locate(row),
                        table.names()[column]
                    )
                }
                None => Ok(values),
            }
        };
        let density = starting(&["nbar"])?;
        let counts = density.or(starting(&["nz", "dndz"])?);
        let counts = read(counts.context(
            "there is no column named nz or dndz, per square degree per unit redshift, nor nbar, in (h/Mpc)³",
        )?)?;
        ensure!(
            density.is_some() || counts.iter().any(|&count| count >= 1.0),
            "its counts are all under 1 per square degree per unit redshift; if they are in (h/Mpc)³, name the column nbar"
        );
        let biases = starting(&["bias"])?
            .or(table.find(&["b", "b1"]))
            .map(read)
            .transpose()?;
        let edges: Vec<[f64; 2]> = match table.find(FROM) {
            Some(from) => read(from)?
                .into_iter()
                .zip(read(table.require(TO)?)?)
                .map(Into::into)
                .collect(),
            None => edges_between(&read(table.require(MIDDLE)?)?)?,
        };
        let bin = |(row, &redshifts @ [from, to]): (usize, &[f64; 2])| {
            ensure!(
                from < to && to <= Distances::MAX_REDSHIFT,
                "{}: a bin must rise in redshift, to 5 at most",
                table.locate(row)
            );
            let volume = (distances.comoving(to).powi(3) - distances.comoving(from).powi(3)) / 3.0;
            let per_density =
                density.map_or(1.0, |_| volume / SQUARE_DEGREES_PER_STERADIAN / (to - from));
            Ok(CountBin {
                redshifts,
                count: counts[row] * per_density,
                bias: biases.as_ref().map(|biases| biases[row]),
            })
        };
        let mut bins = edges
            .iter()
            .enumerate()
            .map(bin)
            .collect::<Result<Vec<_>>>()?;
        bins.sort_by(|a, b| a.redshifts[0].total_cmp(&b.redshifts[0]));
        if let Some([a, b]) = bins
            .windows(2)
            .find(|pair| (pair[0].redshifts[1] - pair[1].redshifts[0]).abs() > 1e-5)
        {
            bail!(
                "one bin ends at z = {} and the next starts at {}; they must meet",
                a.redshifts[1],
                b.redshifts[0]
            );
        }
        ensure!(!bins.is_empty(), "the table has no rows");
        Ok(bins)
    })
}

/// Halfway to the next, for middles in any order.
fn edges_between(middles: &[f64]) -> Result<Vec<[f64; 2]>> {
    let mut sorted = middles.to_vec();
    sorted.sort_by(f64::total_cmp);
    ensure!(
        sorted.len() > 1,
        "one redshift makes no bin; give zmin and zmax"
    );
    let edges = |&z: &f64| {
        let at = sorted.partition_point(|&other| other < z);
        let gap = |above: usize| {
            sorted[above.clamp(1, sorted.len() - 1)] - sorted[above.clamp(1, sorted.len() - 1) - 1]
        };
        [(z - gap(at) / 2.0).max(0.0), z + gap(at + 1) / 2.0]
    };
    Ok(middles.iter().map(edges).collect())
}
