#![no_main]

use raftline_fuzz::{segments, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds("segments", segments::seeds()), |input: &[u8]| segments::check(input));
