//! Records a network pass's launches once and replays them as a graph, which spares the host.

use burn::tensor::Tensor;

type Pass<'a> = dyn Fn(Tensor<5>, Tensor<1>) -> Tensor<5> + 'a;
type Call<'a> = Box<dyn FnMut(Tensor<5>, Tensor<1>) -> Tensor<5> + 'a>;

/// Recording runs the pass six times, so it needs many calls to repay it.
const MIN_CALLS: usize = 32;
/// A larger state keeps a GPU busy for longer than its launches take.
const MAX_CELLS: usize = 1 << 21;

/// A pure function of an f32 state and its times, whose shapes never change.
pub struct Replay<'a> {
    pass: &'a Pass<'a>,
    should_record: bool,
    graph: Option<Call<'a>>,
}

impl<'a> Replay<'a> {
    pub fn new(pass: &'a Pass<'a>, calls: usize) -> Self {
        Self {
            pass,
            should_record: calls >= MIN_CALLS,
            graph: None,
        }
    }

    pub fn is_graph(&self) -> bool {
        self.graph.is_some()
    }

    pub fn run(&mut self, state: Tensor<5>, times: Tensor<1>) -> Tensor<5> {
        if std::mem::take(&mut self.should_record) && state.shape().num_elements() <= MAX_CELLS {
            self.graph = record(self.pass, &state, &times);
        }
        match &mut self.graph {
            Some(graph) => graph(state, times),
            None => (self.pass)(state, times),
        }
    }
}

/// None where the device has no graphs, or where a replay does not give the pass's own bits.
#[cfg(feature = "gpu")]
fn record<'a>(pass: &'a Pass<'a>, state: &Tensor<5>, times: &Tensor<1>) -> Option<Call<'a>> {
    use super::gpu::overwrite;
    let device = Some(state.device()).filter(|device| *device != burn::tensor::Device::flex())?;
    // First, as the graph keeps the memory that it finds.
    let direct = pass(state.clone(), times.clone()).try_into_data().ok()?;
    // The graph reads these buffers and no others. Fresh ones are dense, and ours alone.
    // They start unlike any real input, so the comparison below sees whether they are read.
    let slots = [state.shape().num_elements(), times.dims()[0]]
        .map(|length| Tensor::<1>::full([length], -1.0, &device));
    let (shape, [state_slot, time_slot]) = (state.dims(), slots.clone());
    let mut graph = burn::tensor::capture(&device, move || {
        pass(state_slot.clone().reshape(shape), time_slot.clone())
    });
    if !graph.is_hardware() {
        return None;
    }
    let mut call = move |state: Tensor<5>, times| {
        // SAFETY: nothing else reads the slots, and all that `pass` borrows outlives this closure, which
        // cannot leave its thread.
        let output = unsafe {
            overwrite(&slots[0], state.reshape([-1]));
            overwrite(&slots[1], times);
            graph.replay()
        };
        // A copy, as the next replay overwrites the output.
        output.clone() * 1.0
    };
    // A graph would silently miss any step that is not a launch on these buffers.
    (call(state.clone(), times.clone()).try_into_data().ok()? == direct)
        .then(|| Box::new(call) as Call)
}

#[cfg(not(feature = "gpu"))]
fn record<'a>(_: &'a Pass<'a>, _: &Tensor<5>, _: &Tensor<1>) -> Option<Call<'a>> {
    None
}
