//! Looks inside the replicas, and compares what they hold with the ledger.

use std::collections::BTreeMap;

use raftline_coordinator::group::Coordinator;
use raftline_coordinator::runtime::{Load, LogState};
use raftline_metadata::{Partition, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::{BrokerId, LeaderEpoch, Offset, PartitionId};
use raftline_replication::{Leadership, LogBounds};
use raftline_storage::{Read, ReadError};

use crate::broker::Process;
use crate::commits::Loaded;
use crate::coordinator::OFFSETS;
use crate::ledger::{Content, contents};
use crate::members::GROUPS;
use crate::transactions::TRANSACTIONS;
use crate::workers::is_queued;
use crate::world::World;

impl World {
    /// Whichever replica the controller may elect must hold all that is committed. This finds a
    /// loss when it is prepared, not only in the runs that go on to suffer it.
    pub fn audit_electable_replicas(&mut self) {
        let image = &self.quorum.image;
        for (id, partition) in image.stored_topics().flat_map(Topic::partitions_with_ids) {
            let committed = self.ledger.committed_end(id);
            // Whichever replica leads takes these from the object store.
            let refilled =
                image.stored_topic(id.topic).unwrap().import(id.index).map_or(Offset(0), |it| it.end);
            let is_believed = |broker: &&BrokerId| {
                !self.has_hidden_losses || image.stored_topic(id.topic).unwrap().trusts(partition, **broker)
            };
            for broker in partition.isr.iter().chain(partition.eligible.iter().filter(is_believed)) {
                let Some(Process { registration: Some((caller, _)), shards, .. }) =
                    &self.machines[broker].process
                else {
                    continue;
                };
                let log = shards[id.shard(shards.len())].logs().get(id);
                let is_on_record = image.broker(*broker).is_some_and(|broker| broker.epoch == caller.epoch);
                assert!(
                    !is_on_record || log.damage().is_some() || log.end().max(refilled) >= committed,
                    "broker {broker} may lead {}, but ends at {} and {committed} is committed",
                    image.partition_name(id),
                    log.end()
                );
            }
        }
    }

    /// Says what is still missing, or else checks every replica whole.
    pub fn audit_recovery(&mut self) -> Result<(), String> {
        self.restore_all()?;
        self.promote_all()?;
        let image = self.quorum.image.clone();
        let partitions = || {
            image.topics().flat_map(|topic| {
                topic.partitions_with_ids().map(move |(id, partition)| (topic, id, partition))
            })
        };
        if let Some((_, id, partition)) = partitions().find(|(_, _, partition)| !is_whole(partition)) {
            return Err(format!("{} is {partition:?}", image.partition_name(id)));
        }
        if let Some(broker) = image.brokers().find(|broker| !image.is_healthy(broker.id)) {
            return Err(format!("{broker:?} is not healthy"));
        }
        if let Some(id) = self.unacknowledged() {
            return Err(format!("a write to {} is not acknowledged", image.partition_name(id)));
        }
        if !std::mem::replace(&mut self.clients.wrote_after_the_storm, true) {
            partitions()
                .filter(|(topic, ..)| ![OFFSETS, TRANSACTIONS].contains(&&*topic.name))
                .for_each(|(_, id, _)| self.write(id));
            return Err("the last writes".into());
        }
        if let Some(group) = self.group_without_progress() {
            return Err(format!("a member of group {group} has not committed"));
        }
        self.audit_consumers()?;
        if !self.transactors.are_done() {
            return Err("a transactional producer has not committed".into());
        }
        if self.plan.has_queues {
            self.await_workers()?;
        }
        for (topic, id, partition) in partitions() {
            for &broker in &partition.replicas {
                self.audit_replica(topic, id, broker)
                    .map_err(|what| format!("{} on broker {broker} {what}", image.partition_name(id)))?;
            }
        }
        for (broker, machine) in &self.machines {
            let process = machine.process.as_ref().ok_or("a broker is down")?;
            if let Some(id) = process.log_ids().find(|&id| {
                image.partition(id).is_none_or(|(_, partition)| !partition.replicas.contains(broker))
            }) {
                return Err(format!("broker {broker} still has {}", image.partition_name(id)));
            }
        }
        self.audit_points()
    }

    fn audit_replica(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        broker: BrokerId,
    ) -> Result<(), &'static str> {
        let incarnation = self.current_run(broker).ok_or("is down")?;
        let refilled = topic.import(id.index).map_or(Offset(0), |import| import.own_start());
        let committed = self.ledger.committed_end(id).max(refilled);
        let log = self.core(incarnation, id).logs().get(id);
        let (start, local_start, end) = (log.start(), log.local_start(), log.end());
        if log.high_watermark() < end.max(committed) {
            return Err("has not heard of the last commit");
        }
        if log.start_is_guessed() {
            return Err("does not know where it starts");
        }
        if log.last_stable() < end {
            return Err("has a transaction that does not end");
        }
        let (mut aborted, loader) = (
            log.aborted(),
            Load::begin(LogState {
                bounds: LogBounds { start, high_watermark: end, end },
                outcomes: log.outcomes(),
            }),
        );
        let (mut all, mut from) = (self.evicted_batches(id, start..local_start, &mut aborted)?, local_start);
        while from < end {
            let batches = match self.core(incarnation, id).logs().read(id, from, end, usize::MAX) {
                Read::Ready(batches) => Ok(batches),
                Read::Disk(read) => read.run_with(Some(&mut aborted)),
            };
            if let Err(ReadError::Damaged(what)) = batches {
                assert!(self.has_rotted(broker), "{id} on broker {broker} is damaged for no reason: {what}");
                self.in_process(incarnation, move |world, now| {
                    world.core(incarnation, id).on_damage(id, what, now)
                });
                return Err("is damaged");
            }
            all.extend(batches.unwrap());
            from = all.last().unwrap().header().end_offset();
        }
        if self.plan.has_queues && is_queued(topic) {
            self.queues.jobs.on_log_start(id, start.0);
            self.audit_queue(topic, id, &all, &aborted);
        }
        if &*topic.name == OFFSETS {
            self.audit_commits(id, loader.unwrap(), &all);
        } else if &*topic.name != TRANSACTIONS {
            let own_start = self.own_start(id);
            let (copied, all) = all.split_at(all.partition_point(|it| it.header().base_offset < own_start));
            self.audit_copy(topic, id, start, copied, &aborted);
            self.audit_import(topic, id, start, copied, &aborted);
            let start = start.max(own_start);
            self.transactors
                .fates
                .on_read(&all[all.partition_point(|batch| batch.header().end_offset() <= start)..], &aborted);
            self.audit_records(topic, id, broker, start, all);
        }
        Ok(())
    }

    fn audit_commits(&mut self, id: PartitionId, mut loader: Load<Coordinator>, batches: &[Batch]) {
        let image = &self.quorum.image;
        loader.read_piece(batches).unwrap();
        let coordinator = loader.finish(Leadership { partition: id, epoch: LeaderEpoch(0) }, self.now());
        self.transactors.fates.check_offsets(&coordinator, image);
        self.audit_moved_group(&coordinator);
        for group in GROUPS {
            self.commits.check_found(group, &Loaded::from(&coordinator, group, image), u64::MAX, image);
        }
    }

    fn audit_records(
        &mut self,
        topic: &Topic,
        id: PartitionId,
        broker: BrokerId,
        start: Offset,
        all: &[Batch],
    ) {
        self.ledger.on_read(id, start, all, topic.settings.compacts);
        let held = contents(all).filter(|(offset, _)| *offset >= start);
        let (own_start, account) = (self.own_start(id), self.ledger.account(id));
        // A segment that has only markers may expire early, if a clock that was still in doubt has stamped them.
        let first_kept = account.records.range(account.deleted_until.max(own_start)..).next();
        assert!(
            topic.settings.retention_bytes.is_some() || first_kept.is_none_or(|(offset, _)| start <= *offset),
            "{id} on broker {broker} starts at {start}"
        );
        let expected = account.records.range(start..).map(|(&offset, &content)| (offset, content));
        if topic.settings.compacts {
            let fates = &self.transactors.fates;
            let unsure: Vec<_> = expected
                .clone()
                .filter(|(_, one)| fates.counts(one).is_none())
                .map(|(_, one)| one.key)
                .collect();
            let counts =
                |(_, one): &(Offset, Content)| fates.counts(one) == Some(true) && !unsure.contains(&one.key);
            assert_eq!(
                latest(held.filter(counts)),
                latest(expected.filter(counts)),
                "{id} on broker {broker} has other values than were written"
            );
        } else {
            assert!(held.eq(expected), "{id} on broker {broker} lacks committed records");
        }
    }
}

fn is_whole(partition: &Partition) -> bool {
    partition.leader.is_some() && partition.moving.is_none() && !partition.is_under_replicated()
}

/// The value of each key that has one.
pub fn latest(records: impl IntoIterator<Item = (Offset, Content)>) -> BTreeMap<u8, Content> {
    let mut values: BTreeMap<_, _> = records.into_iter().map(|(_, content)| (content.key, content)).collect();
    values.retain(|_, content| !content.is_tombstone);
    values
}
