//! The periodic sweep, which deletes offsets and groups that nobody will ask for again.

use std::time::Duration;

use raftline_metadata::{Image, Topic};
use raftline_proto::{Now, PartitionId, TopicId};

use super::record::Record;
use super::state::{Group, Phase};
use super::{Committed, Coordinator, GroupType, Outbox};

pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// How long a topic must have had no subscriber before its offsets expire. The only member that reads it may just be
/// down for a while.
const LEFT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// How long a restored offset waits for its topic.
pub(super) const AWAITED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

impl Coordinator {
    pub(super) fn sweep(&mut self, image: &Image, now: Now) {
        let next = now.uptime + SWEEP_INTERVAL.min(image.settings().offset_retention());
        if now.uptime < self.next_sweep {
            self.next_sweep = self.next_sweep.min(next);
            return;
        }
        self.next_sweep = next;
        // A tombstone must not land on top of a commit that is not visible yet.
        for group in self.groups.values_mut().filter(|group| group.unwritten == 0) {
            match group.kind {
                _ if self.out.writes.check_open().is_err() => {}
                GroupType::Share => group.sweep_queues(image, &mut self.offset_bytes, &mut self.out, now),
                _ => group.sweep(image, &mut self.offset_bytes, &mut self.out, now),
            }
        }
    }
}

impl Group {
    fn sweep(&mut self, image: &Image, total_bytes: &mut usize, out: &mut Outbox, now: Now) {
        self.note_left_topics(image, now);
        let retention = image.settings().offset_retention();
        let is_older =
            |unix_ms: i64, age: Duration| now.expiry_ms().saturating_sub(unix_ms) >= age.as_millis() as i64;
        let unused_for =
            |age| self.phase == Phase::Empty && self.invited.is_empty() && is_older(self.empty_since_ms, age);
        let has_left = |topic| {
            self.left_topics.get(&topic).is_some_and(|since| now.since(*since) >= LEFT_FOR.min(retention))
        };
        let has_expired = |id: &PartitionId, one: &Committed| {
            (unused_for(retention) || has_left(id.topic)) && is_older(one.unix_ms, retention)
        };
        // A group may be waiting to move in, so the offsets in a mirror's topic count from its promotion.
        let is_in_service = |topic: &Topic| {
            topic.deleted.is_none()
                && topic
                    .mirrored
                    .as_ref()
                    .is_none_or(|state| state.is_promoted() && is_older(state.since_ms, retention))
        };
        // The image holds this coordinator's election, and so every topic that an earlier one knew.
        // A topic that is missing from it has been purged, or is about to be restored from an object store. Nobody can
        // commit in a soft-deleted one, so its offsets wait.
        let stale = self.offsets.iter().filter(|(id, one)| match image.stored_topic(id.topic) {
            Some(topic) => is_in_service(topic) && has_expired(id, one),
            None => image.was_purged(id.topic) || is_older(one.unix_ms, AWAITED_FOR),
        });
        let mut tombstones: Vec<_> = stale.map(|(&id, _)| Record::Offset(id, None)).collect();
        if tombstones.len() == self.offsets.len() && unused_for(SWEEP_INTERVAL) {
            tracing::info!("group {:?} is deleted: it has no members, and no offsets to keep", self.name);
            tombstones = self.die(total_bytes, out);
        }
        tombstones.into_iter().for_each(|record| self.write(record, out));
    }

    fn note_left_topics(&mut self, image: &Image, now: Now) {
        let has_members = !matches!(self.phase, Phase::Empty | Phase::Dead);
        let Some(subscribed) = self.subscribed_topics().filter(|_| has_members) else {
            return self.left_topics.clear();
        };
        let is_left = |id: &TopicId| image.topic(*id).is_some_and(|topic| !subscribed.contains(&*topic.name));
        let left = self.offsets.keys().map(|id| id.topic).filter(is_left);
        self.left_topics =
            left.map(|id| (id, self.left_topics.get(&id).copied().unwrap_or(now.uptime))).collect();
    }
}
