//! What a model makes of one observation: a Gaussian posterior, and the flow that corrects it.

use std::cell::RefCell;
use std::collections::VecDeque;

use anyhow::{Context, Result, bail, ensure};

use super::footprint::SamplingPlan;
use super::{BoxObservation, Model, TrainedNetwork};
use crate::baselines::pix2pix::Baseline;
use crate::compute::on_workers;
use crate::cosmology::{Cosmology, CosmologyPosterior, Parameters};
use crate::flow::{Flow, FlowSettings, Sources};
use crate::grid::{DeviceNoise, Grid, Lattice, Noise};
use crate::infer::likeness::check_periodic;
use crate::infer::stages::Query;
use crate::infer::wiener::{
    FlowDraw, LinearModel, NetworkPosterior, WienerPosterior, floored, lattice_of,
};
use crate::infer::{Conditioned, Encoding};
use crate::kernels::{keep_freed_memory, release_huge_blocks};
use crate::observe::survey::Observed;
use crate::run::Fit;
use crate::runtime::memory::MemoryUse;
use crate::runtime::progress::{Progress, Silent};
use crate::runtime::random::Stream;

/// A model's answer to one observation, from which samples are drawn.
///
/// Its fields are on the device, with a grid for each component: one for a box, and for a survey
/// those of each quantity in order.
pub struct Posterior<'a> {
    model: &'a Model,
    lattice: Lattice,
    basis: Basis,
    /// There is none without a flow's network, and then x₁ is x₀.
    flow: Option<Flow<'a>>,
    shared: Parameters,
}

/// All of a posterior but its flow.
enum Basis {
    Box(Box<dyn Conditioned>),
    /// This is a survey's Gaussian posterior alone.
    Wiener(Box<WienerPosterior>),
    Survey(Box<NetworkPosterior>),
    /// The baseline gives one estimate and no samples. It may have been shown a Wiener filter.
    Pix2Pix {
        estimate: Vec<Grid>,
        wiener: Option<Box<WienerPosterior>>,
    },
}

impl Basis {
    fn wiener(&self) -> Option<&WienerPosterior> {
        match self {
            Self::Box(_) => None,
            Self::Wiener(wiener) => Some(wiener),
            Self::Survey(network) => Some(network.gaussian()),
            Self::Pix2Pix { wiener, .. } => wiener.as_deref(),
        }
    }
}

impl Model {
    pub(super) fn encoding(&self) -> Result<&Encoding> {
        match &self.fit {
            Fit::Boxes(encoding) => Ok(encoding),
            Fit::Surveys(_) => bail!("this is a survey's model, which takes only surveys"),
        }
    }

    /// Brings a periodic box's observation to the device, and works out all that its samples share.
    ///
    /// A field of another kind than the model's gives an
    /// [`Unlike`](crate::infer::likeness::Unlike).
    pub fn condition_box(&self, observation: &BoxObservation) -> Result<Posterior<'_>> {
        let encoding = self.encoding()?;
        self.check_box(observation)?;
        let plan = self.plan(observation.field.grid())?;
        let mut query = Query {
            known: observation.known,
            reference: None,
            is_closed_form: self.network.is_none(),
        };
        if observation.is_checked {
            check_periodic(&observation.field)?;
            query.reference = Some(self.limits()?);
        }
        let condition = |memory_use| {
            encoding.condition(
                &observation.labelled(),
                query,
                &plan.field_device,
                memory_use,
            )
        };

        let (conditioned, context) = if plan.tiling.is_some() {
            // Arrays of many sizes would leave gaps. Tiles, later, come and go too fast to be given
            // fresh pages.
            keep_freed_memory(false);
            let outcome = condition(MemoryUse::Lean);
            keep_freed_memory(true);
            outcome?
        } else {
            condition(MemoryUse::Ample)?
        };
        // The flow's arrays are too small to reuse a corrector's. Those are worth keeping only once
        // a second box shows that more may follow.
        self.after_first_box.call_once(release_huge_blocks);

        Ok(Posterior {
            model: self,
            lattice: conditioned.lattice().clone(),
            flow: self.flow(&plan, || Ok(context))?,
            basis: Basis::Box(conditioned),
            shared: self.shared_parameters(observation.known)?,
        })
    }

    /// Brings a survey to the device, and works out all that its samples share.
    pub fn condition_survey(&self, observed: &Observed) -> Result<Posterior<'_>> {
        let Fit::Surveys(prior) = &self.fit else {
            bail!("this model is for periodic boxes, not surveys");
        };
        let survey = self.run.survey()?;
        let plan = self.plan(observed.survey.frame.grid)?;
        let mocks_side = self.run.config.data.grid;
        let mut prior = prior.clone();
        if observed.survey.frame.grid != mocks_side {
            prior = prior.on_other_grid(mocks_side, &observed.survey, &plan.field_device)?;
        }
        let solve = || {
            let linear = LinearModel::new(&prior, observed, &plan.field_device)?;
            linear.posterior(&survey.quantities())
        };

        let mut flow = None;
        let basis = match &self.network {
            Some(TrainedNetwork::Pix2Pix(network)) => {
                let wiener = if survey.uses_wiener_filter() {
                    Some(Box::new(solve()?))
                } else {
                    None
                };
                let estimate = Baseline(survey).estimate(
                    network,
                    observed,
                    wiener.as_deref(),
                    &self.compute,
                )?;
                Basis::Pix2Pix { estimate, wiener }
            }
            Some(TrainedNetwork::Flow(_)) => {
                let mut wiener = solve()?.through_stages()?;
                flow = self.flow(&plan, || wiener.take_context())?;
                let mean = flow.as_ref().context("the flow has no network")?.mean()?;
                Basis::Survey(Box::new(NetworkPosterior::new(wiener, mean)?))
            }
            None => Basis::Wiener(Box::new(solve()?)),
        };
        Ok(Posterior {
            model: self,
            lattice: lattice_of(&observed.survey.frame, &plan.field_device),
            basis,
            flow,
            shared: Parameters::default(),
        })
    }

    /// Shows the flow's network, if there is one, an observation's `context`.
    fn flow(
        &self,
        plan: &SamplingPlan,
        context: impl FnOnce() -> Result<Vec<Grid>>,
    ) -> Result<Option<Flow<'_>>> {
        let Some(TrainedNetwork::Flow(network)) = &self.network else {
            return Ok(None);
        };
        let config = &self.run.config;
        let settings = FlowSettings {
            method: config.method,
            layout: config.layout(),
            padding: config.model.padding,
            sampling: self.sampling,
            batch: plan.batch,
            tiling: plan.tiling,
        };
        Flow::new(network, settings, context()?, &self.compute).map(Some)
    }
}

impl Posterior<'_> {
    pub fn lattice(&self) -> &Lattice {
        &self.lattice
    }

    /// Gives the parameters that all of a box's samples have, by its own word or the model's.
    pub fn shared_parameters(&self) -> Parameters {
        self.shared
    }

    /// Gives the cosmology of the sample that [`Self::draw`] makes of this `stream` and `number`.
    pub fn cosmology(&self, stream: Stream, number: usize) -> Result<Option<Cosmology>> {
        match (self.shared.whole().ok(), self.gaussian()) {
            (None, Some(gaussian)) => gaussian.cosmology(stream.at(number as u64)),
            (shared, _) => Ok(shared),
        }
    }

    /// Lists the cosmologies of the first `count` samples. There are none if the model cannot tell.
    pub fn cosmologies(&self, stream: Stream, count: usize) -> Result<Vec<Cosmology>> {
        let each = (0..count).filter_map(|number| self.cosmology(stream, number).transpose());
        each.collect()
    }

    /// Gives what a box's field alone says of its cosmology, if the model was trained on many.
    pub fn cosmology_posterior(&self) -> Option<&CosmologyPosterior> {
        self.gaussian()?.cosmology_posterior()
    }

    /// Gives the Ω_m that goes with the samples' amplitude, if nobody has said what it is.
    pub fn inferred_omega_m(&self) -> Option<f64> {
        if self.shared.omega_m.is_some() {
            return None;
        }
        if let Some(posterior) = self.cosmology_posterior() {
            return Some(posterior.interval(|cosmology| cosmology.omega_m).median);
        }
        let Ok(Encoding::Whitened(physics)) = self.model.encoding() else {
            return None;
        };
        physics.implied_omega_m()
    }

    /// Gives a survey's mean, which is the model's own and not an average of samples. A box has
    /// none.
    pub fn estimate(&self) -> Result<Option<Vec<Grid>>> {
        let fields = match &self.basis {
            Basis::Box(_) => return Ok(None),
            Basis::Survey(network) => self.physical(network.mean()?),
            Basis::Wiener(wiener) => self.physical(wiener.mean()?),
            // The baseline was trained on fields that were smoothed already.
            Basis::Pix2Pix { estimate, .. } => checked(estimate.clone()),
        };
        fields.map(Some)
    }

    /// Gives the fields of a survey's Wiener filter, if the model has one.
    pub fn wiener(&self) -> Result<Option<Vec<Grid>>> {
        let fields = self
            .basis
            .wiener()
            .map(|wiener| self.finished(wiener.mean()?));
        fields.transpose()
    }

    /// Draws the samples of these `numbers` in turn, and hands each to `take` with its number.
    ///
    /// Sample i depends on `stream` and i alone. Each is stored, and is known to be finite.
    /// `progress` advances by [`SamplingConfig::passes`](crate::flow::SamplingConfig::passes).
    pub fn draw(
        &self,
        noise: &dyn Noise,
        stream: Stream,
        numbers: &[usize],
        progress: &dyn Progress,
        mut take: impl FnMut(usize, Vec<Grid>) -> Result<()>,
    ) -> Result<()> {
        let Some(gaussian) = self.gaussian() else {
            ensure!(numbers.is_empty(), "pix2pix draws no samples");
            return Ok(());
        };
        let streams: Vec<Stream> = numbers.iter().map(|&i| stream.at(i as u64)).collect();
        let mut colour = |index: usize, start: Option<Grid>, whitened| {
            let stream = streams[index];
            let sample = on_workers(self.lattice.device(), || {
                let fields = match (&self.basis, start) {
                    (Basis::Survey(network), Some(start)) => {
                        let end = whitened;
                        network.sample(&FlowDraw { start, end }, stream)
                    }
                    _ => gaussian.colour(whitened, stream),
                };
                self.physical(fields?)
            })?;
            take(numbers[index], sample)
        };

        if let Some(flow) = &self.flow {
            // A survey's sample is coloured with its density's x₀, which waits here for the flow.
            let starts = RefCell::new(VecDeque::new());
            let start = |stream| {
                let fields = gaussian.noise(noise, stream)?;
                if matches!(self.basis, Basis::Survey(_)) {
                    starts.borrow_mut().push_back(fields[0].clone());
                }
                Ok(fields)
            };
            let sources = Sources {
                start: &start,
                kicks: noise,
            };
            return flow.draw(&streams, sources, progress, |index, whitened| {
                let start = starts.borrow_mut().pop_front();
                colour(index, start, whitened)
            });
        }
        for (index, &stream) in streams.iter().enumerate() {
            progress.advance(1);
            colour(index, None, gaussian.noise(noise, stream)?)?;
        }
        Ok(())
    }

    /// Runs a survey's flow once, for the corrections to be measured on.
    pub fn uncorrected_draw(&self, stream: Stream) -> Result<(NetworkPosterior, FlowDraw)> {
        let (Basis::Survey(network), Some(flow)) = (&self.basis, &self.flow) else {
            bail!("only a survey's flow has its spread measured");
        };
        let start = network.gaussian().noise(&DeviceNoise, stream)?;
        let sources = Sources {
            start: &|_| Ok(start.clone()),
            kicks: &DeviceNoise,
        };
        let mut end = Vec::new();
        flow.draw(&[stream], sources, &Silent, |_, sample| {
            end = sample;
            Ok(())
        })?;
        let start = start[0].clone();
        Ok((NetworkPosterior::clone(network), FlowDraw { start, end }))
    }

    fn gaussian(&self) -> Option<&dyn Conditioned> {
        match &self.basis {
            Basis::Box(conditioned) => Some(&**conditioned),
            Basis::Wiener(wiener) => Some(&**wiener),
            Basis::Survey(network) => Some(network.gaussian()),
            Basis::Pix2Pix { .. } => None,
        }
    }

    fn finished(&self, fields: Vec<Grid>) -> Result<Vec<Grid>> {
        checked(self.model.finished(fields))
    }

    /// Finishes a result's fields, and keeps a survey's density, which comes first, at −1 or above.
    fn physical(&self, fields: Vec<Grid>) -> Result<Vec<Grid>> {
        let mut fields = self.finished(fields)?;
        if let Some(wiener) = self.basis.wiener() {
            fields[0] = floored(&fields[0], wiener.model().mask());
        }
        Ok(fields)
    }
}

/// Stores the fields, and refuses them unless they are finite. Only one sum leaves the device.
fn checked(fields: Vec<Grid>) -> Result<Vec<Grid>> {
    let fields: Vec<Grid> = fields.into_iter().map(|field| field.stored()).collect();
    let mut total = fields[0].clone();
    for field in &fields[1..] {
        total = total + field;
    }
    ensure!(
        total.sum()?.is_finite(),
        "the model's sample is unusable, as its fields are not finite"
    );
    Ok(fields)
}
