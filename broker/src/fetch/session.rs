//! A reader's partitions, and its long polls. A poll costs what has changed, and not what is watched.
//!
//! A partition is read when it is new to the session, has changed, or had something left at its last read. The others
//! are only watched, between polls too.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::access::{Operation, Rights};
use raftline_proto::Error;
use raftline_replication::Isolation;
use raftline_server::{Caller, Flow, Hold};
use tokio::time::{Instant, sleep_until};

use super::gather::{Gather, Query};
use super::{Fetch, Found, MAX_FETCH_BYTES, MAX_FETCH_WAIT, Reads, Wanted};
use crate::metadata::permit;
use crate::replicas::Watcher;

/// A fetch whose records are on their way from the object store waits this long for them, even if it asked not to wait.
const STORE_WAIT: Duration = Duration::from_secs(1);

/// The caller numbers the partitions, densely from zero, and may reuse a number.
pub struct Session {
    reads: Arc<Reads>,
    watcher: Arc<Watcher>,
    places: Vec<Place>,
    /// The numbers to read at the next chance.
    due: Vec<usize>,
    last_rank: u64,
    isolation: Option<Isolation>,
}

#[derive(Default)]
struct Place {
    wanted: Option<Wanted>,
    /// The lowest is served first.
    rank: u64,
    is_due: bool,
    is_watched: bool,
}

pub type Answers = Vec<(usize, Result<Found, Error>)>;

impl Session {
    pub fn new(reads: &Arc<Reads>) -> Session {
        let (watcher, places, due) = Default::default();
        Session { reads: reads.clone(), watcher, places, due, last_rank: 0, isolation: None }
    }

    /// The next poll answers for it. `None` takes the partition out.
    pub fn set(&mut self, number: usize, wanted: Option<Wanted>) {
        while self.places.len() <= number {
            self.last_rank += 1;
            self.places.push(Place { rank: self.last_rank, ..Place::default() });
        }
        let place = &mut self.places[number];
        let old = std::mem::replace(&mut place.wanted, wanted).map(|old| old.id);
        if let Some(old) = old.filter(|old| place.is_watched && wanted.is_none_or(|new| new.id != *old)) {
            place.is_watched = false;
            self.reads.replicas.for_each(
                [old],
                |id| *id,
                |shard, id, _| shard.watchers.remove(id, &self.watcher, number),
            );
        }
        self.mark_due(number);
    }

    /// Has a partition served after all others. That also follows when a poll returns batches of it, since those may
    /// have crowded the others out.
    pub fn move_to_back(&mut self, number: usize) {
        self.last_rank += 1;
        self.places.get_mut(number).into_iter().for_each(|place| place.rank = self.last_rank);
    }

    /// Returns once there are enough bytes or an error, or the wait is over. The answers are in the order in which the
    /// partitions were served, and leave out only partitions that are as an earlier poll said. The hold is for the
    /// batches, and must be kept until they are sent.
    pub async fn poll(&mut self, caller: &Caller, fetch: &Fetch) -> (Answers, Hold) {
        let (reads, wait) = (self.reads.clone(), fetch.max_wait.min(MAX_FETCH_WAIT));
        let began = Instant::now();
        let mut deadline = began + wait;
        if self.isolation.replace(fetch.isolation) != Some(fetch.isolation) {
            self.mark_all_due();
        }
        let allowance = caller.allowance(fetch.max_bytes.clamp(1, MAX_FETCH_BYTES), wait).await;
        let (mut is_over, max_bytes) = (allowance.is_none(), allowance.unwrap_or(0));
        // The answers with no batches that earlier reads of this poll gave.
        let mut earlier = Answers::new();
        loop {
            let mut answers = self.read(caller, fetch, max_bytes).await;
            let size = answers.iter().filter_map(|(_, found)| found.as_ref().ok()).map(Found::size).sum();
            if size == 0
                && answers.iter().any(|(_, found)| found.as_ref().is_ok_and(|it| it.evicted_until.is_some()))
            {
                deadline = deadline.max(began + STORE_WAIT);
            }
            is_over |= Instant::now() >= deadline || reads.closing.is_cancelled();
            if is_over
                || size >= fetch.min_bytes
                || answers.iter().any(|answer| self.ends_the_wait(answer, fetch))
            {
                for (number, found) in &answers {
                    if let (Some(wanted), Ok(found)) = (self.places[*number].wanted, found) {
                        reads.metrics.on_fetched(wanted.id.topic, found.size(), fetch.distance);
                    }
                }
                caller.charge(Flow::Out, size);
                answers.extend(earlier.into_iter().rev());
                return (self.in_order(answers), caller.link.send(size));
            }
            // Batches that are too few are read again, rather than held for as long as the caller likes.
            earlier.extend(answers.into_iter().filter(|(number, _)| !self.places[*number].is_due));
            if earlier.len() > 2 * self.places.len() {
                earlier.reverse();
                earlier = self.in_order(earlier);
            }
            let may_read = |rights: &Rights| {
                let (image, mut last) = (reads.metadata.latest(), None);
                let topics = self.places.iter().filter_map(|place| Some(place.wanted?.id.topic));
                let mut topics = topics.filter(|topic| last.replace(*topic) != Some(*topic));
                topics.try_for_each(|topic| permit(&image, rights, Operation::Read, topic))
            };
            let has_lapsed = tokio::select! {
                biased;
                () = self.watcher.wants(fetch.min_bytes - size) => false,
                () = sleep_until(deadline) => false,
                () = reads.closing.cancelled() => false,
                _ = caller.clone().lapse(may_read), if caller.identity.user().is_some() => true,
            };
            if has_lapsed {
                is_over = true;
                self.mark_all_due();
            }
        }
    }

    /// Reads the partitions that are due. Those that fail or have anything to read stay due.
    async fn read(&mut self, caller: &Caller, fetch: &Fetch, max_bytes: usize) -> Answers {
        self.watcher.take_changes().into_iter().for_each(|number| self.mark_due(number));
        self.due.retain(|number| {
            let place = &mut self.places[*number];
            place.is_due = place.wanted.is_some();
            place.is_due
        });
        if self.due.is_empty() {
            return Answers::new();
        }
        self.due.sort_unstable_by_key(|number| self.places[*number].rank);
        let (room, reserved) = if fetch.peeks || max_bytes == 0 {
            Default::default()
        } else {
            caller.link.prepare(max_bytes).await
        };
        let mut queries = Vec::with_capacity(self.due.len());
        for &number in &self.due {
            let Place { wanted, is_watched, .. } = &mut self.places[number];
            // It counts as watched from here, so that the watch is removed even if this read is cancelled.
            let starts_watch = !std::mem::replace(is_watched, true);
            queries.extend(wanted.map(|wanted| Query { wanted, number, starts_watch }));
        }
        let gather = Gather { reads: &self.reads, watcher: &self.watcher, fetch, room, reserved };
        let found = gather.run(&caller.rights(), &queries).await;
        let mut answers = Vec::with_capacity(found.len());
        for (Query { wanted, number, starts_watch }, (found, is_watched)) in queries.into_iter().zip(found) {
            let place = &mut self.places[number];
            place.is_watched = is_watched || !starts_watch;
            place.is_due = found.as_ref().ok().is_none_or(|found| wanted.offset < found.end(fetch.isolation));
            answers.push((number, found));
        }
        self.due.retain(|number| self.places[*number].is_due);
        answers
    }

    fn ends_the_wait(&self, (number, found): &(usize, Result<Found, Error>), fetch: &Fetch) -> bool {
        let Ok(found) = found else { return true };
        // A read that stopped short of the end would not grow by waiting.
        let peeked = self.places[*number].wanted.filter(|_| fetch.peeks).map(|wanted| wanted.offset);
        let reached = found.batches.last().map(|last| last.header().end_offset()).or(peeked);
        reached.is_some_and(|reached| reached < found.end(fetch.isolation))
    }

    /// Of several answers for one partition, the first counts.
    fn in_order(&mut self, mut answers: Answers) -> Answers {
        answers.sort_by_key(|(number, _)| self.places[*number].rank);
        answers.dedup_by_key(|(number, _)| *number);
        for (number, _) in
            answers.iter().filter(|(_, found)| found.as_ref().is_ok_and(|it| !it.batches.is_empty()))
        {
            self.move_to_back(*number);
        }
        answers
    }

    fn mark_due(&mut self, number: usize) {
        if !std::mem::replace(&mut self.places[number].is_due, true) {
            self.due.push(number);
        }
    }

    fn mark_all_due(&mut self) {
        (0..self.places.len()).for_each(|number| self.mark_due(number));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let watched = self.places.iter().enumerate().filter(|(_, place)| place.is_watched);
        let watched = watched.filter_map(|(number, place)| Some((place.wanted?.id, number)));
        self.reads.replicas.for_each(
            watched,
            |(id, _)| *id,
            |shard, (id, number), _| shard.watchers.remove(id, &self.watcher, number),
        );
    }
}
