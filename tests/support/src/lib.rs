//! Runs clusters of real processes for the tests and the benchmarks, and checks what they did with records.
//!
//! A [`Sandbox`] is a folder and some ports. A [`Cluster`] runs nodes in one, and does them harm. A
//! [`Load`] writes and reads meanwhile, and in the end accounts for every record. All of them kill
//! their processes when dropped, and a test that fails prints the processes' logs.
//!
//! [`controllers`] runs a quorum inside the test's own process instead, on simulated disks, and [`wire`] speaks the Kafka
//! protocol by hand.

#![expect(clippy::new_without_default, reason = "these take a port or a turn, which a default must not")]

mod cluster;
pub mod controllers;
mod load;
mod process;
mod provider;
mod sandbox;
mod secured;
#[cfg(target_os = "linux")]
pub mod sickness;
mod terminal;
mod text;
pub mod wire;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Node, Partition};
pub use load::Load;
pub use process::{Process, Run};
pub use provider::Provider;
pub use sandbox::Sandbox;
pub use secured::PASSWORD;
pub use terminal::{on_a_terminal, typing_on_a_terminal};
pub use text::{assert_same, numbered_lines, varied_text};

/// Only a test that is going to fail waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The `raftline` binary that Cargo has built for the running test or benchmark.
pub fn binary() -> PathBuf {
    let own = std::env::current_exe().unwrap();
    own.ancestors().nth(2).expect("a test runs from the folder `deps`").join("raftline")
}

/// Asks until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
