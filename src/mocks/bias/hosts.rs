//! Calibrates the bias model to one epoch, and draws the galaxies of its particles and its haloes.

use anyhow::{Result, ensure};
use rand::RngExt;
use rand_distr::{Poisson, StandardNormal};

use super::abundance::{Abundance, MASS_SCATTER};
use super::environment::{Environment, LEVELS, density_of, satellite_share};
use super::mixture::Mixture;
use super::streaming::Streaming;
use super::{BIAS_TOLERANCE, BiasModel};
use crate::haloes::CRITICAL_DENSITY;
use crate::mocks::galaxies::Telescope;
use crate::mocks::light_cone::{Image, LightCone};
use crate::mocks::placement::FARTHEST_SHIFT;
use crate::mocks::{Epoch, MockGalaxy, ParticleSource, ResolvedHaloes, subhaloes};
use crate::observe::survey::shell_index;
use crate::sky::Vector;

/// The number of shells of depth, each of which has its own α.
const SHELLS: usize = 256;
/// The mass of a rich cluster, in M☉/h.
const CLUSTER_MASS: f64 = 1e15;
/// That cluster's velocity dispersion along one axis, in km/s. It goes as the cube root of mass.
const CLUSTER_DISPERSION: f64 = 1080.0;
/// The σ of a galaxy's distance from its particle along one axis, in local particle spacings.
const POSITION_SCATTER: f64 = 0.25;
/// A halo's 1 + δ is about this, which sets the spacing of its particles.
const HALO_DENSITY: f64 = 200.0;
/// A typical satellite of an unresolved halo has a host with this share of the least resolved mass.
const UNRESOLVED_HOST: f64 = 0.5;

/// A bias model that is calibrated to one epoch's particles.
pub(in crate::mocks) struct Hosts<'a> {
    telescope: &'a Telescope<'a>,
    cone: &'a LightCone<'a>,
    environment: Environment,
    streaming: Streaming,
    matched: Option<Matched<'a>>,
    /// The nearest and furthest distance from which a galaxy can shift into the survey.
    depth: [f64; 2],
    /// The equally thick shells through `depth`.
    shells: Vec<Shell>,
    /// The scatter at each level of density.
    scatters: Vec<Scatter>,
}

/// The resolved haloes, and the ranks of their galaxies.
struct Matched<'a> {
    resolved: &'a ResolvedHaloes,
    abundance: Abundance,
}

/// How many galaxies the particles and the haloes in one shell of depth host.
struct Shell {
    /// The most galaxies that the survey may want from this shell, in (h/Mpc)³.
    density: f64,
    /// The number that a particle hosts, at each level of density. `None` stands for no galaxies.
    numbers: Vec<Option<Poisson<f32>>>,
    /// The 1 + δ at which half of the galaxies are satellites.
    satellite_density: f64,
    /// The factor for their virial motions.
    virial_scale: f64,
    /// The chance that a resolved halo keeps each of its galaxies.
    kept: f64,
}

/// The σ of a galaxy's differences from its particle, along one axis.
#[derive(Clone, Copy)]
struct Scatter {
    /// The scatter of every galaxy's position, in Mpc/h.
    position: f64,
    /// The scatter of a satellite's velocity, in km/s.
    velocity: f64,
}

impl<'a> Hosts<'a> {
    /// Calibrates `model` to an epoch and its `particles`, so that the galaxies have the wanted
    /// density and bias at every distance.
    pub fn new(
        model: &BiasModel,
        particles: &dyn ParticleSource,
        epoch: &Epoch<'a>,
        cone: &'a LightCone<'a>,
        telescope: &'a Telescope,
    ) -> Result<Self> {
        let environment = Environment::measure(particles, epoch)?;
        let matched = epoch.resolved.map(|resolved| Matched {
            resolved,
            abundance: Abundance::new(resolved, &environment.halo_biases()),
        });
        let [survey_near, survey_far] = telescope.survey.selection.reach;
        let near = (survey_near - FARTHEST_SHIFT).max(0.0);
        let far = survey_far + FARTHEST_SHIFT;
        let mut hosts = Self {
            telescope,
            cone,
            streaming: Streaming::measure(particles, &environment)?,
            environment,
            matched,
            depth: [near, far],
            shells: Vec::new(),
            scatters: Vec::new(),
        };

        let thickness = (far - near) / SHELLS as f64;
        let volume = epoch.box_size.mpc_per_h().powi(3);
        for index in 0..SHELLS {
            let distance = near + thickness * (index as f64 + 0.5);
            hosts
                .shells
                .push(hosts.calibrate_shell(model, distance, thickness, volume)?);
        }
        for level in 0..LEVELS {
            hosts
                .scatters
                .push(hosts.scatter_at(model, density_of(level)));
        }
        Ok(hosts)
    }

    /// Calibrates the shell of this `thickness` round `distance`, in a box of this `volume`.
    fn calibrate_shell(
        &self,
        model: &BiasModel,
        distance: f64,
        thickness: f64,
        volume: f64,
    ) -> Result<Shell> {
        let Self {
            telescope,
            environment,
            ..
        } = self;
        let [survey_near, survey_far] = telescope.survey.selection.reach;
        let in_survey = distance.clamp(survey_near, survey_far - 1e-6);
        let wanted_bias = model.bias_at(telescope.distances.redshift(in_survey));
        // Galaxies and matter drift alike, so b − 1 falls as 1/D.
        let bias_at_epoch = 1.0 + (wanted_bias - 1.0) * self.cone.growth(distance);

        let mut satellites = model.satellites;
        let mixture = if let Some(Matched { abundance, .. }) = &self.matched {
            let sample = abundance.down_to(telescope.density_at(in_survey));
            satellites = sample.satellites_of_rest;
            Mixture::with_haloes(bias_at_epoch, &sample, environment)
        } else {
            Mixture::without_haloes(bias_at_epoch, environment)
        };
        ensure!(
            (mixture.bias / bias_at_epoch - 1.0).abs() < BIAS_TOLERANCE,
            "the mocks' bias model cannot reach a bias of {wanted_bias}; use more particles, or \
             haloes"
        );

        let Mixture { alpha, kept, .. } = mixture;
        let density = self.most_wanted(distance, thickness);
        let scale = density * volume / environment.total_weight(alpha);
        let numbers = (0..LEVELS)
            .map(|level| Poisson::new((scale * environment.weight(level, alpha)) as f32).ok())
            .collect();
        Ok(Shell {
            density,
            numbers,
            satellite_density: environment.density_for_share(satellites, alpha),
            virial_scale: model.virial_scale_at(distance),
            kept,
        })
    }

    /// Returns the highest density of galaxies, in (h/Mpc)³, that the survey may want from the
    /// shell of this `thickness` round `distance`.
    fn most_wanted(&self, distance: f64, thickness: f64) -> f64 {
        if self.telescope.flux_limit.is_some() {
            let nearest = distance - thickness - self.environment.cell_size();
            return self.telescope.density_at(nearest.max(1e-3));
        }
        let margin = FARTHEST_SHIFT + thickness;
        let selection = &self.telescope.survey.selection;
        selection.most_within(distance - margin..distance + margin)
    }

    /// Works out how galaxies scatter round a particle whose cell has this 1 + δ.
    fn scatter_at(&self, model: &BiasModel, density: f64) -> Scatter {
        let mean_density = self.telescope.survey.cosmology.omega_m * CRITICAL_DENSITY;
        let excess_mass = (density - 1.0) * mean_density * self.environment.cell_size().powi(3);
        let velocity = if let Some(Matched { resolved, .. }) = &self.matched {
            virial_dispersion(UNRESOLVED_HOST * resolved.least_mass)
        } else if model.dispersion > 0.0 {
            model.dispersion.max(virial_dispersion(excess_mass))
        } else {
            0.0
        };
        Scatter {
            position: self.position_scatter(density),
            velocity,
        }
    }

    fn position_scatter(&self, density: f64) -> f64 {
        POSITION_SCATTER * self.environment.cell_size() / density.max(1.0).cbrt()
    }

    /// Returns the shell at a distance, unless no galaxy from there can be in the survey.
    fn shell_at(&self, distance: f64) -> Option<&Shell> {
        let [near, far] = self.depth;
        let is_in_depth = (near..far).contains(&distance);
        is_in_depth.then(|| &self.shells[shell_index(distance, self.depth, SHELLS)])
    }

    /// Draws the galaxies of one image of the particle that has this `position` and `velocity`, and
    /// adds those that the survey sees to `seen`.
    pub fn populate(
        &self,
        position: [f32; 3],
        velocity: [f32; 3],
        image: Image,
        rng: &mut impl RngExt,
        seen: &mut Vec<MockGalaxy>,
    ) {
        let distance = image.offset.norm();
        let Some(shell) = self.shell_at(distance) else {
            return;
        };
        let level = self.environment.level_at(position);
        let Some(number) = shell.numbers[level] else {
            return;
        };

        for _ in 0..rng.sample(number) as usize {
            let scatter = self.scatters[level];
            let share = satellite_share(density_of(level), shell.satellite_density);
            let dispersion = if rng.random_bool(share) {
                shell.virial_scale * scatter.velocity
            } else {
                0.0
            };
            // Only the motion along the line of sight can be seen.
            let virial_velocity = dispersion * normal(rng);
            let cell = self.environment.cell_at(position);
            let to_mean = self.streaming.relative_to(cell, velocity);
            let galaxy = Image {
                offset: image.offset + scatter.position * normal_vector(rng),
                velocity: image.velocity + self.cone.velocity_seen(to_mean, distance),
            };

            let rank = shell.density * rng.random::<f64>();
            if let Some(Matched { abundance, .. }) = &self.matched
                && rng.random_bool(shell.kept * abundance.resolved_share_at(rank))
            {
                // A resolved halo has this galaxy instead.
                continue;
            }
            seen.extend(
                self.telescope
                    .observe_moving(galaxy, virial_velocity, rank, rng),
            );
        }
    }

    /// Does the same for the image of a resolved halo's `centre`.
    pub fn populate_halo(
        &self,
        halo: usize,
        centre: Image,
        rng: &mut impl RngExt,
        seen: &mut Vec<MockGalaxy>,
    ) {
        let (Some(matched), Some(shell)) = (&self.matched, self.shell_at(centre.offset.norm()))
        else {
            return;
        };
        let Matched {
            resolved,
            abundance,
        } = matched;
        let host = resolved.haloes[halo];
        let host_mass = f64::from(host.mass);

        if rng.random_bool(shell.kept) {
            let rank = abundance.rank(host_mass.log10() + MASS_SCATTER * normal(rng));
            seen.extend(self.telescope.observe_moving(centre, 0.0, rank, rng));
        }

        let line_of_sight = centre.offset.normalize();
        for mass in subhaloes::draw_masses(host_mass, abundance.mass(shell.density), rng) {
            if !rng.random_bool(shell.kept) {
                continue;
            }
            let member = resolved.member(halo, rng.random_range(0..host.particles));
            // Faint satellites outnumber the particles, and no two may lie at one place.
            let scatter = self.position_scatter(HALO_DENSITY) * normal_vector(rng);
            let satellite = Image {
                offset: centre.offset + self.cone.turn(member.offset) + scatter,
                velocity: centre.velocity,
            };
            let receding = self.cone.turn(member.virial_velocity).dot(&line_of_sight);
            let virial_velocity = shell.virial_scale * receding;
            let rank = abundance.rank(mass.log10());
            seen.extend(
                self.telescope
                    .observe_moving(satellite, virial_velocity, rank, rng),
            );
        }
    }
}

/// Returns the σ of the velocities along one axis in a halo of this `mass`, in km/s.
fn virial_dispersion(mass: f64) -> f64 {
    CLUSTER_DISPERSION * (mass / CLUSTER_MASS).cbrt()
}

fn normal(rng: &mut impl RngExt) -> f64 {
    rng.sample(StandardNormal)
}

fn normal_vector(rng: &mut impl RngExt) -> Vector {
    Vector::from_fn(|_, _| normal(rng))
}
