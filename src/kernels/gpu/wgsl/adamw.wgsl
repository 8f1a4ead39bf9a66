// The optimiser's update; cpu/adamw.rs is the same in Rust. A thread takes one parameter.

struct Arguments {
    length: u32, learning_rate: f32, weight_decay: f32, max_norm: f32, ema_decay: f32,
    beta_1: f32, beta_2: f32, correction_1: f32, correction_2: f32, epsilon: f32,
}

@group(0) @binding(0) var<storage, read_write> state: array<f32>;
@group(0) @binding(1) var<storage, read_write> gradient: array<f32>;
@group(0) @binding(2) var<storage, read_write> square_norm: array<f32>;
@group(0) @binding(3) var<storage, read_write> updated: array<f32>;
@group(0) @binding(4) var<storage, read> a: Arguments;

fn adamw(block: vec3u, blocks: vec3u, thread: u32) {
    let i = block_index(block, blocks) * THREADS + thread;
    if i >= a.length { return; }
    let at = i + a.length * vec4(0u, 1u, 2u, 3u);
    let g = gradient[i] * min(a.max_norm / (sqrt(square_norm[0]) + 1e-6), 1.0);
    let m = a.beta_1 * state[at.z] + (1.0 - a.beta_1) * g;
    let v = a.beta_2 * state[at.w] + (1.0 - a.beta_2) * g * g;
    let direction = m * a.correction_1 / (sqrt(v * a.correction_2) + a.epsilon);
    let w = state[i] - a.learning_rate * (direction + a.weight_decay * state[i]);
    updated[at.x] = w;
    updated[at.y] = state[at.y] + (1.0 - a.ema_decay) * (w - state[at.y]);
    updated[at.z] = m;
    updated[at.w] = v;
}
