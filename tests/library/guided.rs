//! The coverage-guided fuzzer that `scripts/fuzz` builds.

#![no_main]

mod parsers;

use std::sync::LazyLock;

static FOLDER: LazyLock<tempfile::TempDir> =
    LazyLock::new(|| tempfile::tempdir_in(".").expect("a folder for inputs"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(parsers::parse(input, FOLDER.path())));
