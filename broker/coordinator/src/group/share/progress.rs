//! The calls with which a partition's leader takes a group's progress over, and stores its changes.

use raftline_proto::internal::{QueueChange, StoredQueue};
use raftline_proto::{Error, ErrorCode, LeaderEpoch, PartitionId};

use super::sharing;
use crate::group::{Coordinator, Ticket};

impl Coordinator {
    /// Fences whoever has opened the partition before. Give the answer once [`Effect::Done`](crate::group::Effect::Done)
    /// follows.
    pub fn open_queue(
        &mut self,
        name: &str,
        id: PartitionId,
        epoch: LeaderEpoch,
        ticket: Ticket,
    ) -> Result<StoredQueue, Error> {
        self.out.writes.check_open()?;
        let group = sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        let Some(queue) = group.sharing.queues.get_mut(&id) else {
            let message = format!("no member of group {name:?} has been assigned the partition");
            return Err(Error::new(ErrorCode::UnknownPartition, message));
        };
        let progress = &mut queue.progress;
        if epoch.0 < progress.leader_epoch {
            let message = format!("the partition has had a leader in epoch {} since", progress.leader_epoch);
            return Err(Error::new(ErrorCode::NotLeader, message));
        }
        self.last_token += 1;
        (progress.leader_epoch, progress.head.token, progress.head.serial) = (epoch.0, self.last_token, 0);
        let (stored, unwritten) = (progress.stored(), group.unwritten);
        group.write_snapshot(id, &mut self.out);
        group.answer_after(unwritten, ticket, &mut self.out);
        Ok(stored)
    }

    /// [`Effect::Done`](crate::group::Effect::Done) follows when the change is committed. It is harmless to repeat.
    pub fn store_queue(
        &mut self,
        name: &str,
        id: PartitionId,
        change: &QueueChange,
        ticket: Ticket,
    ) -> Result<(), Error> {
        self.out.writes.check_open()?;
        let (new, group) = (change.head.unwrap_or_default(), self.groups.get_mut(name));
        let found = group.and_then(|group| Some((group.sharing.queues.get(&id)?.progress.head, group)));
        let Some((old, group)) =
            found.filter(|(old, _)| old.token == new.token && new.serial <= old.serial + 1)
        else {
            let message =
                format!("group {name:?} has been reset or deleted, or another leader has taken it over");
            return Err(Error::new(ErrorCode::QueueFenced, message));
        };
        let unwritten = group.unwritten;
        if new.serial > old.serial {
            group.change_queue(id, change, &mut self.out);
        } else {
            // The first copy may not be committed yet.
            group.write_snapshot(id, &mut self.out);
        }
        group.answer_after(unwritten, ticket, &mut self.out);
        Ok(())
    }
}
