//! What one read of the log has found: which offsets have records for the workers, and which have none.

use std::ops::Range;

use raftline_proto::batch::{Batch, Compression};
use raftline_proto::{Error, LeaderEpoch};
use raftline_storage::Aborted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<u64>,
    /// With this one.
    pub deliveries: u16,
}

impl Acquired {
    /// `all` are in order.
    pub fn find(all: &[Acquired], offset: u64) -> Option<&Acquired> {
        all.get(all.partition_point(|one| one.offsets.end <= offset))
            .filter(|one| one.offsets.contains(&offset))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Window {
    /// Those that are in no stretch are markers, aborted records, or have been compacted away.
    pub offsets: Range<u64>,
    /// The offsets with records, in order. None spans two batches.
    pub stretches: Vec<Range<u64>>,
    /// The end and the leader epoch of each batch, in order.
    pub epochs: Vec<(u64, LeaderEpoch)>,
}

impl Window {
    /// `batches` are what a read of `asked` has found. It finds none only if compaction has removed them all.
    /// `aborted` is empty unless the group reads committed records only.
    pub fn of(asked: Range<u64>, batches: &[Batch], aborted: &Aborted) -> Result<Window, Error> {
        let end = batches.last().map_or(asked.end, |last| last.header().end_offset().0);
        let mut window = Window { offsets: asked.start..end, ..Window::default() };
        for batch in batches {
            let header = batch.header();
            window.epochs.push((header.end_offset().0, header.leader_epoch));
            if header.control || header.record_count == 0 || aborted.of(header).is_some() {
                continue;
            }
            if header.record_count == header.span() {
                window.stretches.push(header.base_offset.0.max(asked.start)..header.end_offset().0);
                continue;
            }
            let earlier = window.stretches.len();
            for record in batch.records()? {
                let offset = record?.offset.0;
                match window.stretches[earlier..].last_mut() {
                    _ if offset < asked.start => {}
                    Some(last) if last.end == offset => last.end += 1,
                    _ => window.stretches.push(offset..offset + 1),
                }
            }
        }
        Ok(window)
    }

    /// Whether [`of`](Self::of) has to decompress.
    pub fn is_slow_to_make(batches: &[Batch]) -> bool {
        let mut headers = batches.iter().map(Batch::header);
        headers.any(|header| header.record_count != header.span() && header.compression != Compression::None)
    }

    /// The batches to send for `acquired`. Clients skip the other records, but one that is not compressed loses them
    /// here if they are most of it.
    pub fn batches_for(acquired: &[Acquired], batches: Vec<Batch>) -> Vec<Batch> {
        let cut = |batch: Batch| {
            let (header, end) = (batch.header(), batch.header().end_offset().0);
            let later = &acquired[acquired.partition_point(|one| one.offsets.end <= header.base_offset.0)..];
            let its = &later[..later.partition_point(|one| one.offsets.start < end)];
            let shares =
                its.iter().map(|one| one.offsets.end.min(end) - one.offsets.start.max(header.base_offset.0));
            match shares.sum::<u64>() {
                0 => None,
                count
                    if header.compression != Compression::None || 2 * count >= header.record_count.into() =>
                {
                    Some(batch)
                }
                _ => Some(
                    batch.retain(|offset, _, _| Acquired::find(its, offset.0).is_some()).unwrap_or(batch),
                ),
            }
        };
        batches.into_iter().filter_map(cut).collect()
    }

    pub(super) fn epoch_before(&self, end: u64) -> Option<LeaderEpoch> {
        let at = self.epochs.partition_point(|(batch_end, _)| *batch_end < end);
        self.epochs.get(at).map(|(_, epoch)| *epoch)
    }
}
