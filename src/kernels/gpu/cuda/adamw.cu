// The optimiser's update; cpu/adamw.rs is the same in Rust. A thread takes one parameter.

struct AdamWArguments {
    unsigned length;
    float learning_rate, weight_decay, max_norm, ema_decay, beta_1, beta_2, correction_1, correction_2, epsilon;
};

KERNEL(256) void adamw(const float* state, const float* gradient, const float* square_norm, float* updated, AdamWArguments a) {
    float clip = fminf(a.max_norm / (sqrtf(*square_norm) + 1e-6f), 1.0f);
    Index i = thread_index(), run = a.length;
    if (i >= run) return;
    float g = gradient[i] * clip, w = state[i], average = state[run + i];
    float m = a.beta_1 * state[2 * run + i] + (1.0f - a.beta_1) * g;
    float v = a.beta_2 * state[3 * run + i] + (1.0f - a.beta_2) * g * g;
    float direction = m * a.correction_1 / (sqrtf(v * a.correction_2) + a.epsilon);
    w -= a.learning_rate * (direction + a.weight_decay * w);
    updated[i] = w;
    updated[run + i] = average + (1.0f - a.ema_decay) * (w - average);
    updated[2 * run + i] = m;
    updated[3 * run + i] = v;
}
