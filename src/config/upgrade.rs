//! Brings the config of a run that an earlier release stored up to date.

use toml::{Table, Value};

/// What version 1 did, in the keys that it lacked. Its recipe never reads `[physics]` or the stem's
/// keys.
const IMPLIED: &str = r#"
data = { noise = 0.0, tracer_density = 0.0, redshift_space = false }
method = { recipe = "flow", wavelets = true }
physics = { first_guess = "pullback", refinements = 2, force_steps = 2, cosmology = "unknown" }
model = { group_norm = true, stem_width = 32, stem_blocks = 4 }
train = { max_pairs = 0, crop = 0, margin = 0 }
"#;

pub(super) fn upgrade(mut stored: Table) -> Table {
    // A survey's run that names no refinements has none, whatever the default is.
    if let Some(Value::Table(survey)) = stored.get_mut("survey") {
        survey.entry("refinements").or_insert(0.into());
    }
    // Every version after the first writes a `[method]`.
    if stored.contains_key("method") {
        return stored;
    }

    let implied_sections: Table = IMPLIED.parse().expect("the text is TOML");
    for (name, implied) in implied_sections {
        let section = stored.entry(name).or_insert(Table::new().into());
        if let Value::Table(section) = section
            && let Value::Table(implied) = implied
        {
            section.extend(implied);
        }
    }

    // The paper's presets stored Euler, whose error bars are too small unless the steps are many.
    if let Some(sample) = stored.get_mut("sample")
        && let Some(solver) = sample.get_mut("solver")
        && solver.as_str() == Some("euler")
    {
        *solver = "heun".into();
    }
    stored
}
