// Direct 3D convolution and its weight gradient, for a kernel of SIZE³ taps, by 4 × 4 matrix products.

const TAPS = SIZE * SIZE * SIZE;
const OUTSIDE = 0xffffffffu;

struct Arguments {
    batch: u32, nx: u32, ny: u32, nz: u32, periodic: u32, inputs: u32, outputs: u32,
    adjoint: u32, addend: u32, scale: f32,
}

@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> weight: array<f32>;
@group(0) @binding(1) var<storage, read_write> gradient: array<f32>;
@group(0) @binding(2) var<storage, read_write> bias: array<f32>;
@group(0) @binding(3) var<storage, read_write> addend: array<f32>;
@group(0) @binding(BUFFERS - 1u) var<storage, read_write> out: array<f32>;
@group(0) @binding(BUFFERS) var<storage, read> a: Arguments;

struct Tile { number: u32, origin: vec3u }

// Tiles are numbered in C order through the batch; `number` is the sample's.
fn tile_at(index: u32, shape: vec3u) -> Tile {
    let counts = (vec3(a.nx, a.ny, a.nz) + shape - 1u) / shape;
    return Tile(index / (counts.x * counts.y * counts.z), cell_at(index, counts) * shape);
}

fn cell_at(index: u32, shape: vec3u) -> vec3u {
    return vec3(index / (shape.y * shape.z), index / shape.z, index) % shape;
}

fn cell_index(cell: vec3u, shape: vec3u) -> u32 {
    return (cell.x * shape.y + cell.y) * shape.z + cell.z;
}

// For a cell of a tile with a halo.
fn voxel_at(tile: Tile, cell: vec3u, halo: u32) -> u32 {
    let sides = vec3(a.nx, a.ny, a.nz);
    var place = tile.origin + cell - halo;
    if halo > 0u && a.periodic == 1u {
        place = (place + sides) % sides;
    }
    return select(OUTSIDE, tile.number * a.nx * a.ny * a.nz + cell_index(place, sides), all(place < sides));
}

fn four_inputs(voxel: u32, first: u32) -> vec4f {
    var values = vec4f();
    for (var i = 0u; i < 4u; i++) {
        if voxel != OUTSIDE && first + i < a.inputs { values[i] = x[voxel * a.inputs + first + i]; }
    }
    return values;
}

fn weight_at(tap: u32, input: u32, output: u32) -> f32 {
    if input >= a.inputs || output >= a.outputs { return 0.0; }
    let mirrored = ((TAPS - 1u - tap) * a.outputs + output) * a.inputs + input;
    return weight[select((tap * a.inputs + input) * a.outputs + output, mirrored, a.adjoint == 1u)];
}

const TILE = vec3(4u, 8u, 8u);
const HALO = TILE + SIZE - 1u;
var<workgroup> staged: array<vec4f, HALO.x * HALO.y * HALO.z>;
// [tap][four outputs][input]
var<workgroup> taps: array<vec4f, TAPS * 32u>;

// A workgroup makes one tile of 32 output channels, from four inputs at a time. A thread holds four
// voxels along z, for eight channels.
fn conv(block: vec3u, blocks: vec3u, thread: u32) {
    let output_blocks = ceil_div(a.outputs, 32u);
    let first_output = block_index(block, blocks) % output_blocks * 32u;
    let tile = tile_at(block_index(block, blocks) / output_blocks, TILE);
    if tile.number >= a.batch { return; }
    let own = cell_at(thread / 4u * 4u, TILE);
    var low = mat4x4f();
    var high = mat4x4f();
    for (var first = 0u; first < a.inputs; first += 4u) {
        workgroupBarrier();
        for (var i = thread; i < HALO.x * HALO.y * HALO.z; i += THREADS) {
            staged[i] = four_inputs(voxel_at(tile, cell_at(i, HALO), SIZE / 2u), first);
        }
        for (var i = thread; i < TAPS * 32u; i += THREADS) {
            let input = first + i % 4u;
            let o = first_output + i % 32u / 4u * 4u;
            let tap = i / 32u;
            taps[i] = vec4(weight_at(tap, input, o), weight_at(tap, input, o + 1u),
                           weight_at(tap, input, o + 2u), weight_at(tap, input, o + 3u));
        }
        workgroupBarrier();
        for (var tap = 0u; tap < TAPS; tap++) {
            let s = cell_index(own + cell_at(tap, vec3(SIZE)), HALO);
            let values = mat4x4(staged[s], staged[s + 1u], staged[s + 2u], staged[s + 3u]);
            let w = tap * 32u + thread % 4u * 8u;
            low += mat4x4(taps[w], taps[w + 1u], taps[w + 2u], taps[w + 3u]) * values;
            high += mat4x4(taps[w + 4u], taps[w + 5u], taps[w + 6u], taps[w + 7u]) * values;
        }
    }
    for (var z = 0u; z < 4u; z++) {
        let voxel = voxel_at(tile, own + vec3(0u, 0u, z), 0u);
        for (var i = 0u; i < 8u; i++) {
            let output = first_output + thread % 4u * 8u + i;
            if voxel == OUTSIDE || output >= a.outputs { continue; }
            var sum = select(low[z], high[z], i >= 4u)[i % 4u];
            if a.adjoint == 0u { sum += bias[output]; }
            // None, one for each sample, or one for each voxel.
            if a.addend > 0u { sum += addend[select(tile.number, voxel, a.addend == 2u) * a.outputs + output]; }
            out[voxel * a.outputs + output] = a.scale * sum;
        }
    }
}

const SMALL_TILE = vec3(4u, 4u, 8u);
const SMALL_HALO = SMALL_TILE + SIZE - 1u;
var<workgroup> staged_inputs: array<vec4f, 2u * SMALL_HALO.x * SMALL_HALO.y * SMALL_HALO.z>;
var<workgroup> staged_gradients: array<vec4f, 8u * 128u>;

fn outer(column: vec4f, row: vec4f) -> mat4x4f {
    return mat4x4(column * row.x, column * row.y, column * row.z, column * row.w);
}

// A workgroup takes 8 inputs, 32 outputs and a share of the tiles. Each of its 27 teams of eight threads
// takes a tap or, if there is only one, a share of the voxels. Sums go out as [share][tap][input][output].
fn weight_gradient(block: vec3u, blocks: vec3u, thread: u32) {
    const SHARES = 27u / TAPS;
    let tap = thread / 8u % TAPS;
    let share = thread / 8u / TAPS;
    var low = mat4x4f();
    var high = mat4x4f();
    for (var index = block.z; tile_at(index, SMALL_TILE).number < a.batch; index += blocks.z) {
        let tile = tile_at(index, SMALL_TILE);
        workgroupBarrier();
        for (var i = thread; i < 2u * SMALL_HALO.x * SMALL_HALO.y * SMALL_HALO.z; i += THREADS) {
            staged_inputs[i] = four_inputs(voxel_at(tile, cell_at(i / 2u, SMALL_HALO), SIZE / 2u), 8u * block.x + i % 2u * 4u);
        }
        for (var i = thread; i < 8u * 128u; i += THREADS) {
            let voxel = voxel_at(tile, cell_at(i / 8u, SMALL_TILE), 0u);
            var values = vec4f();
            for (var lane = 0u; lane < 4u; lane++) {
                let output = 32u * block.y + i % 8u * 4u + lane;
                if voxel != OUTSIDE && output < a.outputs { values[lane] = gradient[voxel * a.outputs + output]; }
            }
            staged_gradients[i] = values;
        }
        workgroupBarrier();
        for (var cell = share; cell < 128u; cell += SHARES) {
            let s = 2u * cell_index(cell_at(cell, SMALL_TILE) + cell_at(tap, vec3(SIZE)), SMALL_HALO);
            let gradients = staged_gradients[8u * cell + thread % 8u];
            low += outer(gradients, staged_inputs[s]);
            high += outer(gradients, staged_inputs[s + 1u]);
        }
    }
    for (var i = 0u; i < 32u; i++) {
        let input = 8u * block.x + i / 4u;
        let output = 32u * block.y + thread % 8u * 4u + i % 4u;
        if input < a.inputs && output < a.outputs {
            let row = ((block.z * SHARES + share) * TAPS + tap) * a.inputs + input;
            out[row * a.outputs + output] = select(low[i / 4u % 4u], high[i / 4u % 4u], i >= 16u)[i % 4u];
        }
    }
}

struct ShareArguments { shares: u32, length: u32 }
@group(0) @binding(BUFFERS) var<storage, read> parts: ShareArguments;

fn add_shares(block: vec3u, blocks: vec3u, thread: u32) {
    let i = block_index(block, blocks) * THREADS + thread;
    if i >= parts.length { return; }
    var sum = 0.0;
    for (var share = 0u; share < parts.shares; share++) { sum += x[share * parts.length + i]; }
    out[i] = sum;
}
