//! The changes that the journal records, and their encoding.

use bytes::{Buf, BufMut, Bytes};
use raftline_proto::batch::Batch;
use raftline_proto::{LeaderEpoch, Offset, PartitionId, TopicId};

use crate::logs::disk::Fate;

const FATES: [Fate; 3] = [Fate::Removed, Fate::Kept, Fate::Replaced];

#[derive(Clone, Debug)]
pub struct Op {
    pub sequence: u64,
    pub partition: PartitionId,
    /// The size of the log's open segment before the change, or zero. Batches that skipped the journal
    /// show as a size that the ops before this one do not explain.
    pub segment_size: u64,
    pub change: Change,
}

#[derive(Clone, Debug)]
pub enum Change {
    Append(Batch),
    /// The batches that follow go to a new segment.
    Roll {
        serial: u64,
        base: Offset,
        created_ms: i64,
    },
    /// The batches that follow have this epoch. Comes after every roll too.
    Epoch(LeaderEpoch),
    /// The log's files were synced up to this point, so a bad batch before it is damage.
    Synced {
        serial: u64,
        size: u64,
    },
    Seal,
    TombstonesRemoved(Offset),
    /// Only release 0.1.0 wrote it, and it changes nothing now.
    ProducersForgotten,
    Truncate(Offset),
    AdvanceStart(Offset),
    /// Follows the removal of the old log, if there was one.
    Restart {
        start: Offset,
        producers: Bytes,
    },
    Remove(Fate),
    /// Takes out the segments from this offset on, which are to be copied again. From version 2 on.
    Cut(Offset, Fate),
}

impl Op {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.sequence);
        out.put_slice(&self.partition.topic.0);
        out.put_u32_le(self.partition.index);
        out.put_u64_le(self.segment_size);
        let mut put = |kind: u8, numbers: &[u64], bytes: &[u8]| {
            out.put_u8(kind);
            numbers.iter().for_each(|&number| out.put_u64_le(number));
            out.put_slice(bytes);
        };
        match &self.change {
            Change::Append(batch) => put(1, &[], batch.bytes()),
            Change::Roll { serial, base, created_ms } => put(2, &[*serial, base.0, *created_ms as u64], &[]),
            Change::Epoch(epoch) => put(3, &[epoch.0.into()], &[]),
            Change::Synced { serial, size } => put(4, &[*serial, *size], &[]),
            Change::Seal => put(9, &[], &[]),
            Change::TombstonesRemoved(until) => put(10, &[until.0], &[]),
            Change::ProducersForgotten => put(11, &[], &[]),
            Change::Truncate(end) => put(5, &[end.0], &[]),
            Change::AdvanceStart(start) => put(6, &[start.0], &[]),
            Change::Restart { start, producers } => put(7, &[start.0, producers.len() as u64], producers),
            Change::Remove(fate) => put(8, &[*fate as u64], &[]),
            Change::Cut(end, fate) => put(12, &[end.0, *fate as u64], &[]),
        }
    }

    pub fn decode(bytes: &mut Bytes) -> Option<Op> {
        let sequence = count(bytes)?;
        let topic = TopicId::from_u128(bytes.try_get_u128().ok()?);
        let partition = PartitionId::new(topic, bytes.try_get_u32_le().ok()?);
        let segment_size = count(bytes)?;
        let kind = bytes.try_get_u8().ok()?;
        let mut number = || count(bytes);
        let change = match kind {
            1 => Change::Append(Batch::split_from(bytes).ok()?),
            2 => {
                let (serial, base) = (number()?, Offset(number()?));
                Change::Roll { serial, base, created_ms: bytes.try_get_i64_le().ok()? }
            }
            3 => Change::Epoch(LeaderEpoch(number()?.try_into().ok()?)),
            4 => Change::Synced { serial: number()?, size: number()? },
            5 => Change::Truncate(Offset(number()?)),
            6 => Change::AdvanceStart(Offset(number()?)),
            7 => {
                let (start, len) = (Offset(number()?), number()? as usize);
                Change::Restart { start, producers: (len <= bytes.len()).then(|| bytes.split_to(len))? }
            }
            8 => Change::Remove(*FATES.get(number()? as usize)?),
            9 => Change::Seal,
            10 => Change::TombstonesRemoved(Offset(number()?)),
            11 => Change::ProducersForgotten,
            12 => Change::Cut(Offset(number()?), *FATES.get(number()? as usize)?),
            _ => return None,
        };
        Some(Op { sequence, partition, segment_size, change })
    }

    /// An upper bound on the encoded length.
    pub fn max_len(&self) -> usize {
        61 + match &self.change {
            Change::Append(batch) => batch.bytes().len(),
            Change::Restart { producers, .. } => producers.len(),
            _ => 0,
        }
    }
}

/// No count, size or offset reaches 2^63, so there is room to add to any.
fn count(bytes: &mut Bytes) -> Option<u64> {
    bytes.try_get_i64_le().ok()?.try_into().ok()
}
