//! Removing records: by retention, by compaction, and on request.

use raftline_metadata::{Settings, Topic};
use raftline_proto::internal::TopicDeletion;
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::{Compaction, Log, Retention};

use super::log_summary::Event;
use super::{Effect, Replica, Replicas, Role};

/// What retention has deleted, since the broker started, from the partitions that it led.
#[derive(Clone, Copy, Debug, Default)]
pub struct Expired {
    pub offsets: u64,
    pub bytes: u64,
}

impl Replicas {
    /// Only leaders decide what expires, so that replicas agree on where a log starts. Each replica
    /// compacts its own copy.
    pub(super) fn clean_logs(&mut self, now: Now) {
        for id in self.logs.ids().collect::<Vec<_>>() {
            let Some(Replica { settings, role }) = self.replicas.get(&id) else { continue };
            self.logs.settle_times(id, now);
            let (settings, log) = (settings.clone(), self.logs.get(id));
            let held_by_all = match role {
                Role::Leader(leader) => leader.marks(log).held_by_all,
                Role::Follower(following) => following.held_by_all,
                Role::Idle | Role::Damaged { .. } => continue,
            };
            let start = if matches!(role, Role::Leader(_)) {
                retained_from(log, &settings, now)
            } else {
                log.start()
            };
            if start > log.start() {
                self.expired.offsets += start.0 - log.start().0;
                self.expired.bytes += log.size_before(start);
                self.log_summary.note(Event::Expired, || {
                    format!("{} from offset {} to {start}", self.image.partition_name(id), log.start())
                });
                self.advance_start(id, start);
            }
            if settings.compacts {
                let policy = Compaction {
                    delete_retention: settings.delete_retention,
                    min_lag: settings.min_compaction_lag,
                    max_lag: settings.max_compaction_lag,
                    min_dirty_ratio: settings.min_dirty_ratio(),
                    segment_bytes: settings.segment_bytes,
                    segment_age: settings.segment_age,
                    tombstones_until: held_by_all,
                    expires_by_age: settings.deletes && settings.retention_age.is_some(),
                };
                self.logs.compact(id, policy, now);
            }
        }
    }

    /// What `new` settings would delete from the partitions of `topic` that this broker leads.
    pub fn preview_deletion(&self, topic: &Topic, new: &Settings, now: Now) -> TopicDeletion {
        let mut sum = TopicDeletion { topic_id: topic.id.to_bytes(), ..Default::default() };
        let hosted = self.image.hosted_from(self.id, PartitionId::new(topic.id, 0));
        for id in hosted.take_while(|id| id.topic == topic.id).filter(|id| self.leader(*id).is_ok()) {
            let log = self.logs.get(id);
            let from = retained_from(log, &topic.settings, now);
            let to = retained_from(log, new, now).max(from);
            sum.led_partitions += 1;
            sum.losing_partitions += u64::from(to > from);
            sum.records += to.0 - from.0;
            sum.bytes += log.size_before(to) - log.size_before(from);
            if new.compacts && !topic.settings.compacts {
                sum.compacted_bytes += log.size() - log.size_before(to);
            }
        }
        sum
    }

    /// Deletes the records below `before`, or all committed ones, and returns the new start. They
    /// are gone for good once [`committed_start`](Self::committed_start) has reached it.
    pub fn delete_records(&mut self, id: PartitionId, before: Option<Offset>) -> Result<Offset, Error> {
        let refuse = |code, why: String| {
            Error::new(code, format!("cannot delete records of {}: {why}", self.image.partition_name(id)))
        };
        if !self.leader(id)?.1.deletes {
            return Err(refuse(ErrorCode::Refused, "its cleanup.policy does not include delete".into()));
        }
        let end = self.committed_end(id)?;
        let start = before.unwrap_or(end);
        if start > end {
            return Err(refuse(ErrorCode::OffsetOutOfRange, format!("it ends at {end}, before {start}")));
        }
        self.advance_start(id, start);
        Ok(self.logs.get(id).start())
    }

    pub fn committed_start(&self, id: PartitionId) -> Result<Offset, Error> {
        Ok(self.leader(id)?.0.committed_start(self.logs.get(id)))
    }

    fn advance_start(&mut self, id: PartitionId, start: Offset) {
        if start > self.logs.get(id).start() {
            self.logs.advance_start(id, start);
            self.offer_to_followers(id);
            self.unsettled.insert(id);
            self.effects.push(Effect::Readable(id));
        }
    }
}

/// Where the log starts once retention has been applied with these settings.
fn retained_from(log: &Log, settings: &Settings, now: Now) -> Offset {
    let retention = Retention { age: settings.retention_age, bytes: settings.retention_bytes };
    if settings.deletes { log.retention_start(retention, now) } else { log.start() }
}
