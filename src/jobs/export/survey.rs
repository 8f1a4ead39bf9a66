//! What is particular to exporting a survey's sample: reading it, setting it in a periodic box, and
//! saying where the observer is.

use anyhow::{Result, ensure};

use crate::cosmology::{GrowthHistory, LinearSpectrum, Parameters};
use crate::datasets::survey::{SurveyFile, frame_attributes};
use crate::gravity::{Embedding, NoiseModes, START_REDSHIFT};
use crate::grid::{BoxSize, Field, Lattice, MAX_GRID, tabulate, trilinear};
use crate::io::Attribute;
use crate::io::fields::{FieldAddress, Provenance};
use crate::observe::survey::{Frame, NONLINEAR_POWER, Observed};
use crate::runtime::choice::Choice;
use crate::runtime::memory::check_cube;
use crate::runtime::random::Stream;
use crate::sky::Vector;

/// The datasets that hold initial conditions with their full power: samples, and a mock's truth.
const DATASETS: [&str; 2] = ["initial/samples", "initial"];
/// The larger box's noise, its modes, its weights and a displacement take this much for each cell.
const BYTES_PER_CELL: f64 = 24.0;

/// One sample of a survey's initial conditions.
pub(super) struct SurveySample {
    file: SurveyFile,
    observed: Observed,
    index: usize,
}

/// How the sky lies in the exported box.
pub(super) struct Viewpoint(Frame);

impl SurveySample {
    pub fn open(address: &FieldAddress) -> Result<Self> {
        let dataset = address.dataset.as_deref().unwrap_or(DATASETS[0]);
        ensure!(
            DATASETS.contains(&dataset.trim_matches('/')),
            "{address}: only a sample of the initial conditions has their full power; leave out \
             the dataset's name"
        );
        let file = SurveyFile::open(&address.path)?;
        Ok(Self {
            observed: file.observed()?,
            file,
            index: address.index.unwrap_or(0),
        })
    }

    pub fn count(&self) -> usize {
        self.file.initial_conditions()
    }

    /// Gives the survey's own lattice.
    pub fn lattice(&self) -> Lattice {
        Lattice::on_host(self.file.frame.grid, self.file.frame.box_size)
    }

    /// Gives the lattice that the sample is set in, before any finer modes are drawn. It has a
    /// `box_size` that the user chose, and is no finer than a `resolution`.
    pub fn outer_lattice(
        &self,
        box_size: Option<BoxSize>,
        resolution: Option<usize>,
    ) -> Result<Lattice> {
        let own = self.lattice();
        let box_size = match box_size {
            Some(chosen) if !chosen.matches(own.box_size()) => chosen,
            _ => own.box_size(),
        };
        ensure!(
            box_size.mpc_per_h() >= own.box_size().mpc_per_h(),
            "{}: the survey's box is {}, so {} cannot be less than that",
            self.file.path.display(),
            own.box_size(),
            Choice::BoxSize
        );
        let side = Embedding::side_for(&own, box_size.mpc_per_h());
        let side = resolution.map_or(side, |finest| side.min(finest));
        let remedy = format!("lower {} or {}", Choice::BoxSize, Choice::Resolution);
        ensure!(
            side <= MAX_GRID,
            "a box of {box_size} has {side}³ of the survey's cells, and at most {MAX_GRID}³ can be \
             exported; {remedy}"
        );
        check_cube(
            side,
            BYTES_PER_CELL,
            "setting the survey in this box",
            &remedy,
        )?;
        Ok(Lattice::on_host(side, box_size))
    }

    pub fn read(&self) -> Result<(Field, Provenance)> {
        let origin = self.file.text("origin");
        let provenance = Provenance {
            redshift: Some(START_REDSHIFT),
            origin: Some(origin).filter(|origin| !origin.is_empty()),
            parameters: Parameters::from(self.observed.survey.cosmology),
            ..Provenance::default()
        };
        Ok((self.file.read_initial(self.index)?, provenance))
    }

    /// Sets the sample's `noise` in the middle of the `outer` lattice.
    ///
    /// The matter that is drawn round the survey pulls all of it aside. The observer is moved with
    /// it, so that structures still form in the directions where the galaxies are seen.
    pub fn embed(
        &self,
        noise: NoiseModes,
        outer: Lattice,
        spectrum: &LinearSpectrum,
        stream: Stream,
    ) -> Result<(NoiseModes, Viewpoint)> {
        let mut frame = self.file.frame;
        if outer == self.lattice() {
            return Ok((noise, Viewpoint(frame)));
        }
        let weights = self.observed.fkp_weights(NONLINEAR_POWER);
        let before = noise.mean_displacement(spectrum, &self.lattice().upload(weights.clone()))?;

        let embedding = Embedding::new(self.lattice(), outer.clone());
        let noise = NoiseModes::of(&embedding.apply(noise.at_points()?, stream)?);
        let corner = embedding.corner();
        let side = outer.side();
        let outer_weights = tabulate(side, |cell| {
            let indices = [cell / side / side, cell / side % side, cell % side];
            let place = indices
                .map(|index| (index as f64 * outer.cell_size() - corner) / frame.cell_size());
            if frame.holds(place) {
                trilinear(frame.grid, Vector::from(place).cast(), |cell| weights[cell])
            } else {
                0.0
            }
        });
        let after = noise.mean_displacement(spectrum, &outer.upload(outer_weights))?;

        for axis in 0..3 {
            frame.observer[axis] += corner + self.growth() * (after[axis] - before[axis]);
        }
        Ok((noise, Viewpoint(frame)))
    }

    /// Gives the growth factor at the distance that holds half of the galaxies.
    fn growth(&self) -> f64 {
        let survey = &self.observed.survey;
        let distance = survey.selection.distance_within(0.5);
        let scale_factor = 1.0 / (1.0 + survey.distances().redshift(distance));
        let history = GrowthHistory::new(survey.cosmology.omega_m);
        history.at_scale_factor(scale_factor).d
    }
}

impl Viewpoint {
    pub fn attributes(&self) -> Vec<(&'static str, Attribute)> {
        frame_attributes(&self.0)
    }

    /// Says the same in lines of text, for the files that have no place for it.
    pub fn lines(&self) -> Vec<String> {
        let row = |values: [f64; 3], decimals: usize| {
            values.map(|value| format!("{value:.decimals$}")).join(" ")
        };
        let mut lines = vec![format!(
            "the observer is at {} Mpc/h",
            row(self.0.observer, 3)
        )];
        for (name, axis) in ["x", "y", "z"].into_iter().zip(self.0.rotation) {
            lines.push(format!(
                "the box's {name} axis is {} in equatorial axes",
                row(axis, 6)
            ));
        }
        lines
    }
}
