//! One read of several partitions, within one budget of bytes. Those on the disk are read side by side.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesOrdered;
use raftline_metadata::access::{Operation, Rights};
use raftline_proto::shards::by_shard;
use raftline_proto::{Error, ErrorCode};
use raftline_replication::Shards;
use raftline_server::Hold;
use raftline_storage::{Aborted, DiskRead, Read};
use tokio::time::timeout;

use super::{BLOCKS_AHEAD, CONFIRMATION_WAIT, Fetch, Found, Reads, Wanted};
use crate::evicted::Evicted;
use crate::metadata::permit;
use crate::replicas::{PARTITIONS_PER_TURN, Watcher};

const SLOW_READ: Duration = Duration::from_millis(500);
const DISK_READS_PER_FETCH: usize = 8;
/// The blocks of the object store that one fetch may have on their way. More would push each other out of the cache.
const BLOCKS_PER_FETCH: usize = 24;
/// Bounds the time for which one read holds a shard's lock.
const BATCHES_PER_TURN: usize = 4096;

pub struct Query {
    pub wanted: Wanted,
    /// Its number for the watcher, and whether the watch has yet to begin.
    pub number: usize,
    pub starts_watch: bool,
}

pub struct Gather<'a> {
    pub reads: &'a Reads,
    pub watcher: &'a Arc<Watcher>,
    pub fetch: &'a Fetch,
    /// The bytes that the answer may have, and the memory that is reserved for them.
    pub room: usize,
    pub reserved: Hold,
}

struct Planned {
    /// With the batches that are in memory.
    found: Result<Found, Error>,
    disk: Option<DiskRead>,
    is_watched: bool,
}

impl Gather<'_> {
    /// Answers each query, in order, and says whether it has begun a watch for it. The watch begins under the same hold
    /// of the lock as the read, so no change can slip in between.
    pub async fn run(mut self, rights: &Rights, queries: &[Query]) -> Vec<(Result<Found, Error>, bool)> {
        let mut planned = self.plan(rights, queries);
        self.take_evicted(queries, &mut planned);
        self.fill(queries, &mut planned).await;
        // A reader that is past the end of a deposed leader's log must not be told to start over.
        let is_astray =
            |one: &Planned| one.found.as_ref().is_err_and(|it| it.code == ErrorCode::OffsetOutOfRange);
        let astray = queries.iter().zip(&planned).filter(|(_, one)| is_astray(one));
        let astray: Vec<_> = astray.map(|(query, _)| query.wanted.id).collect();
        if !astray.is_empty() {
            let deposed = Box::pin(self.reads.confirmer.confirm_leading(astray, CONFIRMATION_WAIT)).await;
            for (query, one) in queries.iter().zip(&mut planned) {
                deposed.get(&query.wanted.id).into_iter().for_each(|error| one.found = Err(error.clone()));
            }
        }
        planned.into_iter().map(|one| (one.found, one.is_watched)).collect()
    }

    /// Each shard plans as if it had the whole budget.
    fn plan(&self, rights: &Rights, queries: &[Query]) -> Vec<Planned> {
        let (image, replicas) = (self.reads.metadata.latest(), &*self.reads.replicas);
        let (mut planned, mut permitted) = (Vec::from_iter(queries.iter().map(|_| None)), Vec::new());
        for (query, planned) in queries.iter().zip(&mut planned) {
            match permit(&image, rights, Operation::Read, query.wanted.id.topic) {
                Ok(()) => permitted.push((query, planned)),
                Err(error) => *planned = Some(Planned { found: Err(error), disk: None, is_watched: false }),
            }
        }
        for (shard, queries) in by_shard(replicas.count(), permitted, |(query, _)| query.wanted.id) {
            let (mut queries, mut room) = (queries.into_iter(), self.room);
            while queries.len() > 0 {
                replicas.with_shard(shard, |shard, _| {
                    let mut batches = 0;
                    for (&Query { wanted, number, starts_watch }, planned) in
                        queries.by_ref().take(PARTITIONS_PER_TURN)
                    {
                        let max_bytes = (room > 0).then(|| room.min(wanted.max_bytes));
                        let mut disk = None;
                        let Fetch { distance, isolation, .. } = *self.fetch;
                        let fetched = wanted.plan(&mut shard.replicas, distance, max_bytes, isolation);
                        let found = fetched.map(Found::split).map(|(mut found, read)| {
                            match read {
                                Read::Ready(ready) => found.batches = ready,
                                Read::Disk(read) => disk = Some(read),
                            }
                            (room, batches) =
                                (room.saturating_sub(found.size()), batches + found.batches.len());
                            found
                        });
                        // Only what exists is watched, so a client cannot choose the keys of that map.
                        let is_watched = starts_watch && found.is_ok();
                        if is_watched {
                            shard.watchers.add(wanted.id, self.watcher, number);
                        }
                        *planned = Some(Planned { found, disk, is_watched });
                        if batches >= BATCHES_PER_TURN {
                            break;
                        }
                    }
                });
            }
        }
        planned.into_iter().flatten().collect()
    }

    /// Takes what has come from the object store, and sends for the rest.
    fn take_evicted(&self, queries: &[Query], planned: &mut [Planned]) {
        let until = |one: &Planned| one.found.as_ref().ok()?.evicted_until;
        let count = planned.iter().filter_map(until).count();
        let ahead = (BLOCKS_PER_FETCH / count.max(1)).saturating_sub(1).min(BLOCKS_AHEAD);
        let evicted =
            queries.iter().zip(planned).filter_map(|(query, one)| Some((query.wanted, until(one)?, one)));
        for (Wanted { id, offset, max_bytes }, until, one) in evicted.take(count.min(BLOCKS_PER_FETCH)) {
            let read = |store: &Arc<Evicted>| {
                store.try_read(id, offset..until, max_bytes.min(self.room), ahead).transpose()
            };
            match (self.reads.evicted(id).and_then(read), &mut one.found) {
                (Ok(Some(read)), Ok(found)) => found.take_evicted(read, self.fetch.isolation),
                (Err(error), found) => *found = Err(error),
                _ => {}
            }
        }
    }

    /// Runs the reads of the disk, and cuts every answer to what the ones before it leave of the budget.
    ///
    /// A read that the disk holds up must not keep the reservation from other fetches, which memory could serve. So the
    /// answer then goes without the disk. If that leaves it empty, the read is awaited without the reservation.
    async fn fill(&mut self, queries: &[Query], planned: &mut [Planned]) {
        let (reads, &Fetch { isolation, distance, .. }) = (self.reads, self.fetch);
        let read = |wanted: Wanted, disk: DiskRead, aborted: Aborted, max_bytes: usize| async move {
            match reads.read_batches(wanted.id, disk.limited_to(max_bytes), aborted, isolation).await? {
                Some(read) => Ok((read, None)),
                None => reads
                    .read_from(distance, &wanted, Some(max_bytes), isolation)
                    .await
                    .map(|it| (Default::default(), Some(it))),
            }
        };
        let take = |one: &mut Planned, outcome: Result<_, Error>| match (outcome, &mut one.found) {
            (Ok((read, None)), Ok(found)) => (found.batches, found.aborted) = read,
            (Ok((_, Some(again))), found) => *found = Ok(again),
            (Err(error), found) => *found = Err(error),
            (Ok(_), Err(_)) => {}
        };
        let (mut running, mut places) = (FuturesOrdered::new(), std::collections::VecDeque::new());
        let (mut size, mut stalled) = (0, None);
        for at in 0..planned.len() {
            let mut room = self.room.saturating_sub(size);
            if planned[at].disk.is_some() && room > 0 && stalled.is_none() {
                for later in at..planned.len() {
                    if room == 0 || running.len() == DISK_READS_PER_FETCH {
                        break;
                    }
                    let Some(disk) = planned[later].disk.take() else { continue };
                    let max_bytes = room.min(queries[later].wanted.max_bytes);
                    room -= max_bytes;
                    let aborted =
                        planned[later].found.as_ref().map(|it| it.aborted.clone()).unwrap_or_default();
                    running.push_back(Box::pin(read(queries[later].wanted, disk, aborted, max_bytes)));
                    places.push_back(later);
                }
            }
            if stalled.is_none() && places.pop_front_if(|place| *place == at).is_some() {
                match timeout(SLOW_READ, running.next()).await {
                    Ok(outcome) => outcome.into_iter().for_each(|outcome| take(&mut planned[at], outcome)),
                    Err(_) => stalled = Some(at),
                }
            }
            if let Ok(found) = &mut planned[at].found {
                size += self.cut(found, &queries[at].wanted, size);
            }
        }
        if let Some(at) = stalled.filter(|_| size == 0) {
            self.reserved = Hold::default();
            running.next().await.into_iter().for_each(|outcome| take(&mut planned[at], outcome));
        }
    }

    /// Returns the size of what is left. Only the answer's first batch may pass the limits, so that it cannot be starved.
    fn cut(&self, found: &mut Found, wanted: &Wanted, size_before: usize) -> usize {
        let room = self.room.saturating_sub(size_before);
        let (limit, mut size) = (if self.fetch.is_strict { room.min(wanted.max_bytes) } else { room }, 0);
        let fitting = found.batches.iter().map(|batch| batch.header().len).take_while(|len| {
            let fits = size + len <= limit || size_before + size == 0;
            size += if fits { *len } else { 0 };
            fits
        });
        found.batches.truncate(fitting.count());
        size
    }
}
