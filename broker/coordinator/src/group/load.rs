//! Groups to and from their stored form.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::batch::Batch;
use raftline_proto::internal::{StoredGroup, StoredMember, StoredProtocol};
use raftline_proto::{Error, LeaderEpoch, Now, PartitionId, TopicId};
use raftline_storage::Outcomes;

use super::consumer::StoredConsumers;
use super::expiry::SWEEP_INTERVAL;
use super::member::{MemberIds, Profile};
use super::record::{Record, offset_size};
use super::state::{Group, Member, Phase};
use super::transactions::{Pending, Undecided};
use super::{Committed, Coordinator, GroupType, Outbox, Protocol};

/// Replays a partition of `__consumer_offsets`. It answers no request, and only it can make a
/// [`Coordinator`].
#[derive(Default)]
pub struct Loader {
    groups: BTreeMap<Arc<str>, Group>,
    consumers: StoredConsumers,
    offset_bytes: usize,
    outcomes: Outcomes,
    undecided: Undecided,
}

impl Loader {
    pub(super) fn new(outcomes: Outcomes) -> Self {
        Self { outcomes, ..Self::default() }
    }

    pub(super) fn read(&mut self, batch: &Batch) -> Result<(), Error> {
        let header = batch.header();
        let producer = header.producer.filter(|_| header.transactional).map(|stamp| stamp.id);
        let commits =
            producer.map_or(Some(true), |producer| self.outcomes.commits(producer, header.base_offset));
        if header.control || commits == Some(false) {
            return Ok(());
        }
        for record in batch.records()? {
            let record = record?;
            let (name, decoded) =
                Record::decode(record.key.as_deref().unwrap_or_default(), record.value.as_deref()).map_err(
                    |error| Error { message: format!("at offset {}, {error}", record.offset), ..error },
                )?;
            let group = self.groups.entry(name.into()).or_insert_with_key(|name| Group::new(name.clone()));
            match decoded {
                Record::Consumer(id, stored) => self.consumers.set(name, id, stored)?,
                Record::Worker(id, stored) => group.load_worker(id, stored),
                Record::Queue(id, stored) => group.load_queue(id, stored),
                Record::QueueChange(id, key, change) => group.load_queue_change(id, key, change),
                Record::Group(stored) => group.restore(*stored.unwrap_or_default()),
                Record::Offset(partition, Some(committed))
                    if let (Some(producer), None) = (producer, commits) =>
                {
                    let pending = Pending { producer, at: record.offset, partition, committed };
                    self.undecided.0.entry(name.into()).or_default().push(pending);
                }
                Record::Offset(id, committed) => {
                    self.undecided.overrule(name, id);
                    group.set_offset(id, committed, &mut self.offset_bytes);
                }
            }
            if group.is_vacant() {
                self.groups.remove(name);
            }
        }
        Ok(())
    }

    /// Call this once the whole log is committed under `epoch`, and has been read. Every member
    /// starts a fresh session, so a change of coordinator forces no rebalance.
    pub(super) fn finish(mut self, topic: TopicId, epoch: LeaderEpoch, now: Now) -> Coordinator {
        let (mut timers, mut out) = (BTreeSet::new(), Outbox::default());
        for (name, pending) in &self.undecided.0 {
            self.groups.entry(name.clone()).or_insert_with(|| Group::new(name.clone())).unwritten =
                pending.len();
        }
        out.writes.undecided = self.undecided;
        self.consumers.restore(&mut self.groups, &mut out, now);
        for group in self.groups.values_mut() {
            group.members.values_mut().for_each(|member| member.renew_session(now));
            self.offset_bytes += group.finish_loading_queues();
            group.timer = group.next_deadline();
            timers.extend(group.timer.map(|at| (at, group.name.clone())));
        }
        Coordinator {
            groups: self.groups,
            timers,
            next_sweep: now.uptime + SWEEP_INTERVAL,
            offset_bytes: self.offset_bytes,
            member_ids: MemberIds::new(topic, epoch),
            last_token: u64::from(epoch.0) << 32,
            out,
        }
    }
}

impl Group {
    /// Applies a record that the log has committed, and keeps `total_bytes` in step.
    pub(super) fn set_offset(
        &mut self,
        id: PartitionId,
        committed: Option<Committed>,
        total_bytes: &mut usize,
    ) {
        *total_bytes += committed.as_ref().map_or(0, |new| offset_size(&self.name, new));
        let old = match committed {
            Some(committed) => self.offsets.insert(id, committed),
            None => self.offsets.remove(&id),
        };
        *total_bytes -= old.map_or(0, |old| offset_size(&self.name, &old));
    }

    pub(super) fn stored(&self) -> Box<StoredGroup> {
        let members = self
            .members
            .iter()
            .map(|(id, member)| member.profile.stored(id.clone(), member.assignment.clone()));
        Box::new(StoredGroup {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.collect(),
            empty_since_unix_ms: self.empty_since_ms,
            coordinator_assigns: self.kind == GroupType::Consumer,
            shares: self.kind == GroupType::Share,
        })
    }

    fn restore(&mut self, stored: StoredGroup) {
        *self = Group {
            phase: if stored.members.is_empty() { Phase::Empty } else { Phase::Stable },
            kind: match (stored.shares, stored.coordinator_assigns) {
                (true, _) => GroupType::Share,
                (_, true) => GroupType::Consumer,
                _ => GroupType::Classic,
            },
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            protocol: stored.protocol,
            leader: stored.leader,
            empty_since_ms: stored.empty_since_unix_ms,
            offsets: std::mem::take(&mut self.offsets),
            sharing: std::mem::take(&mut self.sharing),
            ..Group::new(self.name.clone())
        };
        for member in stored.members {
            let (id, assignment) = (member.id.clone(), member.assignment.clone());
            self.insert(id, Member { profile: Profile::restore(member), assignment, ..Member::default() });
        }
    }
}

impl Profile {
    pub(super) fn stored(&self, id: String, assignment: Bytes) -> StoredMember {
        let protocol =
            |one: &Protocol| StoredProtocol { name: one.name.clone(), metadata: one.metadata.clone() };
        StoredMember {
            id,
            instance_id: self.instance.clone(),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            session_timeout_ms: self.session_timeout.as_millis() as u64,
            rebalance_timeout_ms: self.rebalance_timeout.as_millis() as u64,
            protocols: self.protocols.iter().map(protocol).collect(),
            assignment,
        }
    }

    pub(super) fn restore(member: StoredMember) -> Self {
        let protocols =
            member.protocols.into_iter().map(|one| Protocol { name: one.name, metadata: one.metadata });
        Profile {
            instance: member.instance_id,
            client_id: member.client_id,
            client_host: member.client_host,
            session_timeout: Duration::from_millis(member.session_timeout_ms),
            rebalance_timeout: Duration::from_millis(member.rebalance_timeout_ms),
            protocols: protocols.collect(),
        }
    }
}
