//! The partition logs of one broker.
//!
//! The logs are divided among [`LogShard`]s, each of which its owner keeps behind a lock of its own. The shards of a
//! disk share one [`Store`], with the journal and the checkpoints. Both are memory only. A change takes effect in its
//! shard at once, and reaches the disk through [`Job`]s, which the owner runs outside any lock and in any order
//! between [`Lane`]s. Finished jobs move each log's durable end, in the order of its changes.
//!
//! A batch becomes durable in one of three ways. A small one goes to the journal, which all logs
//! share, and to its segment much later. A large one goes to its segment alone, which is then synced,
//! and the journal notes that sync. With [`Durability::Replicated`] it goes to its segment, and nothing
//! waits for a sync. Every other change goes to the journal.
//!
//! A checkpoint syncs the segments and stores the state of the changed logs. Recovery loads the last
//! one, replays the journal after it, and reads the batches that skipped the journal from the segments.

mod aborted_file;
mod capture;
mod checkpoint;
mod checkpointer;
mod close;
mod compaction;
mod disk;
mod filing;
mod inspect;
mod job;
mod journal;
mod memory;
mod options;
mod read;
mod read_error;
mod rebuild;
mod recovery;
mod replay;
mod schedule;
mod scrub;
mod search;
mod shard;
mod state;
mod store;
mod table;
mod upkeep;
mod versioned;

pub use self::compaction::Compaction;
pub use self::disk::aside::SetAside;
pub use self::inspect::{AsideSegment, Inspection};
pub use self::job::{Done, Job, Lane};
pub use self::options::{Durability, LogConfig, Options, Retention};
pub use self::read::{DiskRead, Read};
pub use self::read_error::ReadError;
pub use self::recovery::Logs;
pub use self::search::TimeSearch;
pub use self::shard::LogShard;
pub use self::state::{Aborted, Damage, Log, Outcomes, ProducerSummary, Sequence, Transaction};
pub use self::store::Store;
pub use self::upkeep::DiskUsage;
