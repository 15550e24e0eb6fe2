//! Reading a partition from the archive, by offset and by time.

use std::ops::Range;

use raftline_proto::batch::Batch;
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Offset};
use raftline_storage::Aborted;

use crate::format::damaged;
use crate::manifest::{Entry, Manifest};
use crate::objects::{Node, Nodes};

/// Visits the blocks of some offsets in order, and loads only the lists that lead to them.
pub struct Walk {
    /// The next is the last.
    stack: Vec<Entry>,
}

impl Walk {
    pub fn new(entries: &[Entry], offsets: Range<Offset>) -> Walk {
        let entries = &entries[entries.partition_point(|entry| entry.end <= offsets.start.0)..];
        let within = entries.iter().map_while(|entry| entry.within(offsets.start.0..offsets.end.0));
        let mut stack = Vec::from_iter(within);
        stack.reverse();
        Walk { stack }
    }

    /// The next block, of those that `is_wanted` holds for along with every entry above them.
    pub async fn next(
        &mut self,
        nodes: &dyn Nodes,
        is_wanted: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<Option<Entry>, Error> {
        self.next_as_low_as(0, nodes, is_wanted, &mut |_| ()).await
    }

    /// Takes the next entry of at most `height`, and shows `opened` each higher one on the way.
    pub(crate) async fn next_as_low_as(
        &mut self,
        height: u32,
        nodes: &dyn Nodes,
        is_wanted: &(dyn Fn(&Entry) -> bool + Sync),
        opened: &mut (dyn FnMut(&Entry) + Send),
    ) -> Result<Option<Entry>, Error> {
        while let Some(entry) = self.stack.pop() {
            if !is_wanted(&entry) {
                continue;
            } else if entry.height <= height {
                return Ok(Some(entry));
            }
            opened(&entry);
            self.stack.extend(children(nodes, &entry).await?.into_iter().rev());
        }
        Ok(None)
    }
}

pub(crate) async fn children(nodes: &dyn Nodes, entry: &Entry) -> Result<Vec<Entry>, Error> {
    match &*nodes.load(entry).await? {
        Node::List(all) => Ok(all.iter().filter_map(|child| child.within(entry.from..entry.end)).collect()),
        Node::Block(..) => Err(damaged(&entry.place.name(), "it has records in the place of a list")),
    }
}

/// The batches with offsets in a block's range, up to `max_bytes` and at least one, and the aborted transactions.
pub async fn block(
    nodes: &dyn Nodes,
    entry: &Entry,
    max_bytes: usize,
) -> Result<(Vec<Batch>, Aborted), Error> {
    let node = nodes.load(entry).await?;
    let Node::Block(all, aborted) = &*node else {
        return Err(damaged(&entry.place.name(), "it has a list in the place of records"));
    };
    let mut taken = 0;
    let batches = all[all.partition_point(|batch| batch.header().end_offset().0 <= entry.from)..].iter();
    let batches = batches.take_while(|batch| {
        let is_first = taken == 0;
        taken += batch.header().len;
        batch.header().base_offset.0 < entry.end && (is_first || taken <= max_bytes)
    });
    Ok((batches.cloned().collect(), aborted.clone()))
}

/// What a read has found.
pub struct Found {
    /// Empty only if compaction has left nothing in the rest of the range.
    pub batches: Vec<Batch>,
    pub aborted: Aborted,
    /// Goes on with the blocks after theirs.
    pub rest: Walk,
}

/// Reads from the first block that has batches at `offsets`. A tail does not say what was aborted, so only a reader that
/// will see the markers `takes_tails`.
pub async fn read(
    nodes: &dyn Nodes,
    manifest: &Manifest,
    offsets: Range<Offset>,
    max_bytes: usize,
    takes_tails: bool,
) -> Result<Found, Error> {
    let (mut rest, mut reached) = (Walk::new(&manifest.entries, offsets.clone()), offsets.start);
    while reached < offsets.end {
        let next = rest.next(nodes, &|entry| takes_tails || !entry.is_tail()).await?;
        let entry = next.filter(|entry| entry.from <= reached.0).ok_or_else(|| unlisted(reached))?;
        let (batches, aborted) = block(nodes, &entry, max_bytes).await?;
        if !batches.is_empty() {
            return Ok(Found { batches, aborted, rest });
        }
        reached = Offset(entry.end);
    }
    Ok(Found { batches: Vec::new(), aborted: Aborted::default(), rest })
}

/// As [`read`], for a consumer. Where there are no records, a batch without any takes the consumer past the range.
pub async fn fetch(
    nodes: &dyn Nodes,
    manifest: &Manifest,
    offsets: Range<Offset>,
    max_bytes: usize,
) -> Result<Found, Error> {
    let (last, mut found) = (offsets.end.0 - 1, read(nodes, manifest, offsets, max_bytes, false).await?);
    if found.batches.is_empty() {
        let epoch = manifest.epochs.iter().rfind(|it| it.start <= last).map_or(0, |it| it.epoch);
        found.batches.push(Batch::empty(Offset(last), LeaderEpoch(epoch)));
    }
    Ok(found)
}

/// The offset and time of the first record at `offsets` whose time is at least `unix_ms`.
pub async fn find_time(
    nodes: &dyn Nodes,
    manifest: &Manifest,
    offsets: Range<Offset>,
    unix_ms: i64,
) -> Result<Option<(Offset, i64)>, Error> {
    let mut walk = walk_all(manifest, offsets)?;
    while let Some(entry) = walk.next(nodes, &|entry| entry.max_timestamp >= unix_ms).await? {
        if let Some(found) = times(nodes, &entry, unix_ms).await?.first() {
            return Ok(Some(*found));
        }
    }
    Ok(None)
}

/// The first record with the latest time at `offsets`, if that is at least `least_ms`.
pub async fn find_newest(
    nodes: &dyn Nodes,
    manifest: &Manifest,
    offsets: Range<Offset>,
    least_ms: i64,
) -> Result<Option<(Offset, i64)>, Error> {
    let mut walk = walk_all(manifest, offsets.clone())?;
    // Mostly the record with the latest time that any entry has is in range. Otherwise all that may hold it are read.
    let bound = walk.stack.iter().map(|entry| entry.max_timestamp).fold(least_ms, i64::max);
    let mut best = find_time(nodes, manifest, offsets, bound).await?;
    loop {
        let wanted = best.map_or(least_ms, |(_, unix_ms)| unix_ms.saturating_add(1));
        let Some(entry) = walk.next(nodes, &|entry| entry.max_timestamp >= wanted).await? else {
            return Ok(best);
        };
        best = times(nodes, &entry, wanted)
            .await?
            .into_iter()
            .rev()
            .max_by_key(|(_, unix_ms)| *unix_ms)
            .or(best);
    }
}

fn walk_all(manifest: &Manifest, offsets: Range<Offset>) -> Result<Walk, Error> {
    match manifest.end() >= offsets.end {
        true => Ok(Walk::new(&manifest.entries, offsets)),
        false => Err(unlisted(manifest.end())),
    }
}

/// The offsets and times of a block's records that are not before `least_ms`.
async fn times(nodes: &dyn Nodes, entry: &Entry, least_ms: i64) -> Result<Vec<(Offset, i64)>, Error> {
    let (mut found, unreadable) = (Vec::new(), |error| damaged(&entry.place.name(), error));
    let (batches, _) = block(nodes, entry, usize::MAX).await?;
    for batch in batches.iter().filter(|batch| batch.header().max_timestamp >= least_ms) {
        for record in batch.records().map_err(unreadable)? {
            let record = record.map_err(unreadable)?;
            if (entry.from..entry.end).contains(&record.offset.0) && record.timestamp >= least_ms {
                found.push((record.offset, record.timestamp));
            }
        }
    }
    Ok(found)
}

pub fn unlisted(offset: Offset) -> Error {
    Error::new(ErrorCode::BadObject, format!("the object store's catalog has no object for offset {offset}"))
}
