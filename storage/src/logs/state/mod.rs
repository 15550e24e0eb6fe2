//! What is known about one partition's log. Memory only.

pub(super) mod compaction_progress;
mod damage;
mod epochs;
mod log;
mod pipeline;
mod place;
mod producer;
mod producers;
mod segment;
pub(super) mod stored;
mod stored_producers;
mod transactions;

pub use damage::Damage;
pub(super) use epochs::Epochs;
pub use log::Log;
pub(super) use pipeline::{Need, Unsynced, Usage, Write};
pub(super) use place::Place;
pub(super) use producers::Producers;
pub use producers::{ProducerSummary, Sequence};
pub(super) use segment::{FileKind, GAP_LEN, Segment, SegmentEntry, SegmentFile, gap_marker};
pub use transactions::{Aborted, Outcomes, Transaction};
