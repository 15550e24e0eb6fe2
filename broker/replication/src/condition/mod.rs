//! What a broker knows of its own machine: how its disk keeps up, what room it has for deleted topics, and whether its
//! clock can be believed.
//!
//! These are cores, with no I/O and no clock. The heartbeats carry what they find to the active controller,
//! which compares the brokers and has a sick one give way.

mod clock;
mod deleted;
mod disk;

pub use clock::AgreedClock;
pub use deleted::DeletedLogs;
pub use disk::{DiskPace, JobNumber};
