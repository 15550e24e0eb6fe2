//! When the source was last seen to have records of each transaction that is open here.
//!
//! Compaction removes a marker only some time after its transaction's records. Until then the source surely has it.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::ProducerId;
use raftline_proto::batch::Batch;

/// Whatever `delete.retention.ms` is, a marker goes one pass of the cleaner later than its records.
const CLEANER_PASS: Duration = Duration::from_secs(2);

/// The times are uptimes.
#[derive(Debug, Default)]
pub struct Sightings(BTreeMap<ProducerId, Duration>);

impl Sightings {
    pub fn note(&mut self, batches: &[Batch], uptime: Duration) {
        for header in batches.iter().map(Batch::header).filter(|it| it.transactional && it.record_count > 0) {
            match header.producer {
                Some(stamp) if header.control => _ = self.0.remove(&stamp.id),
                stamp => self.0.extend(stamp.map(|stamp| (stamp.id, uptime))),
            }
        }
    }

    /// Forgets the transactions whose markers the source may have removed by now.
    pub fn expire(&mut self, delete_retention: Duration, uptime: Duration) {
        self.0.retain(|_, at| uptime < *at + delete_retention.max(CLEANER_PASS));
    }

    pub fn producers(&self) -> Vec<ProducerId> {
        self.0.keys().copied().collect()
    }
}
