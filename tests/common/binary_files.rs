//! Writes the binary formats that we read, from their descriptions.

use std::io::{Cursor, Write};

/// One particle type.
#[derive(Clone, Default)]
pub struct Species {
    pub positions: Vec<[f32; 3]>,
    pub velocities: Vec<[f32; 3]>,
    /// For the header's table, or else for each particle.
    pub mass: f64,
    pub masses: Vec<f32>,
}

#[derive(Clone, Default)]
pub struct Gadget {
    pub species: Vec<Species>,
    pub redshift: f64,
    pub box_length: f64,
    pub omega_m: f64,
    pub is_format_2: bool,
    pub is_big_endian: bool,
    pub is_double: bool,
}

impl Gadget {
    /// Piece `index` of `pieces`.
    pub fn bytes(&self, index: usize, pieces: usize) -> Vec<u8> {
        let ordered = |mut bytes: Vec<u8>| {
            if self.is_big_endian {
                bytes.reverse();
            }
            bytes
        };
        let word = |value: usize| ordered((value as u32).to_le_bytes().into());
        let double = |value: f64| ordered(value.to_le_bytes().into());
        let real = |&value: &f32| {
            if self.is_double {
                double(value.into())
            } else {
                ordered(value.to_le_bytes().into())
            }
        };
        let mut species = self.species.clone();
        species.resize(6, Species::default());
        let share = |one: &Species| {
            one.positions.len() * index / pieces..one.positions.len() * (index + 1) / pieces
        };
        let by_type =
            |part: &dyn Fn(&Species) -> Vec<u8>| species.iter().flat_map(part).collect::<Vec<u8>>();

        let mut header = [
            by_type(&|one| word(share(one).len())),
            by_type(&|one| double(one.mass)),
            [1.0 / (1.0 + self.redshift), self.redshift]
                .map(double)
                .concat(),
            vec![0; 8],
            by_type(&|one| word(one.positions.len())),
            [0, pieces].map(word).concat(),
            [self.box_length, self.omega_m, 1.0 - self.omega_m, 0.7]
                .map(double)
                .concat(),
        ]
        .concat();
        // As in real files, the rest is junk.
        header.resize(256, 0xA5);
        let vectors = |rows: Option<&[[f32; 3]]>| {
            rows.unwrap_or_default()
                .as_flattened()
                .iter()
                .flat_map(real)
                .collect()
        };
        let blocks = [
            (b"HEAD", header),
            (
                b"POS ",
                by_type(&|one| vectors(one.positions.get(share(one)))),
            ),
            (
                b"VEL ",
                by_type(&|one| vectors(one.velocities.get(share(one)))),
            ),
            (b"ID  ", by_type(&|one| share(one).flat_map(word).collect())),
            (
                b"MASS",
                by_type(&|one| {
                    one.masses
                        .get(share(one))
                        .unwrap_or_default()
                        .iter()
                        .flat_map(real)
                        .collect()
                }),
            ),
        ];
        let record =
            |payload: Vec<u8>| [word(payload.len()), payload.clone(), word(payload.len())].concat();
        let block = |(label, payload): (&[u8; 4], Vec<u8>)| {
            let label = self
                .is_format_2
                .then(|| record([label.to_vec(), word(payload.len() + 8)].concat()));
            [label.unwrap_or_default(), record(payload)].concat()
        };
        blocks
            .into_iter()
            .filter(|(label, payload)| *label != b"MASS" || !payload.is_empty())
            .flat_map(block)
            .collect()
    }
}

/// Piece `index` of a FoF catalogue.
pub fn catalogue(haloes: &Species, index: usize, pieces: usize) -> Vec<u8> {
    let total = haloes.positions.len();
    let share = total * index / pieces..total * (index + 1) / pieces;
    let header = [share.len(), total, 0, 0, 0, pieces]
        .map(|word| (word as u32).to_le_bytes())
        .concat();
    let numbers: [&[f32]; 5] = [
        &vec![0.0; 2 * share.len()],
        &haloes.masses[share.clone()],
        haloes.positions[share.clone()].as_flattened(),
        haloes.velocities[share.clone()].as_flattened(),
        &vec![0.0; 12 * share.len()],
    ];
    header
        .into_iter()
        .chain(numbers.concat().into_iter().flat_map(f32::to_le_bytes))
        .collect()
}

/// `shape` is as Python writes it, and so is a `descriptor` that lists the members of records.
pub fn npy(
    descriptor: &str,
    shape: &str,
    is_fortran: bool,
    data: impl IntoIterator<Item = u8>,
) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let quote = if descriptor.starts_with('[') { "" } else { "'" };
    let header = format!(
        "{{'descr': {quote}{descriptor}{quote}, 'fortran_order': {order}, 'shape': {shape}, }}\n"
    );
    let start = [
        &b"\x93NUMPY\x01\x00"[..],
        &(header.len() as u16).to_le_bytes(),
        header.as_bytes(),
    ]
    .concat();
    start.into_iter().chain(data).collect()
}

pub fn npz(arrays: &[(&str, Vec<u8>)], is_compressed: bool) -> Vec<u8> {
    let method = if is_compressed {
        zip::CompressionMethod::Deflated
    } else {
        zip::CompressionMethod::Stored
    };
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        archive.start_file(format!("{name}.npy"), options).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
