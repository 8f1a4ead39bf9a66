//! Remakes the starts of Quijote's runs from their numbers, for a user who has only later grids.
//!
//! Each grid is first compared with its run's linear field on large scales, which also tells which
//! suite the grids are from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use burn::tensor::Device;

use super::quijote_match::{Observations, QuijoteMatch};
use super::{DataConfig, Pair};
use crate::cosmology::{LinearSpectrum, QuijoteSuite};
use crate::gravity::{Phases, QuijoteStart, START_REDSHIFT};
use crate::grid::{BoxSize, Field, Scheme, View};
use crate::io::atomic::Output;
use crate::io::fields::{Entry, FieldAddress, Role, first_difference, write_fields};
use crate::io::{Attribute, cosmology_attributes};
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;
use crate::runtime::ranks::{self, Part};
use crate::runtime::side_by_side::{boxes_at_once, side_by_side};

/// The `origin` of a remade start begins with these words.
pub(super) const REMADE_STARTS: &str = "starts remade from the numbers of Quijote's";

/// So many particles along a side, and two for each cell, give Quijote's grid to about 2% of its σ.
const LEAST_PARTICLES: usize = 128;
const PARTICLES_PER_CELL: usize = 2;
const BYTES_PER_PARTICLE: f64 = 56.0;

/// Pairs each of the `observations` with the start of the Quijote run that has its number, once the
/// ranks have between them made those that the cache lacks.
pub(super) fn pairs_with_remade_starts(
    config: &DataConfig,
    observations: Observations,
    progress: &dyn Progress,
) -> Result<Vec<Pair>> {
    let refusal = || {
        format!(
            "{}: there are no initial conditions here, and these grids are not Quijote's LH or \
             fiducial runs under their own numbers, whose initial conditions can be remade. Put \
             z127 or the like in the names of your own initial conditions, or give their pattern \
             as data.target",
            config.path.display()
        )
    };
    let matched = QuijoteMatch::identify(config, &observations).with_context(refusal)?;
    let starts = Starts::new(config, matched.suite)?;
    progress.note(&format!(
        "these are Quijote's {} runs, whose initial conditions are remade from the runs' numbers \
         and kept in {}",
        matched.suite.title(),
        starts.folder.display()
    ));

    let part = Part::WHOLE.of_this_rank();
    let mut lacking = BTreeMap::new();
    for (index, (&id, observation)) in observations.iter().enumerate() {
        if part.has(index) && !starts.is_made(id) {
            lacking.insert(id, observation.clone());
        }
    }
    ranks::apart(|| {
        // A wrong grid is found now, before the longer work.
        matched
            .check_all(&lacking, progress)
            .with_context(refusal)?;
        starts.make_all(&Vec::from_iter(lacking.keys().copied()), progress)
    })?;

    let pair = |(id, observation)| Pair {
        id,
        observation,
        target: FieldAddress::whole_file(&starts.path(id)),
    };
    Ok(observations.into_iter().map(pair).collect())
}

/// A folder of one suite's starts on one grid, which any data set of that suite may use.
struct Starts {
    suite: QuijoteSuite,
    grid: usize,
    scheme: Scheme,
    folder: PathBuf,
}

impl Starts {
    fn new(config: &DataConfig, suite: QuijoteSuite) -> Result<Self> {
        let scheme = config
            .target_mas
            .unwrap_or(Scheme::for_redshift(START_REDSHIFT));
        ensure!(
            scheme != Scheme::Ngp,
            "data.target_mas is ngp, which cannot show the small displacements of initial \
             conditions; choose cic, tsc or pcs"
        );
        let name = format!(
            "quijote-{}-starts-{}-{}",
            suite.name(),
            config.grid,
            scheme.name()
        );
        Ok(Self {
            suite,
            grid: config.grid,
            scheme,
            folder: std::path::absolute(config.cache.join(name))?,
        })
    }

    fn path(&self, id: u64) -> PathBuf {
        self.folder.join(format!("{id}.h5"))
    }

    fn particles(&self) -> usize {
        (PARTICLES_PER_CELL * self.grid).max(LEAST_PARTICLES.next_multiple_of(self.grid))
    }

    /// Lists what a start's file records.
    fn settings(&self, id: u64) -> Result<Vec<(&'static str, Attribute)>> {
        let origin = format!("{REMADE_STARTS} {} runs", self.suite.title());
        let mut settings = vec![
            ("origin", Attribute::Text(origin)),
            ("id", Attribute::Count(id)),
            ("particles", Attribute::Count(self.particles() as u64)),
        ];
        settings.extend(cosmology_attributes(self.suite.run(id as usize)?.cosmology));
        Ok(settings)
    }

    fn is_made(&self, id: u64) -> bool {
        let is_recorded =
            |path: &Path| anyhow::Ok(first_difference(path, &self.settings(id)?)?.is_none());
        let path = self.path(id);
        path.exists() && is_recorded(&path).unwrap_or(false)
    }

    fn make_all(&self, ids: &[u64], progress: &dyn Progress) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let particles = self.particles();
        check_cube(
            particles,
            BYTES_PER_PARTICLE,
            "remaking a start",
            "lower data.grid",
        )?;
        let at_once = boxes_at_once(particles, BYTES_PER_PARTICLE * (particles as f64).powi(3));

        progress.begin("remaking starts", 0, ids.len());
        let write = |&id: &u64, start: Field| {
            self.write(id, &start)?;
            progress.advance(1);
            Ok(())
        };
        side_by_side(ids, at_once, |&id| self.make(id), write)
    }

    fn make(&self, id: u64) -> Result<Field> {
        let run = self.suite.run(id as usize)?;
        let start = QuijoteStart {
            spectrum: &LinearSpectrum::new(run.cosmology, None)?,
            phases: Phases::of_quijote(run),
            box_size: BoxSize::QUIJOTE,
            grid: self.grid,
            particles: self.particles(),
            device: &Device::flex(),
        };
        start.make(self.scheme)
    }

    fn write(&self, id: u64, start: &Field) -> Result<()> {
        let entry = Entry {
            name: Role::Target.dataset(),
            field: start,
            view: View {
                scheme: self.scheme,
                ..View::usual(START_REDSHIFT)
            },
        };
        write_fields(
            Output::new(&self.path(id), true),
            &[entry],
            &self.settings(id)?,
        )
    }
}
