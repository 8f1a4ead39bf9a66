//! Records a network pass's launches once and replays them as a graph, which spares the host.

use burn::tensor::Tensor;

type Pass<'a> = dyn Fn(Tensor<5>, Tensor<1>) -> Tensor<5> + 'a;
type Call<'a> = Box<dyn FnMut(Tensor<5>, Tensor<1>) -> Tensor<5> + 'a>;

/// Recording runs the pass six times, so it needs many calls to repay it.
const MIN_CALLS: usize = 16;

/// A pure function of an f32 state and its times, whose shapes never change.
pub struct Replay<'a> {
    pass: &'a Pass<'a>,
    should_record: bool,
    graph: Option<Call<'a>>,
}

impl<'a> Replay<'a> {
    pub fn new(pass: &'a Pass<'a>, calls: usize) -> Self {
        Self { pass, should_record: calls >= MIN_CALLS, graph: None }
    }

    pub fn run(&mut self, state: Tensor<5>, times: Tensor<1>) -> Tensor<5> {
        if std::mem::take(&mut self.should_record) {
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
    // The graph reads these buffers and no others. Fresh ones are dense, and ours alone.
    let (shape, zeros) = (state.dims(), |length| Tensor::<1>::zeros([length], &device));
    let slots = [state.shape().num_elements(), times.dims()[0]].map(zeros);
    let [state_slot, time_slot] = slots.clone();
    let mut graph = burn::tensor::capture(&device, move || pass(state_slot.clone().reshape(shape), time_slot.clone()));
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
    let (probe, later) = (state.clone(), times.clone() + 0.25);
    let [replayed, direct] = [call(probe.clone(), later.clone()), pass(probe, later)].map(|x| x.try_into_data().ok());
    (replayed? == direct?).then(|| Box::new(call) as Call)
}

#[cfg(not(feature = "gpu"))]
fn record<'a>(_: &'a Pass<'a>, _: &Tensor<5>, _: &Tensor<1>) -> Option<Call<'a>> {
    None
}
