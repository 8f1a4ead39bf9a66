//! FITS tables, binary or ASCII, which may be gzipped.

use std::path::Path;

use anyhow::{Context, Result, bail};
use fitsio_pure::bintable::{self, BinaryColumnData};
use fitsio_pure::hdu::{Hdu, HduInfo, parse_fits};
use fitsio_pure::table::{self, AsciiColumnData};
use fitsio_pure::value::Value;

use super::{Source, Wanted, choose};

struct Table {
    bytes: Vec<u8>,
    hdu: Hdu,
}

pub(super) fn open(
    path: &Path,
    table: Option<&str>,
    wanted: Wanted,
) -> Result<(Vec<String>, Box<dyn Source>)> {
    let mut bytes = std::fs::read(path)?;
    if fitsio_pure::gzip::is_gzip(&bytes) {
        bytes = fitsio_pure::gzip::decompress(&bytes)
            .context("the gzip file is damaged or truncated")?;
        anyhow::ensure!(
            bytes.starts_with(b"SIMPLE"),
            "only FITS files are read gzipped; gunzip this one"
        );
    }
    let mut tables = Vec::new();
    for (number, hdu) in (0..).zip(
        parse_fits(&bytes)
            .context("not a whole FITS file; if it is a truncated download, fetch it again")?
            .hdus,
    ) {
        let (HduInfo::BinaryTable { tfields, .. } | HduInfo::AsciiTable { tfields, .. }) = hdu.info
        else {
            continue;
        };
        let names = (1..=tfields.min(999))
            .map(|column| keyword(&hdu, &format!("TTYPE{column}")).unwrap_or_default());
        tables.push((
            keyword(&hdu, "EXTNAME").unwrap_or(format!("{number}")),
            names.collect(),
            hdu,
        ));
    }
    let (names, hdu) = choose(tables, table, wanted)?;
    Ok((names, Box::new(Table { bytes, hdu })))
}

fn keyword(hdu: &Hdu, name: &str) -> Option<String> {
    match hdu
        .cards
        .iter()
        .find(|card| card.keyword.trim_ascii() == name.as_bytes())?
        .value
        .as_ref()?
    {
        Value::String(text) => Some(text.trim().to_owned()),
        Value::Integer(number) => Some(number.to_string()),
        _ => None,
    }
}

impl Source for Table {
    fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        if let HduInfo::BinaryTable { .. } = self.hdu.info {
            return Ok(bintable::read_binary_column_physical(
                &self.bytes,
                &self.hdu,
                column,
            )?);
        }
        let (scale, zero) = bintable::extract_column_scaling(&self.hdu.cards, column + 1);
        match table::read_ascii_column(&self.bytes, &self.hdu, column)? {
            AsciiColumnData::Float(values) => Ok(values
                .into_iter()
                .map(|value| zero + scale * value)
                .collect()),
            AsciiColumnData::Integer(values) => Ok(values
                .into_iter()
                .map(|value| zero + scale * value as f64)
                .collect()),
            AsciiColumnData::Character(_) => bail!("it holds text"),
        }
    }

    fn texts(&self, column: usize) -> Result<Vec<String>> {
        if let HduInfo::BinaryTable { .. } = self.hdu.info {
            if let BinaryColumnData::Ascii(texts) =
                bintable::read_binary_column(&self.bytes, &self.hdu, column)?
            {
                return Ok(texts);
            }
        } else if let AsciiColumnData::Character(texts) =
            table::read_ascii_column(&self.bytes, &self.hdu, column)?
        {
            return Ok(texts);
        }
        bail!("it holds numbers")
    }

    fn rows(&self) -> usize {
        match self.hdu.info {
            HduInfo::BinaryTable { naxis2, .. } | HduInfo::AsciiTable { naxis2, .. } => naxis2,
            _ => 0,
        }
    }

    fn keyword(&self, name: &str) -> Option<String> {
        keyword(&self.hdu, name)
    }
}
