//! `grid` on plain positions, against CIC by its definition.

use ndarray::{Array1, Array2, ArrayD, Axis, ShapeBuilder, s};

use crate::binary_files::{Species, npy, npz};
use crate::scratch::{Scratch, write_number};
use crate::snapshot_formats::{GRID, SHIFT, assert_gives, expected, scattered};

const HALOES: usize = 900;
const KNOWN: &str = "--box-size 80 --redshift 1";
const MOVING: &str = "--redshift-space --omega-m 0.3";
const NAMES: [&str; 9] = ["id", "x", "y", "z", "vx", "vy", "vz", "mass", "weight"];
const VZ: usize = 6;
const MASS: usize = 7;
const WEIGHT: usize = 8;

/// Returns a row for each halo, with the columns of [`NAMES`] in Mpc/h, km/s and M☉/h.
fn table() -> Array2<f64> {
    let haloes = scattered(HALOES, 0.0);
    Array2::from_shape_fn((HALOES, NAMES.len()), |(row, column)| match column {
        0 => row as f64,
        1..=3 => f64::from(haloes.positions[row][column - 1]) / 1e3,
        4..=VZ => haloes.velocities[row][column - 4].into(),
        MASS => 1e10 * f64::from(haloes.masses[row]),
        _ => (row % 4) as f64,
    })
}

fn positions() -> Array2<f64> {
    table().slice(s![.., 1..4]).to_owned()
}

/// Returns the exact field when each row of the table counts for its `weight`.
fn field(weight: impl Fn(&[f64]) -> f64, shift: f32) -> ArrayD<f32> {
    let table = table();
    let rows = table.rows().into_iter();
    let weighted = Species {
        masses: rows.map(|row| weight(&row.to_vec()) as f32).collect(),
        ..scattered(HALOES, 0.0)
    };
    expected(&[weighted], shift)
}

fn plain_field() -> ArrayD<f32> {
    field(|_| 1.0, 0.0)
}

fn is_heavy(row: &[f64]) -> f64 {
    f64::from(row[MASS] >= 1e13)
}

fn text(header: &str, rows: &Array2<f64>, separator: &str) -> String {
    let mut text = header.to_owned();
    for row in rows.rows() {
        let cells: Vec<String> = row.iter().map(f64::to_string).collect();
        text += &(cells.join(separator) + "\n");
    }
    text
}

fn named_text(rows: &Array2<f64>) -> String {
    text(&format!("# {}\n", NAMES.join(" ")), rows, " ")
}

fn npy_bytes(array: &impl ndarray_npy::WriteNpyExt) -> Vec<u8> {
    let mut bytes = Vec::new();
    array.write_npy(&mut bytes).unwrap();
    bytes
}

fn fits(rows: &Array2<f64>) -> Vec<u8> {
    const BLOCK: usize = 2880;
    let header = |cards: Vec<(String, String)>| {
        let mut text = String::new();
        for (keyword, value) in cards {
            text += &format!("{:80}", format!("{keyword:8}= {value}"));
        }
        text += "END";
        format!("{text:0$}", text.len().next_multiple_of(BLOCK)).into_bytes()
    };
    let number = |keyword: &str, value: usize| (keyword.to_owned(), format!("{value:20}"));
    let word = |keyword: &str, value: &str| (keyword.to_owned(), format!("'{value:8}'"));

    let simple = ("SIMPLE".to_owned(), format!("{:>20}", "T"));
    let mut bytes = header(vec![simple, number("BITPIX", 8), number("NAXIS", 0)]);
    let mut cards = vec![
        word("XTENSION", "BINTABLE"),
        number("BITPIX", 8),
        number("NAXIS", 2),
        number("NAXIS1", 8 * rows.ncols()),
        number("NAXIS2", rows.nrows()),
        number("PCOUNT", 0),
        number("GCOUNT", 1),
        number("TFIELDS", rows.ncols()),
        number("BOXSIZE", 80),
        number("REDSHIFT", 1),
    ];
    for (column, name) in (1..).zip(NAMES) {
        cards.push(word(&format!("TTYPE{column}"), &name.to_uppercase()));
        cards.push(word(&format!("TFORM{column}"), "D"));
    }
    bytes.extend(header(cards));
    bytes.extend(rows.iter().flat_map(|value| value.to_be_bytes()));
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

#[test]
fn an_array_of_positions_is_read_in_any_orientation_order_and_container() {
    let scratch = Scratch::new();
    let exact = plain_field();
    let mut in_fortran_order = Array2::zeros((HALOES, 3).f());
    in_fortran_order.assign(&positions());
    let transposed = positions().t().as_standard_layout().into_owned();

    for array in [
        positions(),
        positions().reversed_axes(),
        in_fortran_order,
        transposed,
    ] {
        scratch.npy("a.npy", &array);
        scratch.write("a.npz", npz(&[("arr_0", npy_bytes(&array))], true));
        scratch.write("b.npz", npz(&[("pos", npy_bytes(&array))], false));
        scratch.write_h5("a.h5", |file| {
            let values = array.as_standard_layout();
            let builder = file.new_dataset_builder().with_data(&values);
            builder.create("run/points").unwrap();
        });
        for name in [
            "a.npy",
            "a.npz",
            "b.npz",
            "b.npz:pos",
            "a.h5",
            "a.h5:run/points",
        ] {
            assert_gives(&scratch, &format!("{name} {KNOWN}"), &exact);
        }
    }

    let both = [
        ("start", npy_bytes(&positions())),
        ("end", npy_bytes(&positions())),
    ];
    scratch.write("two.npz", npz(&both, false));
    scratch.refuses(
        &format!("grid two.npz {KNOWN} {GRID}"),
        &["start", "end", "FILE:NAME"],
    );
    scratch.refuses(
        &format!("grid a.npy --redshift 1 {GRID}"),
        &["a.npy", "--box-size"],
    );
    scratch.refuses(
        &format!("grid a.npy --box-size 80 {GRID}"),
        &["a.npy", "--redshift"],
    );
    let over_itself = format!("grid a.h5:run/points {KNOWN} --grid 8 --out a.h5 --overwrite");
    scratch.refuses(&over_itself, &["a.h5"]);
}

#[test]
fn each_format_of_table_gives_its_weights_masses_and_velocities() {
    let scratch = Scratch::new();
    let table = table();
    scratch.write("t.txt", named_text(&table));
    let header = "My haloes\nID;X;Y;Z;VX;VY;VZ;Mvir [Msun/h];W\n";
    scratch.write("t.csv", text(header, &table, ";").replace('.', ","));
    scratch.write("t.fits", fits(&table));

    let members = "[('id', '<f8'), ('pos', '<f8', (3,)), ('vel', '<f8', (3,)), ('mass', '<f8'), \
                   ('weight', '<f8')]";
    let bytes = table.iter().flat_map(|value| value.to_le_bytes());
    scratch.write("t.npy", npy(members, &format!("({HALOES},)"), false, bytes));

    let column = |index: usize| table.column(index).to_owned();
    let arrays = [
        ("position", npy_bytes(&positions())),
        ("velocity", npy_bytes(&table.slice(s![.., 4..=VZ]))),
        ("log_mass", npy_bytes(&column(MASS).mapv(f64::log10))),
        ("weights", npy_bytes(&column(WEIGHT))),
        ("BoxSize", npy_bytes(&Array1::from(vec![8e4]))),
    ];
    scratch.write("t.npz", npz(&arrays, false));
    scratch.write_h5("t.h5", |file| {
        write_number(file, "box_size", 80.0);
        for (index, name) in NAMES.iter().enumerate() {
            let values = column(index);
            let builder = file.new_dataset_builder().with_data(&values);
            builder.create(format!("haloes/{name}").as_str()).unwrap();
        }
    });

    let exact = field(|row| row[WEIGHT] * is_heavy(row), SHIFT);
    let by_mass = field(|row| row[MASS], 0.0);
    for name in ["t.txt", "t.csv", "t.fits", "t.npy", "t.npz", "t.h5"] {
        assert_gives(
            &scratch,
            &format!("{name} {KNOWN} --min-mass 1e13 {MOVING}"),
            &exact,
        );
        assert_gives(
            &scratch,
            &format!("{name} {KNOWN} --columns weight=mass"),
            &by_mass,
        );
    }
    for recorded in ["t.fits", "t.npz --redshift 1", "t.h5 --redshift 1"] {
        assert_gives(
            &scratch,
            &format!("{recorded} --columns weight=none"),
            &plain_field(),
        );
    }
    scratch.refuses(
        &format!("grid t.h5 --redshift 1 --box-size 81 {GRID}"),
        &["box of 80"],
    );
    scratch.refuses(
        &format!("grid t.fits --redshift 0 {GRID}"),
        &["redshift is 1.00"],
    );
}

#[test]
fn positions_under_any_name_get_the_weights_and_masses_beside_them() {
    let scratch = Scratch::new();
    let weights = table().column(WEIGHT).to_owned();
    let masses = table().column(MASS).to_owned();
    let arrays = [
        ("points", npy_bytes(&positions())),
        ("weights", npy_bytes(&weights)),
        ("mass", npy_bytes(&masses)),
    ];
    scratch.write("a.npz", npz(&arrays, false));
    scratch.write_h5("a.h5", |file| {
        let new = || file.new_dataset_builder();
        let points = positions().as_standard_layout().into_owned();
        new().with_data(&points).create("run/pos").unwrap();
        new().with_data(&weights).create("run/weights").unwrap();
        new().with_data(&masses).create("run/mass").unwrap();
        // This is no part of the table.
        file.link_external("gone.h5", "notes", "notes").unwrap();
    });

    let exact = field(|row| row[WEIGHT] * is_heavy(row), 0.0);
    for name in ["a.npz", "a.npz:points", "a.h5", "a.h5:run", "a.h5:run/pos"] {
        assert_gives(&scratch, &format!("{name} {KNOWN} --min-mass 1e13"), &exact);
    }

    scratch.write_h5("linked.h5", |file| {
        let points = positions().as_standard_layout().into_owned();
        let builder = file.new_dataset_builder().with_data(&points);
        builder.create("pos").unwrap();
        file.link_external("gone.h5", "weights", "weights").unwrap();
    });
    scratch.refuses(
        &format!("grid linked.h5 {KNOWN} {GRID}"),
        &["gone.h5", "missing"],
    );
}

/// The weights are 0, 1, 2 and 3 in turn, so (Σw)²/Σw² is 9/14 of the haloes.
#[test]
fn the_field_records_its_points_and_their_shot_noise() {
    let scratch = Scratch::new();
    scratch.write("t.txt", named_text(&table()));
    let volume = 80_f64.powi(3);
    for (options, effective) in [("", 9.0 / 14.0), (" --columns weight=none", 1.0)] {
        scratch.ok(&format!("grid t.txt {KNOWN} {GRID}{options}"));
        let recorded = |name: &str| scratch.attribute("field.h5", name)[0];
        let exact = volume / (effective * HALOES as f64);
        assert!((recorded("shot_noise") / exact - 1.0).abs() < 1e-9);
        assert!((recorded("point_density") * volume - HALOES as f64).abs() < 1e-6);
    }

    // This density is of 922 tracers, and the table falls short of that by chance.
    let sparse = format!("t.txt {KNOWN} --tracer-density 1.8e-3 --columns weight=none");
    assert_gives(&scratch, &sparse, &plain_field());
    assert_eq!(scratch.attribute("field.h5", "tracer_density"), [1.8e-3]);

    let shifted = format!("t.txt {KNOWN} --redshift-space --columns weight=none,velocity=none");
    assert_gives(&scratch, &shifted, &plain_field());
    assert_eq!(scratch.attribute("field.h5", "redshift_space"), [1.0]);
}

#[test]
fn columns_without_names_are_taken_only_where_there_is_no_doubt() {
    let scratch = Scratch::new();
    let mut table = table();
    scratch.write("t.txt", text("", &table, "\t"));
    scratch.npy("t.npy", &table);
    let exact = field(|row| row[WEIGHT] * is_heavy(row), SHIFT);
    for name in ["t.txt", "t.npy"] {
        assert_gives(&scratch, &format!("{name} {KNOWN}"), &plain_field());
        let command = format!("{name} {KNOWN} --min-mass 1e13 {MOVING}");
        for columns in [NAMES.join(","), "vz=7,mass=8,weight=9".to_owned()] {
            assert_gives(&scratch, &format!("{command} --columns {columns}"), &exact);
        }
        for (options, cause) in [
            ("--min-mass 1e13", "mass=NAME"),
            ("--redshift-space", "needs velocities"),
            ("--columns x,y,z", "has 9 columns"),
            ("--columns x=1,y=2,z=3", "do not fill"),
            ("--columns x=3", "repeats a column"),
            ("--types 0", "for snapshots"),
            ("--columns mass=0 --min-mass 1e13", "from 1 to 9"),
        ] {
            scratch.refuses(&format!("grid {name} {KNOWN} {options} {GRID}"), &[cause]);
        }
    }

    // Names that are not the usual ones still tell the axes' order, and the weights.
    let reversed = table.select(Axis(1), &[3, 2, 1, WEIGHT]);
    scratch.write("t.txt", text("z_mpc,y_mpc,x_mpc,weight\n", &reversed, ","));
    assert_gives(
        &scratch,
        &format!("t.txt {KNOWN}"),
        &field(|row| row[WEIGHT], 0.0),
    );
    scratch.write("t.txt", text("# weight free haloes\n", &positions(), " "));
    assert_gives(&scratch, &format!("t.txt {KNOWN}"), &plain_field());

    table.column_mut(0).mapv_inplace(|id| id % 81.0);
    scratch.write("t.txt", text("", &table, " "));
    scratch.refuses(
        &format!("grid t.txt {KNOWN} {GRID}"),
        &["more than one", "--columns"],
    );
}

#[test]
fn positions_must_fill_the_box_in_some_unit() {
    let scratch = Scratch::new();
    let exact = plain_field();
    let inside = positions().mapv(|x| x.rem_euclid(80.0));
    let centred = inside.mapv(|x| if x < 40.0 { x } else { x - 80.0 });
    for (array, options, remark) in [
        (&positions() * 1e3, "", "in kpc/h"),
        (&positions() / 80.0, "", "units of 80 Mpc/h"),
        (
            &positions() / 0.7,
            " --length-unit 0.7",
            "units of 0.7 Mpc/h",
        ),
        (centred.clone(), "", "centred"),
        (&positions() + 160.0, " --trust-box", "warning"),
    ] {
        scratch.npy("a.npy", &array);
        assert_gives(&scratch, &format!("a.npy {KNOWN}{options}"), &exact);
        let (_, log) = scratch.ok(&format!("grid a.npy {KNOWN}{options} {GRID}"));
        assert!(log.contains(remark), "{log}");
    }

    let slab = &inside * &Array1::from(vec![1.0, 1.0, 0.5]);
    for array in [
        &inside / 0.7,
        &inside * 0.95,
        &inside * 1.02,
        &centred * 1.05,
        slab,
    ] {
        scratch.npy("a.npy", &array);
        scratch.refuses(
            &format!("grid a.npy {KNOWN} {GRID}"),
            &["do not fill", "runs from"],
        );
    }

    // A lattice stops a whole spacing short of the far faces.
    let lattice = Array2::from_shape_fn((16 * 16 * 16, 3), |(point, axis)| {
        5.0 * (point >> (4 * axis) & 15) as f64
    });
    scratch.npy("a.npy", &lattice);
    assert_gives(&scratch, &format!("a.npy {KNOWN}"), &(&exact * 0.0));
    scratch.refuses(
        &format!("grid a.npy --box-size 84 --redshift 1 {GRID}"),
        &["do not fill"],
    );
}

#[test]
fn values_that_would_spoil_the_field_are_refused() {
    let scratch = Scratch::new();
    let refuses = |options: &str, words: &[&str]| {
        scratch.refuses(&format!("grid t.txt {KNOWN} {GRID}{options}"), words);
    };
    let write_changed = |change: &dyn Fn(&mut Array2<f64>)| {
        let mut table = table();
        change(&mut table);
        scratch.write("t.txt", named_text(&table));
    };

    write_changed(&|table| table[[10, 2]] = f64::NAN);
    refuses("", &["`y`", "line 12"]);
    write_changed(&|table| table[[10, WEIGHT]] = -1.0);
    refuses("", &["negative", "line 12"]);
    write_changed(&|table| table.column_mut(WEIGHT).fill(0.0));
    refuses("", &["weights are zero"]);
    write_changed(&|table| table.slice_mut(s![800.., 1..4]).fill(0.0));
    refuses("", &["(0, 0, 0)"]);
    write_changed(&|table| table.column_mut(VZ).mapv_inplace(|speed| speed * 1e3));
    refuses(" --redshift-space", &["km/s"]);

    write_changed(&|table| table.column_mut(MASS).mapv_inplace(|mass| mass / 1e10));
    refuses(" --min-mass 1e13", &["--mass-unit"]);
    let heavy = format!("t.txt {KNOWN} --min-mass 1e13 --columns weight=none");
    assert_gives(
        &scratch,
        &format!("{heavy} --mass-unit 1e10"),
        &field(is_heavy, 0.0),
    );
    write_changed(&|table| table.column_mut(MASS).mapv_inplace(f64::log10));
    assert_gives(&scratch, &heavy, &field(is_heavy, 0.0));
    scratch.write("t.txt", named_text(&table()).replace("mass", "mass[Msun]"));
    refuses(" --min-mass 1e13", &["no h", "--mass-unit"]);

    for first_row in ["nan nan nan\n", "n/a 1 2\n"] {
        scratch.write("t.txt", text(first_row, &positions(), " "));
        refuses("", &["line 1"]);
    }

    scratch.write_h5("groups.0.hdf5", |file| {
        write_number(&file.create_group("Header").unwrap(), "NumFiles", 8.0);
        let values = positions().as_standard_layout().into_owned();
        let builder = file.new_dataset_builder().with_data(&values);
        builder.create("Group/GroupPos").unwrap();
    });
    scratch.refuses(
        &format!("grid groups.0.hdf5 {KNOWN} {GRID}"),
        &["one of 8 pieces"],
    );
}

/// Parsing this type would take years.
#[test]
fn deeply_nested_records_are_refused_at_once() {
    let scratch = Scratch::new();
    let nested = format!("{}'<f4'{}", "[('a', ".repeat(30), ")]".repeat(30));
    scratch.write("a.npy", npy(&nested, "(1,)", false, [0; 4]));
    scratch.refuses(&format!("grid a.npy {KNOWN} {GRID}"), &["nested records"]);
    scratch.refuses("power a.npy --box-size 80", &["nested records"]);
}

#[test]
fn astropy_s_units_are_heeded_outside_fits() {
    let scratch = Scratch::new();
    let cut = format!("{KNOWN} --min-mass 1e13");
    let refuses = |name: &str| {
        scratch.refuses(
            &format!("grid {name} {cut} {GRID}"),
            &["solmass", "--mass-unit"],
        );
    };
    let write = |item: &str| {
        let header = format!(
            "# %ECSV 1.0\n# ---\n# datatype:\n# - {{name: x, unit: Mpc / h, datatype: float64}}\n\
             # - {item}\n# schema: astropy-2.0\n{}\n",
            NAMES.join(" ")
        );
        scratch.write("a.ecsv", text(&header, &table(), " "));
    };
    write("{name: mass, unit: solMass, datatype: float64}");
    refuses("a.ecsv");
    write("name: mass\n#   unit: solMass\n#   datatype: float64");
    refuses("a.ecsv");
    write("{name: mass, unit: solMass / littleh, datatype: float64}");
    assert_gives(
        &scratch,
        &format!("a.ecsv {cut} --columns weight=none"),
        &field(is_heavy, 0.0),
    );
}

#[test]
fn rockstar_s_header_gives_the_redshift_the_box_and_omega_m() {
    let scratch = Scratch::new();
    let header = "#ID X Y Z VX VY VZ Mvir PID\n#a = 0.500000\n\
                  #Om = 0.300000; Ol = 0.700000; h = 0.700000\n#Box size: 80.000000 Mpc/h\n";
    scratch.write("out.list", text(header, &table(), " "));
    assert_gives(
        &scratch,
        "out.list --redshift-space",
        &field(|_| 1.0, SHIFT),
    );
    scratch.refuses(
        &format!("grid out.list --redshift 0 {GRID}"),
        &["redshift is 1.00"],
    );
}

#[test]
fn the_velocities_of_gadget_s_groups_are_divided_by_a() {
    let scratch = Scratch::new();
    let stored = 0.5 * &table().slice(s![.., 4..=VZ]);
    scratch.write_h5("groups.h5", |file| {
        for (name, values) in [("Group/GroupPos", positions()), ("Group/GroupVel", stored)] {
            file.new_dataset_builder()
                .with_data(&values)
                .create(name)
                .unwrap();
        }
    });
    assert_gives(
        &scratch,
        &format!("groups.h5 {KNOWN} {MOVING}"),
        &field(|_| 1.0, SHIFT),
    );
}
