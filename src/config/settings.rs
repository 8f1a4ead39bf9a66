//! A config as loose values under dotted keys, which is how its layers are merged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use toml::{Table, Value};

use super::{Config, ranges};

/// Values by dotted key, such as `train.batch`.
pub(super) type Settings = BTreeMap<String, Value>;

/// Where gridded snapshots are kept, unless `data.cache` says otherwise.
pub const DEFAULT_CACHE: &str = "data/grids";

/// The valid keys that the default layers leave out.
const KEYS_WITHOUT_DEFAULT: [&str; 27] = [
    "data.grid",
    "data.full_grid",
    "data.mas",
    "data.target_mas",
    "data.types",
    "data.params",
    "data.path",
    "data.observation",
    "data.target",
    "data.cache",
    "physics.refinements",
    "model.multipliers",
    "model.stem_width",
    "model.stem_blocks",
    "train.start_from",
    "train.max_steps",
    "train.micro_batch",
    "sample.solver",
    "sample.steps",
    "survey.network",
    "survey.fields",
    "survey.smoothing",
    "survey.split_by",
    "survey.refinements",
    "survey.inputs",
    "survey.levels",
    "survey.stop",
];

/// The keys whose values are paths, which start from the folder of the file that gives them.
pub(super) const PATH_KEYS: [&str; 3] = ["data.path", "data.cache", "data.params"];
/// The keys whose values are patterns of file names, which start from `data.path`.
const PATTERN_KEYS: [&str; 2] = ["data.observation", "data.target"];
/// The keys whose values are lists of numbers.
const LIST_KEYS: [&str; 2] = ["model.multipliers", "corrector.blocks"];

/// Stands in for `data.grid` while the layers that come before it are checked.
const PLACEHOLDER_GRID: i64 = 32;

/// Puts a table's values under dotted keys. Keys may be written in any case.
pub(super) fn flatten(table: Table) -> Settings {
    let mut settings = Settings::new();
    for (name, value) in table {
        if let Value::Table(section) = value {
            for (key, value) in section {
                settings.insert(format!("{name}.{key}").to_lowercase(), value);
            }
        } else {
            settings.insert(name.to_lowercase(), value);
        }
    }
    settings
}

/// Sets one value. A relative path starts from `folder`.
///
/// The key and the type are checked at once, so that an error can name the layer at fault.
pub(super) fn set(settings: &mut Settings, key: &str, value: Value, folder: &Path) -> Result<()> {
    ensure!(
        settings.contains_key(key) || KEYS_WITHOUT_DEFAULT.contains(&key),
        "unknown key `{key}`; the nearest valid one is `{}`",
        nearest_key(settings, key)
    );
    let value = normalised(key, value, folder)?;

    settings.insert(key.to_owned(), value.clone());
    let Err(error) = resolve(settings, folder) else {
        return Ok(());
    };
    if let Some(converted) = converted(key, &value) {
        settings.insert(key.to_owned(), converted);
        if resolve(settings, folder).is_ok() {
            return Ok(());
        }
    }

    // A number out of range, such as a negative count, has a clearer message than its type's.
    ranges::check(key, &value)?;
    Err(error.context(format!("bad value for {key}")))
}

/// Finds the valid key that is most like `unknown`. The part after the dot counts most.
fn nearest_key<'a>(settings: &'a Settings, unknown: &str) -> &'a str {
    let last_part = |key: &str| key.rsplit('.').next().unwrap_or_default().to_lowercase();
    let likeness = |known: &&str| {
        let of_last_part = strsim::jaro(&last_part(known), &last_part(unknown));
        let of_whole = strsim::jaro(known, unknown);
        (1e3 * (2.0 * of_last_part + of_whole)) as u32
    };
    let valid_keys = settings
        .keys()
        .map(String::as_str)
        .chain(KEYS_WITHOUT_DEFAULT);
    valid_keys.max_by_key(likeness).unwrap_or_default()
}

/// Anchors a path and expands `~/`. Any other text names a choice, and goes into lower case.
fn normalised(key: &str, value: Value, folder: &Path) -> Result<Value> {
    let Some(text) = value.as_str() else {
        return Ok(value);
    };
    if PATH_KEYS.contains(&key) {
        let path = under_home(text).unwrap_or_else(|| folder.join(text));
        return Ok(Value::try_from(path)?);
    }
    if PATTERN_KEYS.contains(&key) {
        return match under_home(text) {
            Some(pattern) => Ok(Value::try_from(pattern)?),
            None => Ok(value),
        };
    }
    Ok(text.to_lowercase().into())
}

/// Expands a path that starts with `~/`.
fn under_home(path: &str) -> Option<PathBuf> {
    let rest = path.strip_prefix("~/")?;
    Some(std::env::home_dir()?.join(rest))
}

/// Converts a value of the wrong type to the one thing that it can mean: `1e3` to 1000, `"32"` to
/// 32, or `[0, 1]` to "0,1".
fn converted(key: &str, value: &Value) -> Option<Value> {
    /// An f64 holds every integer below this exactly.
    const EXACT_INTEGERS: f64 = 1e15;

    if key == "data.types" {
        return Some(value.to_string().trim_matches(['[', ']']).into());
    }
    if key == "survey.fields" {
        let text = value.to_string().to_lowercase();
        let words = text
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty());
        return Some(words.collect::<Vec<_>>().into());
    }
    match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < EXACT_INTEGERS => {
            Some((*number as i64).into())
        }
        Value::Integer(_) if key == "corrector.blocks" => Some(vec![value.clone()].into()),
        Value::String(text) if LIST_KEYS.contains(&key) => {
            format!("[{}]", text.trim_matches(['[', ']'])).parse().ok()
        }
        Value::String(text) => {
            let text = text.trim();
            // Rust reads numbers that TOML does not, such as `.5`.
            let as_number = || text.parse::<f64>().ok().map(Value::from);
            text.parse().ok().or_else(as_number)
        }
        _ => None,
    }
}

/// Fills in the keys whose defaults depend on others, and checks the types.
pub(super) fn resolve(settings: &Settings, default_data: &Path) -> Result<Config> {
    let mut complete = derived_defaults(settings, default_data)?;
    complete.extend(settings.clone());

    let mut sections: BTreeMap<&str, Table> = BTreeMap::new();
    for (dotted, value) in &complete {
        let (section, key) = dotted.split_once('.').expect("known keys are dotted");
        sections
            .entry(section)
            .or_default()
            .insert(key.to_owned(), value.clone());
    }
    Table::try_from(sections)?
        .try_into()
        .map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
}

fn derived_defaults(settings: &Settings, default_data: &Path) -> Result<Settings> {
    let grid = settings
        .get("data.grid")
        .and_then(Value::as_integer)
        .unwrap_or(PLACEHOLDER_GRID);
    let recipe = settings.get("method.recipe").and_then(Value::as_str);
    let in_wavelets = settings
        .get("method.wavelets")
        .and_then(Value::as_bool)
        .unwrap_or(true);

    let data_path = if settings.contains_key("data.observation") {
        Path::new(".")
    } else {
        default_data
    };
    let levels = if recipe == Some("physics") {
        1
    } else {
        published_levels(grid)
    };
    // These are the papers' step counts, but not their Euler steps, whose error bars are too small
    // unless the steps are many.
    let (solver, steps) = match recipe {
        Some("physics") => ("lagged", 2),
        Some("diffusion") => ("heun", 1000),
        _ => ("heun", 100),
    };

    // There are just enough stages for the correctors.
    let blocks = settings.get("corrector.blocks").and_then(Value::as_array);
    let refinements = blocks.map_or(0, |blocks| blocks.len().saturating_sub(1)) as i64;

    let defaults = [
        ("physics.refinements", refinements.into()),
        ("data.grid", grid.into()),
        ("data.path", Value::try_from(data_path)?),
        ("data.cache", DEFAULT_CACHE.into()),
        (
            "model.multipliers",
            doubling_multipliers(levels, in_wavelets).into(),
        ),
        ("model.stem_width", 32.into()),
        ("model.stem_blocks", 4.into()),
        ("sample.solver", solver.into()),
        ("sample.steps", steps.into()),
    ];
    Ok(defaults.map(|(key, value)| (key.to_owned(), value)).into())
}

/// The paper's U-Net goes down to a bottleneck of about 8³, in at most four levels.
fn published_levels(grid: i64) -> u32 {
    let fits = |levels: &u32| grid % (1 << levels) == 0 && grid >> levels >= 8;
    (1..=4).rfind(fits).unwrap_or(1)
}

/// Widths double from level to level. Voxels take one more level to reach the same bottleneck.
fn doubling_multipliers(levels: u32, in_wavelets: bool) -> Vec<i64> {
    let mut multipliers: Vec<i64> = (0..levels).map(|level| 1 << level).collect();
    if !in_wavelets {
        multipliers.insert(0, 1);
    }
    multipliers
}
