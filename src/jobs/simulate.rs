//! Writes a set of simulated pairs.

use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::cosmology::{Cosmology, LinearSpectrum, SpectrumTable};
use crate::datasets::numbered;
use crate::gravity::{Resolution, START_REDSHIFT, simulate_with};
use crate::grid::{Effects, Field, View, pair_checksum};
use crate::io::atomic::Output;
use crate::io::fields::{
    BoxRule, Entry, FieldAddress, FieldStack, Role, first_difference, write_fields,
};
use crate::io::{Attribute, PROGRAM, cosmology_attributes, effect_attributes};
use crate::runtime::progress::Progress;
use crate::runtime::random::Stream;
use crate::runtime::ranks::{self, Part};

const ORIGIN: &str = "a particle-mesh stand-in from cosmoflow simulate, not Quijote";

pub struct SimulationSet {
    pub cosmologies: Vec<Cosmology>,
    pub spectrum: Option<SpectrumTable>,
    pub resolution: Resolution,
    pub effects: Effects,
    /// The suite's name, or "table". With the seed it picks the phases, so suites share no universe.
    pub suite: &'static str,
    pub seed: u64,
    /// Gives every universe the modes that its grid holds.
    pub white_noise: Option<Field>,
}

impl SimulationSet {
    /// Writes `<id>.h5` for this `part` of the cosmologies. A pair that is already there with the same settings is
    /// kept, so an interrupted set can be finished.
    pub fn write(
        &self,
        folder: &Path,
        overwrite: bool,
        part: Part,
        progress: &dyn Progress,
    ) -> Result<()> {
        let own = part.of_this_rank();
        ranks::apart(|| self.write_pairs(own, folder, overwrite, progress))
    }

    /// The other parts' pairs are checked too, so that no part adds to another set.
    fn write_pairs(
        &self,
        own: Part,
        folder: &Path,
        overwrite: bool,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.effects
            .check()?
            .tracer_share(self.resolution.particles.pow(3), self.resolution.box_size)?;
        let mut missing = Vec::new();
        for (id, &cosmology) in self.cosmologies.iter().enumerate() {
            LinearSpectrum::check(cosmology, self.spectrum.as_ref())
                .with_context(|| format!("simulation {id}"))?;
            let path = folder.join(format!("{id}.h5"));
            if !own.has(id) && (overwrite || !path.exists()) {
                continue;
            } else if !path.exists() || overwrite && !self.is_intact(&path, id).unwrap_or(false) {
                missing.push((id, path));
            } else if let Some(name) = first_difference(&path, &self.settings(id))? {
                bail!(
                    "{}: this pair was made with another {name}; choose another folder, or pass --overwrite",
                    path.display()
                );
            }
        }

        // Training would take a leftover of another set for this set's test split.
        let count = self.cosmologies.len();
        for later in numbered(folder, "{id}.h5")?
            .split_off(&(count as u64))
            .values()
        {
            if let Some(name) = first_difference(later, &self.shared_settings())? {
                bail!(
                    "{}: this pair was made with another {name}, and a set of {count} would leave it in place; remove it, or choose another folder",
                    later.display()
                );
            }
        }
        missing
            .iter()
            .take(1)
            .try_for_each(|(_, path)| Output::new(path, overwrite).check().map(drop))?;

        let share = (0..count).filter(|id| own.has(*id)).count();
        progress.begin("simulating", share - missing.len(), share);
        for (id, path) in missing {
            let phases = Stream::new(self.seed).named(self.suite).at(id as u64);
            let (spectrum, noise) = (self.spectrum.as_ref(), self.white_noise.as_ref());
            let [start, today] = simulate_with(
                noise,
                self.cosmologies[id],
                spectrum,
                self.resolution,
                self.effects,
                phases,
            )?;
            let entries = [
                (Role::Observation, &today, 0.0),
                (Role::Target, &start, START_REDSHIFT),
            ]
            .map(|(role, field, redshift)| Entry {
                name: role.dataset(),
                field,
                view: View::usual(redshift),
            });
            let settings = [self.settings(id), vec![checksum(&today, &start)]].concat();
            write_fields(Output::new(&path, overwrite), &entries, &settings)?;
            progress.advance(1);
        }
        Ok(())
    }

    /// Whether replacing this pair would change nothing, so that an interrupted `--overwrite` goes on too.
    fn is_intact(&self, path: &Path, id: usize) -> Result<bool> {
        let read = |role: Role| {
            FieldStack::open(
                &FieldAddress::whole_file(path),
                role.dataset(),
                BoxRule::default(),
            )?
            .read(0)
        };
        let marks = [
            ("program", Attribute::text(PROGRAM)),
            checksum(&read(Role::Observation)?, &read(Role::Target)?),
        ];
        Ok(first_difference(path, &[&self.settings(id)[..], &marks].concat())?.is_none())
    }

    fn settings(&self, id: usize) -> Vec<(&'static str, Attribute)> {
        let cosmology = cosmology_attributes(self.cosmologies[id]);
        self.shared_settings()
            .into_iter()
            .chain([("id", Attribute::Count(id as u64))])
            .chain(cosmology)
            .collect()
    }

    fn shared_settings(&self) -> Vec<(&'static str, Attribute)> {
        let Resolution {
            grid,
            particles,
            steps,
            box_size,
        } = self.resolution;
        let counts = [("grid", grid), ("particles", particles), ("steps", steps)];
        let spectrum = self
            .spectrum
            .as_ref()
            .map_or("built-in".to_owned(), |table| {
                format!("table {:08x}", table.checksum())
            });
        let mut settings = vec![
            ("origin", Attribute::text(ORIGIN)),
            ("suite", Attribute::text(self.suite)),
            ("seed", Attribute::Count(self.seed)),
            ("spectrum", Attribute::Text(spectrum)),
            ("box_size", Attribute::Number(box_size.mpc_per_h())),
            (
                "white_noise",
                Attribute::Count(
                    self.white_noise
                        .as_ref()
                        .map_or(0, |noise| {
                            crc32fast::hash(bytemuck::cast_slice(noise.values()))
                        })
                        .into(),
                ),
            ),
        ];
        settings.extend(counts.map(|(name, count)| (name, Attribute::Count(count as u64))));
        settings.extend(effect_attributes(self.effects));
        settings
    }
}

fn checksum(today: &Field, start: &Field) -> (&'static str, Attribute) {
    (
        "checksum",
        Attribute::Count(pair_checksum(today, start).into()),
    )
}
