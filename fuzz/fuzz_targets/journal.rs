#![no_main]

use raftline_fuzz::{journal, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds("journal", journal::seeds()), |input: &[u8]| journal::check(input));
