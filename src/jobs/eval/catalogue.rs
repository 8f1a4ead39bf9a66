//! Checks a real catalogue against the mocks that a model was trained on.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::datasets::survey::{MockEntry, Mocks, SurveyFile};
use crate::infer::clustering::Clustering;
use crate::observe::survey::Observed;
use crate::report::CatalogueCheck;
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::score::survey::against_mocks::{LEAST_MOCKS, Likeness, Statistic};

/// More mocks than this would take longer, and barely change a verdict.
const MOST_MOCKS: usize = 100;
const BYTES_PER_CELL: f64 = 90.0;

/// Compares the galaxies in a survey's `file` with those of the `mocks`, which lie in `folder`.
pub fn check_catalogue(
    file: &SurveyFile,
    mocks: &Mocks,
    folder: &Path,
    progress: &dyn Progress,
) -> Result<CatalogueCheck> {
    let name = file.path.display();
    let frame = file.frame;
    let mocks_box = mocks.frame.box_size;
    ensure!(
        frame.grid >= mocks.frame.grid
            && mocks_box.has_cells_of(mocks.frame.grid, frame.box_size, frame.grid),
        "{name}: its box is {} on {}³ cells, and the mocks' is {} on {}³; grid the catalogue again \
         with `survey grid {} MOCK`, where MOCK is one of the mocks",
        frame.box_size,
        frame.grid,
        mocks_box,
        mocks.frame.grid,
        Choice::Like
    );
    let work = "comparing a survey with its mocks";
    check_cube(frame.grid, BYTES_PER_CELL, work, "use a coarser grid")?;

    // A mock that stands in for the catalogue is not compared with itself.
    let own_checksum = MockEntry::of(file)?.checksum;
    let all = mocks
        .train
        .iter()
        .chain(&mocks.validation)
        .chain(&mocks.test);
    let others = all.filter(|entry| entry.checksum != own_checksum);
    let entries: Vec<&MockEntry> = others.take(MOST_MOCKS).collect();
    ensure!(
        entries.len() >= LEAST_MOCKS,
        "{name}: there are {} other mocks to compare it with, but at least {LEAST_MOCKS} are \
         needed",
        entries.len()
    );

    let read_mock = |entry: &MockEntry| {
        let (observed, _) = entry.read(folder, &[]).with_context(|| {
            format!(
                "cannot read a mock; if they have moved, give {}",
                Choice::Data
            )
        })?;
        anyhow::Ok(observed)
    };
    let mut catalogue = file.observed()?;
    if frame.grid > mocks.frame.grid {
        progress.note("the mocks are of a cone of this survey, so only that cone is compared");
        let cone = read_mock(entries[0])?.survey.footprint;
        catalogue = catalogue
            .within(&cone)
            .with_context(|| format!("{name}: it does not reach the mocks' cone"))?;
    }
    let of_catalogue = statistics_of(&catalogue)?;
    drop(catalogue);

    progress.begin("comparing the catalogue with its mocks", 0, entries.len());
    let mut of_mocks = Vec::new();
    for entry in entries {
        of_mocks.push(statistics_of(&read_mock(entry)?)?);
        progress.advance(1);
    }
    Ok(CatalogueCheck {
        subject: format!("{name} against the mocks in {}", folder.display()),
        origin: mocks.origin.clone(),
        likeness: Likeness::of(&of_catalogue, &of_mocks),
        prediction: None,
    })
}

fn statistics_of(observed: &Observed) -> Result<Vec<Statistic>> {
    let bias = Clustering::measure(observed)?.bias;
    let mut statistics = vec![Statistic::linear("bias, from the clustering", bias)];
    statistics.extend(Statistic::all_of(observed)?);
    Ok(statistics)
}
