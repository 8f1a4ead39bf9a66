// What both convolution kernels need: staging tiles in shared memory, and the tensor cores.
//
// A tile lies in shared memory as [piece][voxel], so eight voxels along z are one conflict-free
// ldmatrix row set at any offset. bf16 multiplies as m16n8k16 and f32 as TF32 m16n8k8. Both take
// two pieces of depth with the same arrangement of 32-bit words, so one kernel serves both.

struct Geometry {
    int nx, ny, nz, periodic;
};

INLINE int wrap(int position, int side, int periodic) {
    if ((unsigned)position < (unsigned)side) return position;
    if (!periodic) return -1;
    return position < 0 ? side - 1 : position == side ? 0 : -1;
}

// The index of a voxel within its sample, or -1 where the padding is zero.
INLINE int voxel_at(Geometry g, int x, int y, int z) {
    x = wrap(x, g.nx, g.periodic), y = wrap(y, g.ny, g.periodic), z = wrap(z, g.nz, g.periodic);
    return (x | y | z) < 0 ? -1 : (x * g.ny + y) * g.nz + z;
}

INLINE unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

INLINE void copy_async(uint4* to, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
}

INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
}

// Starts copying one piece of a voxel, with zeros for padding and past the last channel.
INLINE void stage_piece(uint4* to, const T* sample, int voxel, int channel, int channels) {
    bool inside = voxel >= 0 && channel < channels;
    const T* from = sample + (inside ? (Index)voxel * channels + channel : 0);
    if constexpr (ALIGNED) {
        copy_async(to, from, inside ? 16 : 0);
    } else {
        for (int i = 0; i < PIECE; i++) ((T*)to)[i] = inside && channel + i < channels ? from[i] : (T)0;
    }
}

// Tensor cores drop the low 13 bits of an f32; adding half of that unit makes it round instead.
INLINE unsigned round_operand(unsigned word) { return BF16 ? word : word + 0x1000; }

INLINE void multiply_add(float* sums, const unsigned* a, unsigned b0, unsigned b1) {
    asm(
#if BF16
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
#else
        "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
#endif
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
