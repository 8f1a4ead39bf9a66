//! Launch shapes for `spectrum.cu` and `spectrum.wgsl`.

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;

use super::launch::{Program, Source, dense, dims, empty, ints};
use super::norm::add_parts;
use crate::kernels::SpectrumShells;

pub(super) fn shell_energy(x: CubeTensor) -> CubeTensor {
    let modes = Modes::of(dense(x));
    let parts = empty(
        &modes.values,
        [modes.batch, modes.shells, modes.grid],
        DType::F32,
    );
    modes.launch_by_plane("shell_parts", &parts);
    add_parts(&parts, [modes.shells], DType::F32).by_sample
}

pub(super) fn shell_filter(x: CubeTensor, gains: CubeTensor) -> CubeTensor {
    let modes = Modes::of(dense(x));
    modes.launch_by_plane("scale_shells", &dense(gains));
    modes.transform_x_and_y(true);
    let Modes { batch, grid, .. } = modes;
    let out = empty(&modes.values, [batch, grid, grid, grid], DType::F32);
    modes.launch_lines(
        "modes_to_real",
        &[&modes.values, &out],
        batch * grid * grid,
        1,
        true,
    );
    out
}

struct Modes {
    values: CubeTensor,
    batch: usize,
    grid: usize,
    shells: usize,
}

impl Modes {
    fn of(x: CubeTensor) -> Self {
        let [batch, grid, ..] = dims::<4>(&x);
        let values = empty(&x, [batch, grid, grid, grid / 2 + 1, 2], DType::F32);
        let modes = Self {
            values,
            batch,
            grid,
            shells: SpectrumShells::new(grid).count(),
        };
        modes.launch_lines(
            "real_to_modes",
            &[&x, &modes.values],
            batch * grid * grid,
            1,
            false,
        );
        modes.transform_x_and_y(false);
        modes
    }

    fn program(&self) -> Program {
        Program::new(
            Source::Spectrum {
                grid: self.grid,
                shells: self.shells,
            },
            DType::F32,
            &[],
        )
    }

    fn transform_x_and_y(&self, inverse: bool) {
        let half = self.grid / 2 + 1;
        for stride in [half, self.grid * half] {
            self.launch_lines(
                "transform_in_place",
                &[&self.values],
                self.batch * self.grid * half,
                stride,
                inverse,
            );
        }
    }

    fn launch_lines(
        &self,
        entry: &'static str,
        buffers: &[&CubeTensor],
        lines: usize,
        stride: usize,
        inverse: bool,
    ) {
        let blocks = lines.div_ceil((2048 / self.grid).clamp(1, 16));
        self.program().launch(
            entry,
            [blocks, 1, 1],
            256,
            [&[], buffers],
            &ints([lines, stride, inverse.into()]),
        );
    }

    fn launch_by_plane(&self, entry: &'static str, other: &CubeTensor) {
        self.program().launch(
            entry,
            [self.grid, self.batch, 1],
            256,
            [&[], &[&self.values, other]],
            &[],
        );
    }
}
