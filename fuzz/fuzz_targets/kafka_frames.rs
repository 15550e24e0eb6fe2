#![no_main]

use raftline_fuzz::{kafka_frames, write_seeds};

libfuzzer_sys::fuzz_target!(init: write_seeds("kafka_frames", kafka_frames::seeds()), |input: &[u8]| kafka_frames::check(input));
