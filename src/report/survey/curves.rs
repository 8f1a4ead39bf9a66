//! A survey's line charts.

use anyhow::Result;
use plotters::style::RGBColor;

use crate::observe::survey::Quantity;
use crate::report::charts::{
    ACCENT, OURS, REFERENCE, Series, draw, linear_extent, log_axis, log_extent,
};
use crate::report::figure::{Area, png};
use crate::score::Band;
use crate::score::survey::{FieldScores, Method, REGIONS, Scores, Spectra};

const COLOURS: [RGBColor; 5] = [
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    OURS,
    ACCENT,
];

type Curve<'a> = (&'a str, Band, RGBColor);

#[derive(Clone, Copy)]
enum Scale {
    Log,
    Linear,
}

fn chart(
    panel: &Area,
    titles: [&str; 2],
    scales: [Scale; 2],
    x: &[f64],
    curves: &[Curve],
) -> Result<()> {
    let series: Vec<_> = curves
        .iter()
        .map(|(label, band, colour)| Series {
            label,
            band,
            colour: *colour,
        })
        .collect();
    let (first, last) = (x[0], x[x.len() - 1]);
    match scales {
        [Scale::Log, Scale::Log] => draw(
            panel,
            titles,
            log_axis(first..last),
            log_axis(log_extent(&series)),
            x,
            &series,
        ),
        [Scale::Log, Scale::Linear] => draw(
            panel,
            titles,
            log_axis(first..last),
            linear_extent(&series, 0.005),
            x,
            &series,
        ),
        [Scale::Linear, Scale::Log] => draw(
            panel,
            titles,
            first..last,
            log_axis(log_extent(&series)),
            x,
            &series,
        ),
        [Scale::Linear, Scale::Linear] => draw(
            panel,
            titles,
            first..last,
            linear_extent(&series, 0.0),
            x,
            &series,
        ),
    }
}

fn within(mean: &[f64], sigma: impl Fn(usize) -> f64) -> Band {
    let edge = |sign: f64| {
        mean.iter()
            .enumerate()
            .map(|(bin, mean)| mean + sign * sigma(bin))
            .collect()
    };
    Band {
        mean: mean.to_vec(),
        low: edge(-1.0),
        high: edge(1.0),
    }
}

fn by_method(
    scores: &Scores,
    quantity: Quantity,
    band: impl Fn(Method, &FieldScores) -> Option<Band>,
) -> Vec<Curve<'static>> {
    scores.fields[&quantity]
        .iter()
        .filter_map(|(&method, own)| {
            Some((method.name(), band(method, own)?, COLOURS[method as usize]))
        })
        .collect()
}

/// Averaging over three cells leaves nothing at two thirds of the Nyquist frequency, so ratios stop at a half.
pub(super) fn spectra(scores: &Scores, quantity: Quantity, name: &str) -> Result<Vec<u8>> {
    let (k, half, model) = (
        &scores.k,
        scores.k.len() / 2,
        &scores.fields[&quantity][&Method::Model].spectra[name],
    );
    let ratios = |band: &dyn Fn(&Spectra) -> Band| {
        by_method(scores, quantity, |method, own| {
            (method != Method::Galaxies).then(|| band(&own.spectra[name]))
        })
    };
    let mut powers = by_method(scores, quantity, |_, own| {
        Some(Band::line(own.spectra[name].power.clone()))
    });
    powers.push((
        "model × truth",
        Band::line(model.cross.clone()),
        RGBColor(86, 180, 233),
    ));
    powers.push((
        "truth",
        within(&model.power_truth, |bin| {
            model.power_truth[bin] * scores.cosmic_variance[bin].min(0.9)
        }),
        REFERENCE,
    ));
    let mut power_ratios =
        ratios(&|own| within(&own.power_ratio[..half], |bin| own.power_ratio_sigma[bin]));
    power_ratios.push((
        "truth",
        within(&vec![1.0; half], |bin| scores.cosmic_variance[bin]),
        REFERENCE,
    ));
    let cross_ratios = ratios(&|own| {
        Band::line(
            (0..half)
                .map(|bin| own.cross[bin] / own.power_truth[bin])
                .collect(),
        )
    });
    let correlations = ratios(&|own| Band::line(own.correlation[..half].to_vec()));
    png(2200, 540, |figure| {
        let panels = figure.split_evenly((1, 4));
        chart(
            &panels[0],
            ["Power", "k, h/Mpc"],
            [Scale::Log; 2],
            k,
            &powers,
        )?;
        let others = [
            ("Power over the truth's", power_ratios),
            ("Cross-power over the truth's", cross_ratios),
            ("C(k)", correlations),
        ];
        (panels[1..].iter().zip(others)).try_for_each(|(panel, (title, curves))| {
            chart(
                panel,
                [title, "k, h/Mpc"],
                [Scale::Log, Scale::Linear],
                &k[..half],
                &curves,
            )
        })
    })
}

pub(super) fn multipoles_and_pdf(scores: &Scores) -> Result<Vec<u8>> {
    png(1800, 540, |figure| {
        let panels = figure.split_evenly((1, 3));
        for (order, title) in ["Quadrupole ratio", "Hexadecapole ratio"]
            .into_iter()
            .enumerate()
        {
            let ratios = by_method(scores, Quantity::Density, |method, own| {
                Some(Band::line(
                    own.structure
                        .as_ref()
                        .filter(|_| method != Method::Galaxies)?
                        .multipole_ratios[order]
                        .clone(),
                ))
            });
            chart(
                &panels[order],
                [title, "k, h/Mpc"],
                [Scale::Log, Scale::Linear],
                &scores.k[..scores.k.len() / 2],
                &ratios,
            )?;
        }
        let mut pdfs = by_method(scores, Quantity::Density, |_, own| {
            Some(Band::line(own.structure.as_ref()?.pdf[2].clone()))
        });
        let histogram = &scores.fields[&Quantity::Density][&Method::Model].histograms["all"][0];
        let [truth, _] = histogram.marginals();
        pdfs.push(("truth", Band::line(truth), REFERENCE));
        chart(
            &panels[2],
            ["Probability density", "log₁₀(1 + δ)"],
            [Scale::Linear, Scale::Log],
            &histogram.centres(),
            &pdfs,
        )
    })
}

pub(super) fn velocity_errors(model: &FieldScores) -> Result<Vec<u8>> {
    png(1800, 540, |figure| {
        for ((axis, title), panel) in ["Error in vx", "Error in vy", "Error in vz"]
            .into_iter()
            .enumerate()
            .zip(figure.split_evenly((1, 3)))
        {
            let curve = |(region, colour)| {
                (
                    region,
                    Band::line(model.histograms[region][axis].differences()),
                    colour,
                )
            };
            let curves: Vec<Curve> = REGIONS.into_iter().zip(COLOURS).map(curve).collect();
            chart(
                &panel,
                [title, "km/s"],
                [Scale::Linear; 2],
                &model.histograms["all"][axis].centres(),
                &curves,
            )?;
        }
        Ok(())
    })
}

pub(super) fn calibration(scores: &Scores) -> Result<Vec<u8>> {
    png(600 * scores.calibration.len() as u32, 540, |figure| {
        for ((quantity, own), panel) in scores
            .calibration
            .iter()
            .zip(figure.split_evenly((1, scores.calibration.len())))
        {
            let curves = [
                ("spread", Band::line(own.spread.into()), OURS),
                ("error", Band::line(own.error.into()), REFERENCE),
            ];
            chart(
                &panel,
                [quantity.name(), "cells from the edge, at least"],
                [Scale::Linear; 2],
                &own.depth.map(|depth| depth as f64),
                &curves,
            )?;
        }
        Ok(())
    })
}
