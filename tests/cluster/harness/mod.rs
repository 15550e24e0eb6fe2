//! Runs clusters of real processes, and checks what they did with records.
//!
//! A [`Sandbox`] is a folder and some ports. A [`Cluster`] runs nodes in one, and does them harm. A
//! [`Load`] writes and reads meanwhile, and in the end accounts for every record. All of them kill
//! their processes when dropped, and a test that fails prints the processes' logs.

mod cluster;
mod load;
mod process;
mod sandbox;
mod secured;
#[cfg(target_os = "linux")]
#[allow(dead_code, reason = "the benchmarks do not use all of it")]
pub mod sickness;
mod terminal;
mod text;

use std::time::{Duration, Instant};

pub use cluster::{Cluster, Node, Partition};
pub use load::Load;
pub use process::{Process, Run};
pub use sandbox::Sandbox;
pub use secured::PASSWORD;
pub use terminal::on_a_terminal;
pub use text::{assert_same, numbered_lines, varied_text};

/// Only a test that is going to fail waits this long.
pub const DEADLINE: Duration = Duration::from_secs(90);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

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
