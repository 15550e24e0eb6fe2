//! What a broker knows of its own machine: how its disk keeps up, and whether its clock can be believed.
//!
//! These are cores, with no I/O and no clock. The heartbeats carry what they find to the active controller,
//! which compares the brokers and has a sick one give way.

mod clock;
mod disk;

pub use clock::AgreedClock;
pub use disk::{DiskPace, JobNumber};
