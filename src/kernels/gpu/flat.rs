//! Flat vectors on a GPU. One launch packs several parts: a thread writes one value of the stretch
//! that they cover, from whichever part holds it.

use burn::tensor::Tensor;
use cubecl::prelude::*;

use super::cube::{Buffer, Gpu, THREADS, launch};
use crate::kernels::flat::Placed;

/// Every thread tests each of a launch's parts, so more would slow a large network's packing.
const MAX_PARTS: usize = 16;

pub(in crate::kernels) fn leading(flat: Tensor<1>, length: usize) -> Tensor<1> {
    let gpu = Gpu::of(&flat.device());
    gpu.tensor(Buffer::new(Buffer::of(flat).handle, length), [length])
}

pub(in crate::kernels) fn pack(parts: &[Placed], length: usize) -> Tensor<1> {
    let gpu = Gpu::of(&parts[0].values.device());
    let flat = gpu.empty(length);
    let group_size = MAX_PARTS.min(gpu.max_buffers() - 1);

    for first in (0..parts.len()).step_by(group_size) {
        let start = parts[first].start;
        let end = parts
            .get(first + group_size)
            .map_or(length, |next| next.start);
        // The last part fills up a short group, so that one compiled kernel serves all.
        let group: Vec<&Placed> = (first..first + group_size)
            .map(|number| &parts[number.min(parts.len() - 1)])
            .collect();
        // SAFETY: a part is read only between its own start and end, and `end` is within `flat`.
        unsafe {
            launch!(
                pack_kernel,
                gpu,
                (end - start).div_ceil(THREADS),
                group
                    .iter()
                    .map(|part| Buffer::of(part.values.clone()).arg())
                    .collect(),
                group.iter().map(|part| part.start).collect(),
                group.iter().map(|part| part.end()).collect(),
                flat.arg(),
                start,
                end,
            );
        }
    }
    gpu.tensor(flat, [length])
}

#[cube(launch_unchecked, create_dummy_kernel)]
fn pack_kernel(
    parts: &Sequence<Box<[f32]>>,
    starts: Sequence<usize>,
    ends: Sequence<usize>,
    flat: &mut [f32],
    start: usize,
    end: usize,
) {
    let place = start + ABSOLUTE_POS;
    if place >= end {
        terminate!();
    }
    let mut value = 0.0f32;
    #[unroll]
    for number in 0..parts.len() {
        let part_start = *starts.index(number);
        if place >= part_start && place < *ends.index(number) {
            value = parts.index(number)[place - part_start];
        }
    }
    flat[place] = value;
}
