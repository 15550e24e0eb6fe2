#![no_main]

use raftline_fuzz::{batches, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds("batches", batches::seeds()), |input: &[u8]| batches::check(input));
