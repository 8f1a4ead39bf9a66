//! A survey's Gaussian posterior, and the residuals round it that the flow draws.
//!
//! The flow's x₁ is what that posterior leaves of δ, of the velocity and of the initial conditions,
//! each over its σ. Its x₀ is a draw of the same, so an untrained flow gives the Gaussian
//! posterior. The velocity's errors reach across the whole survey, and come from that draw, so the
//! network need only be local.
//!
//! With stages, δ and the initial conditions are measured from the last stage's. Without them, δ is
//! measured from the Wiener filter's, and the initial conditions from a filter of δ.

use anyhow::{Context, Result, ensure};

use super::LinearModel;
use super::features::{self, Feature};
use super::outside::Pull;
use super::stages::Staged;
use super::upload::upload_matter;
use crate::grid::{Grid, Lattice, Modes, Noise};
use crate::infer::Conditioned;
use crate::observe::survey::{Matter, Quantity};
use crate::runtime::random::{Stream, normal_values};

/// The posterior of some quantities, given one observation. Clones share their grids.
#[derive(Clone)]
pub struct WienerPosterior {
    pub(super) model: LinearModel,
    quantities: Vec<Quantity>,
    /// The Wiener filter's δ.
    pub(super) density: Grid,
    pub(super) staged: Option<Staged>,
}

/// The map from one of the flow's residuals to its field.
#[derive(Clone)]
pub(super) struct Colouring {
    pub centre: Grid,
    pub scale: Grid,
}

/// The flow's fields by name, which may be physical ones or their residuals.
#[derive(Clone)]
pub(super) struct Fields {
    pub density: Grid,
    /// There is a grid for each axis, or none.
    pub velocity: Vec<Grid>,
    pub initial: Option<Grid>,
}

impl LinearModel {
    /// Runs the Wiener filter.
    pub fn posterior(&self, quantities: &[Quantity]) -> Result<WienerPosterior> {
        Ok(WienerPosterior {
            model: self.clone(),
            quantities: quantities.to_vec(),
            density: self.filtered_density()?,
            staged: None,
        })
    }
}

impl WienerPosterior {
    /// Goes on through the prior's stages, if it has any. This is what a network starts from.
    pub fn through_stages(mut self) -> Result<Self> {
        if let Some(stages) = &self.model.prior.stages {
            self.staged = Some(stages.run(&self.model, &self.density)?);
        }
        Ok(self)
    }

    pub fn model(&self) -> &LinearModel {
        &self.model
    }

    pub(super) fn stages(&self) -> Result<&Staged> {
        self.staged.as_ref().context("this model has no stages")
    }

    /// Gives the Wiener filter's fields.
    pub fn mean(&self) -> Result<Vec<Grid>> {
        let count = target_widths(&self.quantities).iter().sum();
        let zeros = self.named(vec![self.lattice().constant(0.0); count])?;
        self.complete(self.density.clone(), None, zeros, None)
    }

    /// Hands over all that the flow's network is told, with the mask first. The stages' hints go
    /// with it, since nothing else needs them.
    pub fn take_context(&mut self) -> Result<Vec<Grid>> {
        let Some(staged) = &mut self.staged else {
            return self.features(&Feature::ALL);
        };
        let hints = std::mem::take(&mut staged.hints);
        let mut context = self.features(&Feature::BESIDE_STAGES)?;
        for hint in hints {
            context.push(features::limited(self.model.mask(), &hint));
        }
        Ok(context)
    }

    /// Gives the components of these features, in the order asked for.
    pub fn features(&self, wanted: &[Feature]) -> Result<Vec<Grid>> {
        Ok(features::compute(&self.model, &self.density, wanted))
    }

    /// Makes a training example, which is the x₁ of the truth and then the context.
    pub fn example(mut self, truth: &Matter) -> Result<Vec<Grid>> {
        let mut fields = self.whiten(&upload_matter(truth, &self.quantities, self.lattice()))?;
        fields.extend(self.take_context()?);
        Ok(fields)
    }

    /// Names a grid for each component, and checks that the others can follow from δ.
    pub(super) fn named(&self, fields: Vec<Grid>) -> Result<Fields> {
        ensure!(
            self.quantities.first() == Some(&Quantity::Density),
            "a survey's flow needs the density as its first field"
        );
        let count: usize = target_widths(&self.quantities).iter().sum();
        ensure!(
            fields.len() == count,
            "a survey's flow has {count} fields here, but was given {}",
            fields.len()
        );

        let mut rest = fields;
        let density = rest.remove(0);
        let has_initial = self.quantities.contains(&Quantity::Initial);
        let initial = if has_initial { rest.pop() } else { None };
        Ok(Fields {
            density,
            velocity: rest,
            initial,
        })
    }

    pub(super) fn density_colouring(&self) -> Colouring {
        let centre = match &self.staged {
            Some(staged) => &staged.density,
            None => &self.density,
        };
        Colouring {
            centre: centre.clone(),
            scale: self.model.error_scale.clone(),
        }
    }

    /// Draws the share by which a sample's bias differs from the model's. It scales all that the
    /// galaxies showed.
    pub(super) fn bias_change(&self, stream: Stream) -> f32 {
        self.model.prior.bias_error * normal_values(stream.named("bias"), 1)[0]
    }

    /// Gives all the fields that follow from δ and the other `residuals`. The `initial` conditions
    /// may be known already. A sample has a `stream`, from which the matter outside the box is
    /// drawn.
    pub(super) fn complete(
        &self,
        density: Grid,
        initial: Option<Grid>,
        residuals: Fields,
        stream: Option<Stream>,
    ) -> Result<Vec<Grid>> {
        let prior = &self.model.prior;
        let geometry = &self.model.geometry;
        let ungrown = geometry.ungrown(&density);
        let pull = self.pull(&ungrown, stream)?;

        let mut fields = vec![(density + pull.mean_density).stored()];
        for (axis, residual) in residuals.velocity.into_iter().enumerate() {
            let remainder = residual * prior.velocity.sigma + &pull.velocity[axis];
            fields.push((prior.predict_velocity(geometry, &ungrown, axis) + remainder).stored());
        }
        if let Some(residual) = residuals.initial {
            let from_density = || prior.predict_initial(&ungrown) + residual * prior.initial.sigma;
            fields.push(initial.unwrap_or_else(from_density).stored());
        }
        Ok(fields)
    }

    fn pull(&self, ungrown: &Modes, stream: Option<Stream>) -> Result<Pull> {
        let model = &self.model;
        let Some(sigma) = model.prior.bulk_flow else {
            let stream = stream.map(|stream| stream.named("outside"));
            return model.outside.pull(&model.geometry, &ungrown.grid(), stream);
        };
        let draws = stream.map(|stream| normal_values(stream.named("bulk flow"), 3));
        let draws = draws.unwrap_or(vec![0.0; 3]);
        Ok(Pull {
            mean_density: 0.0,
            velocity: [0, 1, 2].map(|axis| self.lattice().constant(sigma * draws[axis])),
        })
    }
}

impl Conditioned for WienerPosterior {
    fn lattice(&self) -> &Lattice {
        self.model.lattice()
    }

    /// The draw fills the box. It depends on the survey but not on its galaxies, and costs one
    /// solve.
    fn noise(&self, noise: &dyn Noise, stream: Stream) -> Result<Vec<Grid>> {
        let model = &self.model;
        let prior = &model.prior;
        let lattice = self.lattice();
        let error = model.draw_error(noise, stream)?;

        let mut fields = Vec::new();
        for quantity in &self.quantities {
            let own = stream.named(quantity.name());
            match (quantity, &self.staged) {
                (Quantity::Density, _) => fields.push((error.grid() / &model.error_scale).stored()),
                (Quantity::Velocity, _) => {
                    fields.extend(prior.draw_velocity_remainder(lattice, noise, own));
                }
                (Quantity::Initial, Some(staged)) => {
                    fields.push(staged.draw_residual(&error, noise, own));
                }
                (Quantity::Initial, None) => {
                    fields.push(prior.draw_initial_remainder(lattice, noise, own));
                }
            }
        }
        Ok(fields)
    }

    /// The result is zero outside the mask.
    fn whiten(&self, truth: &[Grid]) -> Result<Vec<Grid>> {
        let truth = self.named(truth.to_vec())?;
        let prior = &self.model.prior;
        let geometry = &self.model.geometry;
        let ungrown = geometry.ungrown(&truth.density);

        let mut residuals = vec![self.density_colouring().residual(&truth.density)];
        for (axis, velocity) in truth.velocity.iter().enumerate() {
            let remainder = prior.velocity_remainder(geometry, &ungrown, axis, velocity);
            residuals.push(remainder / prior.velocity.sigma);
        }
        if let Some(initial) = &truth.initial {
            residuals.push(match &self.staged {
                Some(staged) => staged.initial.residual(initial),
                None => (initial - prior.predict_initial(&ungrown)) / prior.initial.sigma,
            });
        }
        let masked = |residual: Grid| (self.model.mask() * residual).stored();
        Ok(residuals.into_iter().map(masked).collect())
    }

    /// This is for an x₁ that no flow has moved.
    /// [`NetworkPosterior`](super::NetworkPosterior) takes a flow's.
    fn colour(&self, residuals: Vec<Grid>, stream: Stream) -> Result<Vec<Grid>> {
        let residuals = self.named(residuals)?;
        let density = self.density_colouring().field(&residuals.density);
        let density = (density - &self.density * self.bias_change(stream)).stored();
        let staged = self.staged.as_ref().zip(residuals.initial.as_ref());
        let initial = staged.map(|(staged, residual)| staged.initial.field(residual));
        self.complete(density, initial, residuals, Some(stream))
    }
}

impl Fields {
    pub fn initial(&self) -> Result<&Grid> {
        let initial = self.initial.as_ref();
        initial.context("a model that has stages must give the initial conditions")
    }
}

impl Colouring {
    pub fn field(&self, residual: &Grid) -> Grid {
        (&self.centre + &self.scale * residual).stored()
    }

    pub fn residual(&self, field: &Grid) -> Grid {
        (field - &self.centre) / &self.scale
    }
}

/// Gives the width of each of the flow's targets: 1 for a scalar and 3 for a vector.
pub fn target_widths(quantities: &[Quantity]) -> Vec<usize> {
    quantities
        .iter()
        .map(|quantity| quantity.components())
        .collect()
}
