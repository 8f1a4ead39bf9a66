//! What the lines above a table say of it: Astropy's units, and values such as Rockstar's.

use crate::io::letters_of;
use crate::io::text::parse_number;

/// Finds a column's unit in Astropy's YAML, which has an item for each column such as
/// `- {name: mass, unit: solMass}`. An item may run over several lines, without the braces.
pub(super) fn astropy_unit(lines: &[impl AsRef<str>], column: &str) -> Option<String> {
    let mut yaml = String::new();
    for line in lines {
        let line = line.as_ref();
        yaml += line.strip_prefix("# ").unwrap_or(line);
        yaml.push('\n');
    }
    let (_, columns) = yaml.split_once("datatype:")?;
    let columns = columns.split("\nmeta:").next()?;

    let mut items = columns.split("\n- ");
    let item = items.find(|item| yaml_value(item, "name:") == Some(column))?;
    yaml_value(item, "unit:").map(str::to_owned)
}

fn yaml_value<'a>(item: &'a str, key: &str) -> Option<&'a str> {
    let mut entries = item.split(['{', '}', ',', '\n']);
    let value = entries.find_map(|entry| entry.trim().strip_prefix(key))?;
    Some(value.trim().trim_matches(['\'', '"']))
}

/// Finds the number called `name` in a line such as `#Om = 0.3; h = 0.7`. A unit after the number
/// counts as a part of its name, so that `#Box size: 250 Mpc/h` gives `box size Mpc/h`.
pub(super) fn number_named(line: &str, name: &str) -> Option<f64> {
    line.split([';', '{', '}'])
        .flat_map(|part| part.split(", "))
        .find_map(|item| {
            let (key, value) = item.split_once(['=', ':'])?;
            let value = value.trim();
            let (number, unit) = value.split_once(' ').unwrap_or((value, ""));
            let is_wanted = letters_of(key) + &letters_of(unit) == letters_of(name);
            parse_number(number).filter(|_| is_wanted)
        })
}
