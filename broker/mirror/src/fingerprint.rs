//! What a cursor remembers of a copy's last batch, to tell whether the source still has it.

use raftline_proto::batch::{Batch, Header};
use raftline_proto::{LeaderEpoch, Offset};

use crate::reading::Reading;

#[derive(Clone, Copy, Debug)]
pub struct Fingerprint {
    header: Header,
    checksum: u32,
    /// Known only to the leader that has read the batch from the source.
    source_epoch: Option<LeaderEpoch>,
}

pub enum Likeness {
    Same,
    /// Compaction has changed or removed the batch on one side.
    Unknown,
    Different,
}

impl Fingerprint {
    pub fn of(batch: &Batch, source_epoch: Option<LeaderEpoch>) -> Fingerprint {
        Fingerprint { header: *batch.header(), checksum: batch.checksum(), source_epoch }
    }

    pub fn base_offset(&self) -> Offset {
        self.header.base_offset
    }

    /// With the first batch of a reading from this batch's offset on. The copy's log ends at `end`.
    pub fn compare(&self, reading: &Reading, end: Offset) -> Likeness {
        let Some(theirs) = reading.batches.first().filter(|first| first.header().base_offset < end) else {
            return Likeness::Unknown;
        };
        let (a, b) = (&self.header, theirs.header());
        let is_cleaned = |it: &Header| it.record_count < it.span() || it.has_delete_horizon;
        let is_rewritten = self.source_epoch.zip(reading.epochs).is_some_and(|(then, (now, _))| then != now);
        match () {
            _ if a.record_count == 0 && a.producer.is_none() && self.checksum != theirs.checksum() => {
                Likeness::Unknown
            }
            _ if (a.base_offset, a.span()) != (b.base_offset, b.span()) || is_rewritten => {
                Likeness::Different
            }
            _ if self.checksum == theirs.checksum() => Likeness::Same,
            _ if b.record_count == 0 || (a.producer == b.producer && (is_cleaned(a) || is_cleaned(b))) => {
                Likeness::Unknown
            }
            _ => Likeness::Different,
        }
    }
}
