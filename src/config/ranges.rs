//! The values that each number in a config can take.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use anyhow::{Result, ensure};
use toml::Value;

use super::MAX_REFINEMENTS;

/// Each row holds a key, its lowest value and its upper bound.
const RANGES: [(&str, f64, Bound<f64>); 43] = [
    ("data.grid", 8.0, Included(1024.0)),
    ("data.full_grid", 8.0, Included(1024.0)),
    ("data.redshift", 0.0, Excluded(9.0)),
    ("data.validation", 0.0, Excluded(1.0)),
    ("data.test", 0.0, Excluded(1.0)),
    ("data.validation + data.test", 0.0, Excluded(1.0)),
    ("data.memory_gb", 0.0, Included(1e6)),
    ("physics.refinements", 0.0, Included(MAX_REFINEMENTS as f64)),
    ("physics.force_steps", 1.0, Included(32.0)),
    ("corrector.blocks", 0.0, Included(32.0)),
    ("corrector.width", 4.0, Included(256.0)),
    ("corrector.max_steps", 1.0, Unbounded),
    ("corrector.crop", 0.0, Unbounded),
    ("corrector.margin", 0.0, Unbounded),
    ("model.width", 8.0, Included(256.0)),
    ("model.multipliers", 1.0, Included(128.0)),
    ("the length of model.multipliers", 1.0, Included(6.0)),
    ("model.width × model.multipliers", 8.0, Included(1024.0)),
    ("model.blocks", 1.0, Included(8.0)),
    ("model.stem_width", 4.0, Included(256.0)),
    ("model.stem_blocks", 0.0, Included(32.0)),
    ("train.epochs", 0.0, Included(1e7)),
    ("train.max_steps", 1.0, Unbounded),
    ("train.max_pairs", 0.0, Unbounded),
    ("train.batch", 1.0, Included(4096.0)),
    ("train.micro_batch", 1.0, Included(4096.0)),
    ("train.crop", 0.0, Unbounded),
    ("train.margin", 0.0, Unbounded),
    ("train.learning_rate", 1e-12, Included(1.0)),
    ("train.patience", 0.0, Unbounded),
    ("train.warmup_steps", 0.0, Unbounded),
    ("train.weight_decay", 0.0, Included(1.0)),
    ("train.max_norm", 1e-12, Unbounded),
    ("train.ema", 0.0, Excluded(1.0)),
    ("train.dropout", 0.0, Excluded(1.0)),
    ("train.spectrum_weight", 0.0, Included(1e3)),
    ("train.seed", 0.0, Unbounded),
    ("train.checkpoint_seconds", 0.0, Included(86_400.0)),
    ("survey.smoothing", 1.0, Included(15.0)),
    ("survey.refinements", 0.0, Included(MAX_REFINEMENTS as f64)),
    ("survey.levels", 0.0, Included(10.0)),
    ("sample.steps", 0.0, Included(1e5)),
    ("sample.samples", 1.0, Included(1e5)),
];

/// Checks a number, or each number in a list. Other values pass, and so do keys with no range.
pub(super) fn check(key: &str, value: &Value) -> Result<()> {
    let number = match value {
        Value::Array(items) => return items.iter().try_for_each(|item| check(key, item)),
        Value::Integer(integer) => *integer as f64,
        Value::Float(float) => *float,
        _ => return Ok(()),
    };
    let Some(&(_, low, high)) = RANGES.iter().find(|(known, ..)| *known == key) else {
        return Ok(());
    };
    ensure!(
        (Included(low), high).contains(&number),
        "{key} is {value}, but must be {}",
        in_words(low, high)
    );
    Ok(())
}

fn in_words(low: f64, high: Bound<f64>) -> String {
    let low = if low.fract() == 0.0 {
        low.to_string()
    } else {
        format!("{low:e}")
    };
    match high {
        Included(high) => format!("from {low} to {high}"),
        Excluded(high) => format!("at least {low} and below {high}"),
        Unbounded => format!("at least {low}"),
    }
}
