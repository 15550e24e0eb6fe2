//! Administration of queues, through the `Queues` service of any broker. `groups` turns here for a share group.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::v1;

use super::{Admin, PATIENCE};
use crate::cluster::Lane;
use crate::relay::Relay;
use crate::{Error, ErrorKind, Result, TopicPartition, coordinator};

/// One call works for about 20 s, and there is room to repeat it at another broker.
const REDRIVE_PATIENCE: Duration = Duration::from_secs(60);

/// How far a queue has got in one partition.
///
/// A count is `None` if the partition's leader did not answer, or the group has yet to begin there. Counts go by
/// offsets, so they include transactions' markers and compacted records that no worker has come to yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuePartition {
    /// The partition.
    pub partition: TopicPartition,
    /// Every record before this offset is finished.
    pub start: Option<u64>,
    /// The offset after its last replicated record.
    pub end: Option<u64>,
    /// Records that no worker holds, and that are still to be delivered.
    pub waiting: Option<u64>,
    /// How many of those wait for a back-off to end.
    pub delayed: Option<u64>,
    /// Records that workers hold.
    pub in_flight: Option<u64>,
    /// The timestamp of the oldest unfinished record, in milliseconds since the Unix epoch.
    pub oldest_unix_ms: Option<i64>,
    /// Records that were rejected or ran out of deliveries since the group began or was reset, less those sent back.
    pub dead: u64,
    /// How many of those are not in the dead-letter topic yet.
    pub unwritten_dead_letters: u64,
    /// Offsets that retention or a trim deleted before they were finished.
    pub expired: u64,
    /// What holds the partition up.
    pub problem: Option<String>,
}

/// A request to send a queue's dead letters back.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Redrive {
    dry_run: bool,
    republish: bool,
    skip_missing: bool,
}

/// What one call of [`Admin::redrive`] did, or would do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Redriven {
    /// Where the letters are.
    pub dead_letter_topic: String,
    /// Records that are delivered again, to this group alone.
    pub sent_back: u64,
    /// Records that were gone, and whose copies were appended to their partitions.
    pub republished: u64,
    /// Letters whose records are gone, and which were passed over.
    pub missing: u64,
    /// Whether it stopped before the last letter.
    pub has_more: bool,
    /// Why it cannot go on: a record is gone, or a partition has as many waiting records as it may.
    pub blocked_by: Option<String>,
}

impl QueuePartition {
    /// The number of unfinished records: those that wait, and those in flight.
    pub fn lag(&self) -> Option<u64> {
        Some(self.waiting? + self.in_flight?)
    }

    fn from_wire(one: v1::QueuePartition) -> Self {
        Self {
            partition: TopicPartition::new(one.topic, one.partition),
            start: one.start_offset,
            end: one.end_offset,
            waiting: one.waiting,
            delayed: one.delayed,
            in_flight: one.in_flight,
            oldest_unix_ms: one.oldest_unix_ms,
            dead: one.dead,
            unwritten_dead_letters: one.unwritten_dead_letters,
            expired: one.expired,
            problem: Some(one.problem).filter(|problem| !problem.is_empty()),
        }
    }
}

impl Redrive {
    /// Sends the letters back, up to the first whose record has left its topic.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only counts the letters. A repeat of such a call counts the same ones.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Where a record is gone and its letter has a copy, appends the copy to the record's partition. Every group that
    /// reads the topic then gets it.
    pub fn republish(self, republish: bool) -> Self {
        Self { republish, ..self }
    }

    /// Passes over the letters whose records are gone, and are not republished.
    pub fn skip_missing(self, skip_missing: bool) -> Self {
        Self { skip_missing, ..self }
    }
}

impl Admin {
    /// Has a queue's dead records delivered again, with fresh delivery counts. It goes on after the letters that earlier
    /// calls sent back, for about 20 s at most. Repeat it while the answer `has_more` and nothing blocks it.
    pub async fn redrive(&self, group: &str, redrive: Redrive) -> Result<Redriven> {
        coordinator::check_name(group)?;
        let Redrive { dry_run, republish, skip_missing } = redrive;
        let (relay, request) =
            (self.relay(), &v1::RedriveRequest { group: group.into(), dry_run, republish, skip_missing });
        let answer = relay
            .call(Lane::Group, REDRIVE_PATIENCE, |mut c| async move { c.redrive(request.clone()).await });
        let answer = answer.await.map_err(Error::from_wire)?;
        Ok(Redriven {
            dead_letter_topic: answer.dead_letter_topic,
            sent_back: answer.sent_back,
            republished: answer.republished,
            missing: answer.missing,
            has_more: answer.has_more,
            blocked_by: Some(answer.blocked_by).filter(|cause| !cause.is_empty()),
        })
    }

    pub(super) async fn describe_queue(&self, group: &str) -> Result<Vec<QueuePartition>> {
        let (relay, request) = (self.relay(), &v1::DescribeQueueRequest { group: group.into() });
        let answer = relay.call(Lane::Group, PATIENCE.total, |mut c| async move {
            c.describe_queue(request.clone()).await
        });
        Ok(answer
            .await
            .map_err(Error::from_wire)?
            .partitions
            .into_iter()
            .map(QueuePartition::from_wire)
            .collect())
    }

    pub(super) async fn reset_queue(&self, group: &str, offsets: Vec<v1::PartitionOffset>) -> Result<()> {
        let (relay, request) = (self.relay(), &v1::ResetQueueRequest { group: group.into(), offsets });
        let answer = relay
            .call(Lane::Group, PATIENCE.total, |mut c| async move { c.reset_queue(request.clone()).await });
        answer.await.map(drop).map_err(Error::from_wire)
    }

    /// Returns the start offsets that it has deleted, where they are known.
    pub(super) async fn delete_queue_topic(
        &self,
        group: &str,
        topic: &str,
        partitions: &[u32],
    ) -> Result<BTreeMap<TopicPartition, u64>> {
        let what = format!("cannot delete the offsets of queue {group:?} in topic {topic:?}");
        if !partitions.is_empty() {
            let error = Error::new(ErrorKind::InvalidInput, "a queue forgets whole topics only");
            return Err(error.with_help("name no partition, or reset that partition").during(what));
        }
        let mut doomed = self.describe_queue(group).await?;
        doomed.retain(|one| *one.partition.topic == *topic);
        if doomed.is_empty() {
            return Err(Error::new(ErrorKind::Refused, "it has no progress there").during(what));
        }
        let (relay, request) =
            (self.relay(), &v1::DeleteQueueTopicsRequest { group: group.into(), topics: vec![topic.into()] });
        let answer = relay.call(Lane::Group, PATIENCE.total, |mut c| async move {
            c.delete_queue_topics(request.clone()).await
        });
        match answer.await.map_err(Error::from_wire) {
            // The group was there a moment ago, so its absence means that an earlier attempt worked.
            Err(error) if error.kind() != ErrorKind::UnknownGroup => Err(error.during(what)),
            _ => Ok(starts(&doomed)),
        }
    }

    fn relay(&self) -> Relay {
        Relay::new(self.cluster.clone(), None)
    }
}

pub(super) fn starts(partitions: &[QueuePartition]) -> BTreeMap<TopicPartition, u64> {
    partitions.iter().filter_map(|one| Some((one.partition.clone(), one.start?))).collect()
}
