// 3D convolution on tensor cores, for a kernel of SIZE^3 taps.
//
// A block of four warps makes PLANES x 8 x 8 voxels of 32 output channels. It stages a slice (two
// pieces) of the input with its halo, and that slice's weights; the other blocks on the
// multiprocessor compute meanwhile. A warp takes two rows in y of every x plane, and uses each plane
// that it loads for all three x taps.

constexpr int TAPS = SIZE * SIZE * SIZE;
constexpr int SLICE = 2 * PIECE;

struct PackArguments {
    int inputs, outputs, adjoint;
};

// Arranges weights as each lane will hold them: [output block][slice][tap][half][lane]. Outputs are
// permuted within a block so that a lane ends with the sums of 8 consecutive channels.
KERNEL(64) void pack_weights(const float* weight, uint4* packed, PackArguments a) {
    int tap = blockIdx.x, slice = blockIdx.y, half = threadIdx.x / 32, lane = threadIdx.x % 32;
    auto value = [&](int input, int output) {
        if (input >= a.inputs || output >= a.outputs) return 0.0f;
        return a.adjoint ? weight[((Index)(TAPS - 1 - tap) * a.outputs + output) * a.inputs + input]
                         : weight[((Index)tap * a.inputs + input) * a.outputs + output];
    };
    unsigned words[4];
    for (int word = 0; word < 4; word++) {
        int column = lane / 4, matrix = 2 * half + word / 2;
        int output = 32 * blockIdx.z + 8 * (column / 2) + 2 * matrix + column % 2;
        int input = slice * SLICE + word % 2 * PIECE + lane % 4 * (PIECE / 4);
#if BF16
        words[word] = narrow_pair(value(input, output), value(input + 1, output));
#else
        words[word] = round_operand(__float_as_uint(value(input, output)));
#endif
    }
    packed[((Index)(blockIdx.z * gridDim.y + slice) * TAPS + tap) * 64 + threadIdx.x] =
        make_uint4(words[0], words[1], words[2], words[3]);
}

enum Addend { NONE, PER_SAMPLE, PER_VOXEL };

struct ConvArguments {
    Geometry geometry;
    int inputs, outputs, has_bias, addend;
    float scale;
};

constexpr int HALO_X = PLANES + SIZE - 1, HALO_YZ = 8 + SIZE - 1;
constexpr int VOXELS = HALO_X * HALO_YZ * HALO_YZ;
// A 1^3 kernel has few weights, so it can stage whole cache lines of input.
constexpr int SLICES = SIZE == 1 ? 4 : 1, PIECES = 2 * SLICES;
// Padded so that the pieces of a voxel land in different banks.
constexpr int PITCH = (VOXELS + 7) / 8 * 8 + 8 / PIECES;
constexpr int COPIES = (VOXELS * PIECES + 127) / 128;

extern "C" __global__ __launch_bounds__(128, 4) void conv(
    const T* x, const uint4* packed, const float* bias, const T* addend, T* out, ConvArguments a) {
    __shared__ uint4 tile[PIECES * PITCH];
    __shared__ uint4 weights[SLICES * TAPS * 64];

    Geometry g = a.geometry;
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // Blocks that read the same tile are neighbours, and so find it in the L2 cache.
    unsigned index = blockIdx.x;
    auto next_digit = [&](unsigned base) { unsigned digit = index % base; index /= base; return (int)digit; };
    int output_block = next_digit((a.outputs + 31) / 32);
    int z0 = 8 * next_digit((g.nz + 7) / 8), y0 = 8 * next_digit((g.ny + 7) / 8);
    int x0 = PLANES * next_digit((g.nx + PLANES - 1) / PLANES), sample = index;
    Index first_voxel = (Index)sample * g.nx * g.ny * g.nz;

    int sources[COPIES];
#pragma unroll
    for (int copy = 0; copy < COPIES; copy++) {
        int cell = (copy * 128 + threadIdx.x) / PIECES;
        sources[copy] = voxel_at(g, x0 + cell / (HALO_YZ * HALO_YZ) - SIZE / 2,
                                 y0 + cell / HALO_YZ % HALO_YZ - SIZE / 2, z0 + cell % HALO_YZ - SIZE / 2);
    }

    float sums[PLANES][4][4] = {};
    int slices = (a.inputs + SLICE - 1) / SLICE, piece = threadIdx.x % PIECES;
    unsigned rows = shared_address(tile + lane / 16 * PITCH + (2 * warp + lane / 8 % 2) * HALO_YZ + lane % 8);
    for (int first = 0; first < slices; first += SLICES) {
        int staged = min(SLICES, slices - first);
        __syncthreads();
#pragma unroll
        for (int copy = 0; copy < COPIES; copy++) {
            int cell = (copy * 128 + threadIdx.x) / PIECES;
            if (cell < VOXELS && piece < 2 * staged)
                stage_piece(tile + piece * PITCH + cell, x + first_voxel * a.inputs, sources[copy],
                            first * SLICE + piece * PIECE, a.inputs);
        }
        const uint4* slice_weights = packed + (Index)(output_block * slices + first) * TAPS * 64;
        for (int i = threadIdx.x; i < staged * TAPS * 64; i += 128) copy_async(weights + i, slice_weights + i, 16);
        wait_for_copies();

        for (int slice = 0; slice < staged; slice++) {
#pragma unroll
            for (int yz = 0; yz < SIZE * SIZE; yz++) {
                unsigned planes[HALO_X][4];
#pragma unroll
                for (int plane = 0; plane < HALO_X; plane++) {
                    unsigned* words = planes[plane];
                    int offset = 2 * slice * PITCH + (plane * HALO_YZ + yz / SIZE) * HALO_YZ + yz % SIZE;
                    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                                 : "r"(rows + 16 * offset));
                    for (int i = 0; i < 4; i++) words[i] = round_operand(words[i]);
                }
#pragma unroll
                for (int dx = 0; dx < SIZE; dx++) {
#pragma unroll
                    for (int half = 0; half < 2; half++) {
                        uint4 w = weights[((slice * SIZE + dx) * SIZE * SIZE + yz) * 64 + half * 32 + lane];
#pragma unroll
                        for (int plane = 0; plane < PLANES; plane++) {
                            multiply_add(sums[plane][2 * half], planes[plane + dx], w.x, w.y);
                            multiply_add(sums[plane][2 * half + 1], planes[plane + dx], w.z, w.w);
                        }
                    }
                }
            }
        }
    }

    int first_output = 32 * output_block + 8 * (lane % 4), z = z0 + lane / 4;
    float offsets[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
        int output = min(first_output + i, a.outputs - 1);
        offsets[i] = a.has_bias ? bias[output] : 0.0f;
        if (a.addend == PER_SAMPLE) offsets[i] += widen(addend[sample * a.outputs + output]);
    }
#pragma unroll
    for (int row = 0; row < 2 * PLANES; row++) {
        int plane = row / 2, y = y0 + 2 * warp + row % 2;
        if (x0 + plane >= g.nx || y >= g.ny || z >= g.nz) continue;
        Index start = (first_voxel + ((x0 + plane) * g.ny + y) * g.nz + z) * a.outputs + first_output;
#pragma unroll
        for (int first = 0; first < 8; first += LANES) {
            if (first_output + first >= a.outputs) continue;
            float values[LANES] = {};
            if (a.addend == PER_VOXEL) load_lanes(addend + start + first, values);
#pragma unroll
            for (int i = first; i < first + LANES; i++)
                values[i - first] = a.scale * (values[i - first] + offsets[i] + sums[plane][i / 2][2 * (row % 2) + i % 2]);
            store_lanes(out + start + first, values);
        }
    }
}
