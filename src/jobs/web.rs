//! Writes the cosmic web of a density field.

use anyhow::{Result, ensure};

use crate::datasets::survey::{SurveyFile, survey_attributes};
use crate::grid::{BoxSize, Web};
use crate::io::Attribute;
use crate::io::arrays::write_arrays;
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::kernels::fft::{Fft3, separable};
use crate::observe::survey::Quantity;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

const BYTES_PER_CELL: f64 = 40.0;

pub struct WebSettings {
    pub stated_box: Option<BoxSize>,
    /// σ of a Gaussian, in Mpc/h.
    pub smoothing: f64,
    pub threshold: f64,
    pub keeps_tensor: bool,
}

impl WebSettings {
    /// Returns each class's share of the box, or of a survey's mask.
    pub fn write(
        &self,
        address: &FieldAddress,
        output: Output,
        progress: &dyn Progress,
    ) -> Result<[f64; 4]> {
        let (mut address, mut settings, mut mask) = (address.clone(), Vec::new(), None);
        if SurveyFile::is_one(&address.path) {
            let file = SurveyFile::open(&address.path)?;
            let matter = ["density/mean", "density"]
                .into_iter()
                .find(|name| file.shape(name).is_some());
            address.dataset = address.dataset.or(matter.map(Into::into));
            let is_density = |name: &String| {
                ["delta", "density", "initial"]
                    .iter()
                    .any(|own| name.contains(own))
                    && !name.ends_with("std")
            };
            ensure!(
                address.dataset.as_ref().is_none_or(is_density),
                "{address}: this is not an overdensity"
            );
            (settings, mask) = (
                survey_attributes(&file.survey()?),
                Some(file.read("mask", None, Quantity::Density)?),
            );
        }
        // Only smoothing has a length, so without it any box will do.
        let fallback = (self.smoothing == 0.0).then_some(BoxSize::QUIJOTE);
        let open = |fallback| {
            FieldStack::open(
                &address,
                Role::Any.dataset(),
                BoxRule {
                    stated: self.stated_box,
                    fallback,
                },
            )
        };
        let stack = open(None).or_else(|_| {
            open(fallback).inspect(|_| {
                progress.note(
                    "the file records no box, so 1000 Mpc/h is written; --box-size sets another",
                )
            })
        })?;
        check_cube(
            stack.grid,
            BYTES_PER_CELL,
            &format!("the web of {address}"),
            "use a coarser grid",
        )?;
        let (field, provenance) = stack.into_overdensity()?;
        provenance.tell(&address, progress)?;

        let (grid, box_size, fft) = (field.grid(), field.box_size(), Fft3::new(field.grid()));
        let gaussian = separable(grid, |n| {
            (-0.5 * (n as f64 * box_size.k_fundamental() * self.smoothing).powi(2)).exp() as f32
        });
        let mut modes = fft.forward(&field.into_values());
        modes.update(|n, _, mode| *mode *= gaussian(n));
        settings.extend([
            ("field", Attribute::text(&address)),
            ("smoothing", Attribute::Number(self.smoothing)),
            ("threshold", Attribute::Number(self.threshold)),
        ]);
        settings.extend(
            provenance
                .origin
                .map(|origin| ("origin", Attribute::Text(origin))),
        );
        let mut counts = [0.0; 4];
        write_arrays(output, box_size, &settings, |file| {
            let tensor = Web::tensor(&fft, &modes);
            if self.keeps_tensor {
                file.stack("tensor", tensor.len(), &[grid; 3], |index| {
                    Ok(tensor[index].clone())
                })?;
            }
            let web = Web::of_tensor(tensor);
            let classes = web.classes(grid, self.threshold as f32);
            for (cell, &class) in classes.iter().enumerate() {
                counts[usize::from(class)] +=
                    mask.as_ref().map_or(1.0, |mask| f64::from(mask[cell]));
            }
            file.stack("eigenvalues", 3, &[grid; 3], |index| {
                Ok(web.0[index].clone())
            })?;
            mask.iter()
                .try_for_each(|mask| file.array("mask", &[grid; 3], mask))?;
            file.array("class", &[grid; 3], &classes)
        })?;
        Ok(counts.map(|count| count / counts.iter().sum::<f64>()))
    }
}
