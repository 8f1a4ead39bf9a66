//! From a periodic box to what the observer sees.

use std::ops::Range;

use rand::RngExt;

use super::luminosity::dimming;
use super::{MockGalaxy, Recipe};
use crate::cosmology::{Distances, GrowthHistory, SPEED_OF_LIGHT};
use crate::grid::{BoxSize, tabulate};
use crate::observe::survey::{Frame, Galaxy};
use crate::runtime::random::Stream;
use crate::sky::{Rotation, Vector, angles, random_rotation};

/// How far peculiar velocities can move a galaxy into the survey, in Mpc/h: some 4000 km/s.
pub(super) const FARTHEST_SHIFT: f64 = 40.0;
const NODES: usize = 512;

/// Space filled with copies of a box, turned and shifted at random. A position x in the box lies at
/// `rotation` x + each of `origins` from the observer, along the survey box's axes.
pub(super) struct Placement {
    rotation: Rotation,
    origins: Vec<Vector>,
    side: f64,
    /// The middle of the survey's box from the observer, and how far from it anything matters along an axis.
    middle: Vector,
    reach: f64,
}

impl Placement {
    pub fn new(frame: &Frame, box_size: BoxSize, stream: Stream) -> Self {
        let (rotation, side, mut rng) = (
            random_rotation(stream),
            box_size.mpc_per_h(),
            stream.at(0).rng(),
        );
        let middle = frame.offset([(frame.grid - 1) as f64 / 2.0; 3]);
        let reach = (frame.box_size.mpc_per_h() + frame.cell_size()) / 2.0 + FARTHEST_SHIFT;
        let shift = Vector::from_fn(|_, _| rng.random::<f64>());
        let (copies, half_extent) = (
            (3f64.sqrt() * reach / side).ceil() as i32 + 1,
            rotation.abs().column_sum() * side / 2.0,
        );
        let along = || (-copies..=copies).map(f64::from);
        let all = along()
            .flat_map(|x| along().flat_map(move |y| along().map(move |z| Vector::new(x, y, z))));
        let touches = |origin: &Vector| {
            let centre = origin + rotation * Vector::repeat(side / 2.0) - middle;
            (centre.abs() - half_extent).max() < reach
        };
        let origins = all
            .map(|copy| middle + rotation * (copy - shift) * side)
            .filter(touches)
            .collect();
        Self {
            rotation,
            origins,
            side,
            middle,
            reach,
        }
    }

    /// Where in the box each grid point lies, in Mpc/h.
    pub fn sources_of_cells(&self, frame: &Frame) -> Vec<[f32; 3]> {
        tabulate(frame.grid, |cell| {
            let offset = frame.offset(frame.indices(cell).map(|index| index as f64));
            self.rotation
                .tr_mul(&(offset - self.origins[0]))
                .map(|x| x.rem_euclid(self.side) as f32)
                .into()
        })
    }
}

/// An object on the light cone, along the survey box's axes.
#[derive(Clone, Copy)]
pub(super) struct Image {
    /// From the observer, in Mpc/h.
    pub offset: Vector,
    /// In km/s.
    pub velocity: Vector,
}

pub(super) struct Cone<'a> {
    pub recipe: &'a Recipe<'a>,
    placement: &'a Placement,
    /// The distances that this epoch fills.
    pub shell: Range<f64>,
    distances: Distances,
    to_sky: Rotation,
    /// At even steps through the survey's depth.
    moments: Vec<Moment>,
}

/// When light left one distance, beside the epoch.
#[derive(Clone, Copy)]
struct Moment {
    /// D over the epoch's.
    growth: f64,
    /// The drift since the epoch, in Mpc/h for each km/s then.
    drift: f64,
    /// The velocity over the epoch's.
    speed: f64,
}

impl<'a> Cone<'a> {
    /// Given the epoch's redshift, objects drift from it at a constant dx/dD, and their velocity is aHfD dx/dD.
    pub fn new(
        recipe: &'a Recipe,
        placement: &'a Placement,
        shell: Range<f64>,
        drifts_from: Option<f64>,
    ) -> Self {
        let (survey, distances) = (recipe.survey, recipe.survey.distances());
        let (history, [near, far]) = (
            GrowthHistory::new(survey.cosmology.omega_m),
            survey.selection.reach,
        );
        let growth_and_rate = |z: f64| {
            let growth = history.at_scale_factor(1.0 / (1.0 + z));
            (
                growth.d,
                distances.hubble_rate(z) / (1.0 + z) * growth.rate * growth.d,
            )
        };
        let epoch = drifts_from.map(growth_and_rate);
        let moment = |node: usize| {
            epoch.map_or(
                Moment {
                    growth: 1.0,
                    drift: 0.0,
                    speed: 1.0,
                },
                |(then, rate_then)| {
                    let (d, rate) = growth_and_rate(
                        distances
                            .redshift(near + (far - near) * (node as f64 + 0.5) / NODES as f64),
                    );
                    Moment {
                        growth: d / then,
                        drift: (d - then) / rate_then,
                        speed: rate / rate_then,
                    }
                },
            )
        };
        let moments = (0..NODES).map(moment).collect();
        Self {
            recipe,
            placement,
            shell,
            to_sky: survey.frame.matrix().transpose(),
            moments,
            distances,
        }
    }

    /// Beyond the survey's depth, time stands still.
    fn moment(&self, distance: f64) -> Moment {
        let [near, far] = self.recipe.survey.selection.reach;
        self.moments[(((distance - near) / (far - near) * NODES as f64) as usize).min(NODES - 1)]
    }

    pub fn growth(&self, distance: f64) -> f64 {
        self.moment(distance).growth
    }

    pub fn redshift(&self, distance: f64) -> f64 {
        self.distances.redshift(distance)
    }

    /// Visits each copy of an object that is in or near the survey's box.
    pub fn images(&self, position: [f32; 3], velocity: [f32; 3], mut visit: impl FnMut(Image)) {
        let Placement {
            rotation,
            origins,
            middle,
            reach,
            ..
        } = self.placement;
        let turned = rotation * Vector::from(position.map(f64::from));
        let [x, y, z]: [f64; 3] = (turned - middle).into();
        for origin in origins {
            if ((x + origin.x).abs() < *reach)
                & ((y + origin.y).abs() < *reach)
                & ((z + origin.z).abs() < *reach)
                && let distance = (turned + origin).norm()
                && self.shell.contains(&distance)
            {
                let (Moment { drift, speed, .. }, velocity) = (
                    self.moment(distance),
                    rotation * Vector::from(velocity.map(f64::from)),
                );
                visit(Image {
                    offset: turned + origin + velocity * drift,
                    velocity: velocity * speed,
                });
            }
        }
    }

    /// The galaxy, if the survey sees it. `rank` is the density of brighter ones, in (h/Mpc)³.
    pub fn observe(
        &self,
        image: Image,
        rank: f64,
        absolute_magnitude: impl FnOnce() -> f64,
        rng: &mut impl RngExt,
    ) -> Option<MockGalaxy> {
        let (survey, distance) = (self.recipe.survey, image.offset.norm().max(1e-6));
        let direction = self.to_sky * image.offset / distance;
        let completeness = survey.footprint.at(direction);
        if completeness < 1.0 && rng.random::<f32>() >= completeness {
            return None;
        }
        // The DarkAI paper's Eq. 1.
        let cosmological = self.distances.redshift(distance);
        let redshift = cosmological
            + image.velocity.dot(&image.offset) / distance / SPEED_OF_LIGHT * (1.0 + cosmological);
        let wanted = survey.selection.at(self.distances.comoving(redshift))?;
        if self.recipe.flux_limit.is_none() && rank >= f64::from(wanted) {
            return None;
        }
        let magnitude = absolute_magnitude() + dimming(distance, cosmological);
        self.recipe
            .flux_limit
            .is_none_or(|limit| magnitude < limit)
            .then(|| {
                let [ra, dec] = angles(direction).map(|angle| angle as f32);
                let seen = Galaxy {
                    ra,
                    dec,
                    redshift: redshift as f32,
                    weight: 1.0,
                };
                MockGalaxy {
                    seen,
                    cosmological_redshift: cosmological as f32,
                    magnitude: magnitude as f32,
                }
            })
    }
}
