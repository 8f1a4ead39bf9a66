//! Writes the cosmic web of a density field.

use anyhow::Result;

use crate::datasets::survey::{SurveyFile, survey_attributes};
use crate::grid::{BoxSize, Lattice, Web};
use crate::io::Attribute;
use crate::io::arrays::write_arrays;
use crate::io::atomic::Output;
use crate::io::fields::{BoxRule, FieldAddress, FieldStack, Role};
use crate::observe::survey::Quantity;
use crate::runtime::memory::check_cube;
use crate::runtime::progress::Progress;

const BYTES_PER_CELL: f64 = 40.0;

/// Each of [`Web::CLASSES`] has a share of the cells.
pub type ClassShares = [f64; Web::CLASSES.len()];

pub struct WebSettings {
    pub stated_box: Option<BoxSize>,
    /// The field is smoothed by a Gaussian of this σ, in Mpc/h.
    pub smoothing: f64,
    /// A cell's class is the number of its eigenvalues above this.
    pub threshold: f64,
    /// This says whether to write the tensor's components too.
    pub keeps_tensor: bool,
}

impl WebSettings {
    /// Writes the web, and returns each class's share of the box, or of a survey's mask.
    pub fn write(
        &self,
        address: &FieldAddress,
        output: Output,
        progress: &dyn Progress,
    ) -> Result<ClassShares> {
        let Source {
            address,
            mut attributes,
            mask,
        } = Source::find(address)?;
        let stack = self.open(&address)?;
        let work = format!("the web of {address}");
        check_cube(stack.grid, BYTES_PER_CELL, &work, "use a coarser grid")?;
        let (field, provenance) = stack.into_overdensity()?;
        provenance.tell(&address, progress)?;

        attributes.push(("field", Attribute::text(&address)));
        attributes.push(("smoothing", Attribute::Number(self.smoothing)));
        attributes.push(("threshold", Attribute::Number(self.threshold)));
        if let Some(origin) = provenance.origin {
            attributes.push(("origin", Attribute::Text(origin)));
        }

        let lattice = Lattice::on_host(field.grid(), field.box_size());
        let smoothed = (lattice.grid(&field).modes() * lattice.gaussian(self.smoothing)).stored();
        drop(field);
        let tensor = Web::tensor(&smoothed)?;
        drop(smoothed);

        let shape = [lattice.side(); 3];
        let mut shares = ClassShares::default();
        write_arrays(output, lattice.box_size(), &attributes, |file| {
            if self.keeps_tensor {
                let component = |index: usize| Ok(tensor[index].clone());
                file.stack("tensor", tensor.len(), &shape, component)?;
            }

            let web = Web::of_tensor(tensor);
            let eigenvalue = |index: usize| Ok(web.eigenvalues[index].clone());
            file.stack("eigenvalues", web.eigenvalues.len(), &shape, eigenvalue)?;
            if let Some(mask) = &mask {
                file.array("mask", &shape, mask)?;
            }

            let classes = web.classes(lattice.side(), self.threshold as f32);
            shares = class_shares(&classes, mask.as_deref());
            file.array("class", &shape, &classes)
        })?;
        Ok(shares)
    }

    fn open(&self, address: &FieldAddress) -> Result<FieldStack> {
        let open_with = |fallback: Option<BoxSize>| {
            let box_rule = BoxRule {
                stated: self.stated_box,
                fallback,
            };
            FieldStack::open(address, Role::Any.dataset(), box_rule)
        };

        let opened = open_with(None);
        if opened.is_ok() || self.smoothing != 0.0 {
            return opened;
        }

        // Only smoothing has a length, so without it any box will do.
        open_with(Some(BoxSize::QUIJOTE))
    }
}

/// Where the field is, and what the web's file takes over from a survey's.
struct Source {
    address: FieldAddress,
    attributes: Vec<(&'static str, Attribute)>,
    mask: Option<Vec<f32>>,
}

impl Source {
    fn find(address: &FieldAddress) -> Result<Self> {
        let mut address = address.clone();
        if !SurveyFile::is_one(&address.path) {
            return Ok(Self {
                address,
                attributes: Vec::new(),
                mask: None,
            });
        }

        let file = SurveyFile::open(&address.path)?;
        if address.dataset.is_none() {
            address.dataset = file.matter_dataset().map(String::from);
        }
        if let Some(name) = &address.dataset {
            file.check_is_overdensity(name)?;
        }

        Ok(Self {
            address,
            attributes: survey_attributes(&file.survey()?),
            mask: Some(file.read("mask", None, Quantity::Density)?),
        })
    }
}

fn class_shares(classes: &[u8], mask: Option<&[f32]>) -> ClassShares {
    let mut counts = ClassShares::default();
    for (cell, &class) in classes.iter().enumerate() {
        let weight = mask.map_or(1.0, |mask| mask[cell]);
        counts[usize::from(class)] += f64::from(weight);
    }
    let total: f64 = counts.iter().sum();
    counts.map(|count| count / total)
}
