//! Merges the defaults, a config with those that it extends, and `--set`, in that order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};
use toml::{Table, Value};

use super::{Config, ranges};

static PRESETS: Dir = include_dir!("$CARGO_MANIFEST_DIR/configs");
const DEFAULTS: [&str; 2] = ["paper/common.toml", "common.toml"];
const KEYS_WITHOUT_DEFAULT: [&str; 21] = [
    "data.grid",
    "data.mas",
    "data.target_mas",
    "data.types",
    "data.params",
    "data.path",
    "data.observation",
    "data.target",
    "data.cache",
    "model.multipliers",
    "train.max_steps",
    "train.micro_batch",
    "sample.solver",
    "sample.steps",
    "survey.network",
    "survey.fields",
    "survey.smoothing",
    "survey.split_by",
    "survey.inputs",
    "survey.levels",
    "survey.stop",
];
const PATH_KEYS: [&str; 3] = ["data.path", "data.cache", "data.params"];
/// Any text that is not a path or a pattern names a choice.
const PATTERN_KEYS: [&str; 2] = ["data.observation", "data.target"];
pub const DEFAULT_CACHE: &str = "data/grids";
const MAX_DEPTH: usize = 16;

/// Values by dotted key.
type Settings = BTreeMap<String, Value>;

/// The config, with its paths made absolute, and the name of its run.
pub fn load(given: &Path, overrides: &[String]) -> Result<(Config, String)> {
    let mut settings = Settings::new();
    for name in DEFAULTS {
        settings.extend(flatten(Source::Preset(name.into()).read()?));
    }
    let source = Source::find(given, None)?;
    source.apply(&mut settings, 0)?;
    for text in overrides {
        let set = |settings: &mut Settings| {
            let (key, value) = text.split_once('=').context("expected key=value")?;
            let (key, value) = (&*key.trim().to_lowercase(), value.trim());
            let parsed = value
                .parse()
                .ok()
                .filter(|parsed: &Value| parsed.is_str() || !PATH_KEYS.contains(&key));
            merge(
                settings,
                [(key.to_owned(), parsed.unwrap_or_else(|| value.into()))].into(),
                Path::new(""),
            )
        };
        set(&mut settings).with_context(|| format!("--set {text}"))?;
    }

    let stem = source
        .path()
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let finish = || {
        ensure!(settings.contains_key("data.grid"), "data.grid is not set");
        let mut config = resolve(&settings, &Path::new("data").join(&*stem))?;
        // A file's own data and grids are found from any working folder.
        for (key, path) in [
            ("data.path", &mut config.data.path),
            ("data.cache", &mut config.data.cache),
        ] {
            if !settings.contains_key(key)
                && path.starts_with("data")
                && source.folder().join(&path).exists()
            {
                *path = source.folder().join(&path);
            }
        }
        config.validate()?;
        config.data.path = std::path::absolute(&config.data.path)?;
        config.data.cache = std::path::absolute(&config.data.cache)?;
        config.data.params = config.data.params.map(std::path::absolute).transpose()?;
        Ok(config)
    };
    let is_paper = source
        .path()
        .parent()
        .is_some_and(|folder| folder.ends_with("paper"));
    Ok((
        finish().with_context(|| source.to_string())?,
        if is_paper {
            format!("paper-{stem}")
        } else {
            stem.to_string()
        },
    ))
}

enum Source {
    File(PathBuf),
    Preset(PathBuf),
}

impl Source {
    /// A name is looked for beside the config that gives it, or in the working folder, and then
    /// among the presets.
    fn find(name: &Path, parent: Option<&Self>) -> Result<Self> {
        let beside = parent
            .and_then(|parent| parent.path().parent())
            .unwrap_or(Path::new(""))
            .join(name);
        if !matches!(parent, Some(Self::Preset(_))) && beside.is_file() {
            return Ok(Self::File(beside));
        }
        let bare = name.strip_prefix("configs").unwrap_or(name);
        let first = if matches!(parent, Some(Self::Preset(_))) {
            &beside
        } else {
            bare
        };
        let preset = [first.to_owned(), bare.with_added_extension("toml")]
            .into_iter()
            .find(|path| PRESETS.get_file(path).is_some());
        preset.map(Self::Preset).with_context(|| {
            let names: Vec<_> = PRESETS
                .files()
                .map(|file| file.path().display().to_string())
                .filter(|name| name != "common.toml")
                .collect();
            format!(
                "{}: no such file or preset; the presets are {}, and paper/<name>",
                beside.display(),
                names.join(", ")
            )
        })
    }

    fn path(&self) -> &Path {
        let (Self::File(path) | Self::Preset(path)) = self;
        path
    }

    /// Where its paths start from.
    fn folder(&self) -> &Path {
        match self {
            Self::File(path) => path.parent().unwrap_or(Path::new("")),
            Self::Preset(_) => Path::new(""),
        }
    }

    fn read(&self) -> Result<Table> {
        let text = match self {
            Self::File(path) => {
                std::fs::read_to_string(path).context("cannot read it as UTF-8 text")?
            }
            Self::Preset(path) => PRESETS
                .get_file(path)
                .and_then(|file| file.contents_utf8())
                .context("no such preset")?
                .to_owned(),
        };
        let is_stored =
            self.path().ends_with("config.toml") && self.path().with_file_name("run.json").exists();
        Ok(if is_stored {
            super::upgrade::upgrade(text.parse()?)
        } else {
            text.parse()?
        })
    }

    fn apply(&self, settings: &mut Settings, depth: usize) -> Result<()> {
        let in_this = || self.to_string();
        ensure!(
            depth < MAX_DEPTH,
            "{self}: `extends` goes round in a circle"
        );
        let mut table = self.read().with_context(in_this)?;
        let parents = match table.remove("extends") {
            Some(Value::Array(names)) => names,
            other => other.into_iter().collect(),
        };
        for name in parents {
            let name = name
                .as_str()
                .context("`extends` takes a file name, or a list of them");
            name.and_then(|name| Self::find(Path::new(name), Some(self)))
                .with_context(in_this)?
                .apply(settings, depth + 1)?;
        }
        let (folder, layer) = (self.folder(), flatten(table));
        // Patterns with no data.path start from this file's folder, like any other path in it.
        if layer.contains_key("data.observation") && !settings.contains_key("data.path") {
            merge(
                settings,
                [("data.path".to_owned(), ".".into())].into(),
                folder,
            )?;
        }
        merge(settings, layer, folder).with_context(in_this)
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path().display().fmt(f)
    }
}

/// Keys may have any case.
pub(super) fn flatten(table: Table) -> Settings {
    let entries = |(section, value): (String, Value)| match value {
        Value::Table(keys) => keys
            .into_iter()
            .map(|(key, value)| (format!("{section}.{key}"), value))
            .collect(),
        value => vec![(section, value)],
    };
    table
        .into_iter()
        .flat_map(entries)
        .map(|(key, value)| (key.to_lowercase(), value))
        .collect()
}

/// Checks each key and type as it arrives, so that an error names the layer at fault.
fn merge(settings: &mut Settings, layer: Settings, folder: &Path) -> Result<()> {
    for (key, mut value) in layer {
        if !settings.contains_key(&key) && !KEYS_WITHOUT_DEFAULT.contains(&key.as_str()) {
            let leaf = |key: &str| key.rsplit('.').next().unwrap_or_default().to_lowercase();
            let closeness = |known: &&str| {
                (1e3 * (2.0 * strsim::jaro(&leaf(known), &leaf(&key)) + strsim::jaro(known, &key)))
                    as u32
            };
            let nearest = settings
                .keys()
                .map(String::as_str)
                .chain(KEYS_WITHOUT_DEFAULT)
                .max_by_key(closeness);
            bail!(
                "unknown key `{key}`; the nearest valid one is `{}`",
                nearest.unwrap_or_default()
            );
        }
        if let (true, Some(path)) = (PATH_KEYS.contains(&key.as_str()), value.as_str()) {
            value = Value::try_from(at_home(path).unwrap_or_else(|| folder.join(path)))?;
        } else if PATTERN_KEYS.contains(&key.as_str()) {
            value = value
                .as_str()
                .and_then(at_home)
                .map(Value::try_from)
                .transpose()?
                .unwrap_or(value);
        } else if let Some(choice) = value.as_str() {
            value = choice.to_lowercase().into();
        }
        let mut attempt = |value| {
            settings.insert(key.clone(), value);
            resolve(settings, folder)
        };
        if let Err(error) = attempt(value.clone())
            && respelled(&key, &value).is_none_or(|value| attempt(value).is_err())
        {
            ranges::check(&key, &value)?;
            return Err(error.context(format!("bad value for {key}")));
        }
    }
    Ok(())
}

fn at_home(path: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(path.strip_prefix("~/")?))
}

/// What a value of the wrong type can only mean: `1e3` for 1000, `"32"` for 32, or `[0, 1]` for "0,1".
fn respelled(key: &str, value: &Value) -> Option<Value> {
    match value {
        _ if key == "data.types" => Some(value.to_string().trim_matches(['[', ']']).into()),
        _ if key == "survey.fields" => {
            let text = value.to_string().to_lowercase();
            Some(
                text.split(|c: char| !c.is_alphanumeric())
                    .filter(|word| !word.is_empty())
                    .collect::<Vec<_>>()
                    .into(),
            )
        }
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            Some((*number as i64).into())
        }
        Value::String(text) if key == "model.multipliers" => {
            format!("[{}]", text.trim_matches(['[', ']'])).parse().ok()
        }
        Value::String(text) => text
            .trim()
            .parse()
            .ok()
            .or_else(|| text.trim().parse::<f64>().ok().map(Value::from)),
        _ => None,
    }
}

/// Fills in the keys whose defaults depend on others, and checks the types.
fn resolve(settings: &Settings, default_data: &Path) -> Result<Config> {
    let grid = settings
        .get("data.grid")
        .and_then(Value::as_integer)
        .unwrap_or(32);
    // The paper's widths double down to a bottleneck of about 8³, which takes voxels one more level.
    let levels = (1..=4)
        .rfind(|levels| grid % (1 << levels) == 0 && grid >> levels >= 8)
        .unwrap_or(1);
    let recipe = settings.get("method.recipe").and_then(Value::as_str);
    let is_physics = recipe == Some("physics");
    // The papers' step counts, but not their Euler steps, whose error bars are too small unless they are many.
    let (solver, steps) = match recipe {
        Some("physics") => ("lagged", 2),
        Some("diffusion") => ("heun", 1000),
        _ => ("heun", 100),
    };
    let in_voxels = settings.get("method.wavelets").and_then(Value::as_bool) == Some(false);
    let doubling = (0..if is_physics { 1 } else { levels }).map(|level| 1_i64 << level);
    let multipliers: Vec<i64> = in_voxels.then_some(1).into_iter().chain(doubling).collect();
    let derived = [
        ("data.grid", grid.into()),
        (
            "data.path",
            Value::try_from(if settings.contains_key("data.observation") {
                Path::new(".")
            } else {
                default_data
            })?,
        ),
        ("data.cache", DEFAULT_CACHE.into()),
        ("model.multipliers", multipliers.into()),
        ("sample.solver", solver.into()),
        ("sample.steps", steps.into()),
    ];
    let mut sections: BTreeMap<&str, Table> = BTreeMap::new();
    for (key, value) in derived.into_iter().chain(
        settings
            .iter()
            .map(|(key, value)| (key.as_str(), value.clone())),
    ) {
        let (section, key) = key.split_once('.').expect("known keys are dotted");
        sections
            .entry(section)
            .or_default()
            .insert(key.to_owned(), value);
    }
    Table::try_from(sections)?
        .try_into()
        .map_err(|error: toml::de::Error| anyhow::anyhow!("{}", error.message()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ode::Solver;

    #[test]
    fn the_presets_load_and_have_the_published_sizes() {
        for (grid, millions) in [(32, 2.4), (64, 9.8), (128, 39.4)] {
            let preset = |name: String| load(Path::new(&name), &[]).unwrap();
            for suite in ["lh", "bsq", "fnl"] {
                let ((ours, _), (paper, run)) = (
                    preset(format!("{suite}{grid}.toml")),
                    preset(format!("paper/{suite}{grid}")),
                );
                assert_eq!(
                    (ours.data.grid, paper.sample.solver, run),
                    (grid, Solver::Heun, format!("paper-{suite}{grid}"))
                );
                assert!(
                    ours.data.path.ends_with(format!("data/{suite}{grid}"))
                        && ours.data == paper.data
                );
            }
            let count = preset(format!("paper/lh{grid}"))
                .0
                .network()
                .parameter_count();
            assert!(
                (count as f64 / 1e6 - millions).abs() < 0.06,
                "{count} parameters at {grid}³"
            );
        }
    }

    #[test]
    fn a_choice_may_have_any_case_and_the_sampler_follows_the_recipe() {
        let settings = [
            "method.recipe=Diffusion",
            "data.observation=Z0_{id}.npy",
            "data.target=IC_{id}.npy",
        ];
        let (config, _) = load(Path::new("lh32"), &settings.map(String::from)).unwrap();
        assert_eq!(
            (config.sample.solver, config.sample.steps),
            (Solver::Heun, 1000)
        );
        assert_eq!(config.data.observation.as_deref(), Some("Z0_{id}.npy"));
    }
}
