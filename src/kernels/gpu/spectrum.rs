//! Launch shapes for `spectrum.cu` and `spectrum.wgsl`. The constants here repeat those files'.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::launch::{Arguments, Launch, Program, Source, dense, dims, empty};
use super::norm::add_parts;
use crate::kernels::SpectrumShells;

const THREADS: usize = 256;
/// A block transforms as many lines as fit in this many shared values, up to a limit.
const VALUES_PER_BLOCK: usize = 2048;
const MAX_LINES_PER_BLOCK: usize = 16;

pub(super) fn shell_energy(x: CubeTensor) -> CubeTensor {
    let modes = BatchModes::of(dense(x));
    let by_plane = empty(
        &modes.values,
        [modes.batch, modes.shells, modes.grid],
        DType::F32,
    );
    modes.launch_by_plane("shell_parts", &by_plane);
    add_parts(&by_plane, [modes.shells], DType::F32).by_sample
}

pub(super) fn shell_filter(x: CubeTensor, gains: CubeTensor) -> CubeTensor {
    let modes = BatchModes::of(dense(x));
    modes.launch_by_plane("scale_shells", &dense(gains));
    modes.into_cubes()
}

/// Which way a transform goes, numbered as the kernels number it.
#[derive(Clone, Copy)]
enum Direction {
    Forward = 0,
    Inverse = 1,
}

/// The Fourier modes of a batch of cubes, of which only those with 0 ≤ n_z ≤ N/2 are kept.
struct BatchModes {
    /// Real and imaginary parts, as `[batch, N, N, N/2 + 1, 2]`.
    values: CubeTensor,
    batch: usize,
    grid: usize,
    shells: usize,
}

impl BatchModes {
    fn of(cubes: CubeTensor) -> Self {
        let [batch, grid, ..] = dims::<4>(&cubes);
        let modes = Self {
            values: empty(&cubes, [batch, grid, grid, grid / 2 + 1, 2], DType::F32),
            batch,
            grid,
            shells: SpectrumShells::new(grid).count(),
        };
        let buffers = [&cubes, &modes.values];
        modes.launch_lines(
            "real_to_modes",
            &buffers,
            batch * grid * grid,
            1,
            Direction::Forward,
        );
        modes.transform_x_and_y(Direction::Forward);
        modes
    }

    fn into_cubes(self) -> CubeTensor {
        let Self { batch, grid, .. } = self;
        self.transform_x_and_y(Direction::Inverse);
        let cubes = empty(&self.values, [batch, grid, grid, grid], DType::F32);
        let buffers = [&self.values, &cubes];
        self.launch_lines(
            "modes_to_real",
            &buffers,
            batch * grid * grid,
            1,
            Direction::Inverse,
        );
        cubes
    }

    fn transform_x_and_y(&self, direction: Direction) {
        let y_stride = self.grid / 2 + 1;
        let x_stride = self.grid * y_stride;
        let lines = self.batch * x_stride;
        for stride in [y_stride, x_stride] {
            self.launch_lines(
                "transform_in_place",
                &[&self.values],
                lines,
                stride,
                direction,
            );
        }
    }

    /// Launches a transform of this many `lines`, whose values lie `stride` apart.
    fn launch_lines(
        &self,
        entry: &'static str,
        buffers: &[&CubeTensor],
        lines: usize,
        stride: usize,
        direction: Direction,
    ) {
        let lines_per_block = (VALUES_PER_BLOCK / self.grid).clamp(1, MAX_LINES_PER_BLOCK);
        self.program().launch(Launch {
            entry,
            blocks: [lines.div_ceil(lines_per_block), 1, 1],
            threads: THREADS,
            read: &[],
            written: buffers,
            arguments: &Arguments::ints([lines, stride, direction as usize]),
        });
    }

    /// Launches a block for each plane of modes. The kernel's `other` buffer has values by shell.
    fn launch_by_plane(&self, entry: &'static str, other: &CubeTensor) {
        self.program().launch(Launch {
            entry,
            blocks: [self.grid, self.batch, 1],
            threads: THREADS,
            read: &[],
            written: &[&self.values, other],
            arguments: &Arguments::ints([]),
        });
    }

    fn program(&self) -> Program {
        let source = Source::Spectrum {
            grid: self.grid,
            shells: self.shells,
        };
        Program::new(source, DType::F32, &[])
    }
}
