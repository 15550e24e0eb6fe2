//! What operators do to a share group: look at it, reset it, note which dead letters were sent back, and restore it.
//!
//! [`Effect::Done`] follows each change once it is committed.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{Feature, Image};
use raftline_proto::internal::{GroupBackup, QueueHead, StoredQueue};
use raftline_proto::{Error, ErrorCode, Now, PartitionId, TopicId};

use super::sharing;
use crate::group::limits::{self, MAX_OFFSET_BYTES};
use crate::group::record::{Committed, OVERHEAD_BYTES, Record};
use crate::group::state::{Group, Phase};
use crate::group::{Coordinator, Effect, Ticket, no_such_group};
use crate::queue::Progress;

const REDRIVE_CLAIM: Duration = Duration::from_secs(30);

impl Coordinator {
    /// The group's progress, and in each partition of a dead-letter topic the first letter that has not been sent back.
    pub fn survey_queues(&self, name: &str) -> Result<QueueSurvey, Error> {
        let group = self.groups.get(name).filter(|group| group.phase != Phase::Dead);
        let group = group.ok_or_else(|| no_such_group(name, ErrorCode::UnknownGroup))?;
        group.require_sharing()?;
        Ok(QueueSurvey {
            queues: group.sharing.queues.iter().map(|(id, queue)| (*id, queue.progress.stored())).collect(),
            redriven: group.offsets.iter().map(|(id, mark)| (*id, mark.offset as u64)).collect(),
        })
    }

    pub fn reset_queues(
        &mut self,
        name: &str,
        offsets: &BTreeMap<PartitionId, u64>,
        ticket: Ticket,
        image: &Image,
        now: Now,
    ) -> Result<(), Error> {
        image.require(Feature::Queues)?;
        self.out.writes.check_open()?;
        self.check_room_for_queues(name, offsets.keys())?;
        self.create_share_group(name, now)?;
        let group = sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        group.require_no_workers("reset")?;
        let (unwritten, had) = (group.unwritten, group.sharing.queues.len());
        for (id, offset) in offsets {
            let mut progress =
                Progress::reset(group.sharing.queues.get(id).map(|old| &old.progress), *offset);
            // A deposed leader's log may end before the offset, and it would take the group back to there.
            let opened_in = group.sharing.queues.get(id).map_or(0, |old| old.progress.leader_epoch);
            progress.leader_epoch =
                image.partition(*id).map_or(0, |(_, it)| it.leader_epoch.0).max(opened_in);
            group.put_queue(*id, progress, &mut self.out);
        }
        self.offset_bytes += (group.sharing.queues.len() - had) * group.queue_size();
        group.answer_after(unwritten, ticket, &mut self.out);
        Ok(())
    }

    pub fn delete_queues(&mut self, name: &str, topics: &[TopicId], ticket: Ticket) -> Result<(), Error> {
        self.out.writes.check_open()?;
        let group = sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        group.require_no_workers("delete offsets of")?;
        let ids =
            Vec::from_iter(topics.iter().flat_map(|topic| group.sharing.in_topic(*topic)).map(|(id, _)| *id));
        let mut records = group.drop_queues(&ids, &mut self.offset_bytes);
        // A repeat finds nothing to delete, and must still wait for the first try.
        records.push(Record::Group(Some(group.stored())));
        group.write_and_answer(records, ticket, &mut self.out);
        Ok(())
    }

    /// Two redrives at once would both send the same letters back. One must claim the group again before each step.
    pub fn claim_redrive(&mut self, name: &str, redrive: u64, is_over: bool, now: Now) -> Result<(), Error> {
        let claim = &mut sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?.sharing.redrive;
        if claim.is_some_and(|(other, lapses)| other != redrive && now.uptime < lapses) {
            let help = format!(
                "wait for it to end; one whose broker has failed ends within {} s",
                REDRIVE_CLAIM.as_secs()
            );
            return Err(Error::new(
                ErrorCode::Refused,
                format!("another redrive of group {name:?} is under way"),
            )
            .with_help(help));
        }
        *claim = (!is_over).then_some((redrive, now.uptime + REDRIVE_CLAIM));
        Ok(())
    }

    pub fn note_redriven(
        &mut self,
        name: &str,
        marks: &BTreeMap<PartitionId, u64>,
        ticket: Ticket,
        now: Now,
    ) -> Result<(), Error> {
        self.out.writes.check_open()?;
        let group = sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        let is_further = |id: &PartitionId, offset: u64| {
            group.offsets.get(id).is_none_or(|old| old.offset < offset as i64)
        };
        let further = marks.iter().filter(|(id, offset)| is_further(id, **offset));
        let records = Vec::from_iter(further.map(|(id, offset)| mark(*id, *offset as i64, now)));
        group.write_and_answer(records, ticket, &mut self.out);
        Ok(())
    }

    /// Stores the progress in topics that are about to be created, where the group has none.
    pub(in crate::group) fn restore_queues(
        &mut self,
        backup: &GroupBackup,
        ticket: Ticket,
        now: Now,
    ) -> Result<(), Error> {
        let (name, offsets) = (&backup.group, backup.offsets.iter());
        let ids: Vec<_> = offsets
            .map(|one| PartitionId::from_wire(&one.topic_id, one.partition))
            .collect::<Result<_, _>>()?;
        self.check_room_for_queues(name, ids.iter())?;
        match self.create_share_group(name, now) {
            Err(error) if error.code == ErrorCode::WrongGroupType => {
                tracing::warn!("a share group is not restored: {error}");
                self.out.effects.push(Effect::Done(ticket, Ok(())));
                return Ok(());
            }
            outcome => outcome?,
        }
        let group = sharing(&mut self.groups, name, ErrorCode::UnknownGroup)?;
        let unwritten = group.unwritten;
        for (id, one) in ids.into_iter().zip(&backup.offsets) {
            match &one.queue {
                Some(stored) if !group.sharing.queues.contains_key(&id) => {
                    let head =
                        QueueHead { token: 0, serial: 0, end_epoch: None, ..stored.head.unwrap_or_default() };
                    let stored = StoredQueue { head: Some(head), leader_epoch: 0, ..stored.clone() };
                    group.put_queue(id, Progress::restore(&stored), &mut self.out);
                    self.offset_bytes += group.queue_size();
                }
                None if !group.offsets.contains_key(&id) => {
                    group.write(mark(id, one.offset, now), &mut self.out)
                }
                _ => {}
            }
        }
        // The wait for the topics counts from now.
        group.empty_since_ms = now.unix_ms;
        group.write(Record::Group(Some(group.stored())), &mut self.out);
        group.answer_after(unwritten, ticket, &mut self.out);
        Ok(())
    }

    fn check_room_for_queues<'a>(
        &self,
        name: &str,
        ids: impl Iterator<Item = &'a PartitionId>,
    ) -> Result<(), Error> {
        let group = self.groups.get(name);
        let added = ids.filter(|id| group.is_none_or(|group| !group.sharing.queues.contains_key(id))).count();
        let fits =
            added == 0 || self.offset_bytes + added * (OVERHEAD_BYTES + name.len()) <= MAX_OFFSET_BYTES;
        if fits { Ok(()) } else { Err(limits::too_many_offsets()) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueSurvey {
    pub queues: BTreeMap<PartitionId, StoredQueue>,
    pub redriven: BTreeMap<PartitionId, u64>,
}

impl Group {
    fn require_no_workers(&self, action: &str) -> Result<(), Error> {
        if self.sharing.workers.is_empty() { Ok(()) } else { Err(self.not_empty(action)) }
    }
}

/// A share group keeps its place in a dead-letter topic as a consumer group keeps a commit.
fn mark(id: PartitionId, offset: i64, now: Now) -> Record {
    let committed = Committed {
        offset,
        leader_epoch: None,
        metadata: String::new(),
        unix_ms: now.unix_ms,
        is_copy: false,
    };
    Record::Offset(id, Some(committed))
}
