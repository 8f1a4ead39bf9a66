fn main() {
    // The presets are embedded, and Cargo cannot see that by itself.
    println!("cargo::rerun-if-changed=configs");
}
