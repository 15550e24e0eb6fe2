#![no_main]

use raftline_fuzz::{snapshots, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds("snapshots", snapshots::seeds()), |input: &[u8]| snapshots::check(input));
