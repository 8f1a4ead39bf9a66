//! Measures the [`Prior`] on mocks, in three passes, each of which needs the one before.

mod mock;
mod remainders;
mod response;
mod signals;
mod stages;
mod window;

use anyhow::Result;
use burn::tensor::Device;

use super::Prior;
use super::geometry::Geometry;
use crate::observe::survey::{Matter, Observed};
use crate::runtime::progress::Progress;
use mock::Mock;
use remainders::RemainderSums;
use response::ResponseSums;
use signals::SignalSums;

/// This many cells, over all mocks, are enough to fix the prior's few hundred numbers.
const ENOUGH_CELLS: usize = 1 << 24;
const PASSES: usize = 3;

impl Prior {
    /// Fits the prior to the first of `count` mocks of one survey, which `read` gives by number.
    /// They need the density and the velocity, and may have the initial conditions.
    pub fn fit(
        count: usize,
        read: impl Fn(usize) -> Result<(Observed, Matter)>,
        device: &Device,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let survey = read(0)?.0.survey;
        let geometry = Geometry::new(&survey, device);
        let lattice = &geometry.lattice;
        let mocks_needed = ENOUGH_CELLS.div_ceil(lattice.cells());
        let count = count.min(mocks_needed);

        progress.begin("fitting the linear model", 0, PASSES * count);
        let for_each_mock = |add: &mut dyn FnMut(&Mock) -> Result<()>| -> Result<()> {
            for number in 0..count {
                let (observed, truth) = read(number)?;
                add(&Mock::upload(observed, truth, &geometry)?)?;
                progress.advance(1);
            }
            Ok(())
        };

        let mut prior = Self::default();

        let mut signals = SignalSums::default();
        for_each_mock(&mut |mock| signals.add(&geometry, mock))?;
        signals.fit(&geometry, &mut prior);

        let mut response = ResponseSums::default();
        for_each_mock(&mut |mock| response.add(&prior, &geometry, mock))?;
        response.fit(lattice.side(), &mut prior);

        let mut remainders = RemainderSums::default();
        for_each_mock(&mut |mock| remainders.add(&prior, &geometry, mock))?;
        remainders.fit(lattice.side(), &mut prior);

        prior.check(lattice.side())?;
        Ok(prior)
    }
}

/// The mean of the numbers that have been added, or zero if there are none.
#[derive(Clone, Copy, Default)]
struct Average {
    sum: f64,
    count: usize,
}

impl Average {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }

    fn value(self) -> f64 {
        self.sum / self.count.max(1) as f64
    }
}
