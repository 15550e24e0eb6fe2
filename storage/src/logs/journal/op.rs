//! The changes that the journal records, and their encoding.

use bytes::{Buf, BufMut, Bytes};
use raftline_proto::batch::Batch;
use raftline_proto::{LeaderEpoch, Offset, PartitionId, SegmentedBuf, TopicId};

use crate::logs::disk::Fate;

const FATES: [Fate; 3] = [Fate::Removed, Fate::Kept, Fate::Replaced];

#[derive(Clone, Debug)]
pub struct Op {
    /// Rises with each change to one log. Between logs it gives no order.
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
    /// Takes out the batches from this offset on, and sets them aside. From version 2 on.
    Cut(Offset, Fate),
    /// Raises the local start alone. This and the next two are from version 2 on.
    Evict(Offset),
    /// Follows a restart. The log continues here, and the records before are evicted ones.
    Skip(Offset),
    /// Sets the start, at or below the local start.
    AdvanceEvicted(Offset),
}

/// What every op starts with.
#[derive(Clone, Copy)]
pub struct Head {
    pub sequence: u64,
    pub partition: PartitionId,
    pub segment_size: u64,
}

impl Head {
    /// Does what [`encode`](Self::encode) would with [`Change::Append`], and needs no batch of its own.
    pub fn encode_append(self, batch: &Batch, out: &mut SegmentedBuf) {
        self.put(1, &[], out);
        out.attach_ref(batch.bytes());
    }

    pub fn encode(self, change: &Change, out: &mut SegmentedBuf) {
        match change {
            Change::Append(batch) => self.encode_append(batch, out),
            Change::Roll { serial, base, created_ms } => {
                self.put(2, &[*serial, base.0, *created_ms as u64], out)
            }
            Change::Epoch(epoch) => self.put(3, &[epoch.0.into()], out),
            Change::Synced { serial, size } => self.put(4, &[*serial, *size], out),
            Change::Seal => self.put(9, &[], out),
            Change::TombstonesRemoved(until) => self.put(10, &[until.0], out),
            Change::ProducersForgotten => self.put(11, &[], out),
            Change::Truncate(end) => self.put(5, &[end.0], out),
            Change::AdvanceStart(start) => self.put(6, &[start.0], out),
            Change::Restart { start, producers } => {
                self.put(7, &[start.0, producers.len() as u64], out);
                out.attach_ref(producers);
            }
            Change::Remove(fate) => self.put(8, &[*fate as u64], out),
            Change::Cut(end, fate) => self.put(12, &[end.0, *fate as u64], out),
            Change::Evict(start) => self.put(13, &[start.0], out),
            Change::Skip(start) => self.put(14, &[start.0], out),
            Change::AdvanceEvicted(start) => self.put(15, &[start.0], out),
        }
    }

    fn put(self, kind: u8, numbers: &[u64], out: &mut SegmentedBuf) {
        let mut head = [0; 37];
        let mut fields = &mut head[..];
        fields.put_u64_le(self.sequence);
        fields.put_slice(&self.partition.topic.0);
        fields.put_u32_le(self.partition.index);
        fields.put_u64_le(self.segment_size);
        fields.put_u8(kind);
        out.tail().extend_from_slice(&head);
        numbers.iter().for_each(|&number| out.tail().put_u64_le(number));
    }
}

impl Op {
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
            13 => Change::Evict(Offset(number()?)),
            14 => Change::Skip(Offset(number()?)),
            15 => Change::AdvanceEvicted(Offset(number()?)),
            _ => return None,
        };
        Some(Op { sequence, partition, segment_size, change })
    }
}

/// No count, size or offset reaches 2^63, so there is room to add to any.
fn count(bytes: &mut Bytes) -> Option<u64> {
    bytes.try_get_i64_le().ok()?.try_into().ok()
}
