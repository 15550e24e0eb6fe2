//! What only a partition's leader knows about a share group there.

use std::time::Duration;

use futures::StreamExt;
use raftline_coordinator::queue::{LogView, MAX_WAITING};
use raftline_proto::internal::{Gauged, QueueGauge};
use raftline_proto::{Error, Offset, PartitionId};
use raftline_replication::{Isolation, Position};
use tokio::time::{Instant, timeout_at};

use super::Queues;
use super::slot::Slot;
use super::wire::offset_from_wire;
use crate::blocking::blocking;
use crate::fetch::Wanted;

/// For the oldest records of all partitions. Those that take longer stay unknown.
const READ_PATIENCE: Duration = Duration::from_secs(1);
const READS_AT_ONCE: usize = 8;
/// Enough to get past some markers.
const READ_BYTES: usize = 4096;

impl Queues {
    /// For another broker. There is an answer for each, in order.
    pub async fn gauge(&self, group: &str, queues: Vec<QueueGauge>) -> Result<Vec<Gauged>, Error> {
        let starts: Vec<_> =
            queues.iter().map(|one| offset_from_wire(one.start.clone())).collect::<Result<_, _>>()?;
        let queries = Vec::from_iter(starts.iter().map(|(id, _)| (*id, Position::End)));
        let ends = self.slots.keeper.reads.find_offsets(&queries, Isolation::Uncommitted).await;
        let deadline = Instant::now() + READ_PATIENCE;
        let gauges = starts.into_iter().zip(queues).zip(ends).map(|(((id, start), queue), end)| async move {
            let gauged = async { self.gauge_one(group, id, start..end?.offset.0, queue, deadline).await };
            gauged.await.unwrap_or_else(|error| Gauged { error: Some(error.into()), ..Gauged::default() })
        });
        Ok(futures::stream::iter(Vec::from_iter(gauges)).buffered(READS_AT_ONCE).collect().await)
    }

    async fn gauge_one(
        &self,
        group: &str,
        id: PartitionId,
        unfinished: std::ops::Range<u64>,
        queue: QueueGauge,
        deadline: Instant,
    ) -> Result<Gauged, Error> {
        let led = self.slots.leadership(id)?;
        let log = self.slots.keeper.replicas.read(id, |replicas| LogView::of(replicas, led))?;
        // After a failover, nothing else would write the letters until a worker came.
        let slot =
            if queue.has_letters { Some(self.slots.open(group, id)?) } else { self.slots.find(group, id) };
        let held = |slot: &Slot| {
            slot.look(|core| (core.token() == queue.token).then(|| (core.held(), core.held_but_deleted())))
                .ok()??
        };
        let (in_flight, deleted_in_flight) = slot.as_deref().and_then(held).unwrap_or_default();
        let oldest = Some(unfinished.start.max(log.start)).filter(|offset| *offset < unfinished.end);
        let mut gauged = Gauged {
            log_start: log.start,
            high_watermark: unfinished.end,
            in_flight,
            deleted_in_flight,
            problem: slot.as_deref().and_then(problem_of).unwrap_or_default(),
            ..Gauged::default()
        };
        if let Some(offset) = oldest {
            gauged.oldest_unix_ms =
                timeout_at(deadline, self.time_at(id, Offset(offset))).await.ok().flatten();
        }
        Ok(gauged)
    }

    /// Of the first record from `offset` on.
    async fn time_at(&self, id: PartitionId, offset: Offset) -> Option<i64> {
        let wanted = Wanted { id, offset, max_bytes: READ_BYTES };
        let found =
            self.slots.keeper.reads.read_one(&wanted, Some(READ_BYTES), Isolation::Uncommitted).await.ok()?;
        let first = move || {
            let records = found.into_visible().filter_map(|batch| batch.records().ok()).flatten();
            records.flatten().find(|record| record.offset >= offset).map(|record| record.timestamp)
        };
        blocking(first).await.filter(|unix_ms| *unix_ms >= 0)
    }
}

fn problem_of(slot: &Slot) -> Option<String> {
    let is_crowded = slot.look(|core| core.is_crowded()) == Ok(Some(true));
    let problems = slot.problems.lock();
    let storing =
        problems.storing.as_ref().map(|error| format!("acknowledgements cannot be stored: {error}"));
    let letters = problems.letters.as_ref().map(|error| match &error.help {
        Some(help) => format!("dead letters cannot be written: {error}; {help}"),
        None => format!("dead letters cannot be written: {error}"),
    });
    let crowding = is_crowded.then(|| {
        format!("no new record is delivered while {MAX_WAITING} wait for another delivery or for their dead letters")
    });
    let all = Vec::from_iter([storing, letters, crowding].into_iter().flatten());
    (!all.is_empty()).then(|| all.join(". Also, "))
}
