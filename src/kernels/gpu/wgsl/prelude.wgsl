// Shared by every kernel. These are the CUDA kernels' counterparts, in f32 and with the same launch shapes.
//
// A kernel is a function of its workgroup, the number of workgroups and its thread; launch.rs adds the
// entry point. Its BUFFERS buffers are followed by its arguments. Tensors share their memory pages, so
// every buffer is bound as writable.

const LANES = 1u + 7u * ALIGNED;

// A long row of workgroups is folded into two dimensions, and may be rounded up.
fn block_index(block: vec3u, blocks: vec3u) -> u32 {
    return block.y * blocks.x + block.x;
}

fn ceil_div(a: u32, b: u32) -> u32 {
    return (a + b - 1u) / b;
}
