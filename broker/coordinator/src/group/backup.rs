//! The offsets in a recovery point.

use raftline_proto::internal::{GroupBackup, OffsetBackup};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, Now, PartitionId};

use super::limits::{self, MAX_OFFSET_BYTES};
use super::record::{Committed, Record, offset_size};
use super::{Coordinator, GroupType, Ticket, live};

/// A group with more has several entries. A share partition's runs count too.
const OFFSETS_PER_ENTRY: usize = 5000;

impl Coordinator {
    /// All offsets that the log has committed, and the share groups' progress.
    pub fn back_up_offsets(&self) -> Vec<GroupBackup> {
        let mut all = Vec::new();
        for (name, group) in &self.groups {
            let at = |id: &PartitionId| OffsetBackup {
                topic_id: id.topic.to_bytes(),
                partition: id.index,
                ..OffsetBackup::default()
            };
            let offsets = group.offsets.iter().map(|(id, committed)| OffsetBackup {
                offset: committed.offset,
                leader_epoch: committed.leader_epoch.map(|epoch| epoch.0),
                metadata: committed.metadata.clone(),
                ..at(id)
            });
            let queues = group.sharing.queues.iter();
            let queues =
                queues.map(|(id, queue)| OffsetBackup { queue: Some(queue.progress.stored()), ..at(id) });
            let mut weight = OFFSETS_PER_ENTRY;
            for one in offsets.chain(queues) {
                if weight >= OFFSETS_PER_ENTRY {
                    let shares = group.kind == GroupType::Share;
                    all.push(GroupBackup { group: name.to_string(), offsets: Vec::new(), shares });
                    weight = 0;
                }
                weight += 1 + one.queue.as_ref().map_or(0, |queue| queue.runs.len());
                all.last_mut().expect("one was pushed").offsets.push(one);
            }
        }
        all
    }

    /// Stores the offsets of topics that are about to be created, where the group has none. Their age counts from now.
    /// [`Effect::Done`](super::Effect::Done) follows when that is committed.
    pub fn restore_offsets(&mut self, backup: &GroupBackup, ticket: Ticket, now: Now) -> Result<(), Error> {
        self.out.writes.check_open()?;
        if backup.shares {
            return self.restore_queues(backup, ticket, now);
        }
        let restored = |one: &OffsetBackup| {
            let committed = Committed {
                offset: one.offset,
                leader_epoch: one.leader_epoch.map(LeaderEpoch),
                metadata: one.metadata.clone(),
                unix_ms: now.unix_ms,
                is_copy: false,
            };
            Ok((PartitionId::from_wire(&one.topic_id, one.partition)?, committed))
        };
        let mut offsets: Vec<_> = backup.offsets.iter().map(restored).collect::<Result<_, Error>>()?;
        let bytes: usize = offsets.iter().map(|(_, committed)| offset_size(&backup.group, committed)).sum();
        if self.offset_bytes + self.out.writes.bytes() + bytes > MAX_OFFSET_BYTES {
            return Err(limits::too_many_offsets());
        }
        self.create(&backup.group)?;
        let group = live(&mut self.groups, &backup.group, ErrorCode::UnknownGroup)?;
        if let Err(error) = group.require_consuming() {
            tracing::warn!("a consumer group is not restored: {error}");
            offsets.clear();
        }
        // A late repeat must not take a group back.
        let coming = std::collections::BTreeSet::from_iter(self.out.writes.coming_commits(&backup.group));
        offsets.retain(|(id, _)| !group.offsets.contains_key(id) && !coming.contains(id));
        let records = offsets.into_iter().map(|(id, committed)| Record::Offset(id, Some(committed)));
        group.write_and_answer(records.collect::<Vec<_>>(), ticket, &mut self.out);
        Ok(())
    }
}
