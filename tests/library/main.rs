//! Seeded tests of the library: invariants over random inputs, and parsers over damaged ones.

#[path = "../common/binary_files.rs"]
mod binary_files;
mod cases;
mod fields;
mod fuzz;
mod gpu_memory;
mod parsers;
mod properties;
