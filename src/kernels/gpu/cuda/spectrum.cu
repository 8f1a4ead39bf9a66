// The spectrum loss's Fourier transform and shells, for cubes of any even side N, so that the loss
// never leaves the device. Only modes with 0 <= n_z <= N/2 are kept, as on the CPU.
//
// A block transforms LINES lines of one axis in shared memory by Stockham's mixed-radix algorithm,
// with a thread for each output of a stage.

constexpr int HALF = N / 2 + 1, LINES = N > 2048 ? 1 : 2048 / N > 16 ? 16 : 2048 / N, PITCH = LINES | 1;

__device__ constexpr int next_radix(int rest) {
    if (rest % 4 == 0) return 4;
    int radix = 2;
    while (rest % radix) radix++;
    return radix;
}

// DONE is the length of the sub-transforms finished so far. Returns the buffer with the result.
template <int DONE> INLINE float2* run_stages(float2* from, float2* to, const float2* roots) {
    __syncthreads();
    if constexpr (DONE == N) {
        return from;
    } else {
        constexpr int RADIX = next_radix(N / DONE), SPAN = DONE * RADIX;
        for (unsigned i = threadIdx.x; i < N * LINES; i += 256) {
            unsigned line = i % LINES, j = i / LINES, first = j / SPAN * DONE + j % DONE;
            float2 sum = from[first * PITCH + line];
#pragma unroll
            for (unsigned term = 1; term < RADIX; term++) {
                float2 value = from[(first + term * (N / RADIX)) * PITCH + line], root = roots[term * j % SPAN * (N / SPAN)];
                sum.x += value.x * root.x - value.y * root.y;
                sum.y += value.x * root.y + value.y * root.x;
            }
            to[j * PITCH + line] = sum;
        }
        return run_stages<SPAN>(to, from, roots);
    }
}

struct LineArguments {
    int lines, stride, inverse;
};

// ALONG_Z says that a line is contiguous in global memory; otherwise neighbouring lines are.
template <bool ALONG_Z, class Visit> INLINE void for_each_cell(LineArguments a, Visit visit) {
    for (unsigned i = threadIdx.x; i < N * LINES; i += 256) {
        unsigned slot = ALONG_Z ? i / N : i % LINES, j = ALONG_Z ? i % N : i / LINES;
        if (blockIdx.x * LINES + slot < a.lines) visit(blockIdx.x * LINES + slot, j, j * PITCH + slot);
    }
}

// read(line, j) and write(line, j, value) move the data.
template <bool ALONG_Z, class Read, class Write> INLINE void transform_lines(LineArguments a, Read read, Write write) {
    __shared__ float2 buffers[2][N * PITCH], roots[N];
    for (int j = threadIdx.x; j < N; j += 256) sincospif((a.inverse ? 2.0f : -2.0f) * j / N, &roots[j].y, &roots[j].x);
    for_each_cell<ALONG_Z>(a, [&](unsigned line, int j, int cell) { buffers[0][cell] = read(line, j); });
    const float2* result = run_stages<1>(buffers[0], buffers[1], roots);
    for_each_cell<ALONG_Z>(a, [&](unsigned line, int j, int cell) { write(line, j, result[cell]); });
}

KERNEL(256) void real_to_modes(const float* values, float2* modes, LineArguments a) {
    transform_lines<true>(a, [&](Index line, int j) { return make_float2(values[line * N + j], 0.0f); },
                          [&](Index line, int j, float2 mode) { if (j < HALF) modes[line * HALF + j] = mode; });
}

KERNEL(256) void modes_to_real(const float2* modes, float* values, LineArguments a) {
    auto read = [&](Index line, int j) {
        float2 mode = modes[line * HALF + (j < HALF ? j : N - j)];
        return make_float2(mode.x, j < HALF ? mode.y : -mode.y);
    };
    transform_lines<true>(a, read, [&](Index line, int j, float2 value) { values[line * N + j] = value.x / ((float)N * N * N); });
}

KERNEL(256) void transform_in_place(float2* modes, LineArguments a) {
    auto at = [&](unsigned line, int j) { return modes + ((Index)(line / a.stride) * N + j) * a.stride + line % a.stride; };
    transform_lines<false>(a, [&](unsigned line, int j) { return *at(line, j); },
                           [&](unsigned line, int j, float2 mode) { *at(line, j) = mode; });
}

// The same rule as SpectrumShells::shell_of, for element i of this block's x plane; -1 for no shell.
INLINE int shell_of(int i) {
    int x = min(blockIdx.x, N - blockIdx.x), y = min(i / HALF, N - i / HALF), z = i % HALF;
    int norm_squared = x * x + y * y + z * z;
    if (norm_squared < 1 || norm_squared > N * N / 4) return -1;
    return min((int)((sqrtf(norm_squared) - 1.0f) * SHELLS / (N / 2 - 1)), SHELLS - 1);
}

// The grid is (x, sample). Sums go out as [sample][shell][x].
KERNEL(256) void shell_parts(const float2* modes, float* parts) {
    __shared__ float sums[SHELLS][256];
    for (int shell = 0; shell < SHELLS; shell++) sums[shell][threadIdx.x] = 0.0f;
    modes += ((Index)blockIdx.y * N + blockIdx.x) * N * HALF;
    for (int i = threadIdx.x; i < N * HALF; i += 256) {
        int shell = shell_of(i), copies = i % HALF % (N / 2) == 0 ? 1 : 2;
        if (shell >= 0) sums[shell][threadIdx.x] += copies * (modes[i].x * modes[i].x + modes[i].y * modes[i].y);
    }
    __syncthreads();
    for (int shell = threadIdx.x / 32; shell < SHELLS; shell += 8) {
        float sum = 0.0f;
        for (int i = threadIdx.x % 32; i < 256; i += 32) sum += sums[shell][i];
        sum = warp_sum(sum);
        if (threadIdx.x % 32 == 0) parts[(blockIdx.y * SHELLS + shell) * N + blockIdx.x] = sum / ((float)N * N * N);
    }
}

KERNEL(256) void scale_shells(float2* modes, const float* gains) {
    modes += ((Index)blockIdx.y * N + blockIdx.x) * N * HALF;
    for (int i = threadIdx.x; i < N * HALF; i += 256) {
        int shell = shell_of(i);
        float gain = shell < 0 ? 0.0f : gains[blockIdx.y * SHELLS + shell];
        modes[i] = make_float2(gain * modes[i].x, gain * modes[i].y);
    }
}
