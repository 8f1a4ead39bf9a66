use ndarray::{Array2, Array3, ArrayD};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::binary_files::{Gadget, Species, catalogue};
use crate::scratch::{Scratch, largest_difference, write_number};

/// In kpc/h.
pub const BOX: f32 = 80_000.0;
pub const GRID: &str = "--grid 8 --mas cic --out field.h5 --overwrite";
/// At z = 1, with Ω_m = 0.3: the kpc/h that a peculiar km/s shifts by, 1000 (1 + z)/H.
pub const SHIFT: f32 = 11.359_237;

/// Some lie on the box's faces, and some outside it. Velocities are peculiar.
pub fn scattered(count: usize, mass: f64) -> Species {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(count as u64);
    let mut draw = |low: f32, high: f32| {
        (0..count)
            .map(|_| [(); 3].map(|()| rng.random_range(low..high)))
            .collect::<Vec<_>>()
    };
    let (mut positions, velocities, masses) =
        (draw(0.0, BOX), draw(-600.0, 600.0), draw(100.0, 2000.0));
    positions[..3].copy_from_slice(&[
        [BOX; 3],
        [0.0, -300.0, BOX + 200.0],
        [BOX.next_down(), 0.0, -0.0],
    ]);
    Species {
        positions,
        velocities,
        mass,
        masses: masses
            .iter()
            .filter(|_| mass == 0.0)
            .map(|row| row[0])
            .collect(),
    }
}

/// Gas with masses of its own, dark matter, and a few stars.
fn universe() -> Vec<Species> {
    let none = Species::default;
    vec![
        scattered(1500, 0.0),
        scattered(2000, 3000.0),
        none(),
        none(),
        scattered(40, 0.0),
    ]
}

pub fn scaled(species: &[Species], length: f32, speed: f32) -> Vec<Species> {
    let times = |rows: &[[f32; 3]], factor: f32| {
        rows.iter()
            .map(|row| row.map(|value| value * factor))
            .collect()
    };
    let scale = |one: &Species| Species {
        positions: times(&one.positions, length),
        velocities: times(&one.velocities, speed),
        ..one.clone()
    };
    species.iter().map(scale).collect()
}

/// By the definition of CIC, one cell at a time.
pub fn expected(species: &[Species], shift: f32) -> ArrayD<f32> {
    let density = Array3::from_shape_fn((8, 8, 8), |(x, y, z)| {
        let along = |position: f32, cell: usize| {
            let distance = f64::from(position / BOX * 8.0 - cell as f32).rem_euclid(8.0);
            (1.0 - distance.min(8.0 - distance)).max(0.0)
        };
        let share = |one: &Species, i: usize| {
            let ([a, b, c], mass) = (
                one.positions[i],
                one.masses.get(i).map_or(one.mass, |&mass| mass.into()),
            );
            mass * along(a, x) * along(b, y) * along(c + shift * one.velocities[i][2], z)
        };
        species
            .iter()
            .flat_map(|one| (0..one.positions.len()).map(move |i| share(one, i)))
            .sum::<f64>()
    });
    let mean = density.mean().unwrap();
    density
        .mapv(|density| (density / mean - 1.0) as f32)
        .into_dyn()
}

pub fn assert_gives(scratch: &Scratch, command: &str, exact: &ArrayD<f32>) {
    let said = scratch.ok(&format!("grid {command} {GRID}")).0;
    assert!(said.contains("z = 1.00"), "{command}: {said}");
    let box_size = scratch.h5("field.h5", |file| {
        file.attr("box_size").unwrap().read_scalar::<f64>().unwrap()
    });
    let error = largest_difference(&scratch.dataset("field.h5", "delta"), exact);
    assert!(
        error < 2e-5 && (box_size - 80.0).abs() < 1e-4,
        "{command}: {error} in a box of {box_size}"
    );
}

fn assert_is_the_universe(scratch: &Scratch, name: &str) {
    assert_gives(scratch, name, &expected(&universe()[1..2], 0.0));
    assert_gives(
        scratch,
        &format!("{name} --types all --redshift-space"),
        &expected(&universe(), SHIFT),
    );
    assert_gives(
        scratch,
        &format!("{name} --types 4"),
        &expected(&universe()[4..], 0.0),
    );
}

fn gadget() -> Gadget {
    let species = scaled(&universe(), 1.0, 2_f32.sqrt());
    Gadget {
        species,
        redshift: 1.0,
        box_length: BOX.into(),
        omega_m: 0.3,
        ..Gadget::default()
    }
}

#[test]
fn binary_snapshots_give_the_textbook_field_in_either_format_byte_order_and_width() {
    let scratch = Scratch::new();
    for case in 0..8 {
        let file = Gadget {
            is_format_2: case & 1 > 0,
            is_big_endian: case & 2 > 0,
            is_double: case & 4 > 0,
            ..gadget()
        };
        (0..3).for_each(|piece| scratch.write(&format!("snap_004.{piece}"), file.bytes(piece, 3)));
        assert_is_the_universe(&scratch, if case == 0 { "snap_004.2" } else { "snap_004" });
    }
    let grid = |options: &str| format!("grid snap_004 {GRID}{options}");
    scratch.refuses(&grid(" --types 2"), &["type 2", "[0, 1, 4]"]);
    scratch.refuses(&grid(" --redshift 0"), &["redshift is 1.00"]);
    scratch.refuses(&grid(" --box-size 100"), &["80 Mpc/h"]);
    let piece = scratch.read("snap_004.1");
    scratch.write("snap_004.1", &piece[..piece.len() - 9]);
    scratch.refuses(&grid(""), &["snap_004.1", "truncated"]);
    std::fs::remove_file(scratch.path("snap_004.1")).unwrap();
    scratch.refuses(&grid(""), &["snap_004.1", "missing"]);
    std::fs::rename(scratch.path("snap_004.0"), scratch.path("snap_004.1")).unwrap();
    scratch.refuses(&grid(""), &["snap_004.0", "missing"]);
    scratch.write("whole", gadget().bytes(0, 1));
    scratch.refuses(
        &format!("grid whole {GRID} --omega-m 0.5"),
        &["Omega0 is 0.3"],
    );
    for unit in [1e-3, 1.0 / 0.7, 1e3, 0.5, 1.0 / BOX] {
        scratch.write(
            "mixed",
            Gadget {
                species: scaled(&universe(), unit, 1.0),
                ..gadget()
            }
            .bytes(0, 1),
        );
        scratch.refuses(&format!("grid mixed {GRID}"), &["mixed", " 80000"]);
    }
}

#[test]
fn a_box_without_a_size_or_a_unit_is_asked_for_and_checked() {
    let (scratch, exact) = (Scratch::new(), expected(&universe()[1..2], 0.0));
    for (unit, box_length) in [(1.0, 0.0), (1e-3, 0.0), (1e-3, 80.0)] {
        let file = Gadget {
            species: scaled(&universe(), unit, 1.0),
            box_length,
            omega_m: 0.0,
            ..gadget()
        };
        scratch.write("snap", file.bytes(0, 1));
        assert_gives(&scratch, "snap --box-size 80", &exact);
        if box_length > 0.0 {
            let (_, log) = scratch.ok(&format!("grid snap {GRID}"));
            assert!(log.contains("taken to mean 80 Mpc/h"), "{log}");
        } else {
            scratch.refuses(&format!("grid snap {GRID}"), &["snap", "--box-size"]);
            scratch.refuses(
                &format!("grid snap {GRID} --box-size 83"),
                &["positions run from", "83 Mpc/h"],
            );
        }
    }
    // This could be in either unit.
    let file = Gadget {
        species: scaled(&universe(), 0.025, 1.0),
        box_length: 2000.0,
        omega_m: 0.0,
        ..gadget()
    };
    scratch.write("snap", file.bytes(0, 1));
    scratch.refuses(
        &format!("grid snap {GRID}"),
        &["no clear unit", "--box-size"],
    );

    // These masses make up Ω_m only if the box of 8000 is in kpc/h.
    let mut species = scaled(&universe()[..2], 0.1, 1.0);
    species[1].mass = 0.85 * 0.3 * 27.75 * 512.0 / 2000.0;
    scratch.write(
        "small",
        Gadget {
            species,
            box_length: 8000.0,
            ..gadget()
        }
        .bytes(0, 1),
    );
    assert!(
        scratch
            .ok(&format!("grid small {GRID}"))
            .0
            .contains("box of 8 Mpc/h")
    );
    scratch.refuses(
        &format!("grid small {GRID} --box-size 8000"),
        &["8 Mpc/h", "8000 Mpc/h"],
    );
}

/// `groups` holds the attributes that set a program apart.
fn write_hdf5(
    scratch: &Scratch,
    species: &[Species],
    has_table: bool,
    sides: &[f64],
    groups: &[(&str, &[(&str, f64)])],
) {
    scratch.write_h5("snap_004.hdf5", |file| {
        let header = file.create_group("Header").unwrap();
        write_number(&header, "Redshift", 1.0);
        header
            .new_attr_builder()
            .with_data(sides)
            .create("BoxSize")
            .unwrap();
        let counts: Vec<u64> = species
            .iter()
            .map(|one| one.positions.len() as u64)
            .collect();
        for name in ["NumPart_Total", "NumPart_ThisFile"] {
            header
                .new_attr_builder()
                .with_data(&counts[..])
                .create(name)
                .unwrap();
        }
        let table: Vec<f64> = species
            .iter()
            .map(|one| if has_table { one.mass } else { 0.0 })
            .collect();
        header
            .new_attr_builder()
            .with_data(&table[..])
            .create("MassTable")
            .unwrap();
        for (name, numbers) in groups {
            let group = file
                .group(name)
                .or_else(|_| file.create_group(name))
                .unwrap();
            numbers
                .iter()
                .for_each(|(name, value)| write_number(&group, name, *value));
        }
        for (kind, one) in species
            .iter()
            .enumerate()
            .filter(|(_, one)| !one.positions.is_empty())
        {
            let group = file.create_group(&format!("PartType{kind}")).unwrap();
            for (name, rows) in [
                ("Coordinates", &one.positions),
                ("Velocities", &one.velocities),
            ] {
                group
                    .new_dataset_builder()
                    .with_data(&Array2::from(rows.clone()).mapv(f64::from))
                    .create(name)
                    .unwrap();
            }
            if table[kind] == 0.0 {
                let masses = if one.mass > 0.0 {
                    vec![one.mass as f32; one.positions.len()]
                } else {
                    one.masses.clone()
                };
                group
                    .new_dataset_builder()
                    .with_data(&masses[..])
                    .create("Masses")
                    .unwrap();
            }
        }
    });
}

#[test]
fn each_programs_hdf5_gives_the_same_field_from_its_own_units() {
    let (scratch, megaparsec) = (Scratch::new(), 3.085_677_58e24);
    write_hdf5(
        &scratch,
        &gadget().species,
        true,
        &[BOX.into()],
        &[("Header", &[("Omega0", 0.3), ("OmegaLambda", 0.7)])],
    );
    assert_is_the_universe(&scratch, "snap_004");

    let gadget_4 = [
        ("Omega0", 0.3),
        ("UnitLength_in_cm", megaparsec),
        ("UnitVelocity_in_cm_per_s", 1e7),
    ];
    write_hdf5(
        &scratch,
        &scaled(&gadget().species, 1e-3, 0.01),
        true,
        &[80.0],
        &[("Parameters", &gadget_4)],
    );
    assert_is_the_universe(&scratch, "snap_004");

    let units = [
        ("Unit length in cgs (U_L)", megaparsec),
        ("Unit time in cgs (U_t)", megaparsec / 1e5),
    ];
    let swift: [(&str, &[_]); 2] = [
        ("Units", &units),
        (
            "Cosmology",
            &[("Omega_cdm", 0.25), ("Omega_b", 0.05), ("h", 0.5)],
        ),
    ];
    write_hdf5(
        &scratch,
        &scaled(&universe(), 2e-3, 1.0),
        false,
        &[160.0; 3],
        &swift,
    );
    assert_is_the_universe(&scratch, "snap_004");
    write_hdf5(&scratch, &universe(), false, &[160.0, 160.0, 80.0], &swift);
    scratch.refuses(&format!("grid snap_004 {GRID}"), &["not a cube"]);

    // Initial conditions for SWIFT have its units, and no h. Here it is 0.5.
    for (unit, side) in [(megaparsec, 160.0), (megaparsec / 1e3, 160_000.0)] {
        let units = [
            ("Unit length in cgs (U_L)", unit),
            ("Unit time in cgs (U_t)", unit / 1e5),
        ];
        let species = scaled(&universe(), side as f32 / BOX, 1.0);
        write_hdf5(&scratch, &species, true, &[side], &[("Units", &units)]);
        assert_is_the_universe(&scratch, "snap_004 --box-size 80 --omega-m 0.3");
        let grid = format!("grid snap_004 {GRID}");
        scratch.refuses(&grid, &["160.000 Mpc", "--box-size"]);
        scratch.refuses(&format!("{grid} --box-size 320"), &["h = 2.0"]);
    }
}

#[test]
fn what_a_flag_supplies_need_not_be_in_the_header() {
    let scratch = Scratch::new();
    let matter = scaled(&gadget().species[1..2], 1e-3, 1.0).remove(0);
    let write = |header: &[(&str, f64)]| {
        scratch.write_h5("snap.hdf5", |file| {
            for (name, rows) in [
                ("PartType1/Coordinates", &matter.positions),
                ("PartType1/Velocities", &matter.velocities),
            ] {
                let values = Array2::from(rows.clone());
                let builder = file.new_dataset_builder().with_data(&values);
                builder.create(name).unwrap();
            }
            for (name, value) in header {
                let group = file
                    .group("Header")
                    .or_else(|_| file.create_group("Header"));
                write_number(&group.unwrap(), name, *value);
            }
        });
    };

    write(&[("BoxSize", 80.0)]);
    scratch.refuses(&format!("grid snap {GRID}"), &["no Redshift", "--redshift"]);
    assert_gives(
        &scratch,
        "snap --redshift 1",
        &expected(&universe()[1..2], 0.0),
    );

    write(&[]);
    assert_gives(
        &scratch,
        "snap --redshift 1 --box-size 80 --omega-m 0.3 --redshift-space",
        &expected(&universe()[1..2], SHIFT),
    );
}

#[test]
fn haloes_above_a_mass_are_counted_in_real_and_redshift_space() {
    let (scratch, haloes) = (Scratch::new(), scattered(512, 0.0));
    // A piece of 256 haloes begins as a snapshot does. A catalogue stores a times the velocity.
    let stored = scaled(std::slice::from_ref(&haloes), 1.0, 0.5).remove(0);
    (0..2).for_each(|piece| {
        scratch.write(
            &format!("groups_004/group_tab_004.{piece}"),
            catalogue(&stored, piece, 2),
        )
    });
    let heavy = [Species {
        masses: haloes
            .masses
            .iter()
            .map(|&mass| f32::from(mass >= 1000.0))
            .collect(),
        ..haloes
    }];
    let name = "groups_004/group_tab_004 --box-size 80 --redshift 1";
    assert_gives(
        &scratch,
        &format!("{name} --min-mass 1e13"),
        &expected(&heavy, 0.0),
    );
    assert_gives(
        &scratch,
        &format!("{name} --min-mass 1e13 --redshift-space --omega-m 0.3"),
        &expected(&heavy, SHIFT),
    );
    for (options, cause) in [
        ("--min-mass 1e15", "none of its 512"),
        ("--min-mass 13", "must be from"),
        ("--redshift-space", "--omega-m"),
    ] {
        scratch.refuses(&format!("grid {name} {options} {GRID}"), &[cause]);
    }
    scratch.refuses(
        &format!("grid groups_004/group_tab_004.0 {GRID}"),
        &["--redshift", "--box-size"],
    );
    scratch.write(
        "groups_004/group_tab_004.1",
        &scratch.read("groups_004/group_tab_004.1")[..999],
    );
    scratch.refuses(
        &format!("grid {name} {GRID}"),
        &["group_tab_004.1", "truncated"],
    );
}

#[test]
fn a_model_of_matter_refuses_haloes() {
    let scratch = Scratch::with_model();
    scratch.write(
        "fof",
        catalogue(&scaled(&[scattered(5000, 0.0)], 12.5, 1.0)[0], 0, 1),
    );
    scratch.ok("grid fof --box-size 1000 --redshift 0 --min-mass 2e12 --grid 16 --out haloes.h5");
    scratch.refuses(
        "sample --obs haloes.h5",
        &["haloes from 2e12", "for matter"],
    );
}
