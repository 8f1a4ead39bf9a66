//! From a catalogue to a survey's grid.

use anyhow::{Context, Result, ensure};

use super::define::Definition;
use crate::datasets::survey::{Catalogue, write_observed};
use crate::io::Attribute;
use crate::io::atomic::Output;
use crate::observe::survey::{LeftOut, Observed, Survey};
use crate::runtime::progress::Progress;

/// With fewer for each galaxy, the randoms' own shot noise shows.
const ENOUGH_RANDOMS: usize = 10;
const MAX_EMPTY_SHARE: f64 = 0.1;

/// Returns the survey, and how many galaxies are on its grid.
pub fn grid_catalogue(
    galaxies: &Catalogue,
    randoms: Option<&Catalogue>,
    definition: &Definition,
    output: Output,
    progress: &dyn Progress,
) -> Result<(Survey, usize)> {
    let objects: Vec<_> = [galaxies].into_iter().chain(randoms).collect();
    let mut survey = definition.resolve(&objects, None, progress)?.survey;
    let assign = |catalogue: &Catalogue| {
        let (
            counts,
            used,
            LeftOut {
                redshift,
                footprint,
                outside_box,
            },
        ) = survey.assign(&catalogue.galaxies);
        let causes = [
            (redshift, "redshift range, which --z-range sets"),
            (footprint, "footprint"),
            (outside_box, "box"),
        ];
        for (count, place) in causes.into_iter().filter(|(count, _)| *count > 0) {
            progress.note(&format!(
                "{}: {count} rows are left out, as they lie outside the {place}",
                catalogue.path.display()
            ));
        }
        (counts, used)
    };
    let (counts, used) = assign(galaxies);
    let expected = match randoms.map(assign) {
        Some((expected, count)) => {
            if count < ENOUGH_RANDOMS * used {
                progress.note(&format!("warning: {count} randoms add their own noise to {used} galaxies; use {ENOUGH_RANDOMS} times as many, or none"));
            }
            expected
        }
        None => survey.expected_counts(),
    };
    // So that mocks of this survey have its density.
    survey.selection = survey
        .selection
        .scaled(used as f64 / survey.expected_galaxies());
    let observed = Observed::new(&survey, counts, expected)
        .with_context(|| galaxies.path.display().to_string())?;
    let (name, empty) = (
        galaxies.path.display(),
        observed.share_where(10.0, |ratio| ratio < 0.1),
    );
    ensure!(
        empty < MAX_EMPTY_SHARE,
        "{name}: {:.0}% of the survey has next to no galaxies, which would pass for a void; check that the randoms, \
         --footprint, --z-range and --nz are this catalogue's",
        100.0 * empty
    );
    if observed.share_where(100.0, |ratio| !(0.4..2.5).contains(&ratio)) > MAX_EMPTY_SHARE {
        progress.note(&format!(
            "warning: {name} is far denser in some regions than in others; if that is its selection, give --randoms"
        ));
    }
    let mut settings = vec![
        ("origin", Attribute::text("a galaxy catalogue")),
        ("catalogue", Attribute::text(galaxies.path.display())),
        ("galaxies", Attribute::Count(used as u64)),
        (
            "rows_left_out",
            Attribute::Count((galaxies.rows - used) as u64),
        ),
    ];
    settings.extend(randoms.map(|randoms| ("randoms", Attribute::text(randoms.path.display()))));
    write_observed(output, &observed, &settings, |_| Ok(()))?;
    Ok((survey, used))
}
