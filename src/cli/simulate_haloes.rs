//! The options with which `simulate` forms haloes, and observes them or their galaxies.

use super::options::number_within;
use crate::gravity::Resolution;
use crate::haloes::Tracers;
use crate::jobs::simulate::HaloSettings;

#[derive(clap::Args)]
#[command(next_help_heading = "Haloes")]
pub struct HaloArgs {
    /// Use sharper forces so that haloes form, and write a halo catalogue beside each pair, as
    /// 0.haloes.h5 and so on. Takes several times as long
    #[arg(long, alias = "halos")]
    haloes: bool,
    /// Observe haloes in place of matter: those of at least this mass in M☉/h, such as 2e13.
    /// Implies --haloes
    #[arg(long, value_name = "MASS", value_parser = number_within(1e6, 1e17))]
    min_mass: Option<f64>,
    /// With --min-mass, also write the haloes' mass-weighted field, beside their counts
    #[arg(long, requires = "min_mass", conflicts_with = "galaxies")]
    mass_weights: bool,
    /// Observe galaxies in place of matter. MODEL is a halo occupation model: molino (if MODEL is
    /// left out), or sdss-19 to sdss-22 in steps of 0.5. Change logMmin, sigma_logM, logM0, logM1
    /// or alpha as in sdss-21,alpha=1. For a denser sample, `groups` also puts a galaxy in each
    /// small group of particles, as in groups,min_particles=3,per_satellite=30. Implies --haloes
    #[arg(long, alias = "hod", value_name = "MODEL", conflicts_with = "min_mass")]
    #[arg(num_args = 0..=1, default_missing_value = "molino", value_parser = Tracers::galaxies)]
    galaxies: Option<Tracers>,
}

impl HaloArgs {
    /// Returns the settings, if haloes are wanted at all.
    pub fn settings(&self) -> Option<HaloSettings> {
        let haloes = self.min_mass.map(|min_mass| Tracers::Haloes { min_mass });
        let tracers = haloes.or(self.galaxies);
        (self.haloes || tracers.is_some()).then_some(HaloSettings {
            tracers,
            has_mass_weights: self.mass_weights,
        })
    }

    pub fn draws_galaxies(&self) -> bool {
        self.galaxies.is_some()
    }

    /// Returns the words that follow a result's description.
    pub fn remark(&self, resolution: Resolution) -> String {
        match self.settings() {
            Some(settings) => format!(
                ", observing {}, each with its haloes in NUMBER.haloes.h5",
                settings.provenance(resolution).describe_tracers()
            ),
            None => String::new(),
        }
    }
}
