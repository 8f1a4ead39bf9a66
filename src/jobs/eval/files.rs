//! Scores a file of a periodic box's samples against a truth, or against its own observation.

use anyhow::{Context, Result, ensure};

use super::predictive::PredictiveCheck;
use super::sample_stack::SampleStack;
use super::unseen::check_unseen_box;
use crate::compute::Compute;
use crate::cosmology::Cosmology;
use crate::datasets::FieldRules;
use crate::gravity::START_REDSHIFT;
use crate::grid::{BoxSize, Field, Grid, Lattice, is_start};
use crate::infer::stages::Observation;
use crate::io::arrays::ArrayFile;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Provenance, Role, read_field};
use crate::io::samples::{MEAN, OBSERVATION, STD, check_has_samples};
use crate::model::Coarsening;
use crate::report::{Evaluation, MiddlePlanes, middle_plane, middle_plane_of_field};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

/// A truth whose σ is this many times the samples' is taken for a field at another redshift.
const GREATEST_SIGMA_RATIO: f64 = 20.0;
/// Coarsening holds up to seven arrays of the finer grid at once.
const COARSENING_BYTES_PER_CELL: f64 = 28.0;

/// A stack of samples, and what to compare it with.
pub struct SampleFiles<'a> {
    pub samples: &'a FieldAddress,
    /// This may be on a finer grid than the samples, and is then coarsened as they were.
    pub truth: Option<&'a FieldAddress>,
    /// This takes the place of the observation that `sample` stores beside its samples.
    pub observation: Option<&'a FieldAddress>,
    pub stated_box: Option<BoxSize>,
    /// This takes the place of any cosmology that the samples or the observation record.
    pub cosmology: Option<Cosmology>,
    /// The side of a coarser grid than the samples' own, on which to compare them.
    pub grid: Option<usize>,
}

/// The true initial conditions.
struct Truth {
    as_stored: Field,
    on_samples_grid: Grid,
}

impl SampleFiles<'_> {
    /// Scores all the samples against the truth, if there is one, and evolves the first `evolved`
    /// of them forward.
    pub fn evaluate(
        &self,
        evolved: usize,
        compute: &Compute,
        progress: &dyn Progress,
    ) -> Result<Evaluation> {
        check_has_samples(self.samples)?;
        let samples = SampleStack::open(self.samples, self.box_rule(), self.grid, compute)?;
        samples.provenance().tell(self.samples, progress)?;
        let rules = samples.rules();
        let found = self.find_observation(&rules, evolved)?;
        let observed = found.as_ref().map(|(observation, _)| &observation.field);

        let mut true_plane = None;
        let mut scores = None;
        if let Some(address) = self.truth {
            let truth = self.read_truth(address, &samples, progress)?;
            check_unseen_box(self.samples, address, &truth.as_stored, observed, progress)?;
            scores = Some(samples.score(&truth.on_samples_grid)?);
            true_plane = Some(middle_plane(&truth.on_samples_grid)?);
        }

        let mut prediction = None;
        if let Some((observation, provenance)) = &found {
            provenance.tell(self.observation.unwrap_or(self.samples), progress)?;
            let check = PredictiveCheck {
                observation,
                observation_provenance: provenance,
                sample_provenance: &rules.target,
                side: rules.grid,
                stated_cosmology: self.cosmology,
                compute,
            };
            let count = evolved.min(samples.count());
            prediction = check.run(count, |index| samples.with_cosmology(index), progress)?;
        }

        let origin = samples.provenance().origin.as_deref();
        Ok(Evaluation {
            scores,
            before_coarsening: None,
            prediction,
            subject: self.subject(),
            origin: origin.unwrap_or("not recorded").into(),
            planes: MiddlePlanes {
                box_size: rules.box_size,
                observation: observed.map(middle_plane_of_field),
                truth: true_plane,
                sample: Some(middle_plane(&samples.read(0)?)?),
                posterior: samples.posterior_planes()?,
            },
        })
    }

    /// Reads only what a picture shows. A file that kept no samples still has their mean and σ.
    pub fn planes(&self, compute: &Compute, progress: &dyn Progress) -> Result<MiddlePlanes> {
        let has_samples = check_has_samples(self.samples).is_ok();
        let stored_mean = self.beside_samples(MEAN);
        let address = if has_samples {
            self.samples
        } else {
            &stored_mean
        };
        let stack = SampleStack::open(address, self.box_rule(), None, compute)?;
        stack.provenance().tell(self.samples, progress)?;
        let rules = stack.rules();
        check_is_sample(self.samples, &rules.target)?;

        let mut planes = MiddlePlanes {
            box_size: rules.box_size,
            observation: None,
            truth: None,
            sample: None,
            posterior: None,
        };
        if let Some((observation, _)) = self.find_observation(&rules, 0)? {
            planes.observation = Some(middle_plane_of_field(&observation.field));
        }
        if let Some(address) = self.truth {
            let truth = self.read_truth(address, &stack, progress)?;
            planes.truth = Some(middle_plane(&truth.on_samples_grid)?);
        }
        planes.posterior = if has_samples {
            stack.posterior_planes()?
        } else {
            stack.stored_planes()
        };
        // The mean of a single sample is that sample.
        if has_samples || planes.posterior.is_none() {
            planes.sample = Some(middle_plane(&stack.read(0)?)?);
        }
        Ok(planes)
    }

    fn subject(&self) -> String {
        let mut subject = self.samples.to_string();
        if let Some(truth) = self.truth {
            subject += &format!(" against {truth}");
        }
        if let Some(grid) = self.grid {
            subject += &format!(", on a grid of {grid}³");
        }
        subject
    }

    /// Any of the files may be the one that knows the box.
    fn box_rule(&self) -> BoxRule {
        let recorded = |address: Option<&FieldAddress>, role: Role| {
            let stack = FieldStack::open(address?, role.dataset(), BoxRule::default());
            Some(stack.ok()?.box_size)
        };
        BoxRule {
            stated: self.stated_box,
            fallback: recorded(self.truth, Role::Target)
                .or_else(|| recorded(self.observation, Role::Observation)),
        }
    }

    fn read_truth(
        &self,
        address: &FieldAddress,
        samples: &SampleStack,
        progress: &dyn Progress,
    ) -> Result<Truth> {
        let rules = samples.rules();
        let read = || {
            let own_side = self.stored_side(address, Role::Target, &rules)?;
            ensure!(
                own_side == rules.grid || !rules.grid.is_multiple_of(own_side),
                "{address}: the field's grid is {own_side}³, but {}³ is needed; `eval {} \
                 {own_side}` takes the samples to the truth's",
                rules.grid,
                Choice::Grid
            );
            let rules = on_finer_grid(&rules, own_side);
            rules.read(address, Role::Target, self.stated_box)
        };
        let (field, mut provenance) =
            read().with_context(|| format!("the truth does not suit {}", self.samples))?;
        provenance.tell(address, progress)?;

        provenance.scheme = provenance.scheme.or(rules.target.scheme);
        let coarsening =
            Coarsening::of_starts(&provenance, rules.box_size, field.grid(), rules.grid)
                .with_context(|| address.to_string())?;
        let mut coarse = field.clone();
        if coarsening.changes_the_grid() {
            let side = field.grid();
            let remedy = "give the truth on the samples' grid";
            check_cube(
                side,
                COARSENING_BYTES_PER_CELL,
                "coarsening the truth",
                remedy,
            )?;
            progress.note(&format!(
                "{address}: it is taken from {side}³ to the samples' {}³",
                rules.grid
            ));
            // The samples' device may have no room for the finer grid.
            let fine = Lattice::on_host(side, field.box_size()).grid(&field);
            coarse = coarsening.apply(&fine).to_field()?;
        }
        let truth = samples.lattice().grid(&coarse);
        check_same_redshift(&truth, &samples.read(0)?).with_context(|| address.to_string())?;
        Ok(Truth {
            as_stored: field,
            on_samples_grid: truth,
        })
    }

    /// The report can do without an observation, but the predictive check cannot.
    fn find_observation(
        &self,
        rules: &FieldRules,
        evolved: usize,
    ) -> Result<Option<(Observation, Provenance)>> {
        let found = self.read_observation(rules);
        if evolved == 0 && self.observation.is_none() {
            return Ok(found.ok());
        }
        found.map(Some).with_context(|| {
            format!(
                "the predictive check needs the observation, which {} can name",
                Choice::Obs
            )
        })
    }

    fn read_observation(&self, rules: &FieldRules) -> Result<(Observation, Provenance)> {
        let stored = self.beside_samples(OBSERVATION);
        let address = self.observation.unwrap_or(&stored);

        // The observation may be of any kind, so the rules are to expect just what it records.
        let (field, recorded) =
            read_field(address, Role::Observation, BoxRule::or(rules.box_size))?;
        let rules = FieldRules {
            observation: recorded,
            ..on_finer_grid(rules, field.grid())
        };
        drop(field);
        let (field, provenance) = rules.read(address, Role::Observation, self.stated_box)?;

        let cosmology = provenance.cosmology;
        Ok((
            Observation {
                field,
                mass_weighted: None,
                cosmology,
            },
            provenance,
        ))
    }

    /// Finds the side of a field's grid, without reading its values.
    fn stored_side(&self, address: &FieldAddress, role: Role, rules: &FieldRules) -> Result<usize> {
        let box_rule = BoxRule {
            stated: self.stated_box,
            fallback: Some(rules.box_size),
        };
        Ok(FieldStack::open(address, role.dataset(), box_rule)?.grid)
    }

    /// Gives the address of another dataset in the samples' file.
    fn beside_samples(&self, dataset: &str) -> FieldAddress {
        FieldAddress {
            path: self.samples.path.clone(),
            dataset: Some(dataset.into()),
            index: None,
        }
    }
}

/// Makes the rules take a field of this `side`, if that is a multiple of their own.
fn on_finer_grid(rules: &FieldRules, side: usize) -> FieldRules {
    let mut rules = rules.clone();
    if side.is_multiple_of(rules.grid) {
        rules.grid = side;
    }
    rules
}

/// Refuses to label a mean, a σ or a late field as a sample of the initial conditions.
fn check_is_sample(address: &FieldAddress, provenance: &Provenance) -> Result<()> {
    let dataset = address.dataset.as_deref().unwrap_or_default();
    ensure!(
        ![MEAN, STD, OBSERVATION].contains(&dataset.trim_matches('/')),
        "{address}: the picture is of the whole file; leave out the dataset's name"
    );
    let redshift = provenance.view(START_REDSHIFT).redshift;
    // A model may have been trained to give a later field than the start.
    let is_ours = ArrayFile::open(&address.path).is_ok_and(|file| file.shape(MEAN).is_some());
    ensure!(
        is_start(redshift) || is_ours,
        "{address}: this is a field at z = {redshift:.2}, not initial conditions; name the file \
         that `cosmoflow sample` wrote"
    );
    Ok(())
}

fn check_same_redshift(truth: &Grid, sample: &Grid) -> Result<()> {
    let ratio = (truth.variance()? / sample.variance()?).sqrt();
    // A sample of zeros gives no finite ratio, and is scored like any other.
    ensure!(
        ratio < GREATEST_SIGMA_RATIO || !ratio.is_finite(),
        "it varies {ratio:.0} times as much as the samples; is it the start (the initial \
         conditions), at the samples' redshift?"
    );
    Ok(())
}
