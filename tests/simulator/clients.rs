//! Producers that retry until they are acknowledged, and readers that ask any broker for anything.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use raftline_proto::batch::{BatchBuilder, Compression, ProducerStamp, ValidBatch};
use raftline_proto::limits::MAX_BATCHES_IN_FLIGHT;
use raftline_proto::{BrokerId, Error, ErrorCode, Now, Offset, PartitionId, ProducerId};
use raftline_replication::{Acks, Fetched, Isolation, OffsetLookup, Position, Probe, Proof};
use raftline_storage::Sequence;

use crate::broker::Incarnation;
use crate::ledger::Content;
use crate::world::{Host, World, ms};

const RETRY_AFTER: Duration = Duration::from_millis(150);
const PRODUCERS_PER_PARTITION: i64 = 2;
const PROOF_CHECKS: u32 = 5;
const KEYS: u8 = 8;

#[derive(Default)]
pub struct Clients {
    producers: BTreeMap<(PartitionId, ProducerId), Producer>,
    pub wrote_after_the_storm: bool,
}

#[derive(Default)]
struct Producer {
    next_sequence: i32,
    /// From the oldest that is not acknowledged. Each has the time at which it was last sent.
    window: VecDeque<(Write, Option<Duration>)>,
}

#[derive(Clone)]
struct Write {
    partition: PartitionId,
    /// Without one, the batch is sent once and asks for the leader's word alone.
    producer: Option<ProducerStamp>,
    records: Vec<Content>,
    bytes: Bytes,
}

impl World {
    pub fn start_clients(&mut self) {
        self.every(self.plan.write_interval, |world| {
            if let Some(partition) = world.any_data_partition().filter(|_| world.storm) {
                world.write(partition);
            }
        });
        self.every(ms(50), World::retry_writes);
        self.every(ms(40), World::read_somewhere);
    }

    /// It may be of a deleted topic: clients can be behind, and faults and moves do not spare those.
    pub fn any_partition(&mut self) -> Option<PartitionId> {
        let all =
            self.quorum.image.stored_topics().flat_map(|topic| topic.partitions_with_ids()).map(|(id, _)| id);
        self.pick(all.collect())
    }

    pub fn any_data_partition(&mut self) -> Option<PartitionId> {
        self.any_partition()
            .filter(|&id| ![self.offsets_partition(), self.transactions_partition()].contains(&Some(id)))
    }

    pub fn unacknowledged(&self) -> Option<PartitionId> {
        self.clients
            .producers
            .iter()
            .find(|(_, producer)| !producer.window.is_empty())
            .map(|((id, _), _)| *id)
    }

    pub fn write(&mut self, partition: PartitionId) {
        let compacts =
            self.quorum.image.stored_topic(partition.topic).is_some_and(|topic| topic.settings.compacts);
        let id = ProducerId(self.rng.i64(0..PRODUCERS_PER_PARTITION));
        let is_careless = !compacts && self.storm && self.chance(0.1);
        let producer = self.clients.producers.entry((partition, id)).or_default();
        if producer.window.len() >= MAX_BATCHES_IN_FLIGHT {
            return;
        }
        let stamp =
            (!is_careless).then_some(ProducerStamp { id, epoch: 0, base_sequence: producer.next_sequence });
        let (builder, records) = self.some_records(compacts);
        let compression = if self.chance(0.1) { Compression::Snappy } else { Compression::None };
        let write =
            Write { partition, producer: stamp, bytes: builder.finish(compression, stamp).freeze(), records };
        if stamp.is_some() {
            let producer = self.clients.producers.get_mut(&(partition, id)).unwrap();
            producer.next_sequence += write.records.len() as i32;
            producer.window.push_back((write.clone(), Some(self.time)));
        }
        self.send_writes(vec![write], false);
    }

    pub fn some_records(&mut self, compacts: bool) -> (BatchBuilder, Vec<Content>) {
        let (mut builder, mut records) = (BatchBuilder::default(), Vec::new());
        for _ in 0..self.rng.usize(1..4) {
            let content = Content {
                serial: self.serial(),
                key: self.rng.u8(..KEYS),
                is_tombstone: compacts && self.chance(0.3),
            };
            let padding = if self.chance(0.1) { 600 } else { 0 };
            content.push(&mut builder, self.now().unix_ms, padding);
            records.push(content);
        }
        (builder, records)
    }

    /// As real producers do, each starts again from its oldest batch, on one connection.
    fn retry_writes(&mut self) {
        let (time, image) = (self.time, &self.quorum.image);
        self.clients.producers.retain(|(partition, _), _| !image.was_purged(partition.topic));
        let mut due = Vec::new();
        for Producer { window, .. } in self.clients.producers.values_mut() {
            if window.front().and_then(|(_, sent)| *sent).is_some_and(|sent| time - sent >= RETRY_AFTER) {
                let open = window.iter_mut().filter_map(|(write, sent)| {
                    sent.as_mut().map(|sent| *sent = time).map(|()| write.clone())
                });
                due.push(open.collect());
            }
        }
        due.into_iter().for_each(|writes| self.send_writes(writes, true));
    }

    /// The leader by the latest metadata, or any broker: one of them may still think that it leads.
    pub fn route(&mut self, partition: PartitionId) -> Option<BrokerId> {
        let leader = self.quorum.image.partition(partition).and_then(|(_, partition)| partition.leader);
        leader.filter(|_| !self.chance(0.2)).or_else(|| self.pick(self.broker_ids()))
    }

    /// A batch comes twice only as part of a retry.
    fn send_writes(&mut self, writes: Vec<Write>, is_retry: bool) {
        let Some(incarnation) = self.route(writes[0].partition).and_then(|id| self.current_run(id)) else {
            return;
        };
        let arrive = move |world: &mut World| {
            world.in_process(incarnation, move |world, now| {
                writes.into_iter().for_each(|write| world.produce(incarnation, write, now))
            });
        };
        if is_retry {
            self.send(Host::Client, incarnation.host(), arrive)
        } else {
            self.send_once(Host::Client, incarnation.host(), arrive)
        }
    }

    fn produce(&mut self, incarnation: Incarnation, write: Write, now: Now) {
        let (partition, batch) = (write.partition, ValidBatch::new(&write.bytes, usize::MAX).unwrap());
        let acks = if write.producer.is_some() { Acks::All } else { Acks::Leader };
        let (since, process) = (self.own_start(partition), self.process(incarnation).unwrap());
        let sequence = process.shard(partition).logs().get(partition).check_sequence(batch.header(), since);
        if let Some(stamp) = write.producer.filter(|_| !matches!(sequence, Sequence::OutOfOrder { .. })) {
            process.refused.remove(&(partition, stamp.id));
        }
        let ticket = self.expect(incarnation, move |world, result| {
            world.check_refusal(incarnation, &write, sequence, &result);
            world.on_produced(incarnation, write, result);
        });
        self.core(incarnation, partition).produce(partition, batch, acks, ticket, now);
        self.dispatch(incarnation);
    }

    /// A producer that hears "out of order" after a refusal that was only for now would start a new epoch.
    fn check_refusal(
        &mut self,
        incarnation: Incarnation,
        write: &Write,
        sequence: Sequence,
        result: &Result<Offset, Error>,
    ) {
        let (Err(error), Some(stamp)) = (result, write.producer) else { return };
        let (refused, producer) =
            (&mut self.process(incarnation).unwrap().refused, (write.partition, stamp.id));
        match error.code {
            ErrorCode::DiskFull | ErrorCode::NotEnoughReplicas if sequence == Sequence::New => {
                _ = refused.insert(producer)
            }
            ErrorCode::OutOfOrderSequence => {
                assert!(
                    !refused.contains(&producer),
                    "a batch is out of order behind one that was refused for now"
                );
            }
            _ => {}
        }
    }

    fn on_produced(&mut self, incarnation: Incarnation, write: Write, result: Result<Offset, Error>) {
        let (Ok(offset), Some(stamp)) = (result, write.producer) else { return };
        let name = self.quorum.image.partition_name(write.partition);
        self.trace(format_args!(
            "broker {} acknowledges {} records at {name} {offset}",
            incarnation.id,
            write.records.len()
        ));
        self.ledger.on_acknowledged(write.partition, stamp, offset, &write.records);
        self.send(incarnation.host(), Host::Client, move |world| {
            let Some(producer) = world.clients.producers.get_mut(&(write.partition, stamp.id)) else {
                return;
            };
            producer
                .window
                .iter_mut()
                .filter(|(sent, _)| sent.producer == write.producer)
                .for_each(|(_, sent)| *sent = None);
            while producer.window.pop_front_if(|(_, sent)| sent.is_none()).is_some() {}
        });
    }

    fn read_somewhere(&mut self) {
        let Some(partition) = self.any_data_partition() else { return };
        let is_nearby = self.plan.has_racks && self.chance(0.7);
        let broker = if is_nearby { self.pick(self.broker_ids()) } else { self.route(partition) };
        let Some(incarnation) = broker.and_then(|id| self.current_run(id)) else { return };
        let from = Offset(
            self.ledger.committed_end(partition).0.saturating_sub(self.rng.u64(..30) * self.rng.u64(..4)),
        );
        self.in_process(incarnation, move |world, _| {
            if let Ok(OffsetLookup::Found(end)) = world.core(incarnation, partition).find_offset(
                partition,
                Position::End,
                Isolation::Uncommitted,
            ) {
                let leads = world.leads_now(incarnation, partition);
                world.ledger.on_end_reported(partition, end, leads);
            }
            if let Ok(probe) = world.core(incarnation, partition).probe(partition) {
                let acknowledged = world.ledger.committed_end(partition);
                world.await_proof(incarnation, partition, probe, acknowledged, PROOF_CHECKS);
            }
            let isolation = if world.rng.bool() { Isolation::Committed } else { Isolation::Uncommitted };
            let fetched = match is_nearby {
                true => world.fetch_nearby(incarnation, partition, from, isolation),
                false => world.core(incarnation, partition).fetch(partition, from, Some(2000), isolation),
            };
            let Ok(fetched) = fetched else { return };
            world.check_not_deleted(incarnation, partition);
            let compacts =
                world.quorum.image.stored_topic(partition.topic).is_none_or(|one| one.settings.compacts);
            let own_start = world.own_start(partition);
            world.read_fetched(incarnation, (partition, from), fetched, move |world, read, _| {
                let (batches, aborted) = read.unwrap_or_default();
                let (copied, own) =
                    batches.split_at(batches.partition_point(|it| it.header().base_offset < own_start));
                world.check_copied(partition, copied);
                // A copy has a gap where its source has deleted records, until it has deleted those before.
                world.ledger.on_read(partition, from, &batches, compacts || from < own_start);
                if isolation == Isolation::Committed {
                    world.transactors.fates.on_read(own, &aborted);
                }
            });
        });
    }

    /// What a follower serves goes through the same checks as a leader's.
    pub fn fetch_nearby(
        &mut self,
        incarnation: Incarnation,
        id: PartitionId,
        from: Offset,
        isolation: Isolation,
    ) -> Result<Fetched, Error> {
        let fetched = self.core(incarnation, id).fetch_nearby(id, from, Some(2000), isolation);
        let (me, is_settled) = (incarnation.id, !self.process(incarnation).unwrap().is_applying);
        let image = self.image_of(incarnation).filter(|_| is_settled).unwrap_or_default();
        if let Some((_, partition)) = image.partition(id).filter(|(_, it)| it.leader != Some(me)) {
            let code = fetched.as_ref().err().map(|error| error.code);
            assert!(
                code != Some(ErrorCode::OffsetOutOfRange),
                "follower {me} says that {id} lacks offset {from}"
            );
            assert!(
                code.is_some() || partition.isr.contains(&me),
                "broker {me} serves {id}, and is not in sync"
            );
        }
        fetched
    }

    /// A leader that has proved that it leads has all that was `acknowledged` before it set out to.
    fn await_proof(
        &mut self,
        incarnation: Incarnation,
        partition: PartitionId,
        probe: Probe,
        acknowledged: Offset,
        checks: u32,
    ) {
        match self.core(incarnation, partition).proof(probe) {
            Ok(Proof::Given) => {
                let end = self.core(incarnation, partition).logs().get(partition).high_watermark();
                assert!(
                    end >= acknowledged,
                    "broker {} confirms that {partition} ends at {end}, before {acknowledged}",
                    incarnation.id
                );
            }
            Ok(Proof::Awaited) if checks > 0 => {
                self.later_in(incarnation, ms(30), move |world, _| {
                    world.await_proof(incarnation, partition, probe, acknowledged, checks - 1)
                });
            }
            _ => {}
        }
    }

    /// Whether this process leads by the latest metadata, and has applied all of it.
    fn leads_now(&mut self, incarnation: Incarnation, partition: PartitionId) -> bool {
        let entries = self.quorum.log.len();
        self.quorum
            .image
            .partition(partition)
            .is_some_and(|(_, partition)| partition.leader == Some(incarnation.id))
            && self.process(incarnation).is_some_and(|process| process.applied == entries)
    }
}
