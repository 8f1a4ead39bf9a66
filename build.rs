fn main() {
    // The presets and the GPU kernels are embedded, and Cargo cannot see that by itself.
    println!("cargo::rerun-if-changed=configs");
    println!("cargo::rerun-if-changed=src/kernels/gpu");
}
