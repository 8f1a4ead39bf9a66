//! One plane of a mock and of its estimates.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::grid::{Lattice, Web, tabulate};
use crate::observe::survey::{Frame, Matter, Observed, Quantity};
use crate::report::slices::{Slice, side_by_side};
use crate::score::survey::Method;

pub struct Picture {
    frame: Frame,
    mask: Vec<bool>,
    z: usize,
    /// The first of each, with None for the truth. They are NaN outside the mask.
    planes: BTreeMap<(Quantity, Option<Method>), Vec<f32>>,
    classes: BTreeMap<Option<Method>, Vec<f32>>,
}

impl Picture {
    pub fn new(observed: &Observed, truth: &Matter) -> Self {
        let (frame, mask) = (
            observed.survey.frame,
            Vec::from_iter(observed.mask.iter().map(|&mask| mask > 0.0)),
        );
        let mut areas = vec![0; frame.grid];
        mask.chunks(frame.grid).for_each(|row| {
            areas
                .iter_mut()
                .zip(row)
                .for_each(|(area, &is_in)| *area += usize::from(is_in))
        });
        let z = (0..frame.grid)
            .max_by_key(|&z| areas[z])
            .unwrap_or_default();
        let mut picture = Self {
            frame,
            mask,
            z,
            planes: BTreeMap::new(),
            classes: BTreeMap::new(),
        };
        picture.keep(None, truth);
        picture
    }

    pub fn add(&mut self, method: Method, estimate: &Matter) {
        if [Method::Galaxies, Method::Model, Method::Sample].contains(&method) {
            self.keep(Some(method), estimate);
        }
    }

    fn keep(&mut self, method: Option<Method>, matter: &Matter) {
        let (grid, mask, z) = (self.frame.grid, &self.mask, self.z);
        let plane = |value: &dyn Fn(usize) -> f32| {
            (z..mask.len())
                .step_by(grid)
                .map(|cell| if mask[cell] { value(cell) } else { f32::NAN })
                .collect()
        };
        for (&quantity, values) in &matter.0 {
            let shown = |cell: usize| {
                if quantity == Quantity::Density {
                    (1.0 + values[cell]).max(1e-3).log10()
                } else {
                    values[cell]
                }
            };
            self.planes
                .entry((quantity, method))
                .or_insert_with(|| plane(&shown));
        }
        if let Some(delta) = matter
            .get(Quantity::Density)
            .filter(|_| method.is_none_or(|method| method == Method::Model))
        {
            self.classes.entry(method).or_insert_with(|| {
                let masked = tabulate(grid, |cell| f32::from(mask[cell]) * delta[cell]);
                let lattice = Lattice::on_host(grid, self.frame.box_size);
                let web = Web::of(&lattice.upload(masked).modes()).expect("only a GPU can fail");
                let classes = web.classes(grid, 0.0);
                plane(&|cell| f32::from(classes[cell]) - 1.5)
            });
        }
    }

    /// On one scale, so that the error is seen at its true size.
    pub(super) fn field(&self, quantity: Quantity) -> Result<Vec<u8>> {
        let (truth, model) = (
            &self.planes[&(quantity, None)],
            &self.planes[&(quantity, Some(Method::Model))],
        );
        let inside = || truth.iter().filter(|value| !value.is_nan());
        let limit = (3.0
            * (inside().map(|value| value * value).sum::<f32>() / inside().count() as f32).sqrt())
        .max(1e-12)
        .into();
        let (name, colour) = (
            ["log₁₀(1 + δ)", "vx, km/s", "δ"][quantity as usize],
            |level: f64| colorous::RED_BLUE.eval_continuous(1.0 - level),
        );
        let planes = self
            .planes
            .iter()
            .filter(|((own, _), _)| *own == quantity)
            .map(|((_, method), plane)| (method.map_or("truth", Method::name), plane.clone()));
        let error = (
            "model − truth",
            model
                .iter()
                .zip(truth)
                .map(|(model, truth)| model - truth)
                .collect(),
        );
        let slices: Vec<_> = planes
            .chain([error])
            .map(|(method, values)| Slice {
                title: format!("{method}, {name}"),
                values,
                limit,
                colour,
            })
            .collect();
        side_by_side(&slices, self.frame.box_size)
    }

    pub(super) fn web(&self) -> Result<Vec<u8>> {
        let colour =
            |level: f64| colorous::VIRIDIS.eval_rational(((4.0 * level) as usize).min(3), 4);
        let slice = |(method, values): (&Option<Method>, &Vec<f32>)| Slice {
            title: method.map_or("truth", Method::name).into(),
            values: values.clone(),
            limit: 2.0,
            colour,
        };
        side_by_side(
            &Vec::from_iter(self.classes.iter().map(slice)),
            self.frame.box_size,
        )
    }
}
