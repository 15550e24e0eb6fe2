//! The newest records of several partitions.
//!
//! Offsets cannot be counted back, since compaction and transactions leave gaps. So each partition is read backwards in
//! windows that double, for as long as it may have more to add.

use std::collections::{BTreeMap, HashMap, VecDeque};

use bytes::Bytes;
use raftline_proto::PartitionId;

use super::Consumer;
use crate::{ConsumerRecord, Header, Position, Result};

const RECORDS_AT_ONCE: usize = 4096;

/// A record counts as no newer than any that follows it in its partition, so a partition's records keep their order.
type Rank = (i64, PartitionId, u64);

/// What has yet to be read of one partition.
struct Rest {
    start: u64,
    end: u64,
    /// That of the earliest record that has been read.
    rank: Option<Rank>,
}

impl Consumer {
    /// The last `count` records before `position` in the assigned partitions together, oldest first. Each partition is
    /// left at `position`.
    pub(crate) async fn take_last(
        &mut self,
        count: usize,
        position: Position,
    ) -> Result<Vec<ConsumerRecord>> {
        let (starts, ends) = (self.find_stops(Position::Start).await?, self.find_stops(position).await?);
        let rest = |(id, end): (&PartitionId, &u64)| {
            Some((*id, Rest { start: *starts.get(id)?, end: *end, rank: None }))
        };
        let mut rests: BTreeMap<_, _> = ends.iter().filter_map(rest).collect();
        let (mut newest, mut window) =
            (BTreeMap::<Rank, _>::new(), count.div_ceil(rests.len().max(1)) as u64);
        loop {
            let lowest = newest.first_key_value().filter(|_| newest.len() == count).map(|(rank, _)| *rank);
            rests.retain(|_, rest| {
                rest.start < rest.end && rest.rank.zip(lowest).is_none_or(|(it, lowest)| it > lowest)
            });
            if rests.is_empty() || count == 0 {
                break;
            }
            let windows = rests.iter_mut().map(|(id, rest)| {
                let from = rest.end.saturating_sub(window).max(rest.start);
                (*id, from, std::mem::replace(&mut rest.end, from))
            });
            self.read_between(windows);
            for (id, records) in self.last_of_each(count).await? {
                let Some(rest) = rests.get_mut(&id) else { continue };
                for record in records.into_iter().rev() {
                    let time = rest.rank.map_or(record.timestamp, |(later, ..)| later.min(record.timestamp));
                    newest.insert(*rest.rank.insert((time, id, record.offset)), record);
                    if newest.len() > count {
                        newest.pop_first();
                    }
                }
            }
            window = window.saturating_mul(2);
        }
        self.read_between(ends.into_iter().map(|(id, end)| (id, end, end)));
        Ok(newest.into_values().collect())
    }

    fn read_between(&self, windows: impl Iterator<Item = (PartitionId, u64, u64)>) {
        self.shared.update(|state| {
            let seek = |(id, from, until)| {
                state.fetcher.seek(id, Position::Offset(from));
                (id, until)
            };
            let ends = windows.map(seek).collect();
            state.whole_topics.clear();
            state.fetcher.stop_at(&ends);
        });
    }

    /// Reads up to the ends.
    async fn last_of_each(&mut self, count: usize) -> Result<HashMap<PartitionId, VecDeque<ConsumerRecord>>> {
        let routes = self.shared.lock().fetcher.assignment();
        let topics: HashMap<_, _> =
            routes.into_iter().map(|(route, _)| (route.name.clone(), route.id)).collect();
        let mut read = HashMap::<_, VecDeque<_>>::new();
        loop {
            let records = self.recv_many(RECORDS_AT_ONCE).await?;
            if records.is_empty() {
                return Ok(read);
            }
            for record in records {
                let kept = read.entry(PartitionId::new(topics[&record.topic], record.partition)).or_default();
                kept.push_back(detached(record));
                if kept.len() > count {
                    kept.pop_front();
                }
            }
        }
    }
}

/// A copy that does not keep alive all that was fetched with it.
fn detached(record: ConsumerRecord) -> ConsumerRecord {
    let copy = |bytes: &Option<Bytes>| bytes.as_deref().map(Bytes::copy_from_slice);
    let headers = record
        .headers
        .iter()
        .map(|it| Header { key: Bytes::copy_from_slice(&it.key), value: copy(&it.value) });
    ConsumerRecord {
        key: copy(&record.key),
        value: copy(&record.value),
        headers: headers.collect(),
        ..record
    }
}
