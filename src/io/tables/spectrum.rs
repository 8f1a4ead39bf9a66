//! A linear spectrum, from a table as CAMB, CLASS, CCL or a user's script writes it.

use std::f64::consts::PI;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::{counts_from_zero, numbers_in, read_text, table_with_text};
use crate::cosmology::{SpectrumTable, WavenumberUnit};
use crate::io::text::{Heading, TextTable, WantedNames};
use crate::io::{in_file, letters_of};

/// What may follow `k` in a header, without blanks, brackets or carets. The first match counts.
const UNITS: [(&str, WavenumberUnit); 12] = [
    ("h/mpc", WavenumberUnit::HPerMpc),
    ("hmpc", WavenumberUnit::HPerMpc),
    ("/h", WavenumberUnit::HPerMpc),
    ("mpc/h", WavenumberUnit::HPerMpc),
    ("mpc-1h", WavenumberUnit::HPerMpc),
    ("1/mpc/h", WavenumberUnit::HPerMpc),
    ("1/mpch", WavenumberUnit::HPerMpc),
    ("1/mpc", WavenumberUnit::PerMpc),
    ("/mpc", WavenumberUnit::PerMpc),
    ("mpc", WavenumberUnit::PerMpc),
    ("invmpc", WavenumberUnit::PerMpc),
    ("permpc", WavenumberUnit::PerMpc),
];

/// Reads k and P. A header may say which columns they are, and that they are logarithms, Δ² or in
/// 1/Mpc. Without one they are the first two, and k is in h/Mpc.
pub fn read_spectrum(path: &Path) -> Result<SpectrumTable> {
    in_file(path, || spectrum_in(read_text(path)?))
}

fn spectrum_in(text: String) -> Result<SpectrumTable> {
    let (table, names) = match table_with_text(&text, &Wavenumber) {
        Some(found) => found,
        None => {
            let table = TextTable::of_numbers(text)?;
            let names = column_names(&table);
            (table, names)
        }
    };
    ensure!(
        table.width() >= 2,
        "a spectrum has columns k and P, but this has only one"
    );

    let (k_column, power_column) = choose_columns(&table, &names)?;
    let wavenumbers = k_column.values(&table)?;
    let mut points = Vec::new();
    for (k, mut power) in wavenumbers.into_iter().zip(power_column.values(&table)?) {
        if power_column.content == Content::DeltaSquared {
            power *= 2.0 * PI * PI / k.powi(3);
        }
        // The mean has no place in a spectrum's shape.
        if k != 0.0 {
            points.push((k, power));
        }
    }
    points.sort_by(|(k, _), (other_k, _)| k.total_cmp(other_k));
    points.dedup();

    let preamble = table.preamble();
    let unit = preamble.iter().rev().find_map(|line| unit_in(line.text));
    let spectrum = SpectrumTable::new(&points, unit)?;
    if power_column.content != Content::LinearPower {
        spectrum.check_is_linear()?;
    }
    Ok(spectrum)
}

/// What a column's name says it holds. Of the spectra, an earlier kind is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Content {
    Wavenumber,
    LinearPower,
    /// The power of all the matter, where other columns may have that of its parts.
    TotalPower,
    Power,
    /// Δ² = k³P/2π².
    DeltaSquared,
    NonlinearPower,
    Transfer,
    Unknown,
}

impl Content {
    /// Goes by a name's letters, after any `log`.
    fn named(letters: &str) -> Self {
        let starts = |beginnings: &[&str]| beginnings.iter().any(|one| letters.starts_with(one));
        let has = |parts: &[&str]| parts.iter().any(|part| letters.contains(part));

        let is_delta_squared = starts(&["delta2", "deltasq", "deltak2", "δ2", "δ²", "d2", "k3p"]);
        let is_power = starts(&["p", "linearp", "linp", "matterp"]);
        if (is_power || is_delta_squared) && has(&["nl", "nonlin", "halofit", "hmcode"]) {
            Self::NonlinearPower
        } else if is_delta_squared {
            Self::DeltaSquared
        } else if is_power && has(&["lin"]) {
            Self::LinearPower
        } else if is_power && (has(&["tot", "matter", "mm"]) || letters == "pm") {
            Self::TotalPower
        } else if is_power {
            Self::Power
        } else if starts(&["k", "wavenumber"]) {
            Self::Wavenumber
        } else if starts(&["tk", "transfer", "cdm", "dcdm", "dtot", "ttot"]) || letters == "t" {
            Self::Transfer
        } else {
            Self::Unknown
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Scale {
    Linear,
    Log10,
    NaturalLog,
    /// A logarithm whose base is not said.
    SomeLog,
}

#[derive(Clone)]
struct Column {
    place: usize,
    name: String,
    content: Content,
    scale: Scale,
}

impl Column {
    fn named(place: usize, name: &str) -> Self {
        let letters = letters_of(name);
        // CLASS numbers its columns, as in `1:k`.
        let letters = letters.trim_start_matches(|c: char| c.is_ascii_digit());
        let prefixes = [
            ("log10", Scale::Log10),
            ("lg", Scale::Log10),
            ("ln", Scale::NaturalLog),
            ("loge", Scale::NaturalLog),
            ("log", Scale::SomeLog),
        ];
        let (rest, scale) = prefixes
            .into_iter()
            .find_map(|(prefix, scale)| Some((letters.strip_prefix(prefix)?, scale)))
            .unwrap_or((letters, Scale::Linear));
        Self {
            place,
            name: name.to_owned(),
            content: Content::named(rest),
            scale,
        }
    }

    /// Reads the column, and undoes any logarithm.
    fn values(&self, table: &TextTable) -> Result<Vec<f64>> {
        let undo = match self.scale {
            Scale::Linear => |value: f64| value,
            Scale::Log10 => |value: f64| 10_f64.powf(value),
            Scale::NaturalLog => f64::exp,
            Scale::SomeLog => bail!(
                "`{}` does not say which logarithm it is; write log10 or ln in the header",
                self.name
            ),
        };
        let stored = numbers_in(table, self.place, &self.name)?;
        let values: Vec<f64> = stored.into_iter().map(undo).collect();
        ensure!(
            values.iter().all(|value| value.is_finite()),
            "`{}` is too large to be a logarithm",
            self.name
        );
        Ok(values)
    }
}

/// Returns the columns of k and of the spectrum.
fn choose_columns(table: &TextTable, names: &[String]) -> Result<(Column, Column)> {
    let named = names.iter().enumerate();
    let columns: Vec<Column> = named
        .map(|(place, name)| Column::named(place, name))
        .collect();
    let is_k = |column: &&Column| column.content == Content::Wavenumber;
    // pandas writes the rows' numbers first.
    let has_index = table.width() > 2 && counts_from_zero(&table.numbers(0));
    let first = usize::from(has_index);
    // A title such as `Power spectrum, k in h/Mpc` can pass for a header.
    let is_credible = |k: &&Column| is_in_order(table, k.place) || !is_in_order(table, first);
    let Some(k) = columns.iter().find(is_k).filter(is_credible) else {
        return Ok((Column::named(first, "k"), Column::named(first + 1, "P")));
    };

    let spectrum = columns
        .iter()
        .filter(|column| !is_k(column))
        .min_by_key(|column| (column.content, column.place < k.place))
        .context("every column is named as k; call the spectrum's P")?;
    let name = &spectrum.name;
    match spectrum.content {
        Content::NonlinearPower => bail!("`{name}` is a non-linear spectrum; give the linear one"),
        Content::Transfer => {
            bail!("`{name}` is a transfer function; give the power spectrum, P ∝ kⁿT²")
        }
        _ => Ok((k.clone(), spectrum.clone())),
    }
}

/// Tells whether a column's numbers only rise or only fall.
fn is_in_order(table: &TextTable, place: usize) -> bool {
    let numbers = table.numbers(place);
    numbers.is_sorted() || numbers.iter().rev().is_sorted()
}

/// Returns the names in the last line above the rows that has one for each column, with k among
/// them. There are none if no line does.
fn column_names(table: &TextTable) -> Vec<String> {
    let has_index = counts_from_zero(&table.numbers(0));
    for line in table.preamble().iter().rev() {
        for mut names in ways_to_split(line) {
            if has_index && names.len() + 1 == table.width() {
                names.insert(0, String::new());
            }
            if names.len() == table.width() && Wavenumber.count_missing(&names) == 0 {
                return names;
            }
        }
    }
    Vec::new()
}

/// Lists the ways to split a header, whose names may have blanks, as `log10 k` and `k in 1/Mpc` do.
fn ways_to_split(line: &Heading) -> Vec<Vec<String>> {
    let mut ways = vec![line.names()];
    for separator in [";", "\t", "|", ",", "  "] {
        let names = line.text.split(separator);
        let names = names.filter(|name| name.contains(char::is_alphanumeric));
        ways.push(names.map(|name| name.trim().to_owned()).collect());
    }
    ways
}

/// Knows a header by its naming k.
struct Wavenumber;

impl WantedNames for Wavenumber {
    fn count_missing(&self, names: &[String]) -> usize {
        let is_k = |name: &String| Column::named(0, name).content == Content::Wavenumber;
        usize::from(!names.iter().any(is_k))
    }

    fn describe_missing(&self, _: &[String]) -> String {
        "no column is named k".to_owned()
    }
}

/// Finds the unit of k in text such as `k [h/Mpc]`, `k/h` or `k in Mpc^-1`.
fn unit_in(line: &str) -> Option<WavenumberUnit> {
    let line = line.to_lowercase().replace("wavenumber", "k");
    let line = line.replace("⁻¹", "-1").replace('−', "-").replace('³', "3");
    let is_kept = |c: &char| c.is_alphanumeric() || matches!(c, '/' | '-');
    let squeezed: String = line.chars().filter(is_kept).collect();

    for (at, _) in squeezed.match_indices('k') {
        // The unit after P(k) is that of P.
        if squeezed[..at].ends_with('p') {
            continue;
        }
        for filler in ["", "in", "isin", "inunitsof"] {
            let Some(rest) = squeezed[at + 1..].strip_prefix(filler) else {
                continue;
            };
            // A volume is the unit of a spectrum under any name, as in `P_lin(k) [Mpc^3/h^3]`.
            if rest.starts_with("mpc3") {
                continue;
            }
            if let Some(&(_, unit)) = UNITS.iter().find(|(text, _)| rest.starts_with(text)) {
                return Some(unit);
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cosmology::{Cosmology, LinearSpectrum, spectrum_shape};

    const H: f64 = Cosmology::FIDUCIAL.h;
    type RowOf = fn(f64, f64) -> String;

    /// Reads a table of the built-in spectrum, whose rows are made from each k in h/Mpc and its P.
    fn read(header: &str, row: RowOf) -> Result<LinearSpectrum> {
        let power = spectrum_shape(Cosmology::FIDUCIAL)?;
        let mut text = format!("{header}\n");
        for k in (0..300).rev().map(|i| 1e-4 * 1.045_f64.powi(i)) {
            text += &format!("{}\n", row(k, 4e6 * power(k)));
        }
        LinearSpectrum::new(Cosmology::FIDUCIAL, Some(&spectrum_in(text)?))
    }

    #[test]
    fn a_spectrum_reads_the_same_however_it_was_saved() {
        let plain: RowOf = |k, p| format!("{k} {p}");
        let per_mpc: RowOf = |k, p| format!("{} {}", k * H, p / H.powi(3));
        let logarithms: RowOf = |k, p| format!("{} {}", k.log10(), p.log10());
        let tables: [(&str, RowOf); 19] = [
            ("", plain),
            ("0 0", plain),
            ("# Power spectrum, k in h/Mpc", plain),
            ("\"# k P\"", plain),
            (
                "# pivot k_0 = 0.05/Mpc\n#   1:k (h/Mpc)   2:P (Mpc/h)^3",
                plain,
            ),
            ("# k P_lin(k) [Mpc^3/h^3]", plain),
            ("# k, P_m(k) in Mpc³ h⁻³", plain),
            ("P;k", |k, p| format!("{p};{k}")),
            ("", |k, p| format!("{k} {p} {}", 0.1 * p)),
            ("# k/h P_nl P_L", |k, p| format!("{k} {} {p}", p + 300.0)),
            ("code,k,P", |k, p| format!("my CAMB,{k},{p}")),
            ("# k [1/Mpc]  P [Mpc^3]", per_mpc),
            ("# k in Mpc^-1, P(k) in Mpc^3", per_mpc),
            ("# k (Mpc⁻¹) P", per_mpc),
            ("# k Delta^2", |k, p| format!("{k} {}", k.powi(3) * p)),
            ("k,k^3P/(2pi^2)", |k, p| format!("{k},{}", k.powi(3) * p)),
            ("# log10(k) log10(P)", logarithms),
            ("# log10 k  log10 P", logarithms),
            ("# k lnP", |k, p| format!("{k} {}", p.ln())),
        ];
        let expected = LinearSpectrum::new(Cosmology::FIDUCIAL, None).unwrap();
        for (header, row) in tables {
            let found = read(header, row).expect(header);
            for k in [0.003, 0.05, 0.8] {
                let ratio = found.power(k) / expected.power(k);
                assert!((ratio - 1.0).abs() < 3e-3, "{header}: {ratio} at {k}");
            }
        }
    }

    #[test]
    fn anything_else_is_refused_with_its_cause() {
        let transfer: RowOf = |k, p| format!("{k} {}", (p / k.powf(0.9624)).sqrt());
        let logarithms: RowOf = |k, p| format!("{} {}", k.log10(), p.log10());
        let tables: [(&str, RowOf, &str); 8] = [
            ("", |k, p| format!("{} {p}", k * H), "1/Mpc"),
            ("# k P", |k, p| format!("{k} {}", k.powi(3) * p), "Δ²"),
            ("", transfer, "transfer function"),
            ("# k T(k)", transfer, "transfer function"),
            ("", logarithms, "logarithms"),
            ("logk logP", logarithms, "log10 or ln"),
            ("", |k, p| format!("{k} {}", p + 400.0), "non-linear"),
            ("k P_halofit", |k, p| format!("{k} {p}"), "non-linear"),
        ];
        for (header, row, cause) in tables {
            let message = format!("{:#}", read(header, row).err().expect(cause));
            assert!(message.contains(cause), "{message}");
        }
    }
}
