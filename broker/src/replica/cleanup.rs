//! Removing records: by retention, by compaction, and on request.

use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_storage::{Compaction, Retention};

use super::{Effect, Replica, Replicas, Role};

impl Replicas {
    /// Only leaders decide what expires, so that replicas agree on where a log starts. Each replica
    /// compacts its own copy.
    pub(super) fn clean_logs(&mut self, now: Now) {
        for id in self.logs.ids().collect::<Vec<_>>() {
            let Some(Replica { settings, role }) = self.replicas.get(&id) else { continue };
            let (settings, log) = (settings.clone(), self.logs.get(id));
            let held_by_all = match role {
                Role::Leader(leader) => leader.marks(log).held_by_all,
                Role::Follower(following) => following.held_by_all,
                Role::Idle | Role::Damaged { .. } => continue,
            };
            if settings.deletes && matches!(role, Role::Leader(_)) {
                let retention = Retention { age: settings.retention_age, bytes: settings.retention_bytes };
                self.advance_start(id, log.retention_start(retention, now));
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
