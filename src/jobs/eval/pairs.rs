//! Scores a model of periodic boxes on its held-out pairs.

use anyhow::{Context, Result, ensure};

use super::predictive::{PredictiveCheck, Sample, check_is_of_matter};
use super::unseen::unseen_pairs;
use super::{Scope, with_advice_on_data};
use crate::datasets::Pair;
use crate::gravity::Resolution;
use crate::grid::{DeviceNoise, Grid};
use crate::infer::stages::Observation;
use crate::io::fields::Provenance;
use crate::model::{Coarsening, Model};
use crate::report::{
    Evaluation, MiddlePlanes, PosteriorPlanes, middle_plane, middle_plane_of_field,
};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::score::{PairScorer, PairScores, Scores};

/// Draws the model's samples for each pair in `scope`, and scores them where they are drawn.
pub fn evaluate_pairs(model: &Model, scope: Scope, progress: &dyn Progress) -> Result<Evaluation> {
    let run = model.run();
    let data = run.pairs()?;
    let split = scope.split.name();
    let coarsening = coarsening_of_pairs(model, scope.grid, progress)?;
    check_room_to_evolve(model, coarsening.side(), scope.evolved)?;
    let pairs = unseen_pairs(run, scope, progress)?;
    let (first_pair, other_pairs) = pairs
        .split_first()
        .with_context(|| format!("the run has no {split} pairs"))?;

    let sampling = model.sampling();
    let passes = sampling.passes(pairs.len() * sampling.samples);
    progress.begin(&format!("sampling the {split} split"), 0, passes);
    let first = score_pair(model, first_pair, scope, coarsening, progress)?;

    let mut scores = vec![first.scores];
    let mut fine_scores = Vec::from_iter(first.fine_scores);
    let without_evolving = Scope {
        evolved: 0,
        ..scope
    };
    for pair in other_pairs {
        let scored = score_pair(model, pair, without_evolving, coarsening, progress)?;
        scores.push(scored.scores);
        fine_scores.extend(scored.fine_scores);
    }

    let rules = &data.summary.rules;
    let check = PredictiveCheck {
        observation: &first.observation,
        observation_provenance: &rules.observation,
        sample_provenance: &Provenance {
            inferred_omega_m: first.inferred_omega_m,
            ..rules.target.clone()
        },
        side: coarsening.side(),
        stated_cosmology: None,
        compute: model.compute(),
    };
    let kept = first.samples_to_evolve;
    let prediction = check.run(kept.len(), |index| Ok(kept[index].clone()), progress)?;

    let mut subject = format!(
        "the {split} split of {}, with {}",
        run.folder.display(),
        sampling.describe()
    );
    if let Some(grid) = scope.grid {
        subject += &format!(", on a grid of {grid}³");
    }
    Ok(Evaluation {
        scores: Some(Scores::of(&scores)),
        before_coarsening: (!fine_scores.is_empty()).then(|| Scores::of(&fine_scores)),
        prediction,
        subject,
        origin: run.origin().into(),
        planes: first.planes,
    })
}

/// Prepares to take a run's held-out boxes to a coarser `grid`. Small boxes get the cells that the
/// full box has on that grid.
fn coarsening_of_pairs(
    model: &Model,
    grid: Option<usize>,
    progress: &dyn Progress,
) -> Result<Coarsening> {
    let rules = &model.run().pairs()?.summary.rules;
    let (Some(grid), Some(full_grid)) = (grid, rules.full_grid) else {
        let coarsening = model.coarsening(rules.grid, rules.box_size, grid);
        return coarsening.context(Choice::Grid);
    };

    let small_boxes = format!(
        "the run's boxes are {}³ cells of the full box's {full_grid}³",
        rules.grid
    );
    let scaled = grid * rules.grid;
    ensure!(
        scaled.is_multiple_of(full_grid),
        "{small_boxes}, and hold no whole number of the cells of {grid}³; choose a {} that divides \
         {full_grid}",
        Choice::Grid
    );
    let side = scaled / full_grid;
    let scaling = format!("{small_boxes}, so {grid}³ in the full box is {side}³ in these boxes");
    let coarsening = model.coarsening(rules.grid, rules.box_size, Some(side));
    let coarsening = coarsening.with_context(|| scaling.clone())?;
    progress.note(&scaling);
    Ok(coarsening)
}

/// Refuses at the start a predictive check that would fail only after all the sampling.
fn check_room_to_evolve(model: &Model, side: usize, count: usize) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let rules = &model.run().pairs()?.summary.rules;
    check_is_of_matter(rules.observation.is_of_tracers() || model.tracer_bias().is_some())?;
    Resolution::quick(side, rules.box_size).context(Choice::Predictive)?;
    let scheme = rules.observation.view(0.0).scheme;
    Coarsening::new(scheme, rules.grid, side).context(Choice::Predictive)?;

    let bytes_per_cell = (count * size_of::<f32>()) as f64;
    let remedy = format!("lower {}", Choice::Predictive);
    check_cube(side, bytes_per_cell, "keeping samples to evolve", &remedy)
}

/// One pair's scores, with what the report and the predictive check need of it.
struct ScoredPair {
    scores: PairScores,
    /// These are on the observation's grid, if the others are on a coarser one.
    fine_scores: Option<PairScores>,
    observation: Observation,
    planes: MiddlePlanes,
    samples_to_evolve: Vec<Sample>,
    inferred_omega_m: Option<f64>,
}

fn score_pair(
    model: &Model,
    pair: &Pair,
    scope: Scope,
    coarsening: Coarsening,
    progress: &dyn Progress,
) -> Result<ScoredPair> {
    let summary = &model.run().pairs()?.summary;
    let (observation, truth) = summary
        .read_pair(pair)
        .with_context(|| format!("cannot read the {} split", scope.split.name()))
        .map_err(with_advice_on_data)?;
    let posterior = model.condition_box(&model.held_out(&observation))?;

    let fine_truth = posterior.lattice().grid(&truth);
    let truth = coarsening.apply(&fine_truth);
    let mut scorer = PairScorer::new(&truth)?;
    let mut fine_scorer = None;
    if coarsening.changes_the_grid() {
        fine_scorer = Some(PairScorer::new(&fine_truth)?);
    }

    let stream = model.stream_for_scoring(pair.id);
    let mut sample_plane = None;
    let mut samples_to_evolve = Vec::new();
    let take = |number: usize, components: Vec<Grid>| {
        if let Some(fine_scorer) = &mut fine_scorer {
            fine_scorer.add(&components[0])?;
        }
        let sample = coarsening.apply(&components[0]);
        if number == 0 {
            sample_plane = Some(middle_plane(&sample)?);
        }
        if number < scope.evolved {
            samples_to_evolve.push(Sample {
                start: sample.clone(),
                cosmology: posterior.cosmology(stream, number)?,
            });
        }
        scorer.add(&sample)
    };
    let numbers: Vec<usize> = (0..model.sampling().samples).collect();
    posterior.draw(&DeviceNoise, stream, &numbers, progress, take)?;

    let planes = MiddlePlanes {
        box_size: observation.field.box_size(),
        observation: Some(middle_plane_of_field(&observation.field)),
        truth: Some(middle_plane(&truth)?),
        sample: sample_plane,
        posterior: PosteriorPlanes::of(scorer.ensemble())?,
    };
    Ok(ScoredPair {
        inferred_omega_m: posterior.inferred_omega_m(),
        scores: scorer.finish()?,
        fine_scores: fine_scorer.map(PairScorer::finish).transpose()?,
        observation,
        planes,
        samples_to_evolve,
    })
}
