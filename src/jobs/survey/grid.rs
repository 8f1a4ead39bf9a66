//! Puts a galaxy catalogue on a survey's grid, and writes it.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;

use super::define::{Catalogues, SurveyDefinition};
use crate::datasets::survey::{Catalogue, write_observed};
use crate::io::Attribute;
use crate::io::atomic::Output;
use crate::observe::survey::{Galaxy, GalaxyCounts, Observed, Source, Survey};
use crate::runtime::choice::Choice;
use crate::runtime::progress::Progress;

/// With fewer randoms than this for each galaxy, their own shot noise shows.
const ENOUGH_RANDOMS: usize = 10;
/// No more than this share of the galaxies may repeat another.
const MAX_REPEATED_SHARE: f64 = 0.02;
/// No more than this share of a survey may be empty, or unevenly filled.
const MAX_ODD_SHARE: f64 = 0.1;
/// A region is empty if it holds less than this share of the galaxies that it expects.
const EMPTY_RATIO: f64 = 0.1;
const LEAST_EXPECTED_TO_BE_EMPTY: f64 = 10.0;
/// A region is evenly filled if it holds this multiple of the galaxies that it expects.
const EVEN_RATIOS: Range<f64> = 0.4..2.5;
const LEAST_EXPECTED_TO_BE_UNEVEN: f64 = 100.0;

/// What [`grid_catalogue`] has written.
pub struct GriddedCatalogue {
    pub survey: Survey,
    /// The number of galaxies on the grid.
    pub galaxies: usize,
    /// The number of the catalogue's rows that are not.
    pub rows_left_out: usize,
}

/// Writes the galaxies' counts, the counts expected without clustering, and the mask.
pub fn grid_catalogue(
    catalogues: &Catalogues,
    definition: &SurveyDefinition,
    output: Output,
    progress: &dyn Progress,
) -> Result<GriddedCatalogue> {
    let path = &catalogues.galaxies.path;
    check_repeats(&catalogues.galaxies)?;
    let survey = definition.resolve(Some(catalogues), None, progress)?.survey;
    let (observed, used) = observe_catalogue(survey, catalogues, progress)?;
    check_evenness(&observed, path, progress)?;
    describe_selection(&observed, progress);

    let rows_left_out = catalogues.galaxies.rows - used;
    let mut settings = vec![
        ("origin", Attribute::text("a galaxy catalogue")),
        ("catalogue", Attribute::text(path.display())),
        ("galaxies", Attribute::Count(used as u64)),
        ("rows_left_out", Attribute::Count(rows_left_out as u64)),
    ];
    if let Some(randoms) = &catalogues.randoms {
        settings.push(("randoms", Attribute::text(randoms.path.display())));
    }
    write_observed(output, &observed, &settings, |_| Ok(()))?;

    Ok(GriddedCatalogue {
        survey: observed.survey,
        galaxies: used,
        rows_left_out,
    })
}

/// Puts a catalogue on a survey's grid, and counts the galaxies that lie there.
pub(super) fn observe_catalogue(
    mut survey: Survey,
    catalogues: &Catalogues,
    progress: &dyn Progress,
) -> Result<(Observed, usize)> {
    let catalogue = &catalogues.galaxies;
    let galaxies = assign(&survey, catalogue, progress);
    let expected = match &catalogues.randoms {
        Some(randoms) => assign_randoms(&survey, randoms, galaxies.used, progress),
        None => survey.expected_counts(),
    };

    // This gives mocks of the survey its density.
    let scale = galaxies.used as f64 / survey.expected_galaxies();
    survey.selection = survey.selection.scaled(|_| scale);

    let mut observed = Observed::new(&survey, galaxies.counts, expected)
        .with_context(|| catalogue.path.display().to_string())?;
    observed.measure_shot_noise(&catalogue.galaxies)?;
    Ok((observed, galaxies.used))
}

fn describe_selection(observed: &Observed, progress: &dyn Progress) {
    let source = observed.survey.selection.source;
    let mut note = format!("the selection is {source}");
    if matches!(source, Source::Counts | Source::Randoms) {
        note +=
            ", so the mean density at each distance is unknown, and the error bars allow for that";
    }
    if source == Source::Magnitudes {
        note += ", so redshifts must be as complete far away as nearby";
    }
    progress.note(&note);
}

/// Assigns a catalogue to the grid, and says why any of its rows are left out.
fn assign(survey: &Survey, catalogue: &Catalogue, progress: &dyn Progress) -> GalaxyCounts {
    let report = |count: usize, limit: &str| {
        if count > 0 {
            progress.note(&format!(
                "{}: {count} rows are left out, as they lie outside the {limit}",
                catalogue.path.display()
            ));
        }
    };
    let assigned = survey.assign(&catalogue.galaxies);
    let redshift_range = format!("redshift range, which {} sets", Choice::ZRange);
    report(assigned.left_out.redshift, &redshift_range);
    report(assigned.left_out.footprint, "footprint");
    report(assigned.left_out.outside_box, "box");
    assigned
}

/// Returns the randoms' counts, with a warning if they are few beside this many `galaxies`.
fn assign_randoms(
    survey: &Survey,
    randoms: &Catalogue,
    galaxies: usize,
    progress: &dyn Progress,
) -> Vec<f32> {
    let assigned = assign(survey, randoms, progress);
    if assigned.used < ENOUGH_RANDOMS * galaxies {
        progress.note(&format!(
            "warning: {} randoms add their own noise to {galaxies} galaxies; \
             use {ENOUGH_RANDOMS} times as many, or none",
            assigned.used
        ));
    }
    assigned.counts
}

/// Refuses a catalogue that lists many of its galaxies twice, which would pass for clustering.
fn check_repeats(catalogue: &Catalogue) -> Result<()> {
    let identity = |(row, galaxy): (usize, &Galaxy)| {
        let magnitude = catalogue.magnitudes.as_ref().map_or(0.0, |all| all[row]);
        [galaxy.ra, galaxy.dec, galaxy.redshift, magnitude].map(f32::to_bits)
    };
    let rows = catalogue.galaxies.par_iter().enumerate();
    let mut identities: Vec<[u32; 4]> = rows.map(identity).collect();
    identities.par_sort_unstable();

    let repeats = identities
        .windows(2)
        .filter(|pair| pair[0] == pair[1])
        .count();
    ensure!(
        repeats as f64 <= MAX_REPEATED_SHARE * identities.len() as f64,
        "{}: {repeats} of its {} galaxies have the very position and redshift of another, which \
         would pass for clustering; remove the repeats, or if they are members of groups, give \
         each group one row with their number as its weight",
        catalogue.path.display(),
        identities.len()
    );
    Ok(())
}

/// Refuses a survey with empty regions, and warns of one that is unevenly filled.
fn check_evenness(observed: &Observed, path: &Path, progress: &dyn Progress) -> Result<()> {
    let census = observed.census();
    let empty = census.share_where(LEAST_EXPECTED_TO_BE_EMPTY, |ratio| ratio < EMPTY_RATIO);
    ensure!(
        empty < MAX_ODD_SHARE,
        "{}: {:.0}% of the survey has next to no galaxies, which would pass for a void; \
         check that the randoms, {}, {} and {} are this catalogue's",
        path.display(),
        100.0 * empty,
        Choice::Footprint,
        Choice::ZRange,
        Choice::Nz
    );

    let is_uneven = |ratio| !EVEN_RATIOS.contains(&ratio);
    if census.share_where(LEAST_EXPECTED_TO_BE_UNEVEN, is_uneven) > MAX_ODD_SHARE {
        progress.note(&format!(
            "warning: {} is far denser in some regions than in others; \
             if that is its selection, give {}",
            path.display(),
            Choice::Randoms
        ));
    }
    Ok(())
}
