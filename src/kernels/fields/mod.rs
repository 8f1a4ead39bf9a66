//! The few primitives that all of the physics is written on.
//!
//! Each exists twice: as tuned Rust in `cpu`, and as one kernel for every GPU in `gpu`. Tensors are
//! f32 and `[x, y, z, lane]`. A real cube has one lane, Fourier modes have two (the real and the
//! imaginary part), and particles have three. Shapes are checked here, so the kernels can trust
//! them. No result depends on the number of threads, or on the order in which they run.

mod columns;
mod cpu;
mod formula;
#[cfg(feature = "gpu")]
mod gpu;
mod noise;
mod program;
mod stored;
mod swap;
#[cfg(test)]
mod tests;
mod waves;

use std::sync::OnceLock;

use anyhow::Result;
use burn::tensor::{Device, Tensor};

use super::transfer::is_host;
pub use cpu::Counts;
pub use formula::{Binary, Formula, Table, Unary};
use program::Program;
pub use stored::Stored;
pub use swap::Swap;
pub use waves::{
    along_frequency, frequency, largest_norm_squared, modes_shape, multiplicity, norm_squared,
    radial,
};

/// Calls the function of this name in `cpu` or in `gpu`.
macro_rules! on_device {
    ($device:expr, $function:ident($($argument:expr),*)) => {{
        let device: &Device = $device;
        #[cfg(feature = "gpu")]
        if !is_host(device) {
            return gpu::$function($($argument,)* device);
        }
        assert!(is_host(device));
        cpu::$function($($argument),*)
    }};
}

/// Computes the formulas, as the lanes of one tensor.
pub fn evaluate(shape: [usize; 3], lanes: &[Formula], device: &Device) -> Tensor<4> {
    if let Some(stored) = Formula::stored_lanes(lanes) {
        return stored.tensor();
    }
    on_device!(device, evaluate(&Program::new(shape, lanes)))
}

/// Computes the formulas and keeps the result, unless they only read one that is kept already.
pub fn store(shape: [usize; 3], lanes: &[Formula], device: &Device) -> Stored {
    Formula::stored_lanes(lanes).unwrap_or_else(|| Stored::new(evaluate(shape, lanes, device)))
}

/// Takes the Fourier transform F(n) = Σⱼ f(j) exp(−2πi n·j/N) of a real cube.
pub fn transform(side: usize, cells: &Formula, device: &Device) -> Tensor<4> {
    let program = Program::new([side; 3], std::slice::from_ref(cells));
    on_device!(device, transform(&program))
}

/// Undoes [`transform`], given the modes' real and imaginary parts. After the transforms along x
/// and y, any imaginary part at n_z = 0 or at the Nyquist frequency is dropped.
pub fn inverse_transform(side: usize, modes: &[Formula; 2], device: &Device) -> Tensor<4> {
    let program = Program::new(modes_shape(side), modes);
    on_device!(device, inverse_transform(&program))
}

/// Sums each formula over all points.
pub fn sums(shape: [usize; 3], terms: &[Formula], device: &Device) -> Result<Vec<f64>> {
    on_device!(device, sums(&Program::new(shape, terms)))
}

/// Sums each formula over the stored modes of each shell, and returns `[term][shell]`. Shell i has
/// the modes with `edges[i]` ≤ |n|² < `edges[i + 1]`. A mode outside every shell may be NaN.
pub fn shell_sums(
    side: usize,
    edges: &[u32],
    terms: &[Formula],
    device: &Device,
) -> Result<Vec<Vec<f64>>> {
    assert!(edges.len() >= 2 && edges.is_sorted());
    let program = Program::new(modes_shape(side), terms);
    on_device!(device, shell_sums(&program, edges))
}

/// Groups of modes, each given by the modes' flat indices.
pub struct Members {
    /// The groups' indices, end to end.
    indices: Vec<u32>,
    /// Where each group begins among them, and where the last one ends.
    starts: Vec<u32>,
    /// A GPU's copy of both, made at first use. It holds their bits and not their values.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    uploaded: OnceLock<Tensor<1>>,
}

impl Members {
    pub fn new(groups: &[Vec<u32>]) -> Self {
        let mut starts = vec![0];
        let mut indices = Vec::new();
        for group in groups {
            indices.extend(group);
            starts.push(indices.len() as u32);
        }
        Self {
            indices,
            starts,
            uploaded: OnceLock::new(),
        }
    }

    pub fn groups(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn of_group(&self, group: usize) -> &[u32] {
        &self.indices[self.starts[group] as usize..self.starts[group + 1] as usize]
    }
}

/// Sums Re(a b*) over each group's modes, for every two of the `columns`, and returns
/// `[group][column × column]`. The columns may be nearly collinear, so all arithmetic is in f64.
pub fn pooled_products(columns: &[Tensor<4>], members: &Members) -> Result<Vec<Vec<f64>>> {
    let dims @ [nx, ny, nz, _] = columns[0].dims();
    assert!(dims[3] == 2 && columns.iter().all(|column| column.dims() == dims));
    assert!(
        members
            .indices
            .iter()
            .all(|&mode| (mode as usize) < nx * ny * nz)
    );
    on_device!(&columns[0].device(), pooled_products(columns, members))
}

/// How particles are spread over a periodic grid, whose point i lies at i·`box_length`/`side`.
#[derive(Clone, Copy, Debug)]
pub struct Scatter {
    /// The B-spline's points along an axis: 1 for NGP, 2 for CIC, 3 for TSC and 4 for PCS.
    pub order: usize,
    pub side: usize,
    /// In the unit of the positions, which lie from 0 to this, both included.
    pub box_length: f64,
    /// The result is `scale` × the weight at a grid point + `offset`.
    pub scale: f64,
    pub offset: f64,
}

/// Particles for [`scatter`], in a block of any shape.
pub struct Weighted {
    pub positions: Tensor<4>,
    /// One lane, of either sign. Without it, each particle weighs 1.
    pub weights: Option<Tensor<4>>,
}

/// Adds all the sets of particles to one cube.
pub fn scatter(sets: &[Weighted], how: Scatter) -> Tensor<4> {
    assert!((1..=4).contains(&how.order));
    for set in sets {
        let [nx, ny, nz, lanes] = set.positions.dims();
        assert_eq!(lanes, 3);
        if let Some(weights) = &set.weights {
            assert_eq!(weights.dims(), [nx, ny, nz, 1]);
        }
    }
    on_device!(&sets[0].positions.device(), scatter(sets, how))
}

/// The coefficients of periodic B-splines for up to four fields, interleaved to be read together.
pub struct Splines {
    /// Its layout is the device's own. It has 1, 2 or 4 lanes, and a spare one holds zeros.
    coefficients: Tensor<4>,
    fields: usize,
    side: usize,
    /// 2 for linear splines, and 4 for cubic ones.
    order: usize,
}

impl Splines {
    pub fn new(side: usize, order: usize, fields: &[Formula], device: &Device) -> Self {
        assert!((1..=4).contains(&fields.len()) && (order == 2 || order == 4));
        let mut lanes = fields.to_vec();
        lanes.resize(fields.len().next_power_of_two(), Formula::number(0.0));
        Self {
            coefficients: spline_coefficients(&Program::new([side; 3], &lanes), device),
            fields: fields.len(),
            side,
            order,
        }
    }
}

fn spline_coefficients(program: &Program, device: &Device) -> Tensor<4> {
    on_device!(device, spline_coefficients(program))
}

/// Reads each field at each position, into a tensor of one lane for each field. Positions are in
/// cells, from 0 to the side, both included.
pub fn gather(splines: &Splines, positions: &Tensor<4>) -> Vec<Tensor<4>> {
    assert_eq!(positions.dims()[3], 3);
    on_device!(&positions.device(), gather(splines, positions))
}

/// One kick, and the drift that follows it.
#[derive(Clone, Copy, Debug)]
pub struct Push {
    /// The splines hold the force along this axis, and along those after it if they have more
    /// fields.
    pub first_axis: usize,
    /// Along those axes, v becomes `keep` v + `kick` F(x).
    pub keep: f32,
    pub kick: f32,
    /// Then x moves by v times this interval for each axis, and is wrapped into the box.
    pub drift: Option<[f32; 3]>,
}

/// Returns the new positions and velocities, in the same memory unless something shares it.
pub fn kick_and_drift(
    force: &Splines,
    positions: Tensor<4>,
    velocities: Tensor<4>,
    push: Push,
) -> [Tensor<4>; 2] {
    assert!(positions.dims()[3] == 3 && velocities.dims() == positions.dims());
    assert!(push.first_axis + force.fields <= 3);
    on_device!(
        &positions.device(),
        kick_and_drift(force, positions, velocities, push)
    )
}

/// A downward slope is `NEAR_DIFFERENCE` (φ₋₁ − φ₁) + `FAR_DIFFERENCE` (φ₋₂ − φ₂), to fourth order.
const NEAR_DIFFERENCE: f32 = 2.0 / 3.0;
const FAR_DIFFERENCE: f32 = -1.0 / 12.0;

/// Does what [`kick_and_drift`] does, with a force that is a potential's downward slope for each of
/// its cells. That is found by differences at its grid points, and is linear between them.
///
/// The potential is a cube of any side. Positions lie from 0 to `box_length`, both included.
pub fn kick_downhill_and_drift(
    potential: &Tensor<4>,
    box_length: f32,
    positions: Tensor<4>,
    velocities: Tensor<4>,
    push: Push,
) -> [Tensor<4>; 2] {
    assert!(positions.dims()[3] == 3 && velocities.dims() == positions.dims());
    let side = potential.dims()[0];
    assert!(potential.dims() == [side, side, side, 1] && push.first_axis == 0);
    on_device!(
        &positions.device(),
        kick_downhill_and_drift(potential, box_length, positions, velocities, push)
    )
}

/// The part of the force between two particles that a mesh misses. A particle that lies d away
/// pulls with d · max(0, s^(−3/2) − p(s)), where s = |d|² + ε².
#[derive(Clone, Copy, Debug)]
pub struct PairLaw {
    /// The force must be zero from this distance on, which is at most a third of the box.
    pub reach: f32,
    /// This is ε.
    pub softening: f32,
    /// The coefficients of the polynomial p, from the constant up.
    pub mesh_share: [f32; 3],
}

/// A kick in which v becomes `keep` v + `kick` times the sum of the pulls.
#[derive(Clone, Copy, Debug)]
pub struct PairKick {
    pub law: PairLaw,
    pub keep: f32,
    pub kick: f32,
}

/// Returns the positions and the kicked velocities in a new order, in which neighbours lie close
/// together. Positions lie from 0 to `box_length`, both included.
pub fn sort_and_kick_by_pairs(
    box_length: f32,
    positions: Tensor<4>,
    velocities: Tensor<4>,
    kick: PairKick,
) -> [Tensor<4>; 2] {
    assert!(positions.dims()[3] == 3 && velocities.dims() == positions.dims());
    assert!(positions.shape().num_elements() <= u32::MAX as usize);
    on_device!(
        &positions.device(),
        sort_and_kick_by_pairs(box_length, positions, velocities, kick)
    )
}
