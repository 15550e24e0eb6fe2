//! Internal to raftline, with no stable API: checksummed logs behind a file-system trait.
//!
//! Everything here is synchronous, and has no thread and no clock. A failed write or sync is never
//! retried, because the kernel may have dropped the pages: the caller stops the node, and the next
//! start recovers from what the disk really holds.

mod data_dir;
mod entry_log;
mod error;
pub mod fs;
mod logs;
mod role;
pub mod whole_file;

pub use data_dir::{DataDir, Identity};
pub use entry_log::EntryLog;
pub use error::Error;
#[cfg(feature = "simulated-disk")]
pub use fs::SimFs;
pub use fs::{File, Fs, OsFs};
pub use logs::{
    Aborted, AsideSegment, Compaction, Damage, DiskRead, DiskUsage, Done, Durability, Inspection, Job, Lane,
    Log, LogConfig, LogShard, Logs, Options, Outcomes, ProducerSummary, Read, ReadError, Retention, Sequence,
    SetAside, Store, TimeSearch, Transaction,
};
pub use role::Role;

/// The CRC32C of `parts`, one after the other.
fn checksum(parts: &[&[u8]]) -> u32 {
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}
