//! The size of the box that a field's labels give, in whatever unit they give it.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result, ensure};

use super::box_rule::BoxRule;
use super::labels::{BOX, CELL, LENGTH_UNIT, Label, Labels, UNIT};
use crate::grid::BoxSize;
use crate::io::letters_of;
use crate::io::provenance::Provenance;
use crate::runtime::choice::Choice;

const KPC_PER_MPC: f64 = 1e3;
const PLAUSIBLE_INVERSE_H: Range<f64> = 1.3..1.55;
/// A stated box may be this many Mpc/h for each recorded Mpc. It is 1 if the label forgot its h.
const POSSIBLE_H: RangeInclusive<f64> = 0.4..=1.001;

/// A unit of length that a file names.
struct LengthUnit {
    name: &'static str,
    per_mpc: f64,
    is_over_h: bool,
}

impl LengthUnit {
    /// Reads text such as `Mpc`, `ckpc/h` or `h^-1 Mpc (comoving)`.
    fn named(text: &str) -> Option<Self> {
        let letters = letters_of(text)
            .replace("comoving", "")
            .replace("littleh", "h");
        let letters = letters.replace(['1', '¹'], "");
        let units = [("kpc", KPC_PER_MPC), ("Mpc", 1.0), ("Gpc", 1e-3)];
        units.into_iter().find_map(|(name, per_mpc)| {
            let rest = letters.replacen(&name.to_lowercase(), "", 1);
            let is_over_h = matches!(rest.as_str(), "h" | "ch" | "hc" | "overh" | "perh");
            let is_plain = matches!(rest.as_str(), "" | "c");
            (rest != letters && (is_over_h || is_plain)).then_some(Self {
                name,
                per_mpc,
                is_over_h,
            })
        })
    }
}

impl Labels {
    /// Returns the recorded box size, and remarks on any conversion. Another program's box of 10⁴
    /// or more is in Gadget's kpc/h, unless it is the expected one in Mpc/h.
    pub fn box_size(
        &self,
        grid: usize,
        rule: BoxRule,
        provenance: &mut Provenance,
    ) -> Result<Option<BoxSize>> {
        let Some(mut length) = self.box_length(grid)? else {
            return Ok(None);
        };
        let mut texts = [LENGTH_UNIT, UNIT]
            .into_iter()
            .filter_map(|name| self.text(name));
        let unit = texts.find_map(LengthUnit::named);
        if let Some(unit) = unit.as_ref().filter(|unit| !unit.is_over_h) {
            return size_without_h(length, unit, rule, provenance).map(Some);
        }

        let is_in_kpc = length > BoxSize::MAX
            || (!self.is_ours() && BoxSize::must_be_in_kpc(length, rule.expected()));
        let (name, per_mpc) = match unit {
            Some(unit) if unit.per_mpc != 1.0 => (unit.name, unit.per_mpc),
            _ if is_in_kpc => ("kpc", KPC_PER_MPC),
            _ => return BoxSize::new(length).map(Some),
        };
        let remark = format!("its box size of {length} is taken to be in {name}/h");
        provenance.remarks.push(remark);
        length /= per_mpc;
        BoxSize::new(length).map(Some)
    }

    /// Returns the box's side in the file's own unit, as it is recorded or from the cells' size.
    fn box_length(&self, grid: usize) -> Result<Option<f64>> {
        let recorded = self.number(BOX);
        if let Some(Label::Numbers(sides)) = self.find(BOX) {
            ensure!(
                recorded.is_some(),
                "the box is not a cube: its sides are {:?}",
                &sides[..sides.len().min(3)]
            );
        }

        let by_cells = self.number(CELL).map(|cell| cell * grid as f64);
        if let (Some(length), Some(by_cells)) = (recorded, by_cells) {
            // The cell may be in another unit than the box, or without h.
            let agrees = |unit: f64| {
                let ratio = by_cells * unit / length;
                (ratio - 1.0).abs() < 0.01 || PLAUSIBLE_INVERSE_H.contains(&ratio)
            };
            ensure!(
                agrees(1.0) || agrees(KPC_PER_MPC) || agrees(1.0 / KPC_PER_MPC),
                "it records a box of {length}, but its cell size makes that {by_cells}"
            );
        }
        Ok(recorded.or(by_cells))
    }
}

/// Converts a `length` whose unit has no h, by the recorded h or else by the stated box.
fn size_without_h(
    length: f64,
    unit: &LengthUnit,
    rule: BoxRule,
    provenance: &mut Provenance,
) -> Result<BoxSize> {
    let name = unit.name;
    let mpc = length / unit.per_mpc;
    let size = match provenance.parameters.h {
        Some(h) => BoxSize::new(mpc * h)?,
        None => {
            let fits = |stated: &BoxSize| POSSIBLE_H.contains(&(stated.mpc_per_h() / mpc));
            rule.stated.filter(fits).with_context(|| {
                format!(
                    "its box is {length} {name}, and it records no h to turn that into Mpc/h; add \
                     the attribute h, or make its unit {name}/h if that is meant, or pass {mpc} \
                     times h as {}",
                    Choice::BoxSize
                )
            })?
        }
    };
    let remark = format!("its box of {length} {name} is {size}");
    provenance.remarks.push(remark);
    Ok(size)
}
