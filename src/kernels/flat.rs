//! Takes small tensors out of one flat vector and puts them back, with few launches on a GPU.

use burn::tensor::Tensor;

#[cfg(feature = "gpu")]
use super::{gpu, transfer::is_host};

/// Returns the first values of a dense f32 tensor, without a copy. Burn's own slice copies on a GPU
/// unless its end is aligned too.
pub fn leading(flat: Tensor<1>, length: usize) -> Tensor<1> {
    assert!(length <= flat.dims()[0]);
    #[cfg(feature = "gpu")]
    if !is_host(&flat.device()) {
        return gpu::leading(flat, length);
    }
    flat.narrow(0, 0, length)
}

/// An f32 tensor, and where it starts in a flat vector.
pub struct Placed {
    pub start: usize,
    pub values: Tensor<1>,
}

/// Lays `parts` out in one vector, with zeros between them. The first starts at zero, and each ends
/// before the next starts.
pub fn pack(parts: Vec<Placed>, length: usize) -> Tensor<1> {
    assert_eq!(parts[0].start, 0);
    let limits = parts[1..].iter().map(|next| next.start).chain([length]);
    assert!(
        parts
            .iter()
            .zip(limits)
            .all(|(part, limit)| part.end() <= limit)
    );

    let device = parts[0].values.device();
    #[cfg(feature = "gpu")]
    if !is_host(&device) {
        return gpu::pack(&parts, length);
    }
    let mut flat = Tensor::zeros([length], &device);
    for part in parts {
        let range = part.start..part.end();
        flat = flat.slice_assign([range], part.values);
    }
    flat
}

impl Placed {
    pub(super) fn end(&self) -> usize {
        self.start + self.values.dims()[0]
    }
}

#[cfg(test)]
mod tests {
    use burn::tensor::Device;

    use super::*;
    use crate::kernels::transfer::{to_device, to_host};

    /// Packs more parts than one launch takes. Part n holds n + 1 values of n + 1.
    fn check_on(device: &Device) {
        const SPACING: usize = 64;
        const PARTS: usize = 37;
        let part = |number: usize| {
            let padded = to_device(vec![number as f32 + 1.0; SPACING], [SPACING], device);
            Placed {
                start: number * SPACING,
                values: leading(padded, number + 1),
            }
        };
        let flat = pack((0..PARTS).map(part).collect(), PARTS * SPACING);

        for (number, run) in to_host(flat).unwrap().chunks(SPACING).enumerate() {
            let (values, gap) = run.split_at(number + 1);
            assert!(values.iter().all(|&value| value == number as f32 + 1.0));
            assert!(gap.iter().all(|&value| value == 0.0));
        }
    }

    #[test]
    fn parts_land_in_their_places_with_zeros_between() {
        check_on(&Device::flex());
        #[cfg(feature = "wgpu")]
        if let Ok((device, _)) = gpu::open_wgpu(gpu::Adapter::Any) {
            check_on(&device);
        }
    }
}
