//! The tensors that formulas read, which may be moved to disk while nothing is using them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use burn::tensor::{Device, Tensor};

use super::swap::{self, or_exit};
use crate::kernels::transfer::{HostArray, is_host};
use crate::runtime::scratch_file::ScratchFile;

/// Counts all uses of movable tensors, so that the one that has been idle longest can be found.
static USES: AtomicU64 = AtomicU64::new(0);

/// An f32 tensor `[x, y, z, lane]` whose values never change. Clones share it.
#[derive(Clone)]
pub struct Stored(Place);

#[derive(Clone)]
enum Place {
    Fixed(Arc<Tensor<4>>),
    Movable(Arc<Movable>),
}

/// A tensor of the host's that is in memory, on disk, or both.
pub(super) struct Movable {
    dims: [usize; 4],
    last_use: AtomicU64,
    copies: Mutex<Copies>,
}

struct Copies {
    in_memory: Option<HostArray>,
    /// The values never change, so a tensor is written at most once.
    on_disk: Option<ScratchFile>,
}

impl Stored {
    /// Takes a tensor over. It can be moved only if a [`Swap`](super::Swap) is open now.
    pub fn new(tensor: Tensor<4>) -> Self {
        if !swap::is_open() || !is_host(&tensor.device()) {
            return Self(Place::Fixed(Arc::new(tensor)));
        }
        let movable = Arc::new(Movable {
            dims: tensor.dims(),
            last_use: AtomicU64::new(next_use()),
            copies: Mutex::new(Copies {
                in_memory: Some(HostArray::sharing(tensor)),
                on_disk: None,
            }),
        });
        swap::register(&movable);
        Self(Place::Movable(movable))
    }

    pub fn dims(&self) -> [usize; 4] {
        match &self.0 {
            Place::Fixed(tensor) => tensor.dims(),
            Place::Movable(movable) => movable.dims,
        }
    }

    /// Gives the tensor, which stays in memory for as long as the result is held.
    pub fn tensor(&self) -> Tensor<4> {
        match &self.0 {
            Place::Fixed(tensor) => Tensor::clone(tensor),
            Place::Movable(movable) => movable.fetch(),
        }
    }

    /// Gives the tensor up, so that a kernel may reuse its memory if nothing else shares it.
    pub fn into_tensor(self) -> Tensor<4> {
        self.tensor()
    }

    /// Reads a cube of this `side` from a tensor of one lane, without bringing in the rest. It
    /// gives nothing if the tensor is in memory anyway, or if the cube would wrap round a face.
    pub fn cube_from_disk(&self, corner: [usize; 3], side: usize) -> Option<Vec<f32>> {
        let Place::Movable(movable) = &self.0 else {
            return None;
        };
        let [_, ny, nz, _] = movable.dims;
        let wraps = (0..3).any(|axis| corner[axis] + side > movable.dims[axis]);
        let copies = movable.locked();
        if wraps || copies.in_memory.is_some() {
            return None;
        }
        let file = copies.on_disk.as_ref()?;

        let [first_x, first_y, first_z] = corner;
        let mut cube = Vec::with_capacity(side.pow(3));
        let mut rows = vec![0.0; side * nz];
        for x in first_x..first_x + side {
            or_exit(file.read_from((x * ny + first_y) * nz, &mut rows));
            for row in rows.chunks(nz) {
                cube.extend_from_slice(&row[first_z..first_z + side]);
            }
        }
        Some(cube)
    }

    /// Gives a number that only this tensor's clones share.
    pub(super) fn identity(&self) -> usize {
        match &self.0 {
            Place::Fixed(tensor) => Arc::as_ptr(tensor).addr(),
            Place::Movable(movable) => Arc::as_ptr(movable).addr(),
        }
    }
}

impl Movable {
    /// Says when this was last used, if moving it to disk now would free its memory.
    pub fn idle_since(&self) -> Option<u64> {
        let copies = self.copies.try_lock().ok()?;
        let is_idle = copies.in_memory.as_ref()?.is_unshared();
        is_idle.then(|| self.last_use.load(Ordering::Relaxed))
    }

    /// Frees the memory, unless another thread is at this tensor. `open` makes a file for so many
    /// values.
    pub fn move_to_disk(&self, open: impl FnOnce(usize) -> anyhow::Result<ScratchFile>) {
        let Ok(mut copies) = self.copies.try_lock() else {
            return;
        };
        if let Some(array) = copies.in_memory.take()
            && copies.on_disk.is_none()
        {
            let file = or_exit(open(array.values().len()));
            or_exit(file.write(0, array.values()));
            copies.on_disk = Some(file);
        }
    }

    fn fetch(&self) -> Tensor<4> {
        self.last_use.store(next_use(), Ordering::Relaxed);
        let Copies { in_memory, on_disk } = &mut *self.locked();
        let array = in_memory.get_or_insert_with(|| {
            let file = on_disk.as_ref().expect("a tensor has at least one copy");
            HostArray::new(or_exit(file.read(0)))
        });
        array.tensor(self.dims, &Device::flex())
    }

    fn locked(&self) -> MutexGuard<'_, Copies> {
        self.copies.lock().expect("no holder of the lock panics")
    }
}

fn next_use() -> u64 {
    USES.fetch_add(1, Ordering::Relaxed)
}
