//! Mock surveys: galaxies and the true dark matter, on the light cone of an observer in a periodic box.

mod bias;
mod cone;
mod fibres;
mod haloes;
mod luminosity;
mod truth;

use anyhow::Result;
pub use bias::BiasModel;
use cone::{Cone, Placement};
pub use fibres::Fibres;
pub use haloes::Haloes;
pub use luminosity::{LuminosityFunction, Schechter};
use rayon::prelude::*;
use truth::Truth;

use crate::cosmology::Distances;
use crate::gravity::{PhaseSpace, Resolution, START_REDSHIFT, evolve_particles};
use crate::grid::BoxSize;
use crate::observe::survey::{Galaxy, Matter, Quantity, Selection, Survey};
use crate::runtime::random::Stream;

/// Particles that one thread places at once. Each such group has its own random numbers.
const GROUP: usize = 1 << 14;

/// One moment of a periodic box.
pub struct Epoch<'a> {
    pub redshift: f64,
    pub box_size: BoxSize,
    /// Without them there is no truth.
    pub particles: Option<&'a dyn Particles>,
    /// Without them, galaxies follow the [`BiasModel`].
    pub haloes: Option<&'a Haloes>,
}

/// Takes positions in Mpc/h and velocities in km/s.
pub type Visitor<'a> = &'a mut dyn FnMut(&[[f32; 3]], &[[f32; 3]]);

pub trait Particles {
    fn count(&self) -> usize;
    /// Hands over all of them, a part at a time, and in the same parts every time.
    fn visit(&self, take: Visitor) -> Result<()>;
}

impl Particles for PhaseSpace {
    fn count(&self) -> usize {
        self.positions.len()
    }

    fn visit(&self, take: Visitor) -> Result<()> {
        self.positions
            .chunks(1 << 20)
            .zip(self.velocities.chunks(1 << 20))
            .for_each(|(x, v)| take(x, v));
        Ok(())
    }
}

/// All that the mocks of a set share.
pub struct Recipe<'a> {
    pub survey: &'a Survey,
    /// The faintest apparent magnitude. Without one, galaxies follow the survey's selection.
    pub flux_limit: Option<f64>,
    pub luminosities: &'a LuminosityFunction,
    pub bias: &'a BiasModel,
    pub fibres: Option<&'a Fibres>,
}

pub struct Mock {
    pub galaxies: Vec<MockGalaxy>,
    pub truth: Matter,
}

#[derive(Clone, Copy)]
pub struct MockGalaxy {
    pub seen: Galaxy,
    /// From the expansion alone.
    pub cosmological_redshift: f32,
    /// Apparent.
    pub magnitude: f32,
}

impl Recipe<'_> {
    /// From a new simulation, which stops halfway through the survey's growth. Each particle then drifts to the
    /// moment when its light left.
    pub fn simulate(&self, resolution: Resolution, stream: Stream) -> Result<Mock> {
        let (frame, [near, far]) = (&self.survey.frame, self.survey.redshifts());
        let (redshift, box_size) = ((near + far) / 2.0, resolution.box_size);
        let placement = Placement::new(frame, box_size, stream.named("placement"));
        // The variance of a cloud in cell, so that the start is as smooth as the other fields.
        let (places, smoothing) = (
            placement.sources_of_cells(frame),
            frame.cell_size() / 6f64.sqrt(),
        );
        let (particles, initial) = evolve_particles(
            self.survey.cosmology,
            resolution,
            [START_REDSHIFT, redshift],
            (places, smoothing),
            stream.named("phases"),
        )?;
        let epoch = Epoch {
            redshift,
            box_size,
            particles: Some(&particles),
            haloes: None,
        };
        let mut mock = self.populate(&[epoch], true, stream)?;
        mock.truth.0.insert(Quantity::Initial, initial);
        Ok(mock)
    }

    /// Each distance takes the epoch that is nearest to it in redshift. They share a box, and are in order.
    pub fn observe(&self, epochs: &[Epoch], stream: Stream) -> Result<Mock> {
        self.populate(epochs, false, stream)
    }

    fn populate(&self, epochs: &[Epoch], drifts: bool, stream: Stream) -> Result<Mock> {
        let frame = &self.survey.frame;
        let placement = Placement::new(frame, epochs[0].box_size, stream.named("placement"));
        let (mut galaxies, mut truth) = (Vec::new(), None);
        for (index, (epoch, shell)) in epochs
            .iter()
            .zip(shells(epochs, &self.survey.distances()))
            .enumerate()
        {
            let cone = Cone::new(self, &placement, shell, drifts.then_some(epoch.redshift));
            let stream = stream.named("galaxies").at(index as u64);
            galaxies.extend(
                epoch
                    .haloes
                    .iter()
                    .flat_map(|haloes| haloes.observe(&cone, stream)),
            );
            let Some(particles) = epoch.particles else {
                continue;
            };
            let hosts = epoch
                .haloes
                .is_none()
                .then(|| self.bias.calibrate(particles, epoch.box_size, &cone))
                .transpose()?;
            let (truth, mut part) = (truth.get_or_insert_with(|| Truth::new(frame)), 0);
            let mass = epoch.box_size.mpc_per_h().powi(3) / particles.count() as f64;
            particles.visit(&mut |positions, velocities| {
                part += 1;
                let groups = positions
                    .par_chunks(GROUP)
                    .zip(velocities.par_chunks(GROUP))
                    .enumerate();
                let groups = groups.map(|(group, (positions, velocities))| {
                    let (mut rng, mut matter, mut seen) = (
                        stream.at(part).at(group as u64).rng(),
                        Vec::new(),
                        Vec::new(),
                    );
                    for (&position, &velocity) in positions.iter().zip(velocities) {
                        cone.images(position, velocity, |image| {
                            matter.extend(Truth::particle(frame, image));
                            hosts.iter().for_each(|hosts| {
                                hosts.populate(position, image, &mut rng, &mut seen)
                            });
                        });
                    }
                    (matter, seen)
                });
                let (matter, seen): (Vec<_>, Vec<_>) = groups.unzip();
                truth.add(&matter.concat(), mass);
                galaxies.extend(seen.into_iter().flatten());
            })?;
        }
        self.fibres
            .iter()
            .try_for_each(|fibres| fibres.assign(&mut galaxies, stream.named("fibres")))?;
        Ok(Mock {
            galaxies,
            truth: truth.map(Truth::finish).unwrap_or_default(),
        })
    }
}

/// The galaxies that a flux limit leaves: of the haloes if there are any, or else of the luminosity function.
pub fn flux_limited(
    limit: f64,
    luminosities: &LuminosityFunction,
    epochs: &[Epoch],
    reach: [f64; 2],
    distances: &Distances,
) -> Result<Selection> {
    let shells = shells(epochs, distances);
    Selection::from_fn(reach, |distance| {
        let faintest = limit - luminosity::dimming(distance, distances.redshift(distance));
        let epoch = epochs
            .iter()
            .zip(&shells)
            .find(|(_, shell)| shell.contains(&distance));
        match epoch.and_then(|(epoch, _)| epoch.haloes) {
            Some(haloes) => haloes.brighter_than(faintest),
            None => luminosities.brighter_than(faintest),
        }
    })
}

/// The distances that each epoch fills, in Mpc/h.
pub fn shells(epochs: &[Epoch], distances: &Distances) -> Vec<std::ops::Range<f64>> {
    let between = epochs
        .windows(2)
        .map(|pair| distances.comoving((pair[0].redshift + pair[1].redshift) / 2.0));
    let edges: Vec<f64> = [0.0]
        .into_iter()
        .chain(between)
        .chain([f64::INFINITY])
        .collect();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}
