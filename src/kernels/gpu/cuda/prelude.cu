// Shared by every kernel. It includes no header, which keeps NVRTC quick.
//
// BF16 picks the type T of volumes. ALIGNED says that every channel count is a multiple of 8, so
// that a thread can move LANES = 8 channels in 16-byte accesses. Arithmetic is in f32.

#define KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)
#define INLINE __device__ __forceinline__

typedef unsigned long long Index;

#if BF16
typedef unsigned short T;
INLINE float widen(T value) { return __uint_as_float((unsigned)value << 16); }
INLINE unsigned narrow_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
INLINE T narrow(float value) { return (T)narrow_pair(value, 0.0f); }
#else
typedef float T;
INLINE float widen(T value) { return value; }
INLINE T narrow(float value) { return value; }
#endif

[[maybe_unused]] constexpr int LANES = ALIGNED ? 8 : 1;
// Channels in a piece, the 16 bytes that one access moves.
[[maybe_unused]] constexpr int PIECE = 16 / sizeof(T);

INLINE void load_lanes(const T* from, float* values) {
    if constexpr (!ALIGNED) {
        values[0] = widen(*from);
    } else {
        uint4 pieces[8 / PIECE];
        for (int i = 0; i < 8 / PIECE; i++) pieces[i] = ((const uint4*)from)[i];
        for (int i = 0; i < 8; i++) values[i] = widen(((const T*)pieces)[i]);
    }
}

INLINE void store_lanes(T* to, const float* values) {
    if constexpr (!ALIGNED) {
        *to = narrow(values[0]);
    } else {
#if BF16
        *(uint4*)to = make_uint4(narrow_pair(values[0], values[1]), narrow_pair(values[2], values[3]),
                                 narrow_pair(values[4], values[5]), narrow_pair(values[6], values[7]));
#else
        ((float4*)to)[0] = make_float4(values[0], values[1], values[2], values[3]);
        ((float4*)to)[1] = make_float4(values[4], values[5], values[6], values[7]);
#endif
    }
}

INLINE float warp_sum(float value) {
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}

INLINE Index thread_index() { return (Index)blockIdx.x * blockDim.x + threadIdx.x; }
