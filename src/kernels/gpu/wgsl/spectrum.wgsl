// The spectrum loss's Fourier transform and shells, for cubes of any even side N up to THREADS.
//
// A workgroup takes LINES lines in turn, with a thread for each output. The transform is the defining
// sum, whose cost is small beside one convolution's.

const HALF = N / 2u + 1u;
const LINES = clamp(2048u / N, 1u, 16u);

struct Arguments { lines: u32, stride: u32, inverse: u32 }

@group(0) @binding(0) var<storage, read_write> modes: array<vec2f>;
@group(0) @binding(0) var<storage, read_write> cubes: array<f32>;
@group(0) @binding(1) var<storage, read_write> new_modes: array<vec2f>;
@group(0) @binding(1) var<storage, read_write> values: array<f32>;
@group(0) @binding(BUFFERS) var<storage, read> a: Arguments;

var<workgroup> roots: array<vec2f, N>;
var<workgroup> staged: array<vec2f, N>;

// Each thread brings one value of a line, and gets one of its transform.
fn transform(j: u32, value: vec2f) -> vec2f {
    workgroupBarrier();
    if j < N {
        // Sines are accurate only from −π to π.
        let angle = 6.283185307 * (f32(j) / f32(N) - f32(2u * j > N));
        roots[j] = vec2(cos(angle), select(-1.0, 1.0, a.inverse == 1u) * sin(angle));
        staged[j] = value;
    }
    workgroupBarrier();
    var sum = vec2f();
    for (var k = 0u; k < select(0u, N, j < N); k++) {
        let root = roots[j * k % N];
        sum += root * staged[k].x + vec2(-root.y, root.x) * staged[k].y;
    }
    return sum;
}

fn own_lines(block: vec3u, blocks: vec3u) -> vec2u {
    return min((block_index(block, blocks) + vec2(0u, 1u)) * LINES, vec2(a.lines));
}

fn real_to_modes(block: vec3u, blocks: vec3u, j: u32) {
    for (var row = own_lines(block, blocks).x; row < own_lines(block, blocks).y; row++) {
        let mode = transform(j, vec2(cubes[row * N + j % N], 0.0));
        if j < HALF { new_modes[row * HALF + j] = mode; }
    }
}

fn modes_to_real(block: vec3u, blocks: vec3u, j: u32) {
    for (var row = own_lines(block, blocks).x; row < own_lines(block, blocks).y; row++) {
        let mode = modes[row * HALF + min(j % N, N - j % N)];
        let value = transform(j, vec2(mode.x, select(-mode.y, mode.y, j < HALF))).x;
        if j < N { values[row * N + j] = value / f32(N * N * N); }
    }
}

fn transform_in_place(block: vec3u, blocks: vec3u, j: u32) {
    for (var row = own_lines(block, blocks).x; row < own_lines(block, blocks).y; row++) {
        let at = (row / a.stride * N + j % N) * a.stride + row % a.stride;
        let mode = transform(j, modes[at]);
        if j < N { modes[at] = mode; }
    }
}

// The same rule as SpectrumShells::shell_of, for element i of an x plane; SHELLS for no shell.
fn shell_of(plane: u32, i: u32) -> u32 {
    let n = vec3(min(plane, N - plane), min(i / HALF, N - i / HALF), i % HALF);
    let norm_squared = dot(n, n);
    if norm_squared < 1u || norm_squared > N * N / 4u { return SHELLS; }
    // In integers, since a square root here may fall just short of a shell's edge.
    var shell = 0u;
    for (var next = 1u; next < SHELLS; next++) {
        let edge = next * (N / 2u - 1u) + SHELLS;
        shell += u32(norm_squared * SHELLS * SHELLS >= edge * edge);
    }
    return shell;
}

var<workgroup> sums: array<f32, (SHELLS + 1u) * 256u>;

// The grid is (x, sample). Sums go out as [sample][shell][x].
fn shell_parts(block: vec3u, blocks: vec3u, thread: u32) {
    for (var shell = 0u; shell <= SHELLS; shell++) { sums[shell * THREADS + thread] = 0.0; }
    for (var i = thread; i < N * HALF; i += THREADS) {
        let mode = modes[(block.y * N + block.x) * N * HALF + i];
        sums[shell_of(block.x, i) * THREADS + thread] += select(2.0, 1.0, i % HALF % (N / 2u) == 0u) * dot(mode, mode);
    }
    workgroupBarrier();
    if thread >= SHELLS { return; }
    var sum = 0.0;
    for (var other = 0u; other < THREADS; other++) { sum += sums[thread * THREADS + other]; }
    values[(block.y * SHELLS + thread) * N + block.x] = sum / f32(N * N * N);
}

fn scale_shells(block: vec3u, blocks: vec3u, thread: u32) {
    for (var i = thread; i < N * HALF; i += THREADS) {
        let shell = shell_of(block.x, i);
        let gain = select(0.0, values[block.y * SHELLS + shell % SHELLS], shell < SHELLS);
        modes[(block.y * N + block.x) * N * HALF + i] *= gain;
    }
}
