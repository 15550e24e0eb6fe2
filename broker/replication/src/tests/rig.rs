//! Three replica cores on simulated disks, with links and disks that a test can hold still.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use raftline_metadata::{
    Broker, BrokerState, Delta, Image, Level, Members, Partition, Reason, Record, Settings,
};
use raftline_proto::batch::{BatchBuilder, Compression, ProducerStamp, ValidBatch};
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::*;
use raftline_storage::{Aborted, Lane, Log, Logs, Options, Read, SimFs};

use crate::*;

pub const TOPIC: TopicId = TopicId::from_u128(1);
pub const P: PartitionId = PartitionId { topic: TOPIC, index: 0 };
pub const LAG: Duration = Duration::from_secs(10);

pub struct Rig {
    pub brokers: BTreeMap<u32, Replicas>,
    pub disks: BTreeMap<u32, SimFs>,
    pub image: Image,
    pub now: Now,
    /// Brokers that exchange no messages, whose disks do nothing, and that get no metadata.
    pub cut_off: BTreeSet<u32>,
    pub stalled_disks: BTreeSet<u32>,
    pub stale: BTreeSet<u32>,
    /// How many messages have crossed the network.
    pub messages: usize,
    /// Where each truncation has left a follower's log.
    pub truncations: Vec<u64>,
    /// By follower and leader.
    links: BTreeMap<(u32, u32), Option<LeaderStreamId>>,
    results: BTreeMap<Ticket, Result<Offset, Error>>,
    tickets: u64,
}

fn members(ids: &[u32]) -> Members {
    ids.iter().copied().map(BrokerId).collect()
}

impl Rig {
    /// One partition on brokers 1, 2 and 3, led by 1.
    pub fn new(settings: &[(&str, &str)]) -> Rig {
        let mut rig = Rig {
            brokers: BTreeMap::new(),
            disks: (1..=3).map(|id| (id, SimFs::new(id.into()))).collect(),
            image: Image::default(),
            now: Now::new(Duration::ZERO, 1_000_000),
            cut_off: BTreeSet::new(),
            stalled_disks: BTreeSet::new(),
            stale: BTreeSet::new(),
            messages: 0,
            truncations: Vec::new(),
            links: BTreeMap::new(),
            results: BTreeMap::new(),
            tickets: 0,
        };
        rig.commit(vec![Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST }]);
        (1..=3).for_each(|id| rig.start(id));
        rig.create(TOPIC, settings);
        rig
    }

    pub fn create(&mut self, id: TopicId, settings: &[(&str, &str)]) {
        let settings = settings.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.commit(vec![
            Record::TopicSet {
                id,
                name: "t".into(),
                settings: Settings::default().with(&settings, &[]).unwrap().overrides().clone(),
            },
            Record::PartitionsAdded { topic: id, replicas_each: 3, replicas: members(&[1, 2, 3]).to_vec() },
        ]);
    }

    /// Starts a broker after a power cut, under a new registration.
    pub fn start(&mut self, id: u32) {
        self.brokers.remove(&id);
        self.links.retain(|&(follower, _), _| follower != id);
        self.links.iter_mut().filter(|((_, leader), _)| *leader == id).for_each(|(_, stream)| *stream = None);
        self.disks[&id].cut_power();
        let epoch = self.image.last_broker_epoch().next();
        self.commit(vec![Record::BrokerSet(Broker {
            id: BrokerId(id),
            epoch,
            directory: DirectoryId::from_u128(id.into()),
            incarnation: IncarnationId::from_u128(epoch.0.into()),
            address: String::new(),
            listeners: BTreeMap::new(),
            rack: None,
            state: BrokerState::Active,
            reason: Reason::CaughtUp,
            ailment: None,
            draining: false,
        })]);
        let options = Options {
            journal_file_bytes: 64 << 10,
            tail_bytes: 0,
            disk_reserve: 1 << 20,
            ..Options::default()
        };
        let logs = Logs::open(self.disks[&id].shared(), Path::new("/"), options, self.now).unwrap();
        let timings = Timings { replica_lag: LAG, retention_check: Duration::from_secs(1) };
        let mut replicas = Replicas::new(BrokerId(id), logs, timings, self.now);
        replicas.on_metadata(self.image.clone(), None, self.now);
        self.brokers.insert(id, replicas);
        self.run();
    }

    pub fn commit(&mut self, records: Vec<Record>) {
        let mut delta = Delta::default();
        self.image.apply_records(&records, &mut delta).unwrap();
        for (_, broker) in self.brokers.iter_mut().filter(|(id, _)| !self.stale.contains(id)) {
            broker.on_metadata(self.image.clone(), Some(&delta), self.now);
        }
        self.run();
    }

    pub fn set_state(&mut self, id: u32, state: BrokerState) {
        let broker = Broker { state, ..self.image.broker(BrokerId(id)).unwrap().clone() };
        self.commit(vec![Record::BrokerSet(broker)]);
    }

    /// Commits a new state of the partition. The first in `isr` leads.
    pub fn set(&mut self, isr: &[u32], eligible: &[u32]) {
        self.change(|partition| {
            (partition.isr, partition.eligible) = (members(isr), members(eligible));
            partition.leader = partition.isr.first().copied();
        });
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Partition)) {
        let old = self.image.partition(P).unwrap().1;
        let mut new = Partition { epoch: old.epoch.next(), ..old.clone() };
        change(&mut new);
        if new.leader != old.leader {
            new.leader_epoch = old.leader_epoch.next();
        }
        self.commit(vec![Record::PartitionsSet { topic: TOPIC, partitions: vec![(0, new)] }]);
    }

    /// Ends every kind of isolation.
    pub fn heal(&mut self) {
        for id in std::mem::take(&mut self.stale) {
            self.brokers.get_mut(&id).unwrap().on_metadata(self.image.clone(), None, self.now);
        }
        self.cut_off.clear();
        self.stalled_disks.clear();
        self.run();
    }

    pub fn wait(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / Replicas::TICK.as_millis() {
            self.now = self.now + Replicas::TICK;
            self.brokers.values_mut().for_each(|broker| broker.tick(self.now));
            self.run();
        }
    }

    /// Moves messages and runs disk jobs until nothing more happens.
    pub fn run(&mut self) {
        while self.run_disks() | self.take_effects() | self.run_links() {}
    }

    fn run_disks(&mut self) -> bool {
        let mut ran = false;
        for (_, broker) in self.brokers.iter_mut().filter(|(id, _)| !self.stalled_disks.contains(id)) {
            for lane in Lane::ALL {
                if let Some(job) = broker.logs_mut().take_job(lane) {
                    broker.on_disk_done(job.run().unwrap(), self.now);
                    ran = true;
                }
            }
        }
        ran
    }

    fn take_effects(&mut self) -> bool {
        let mut took = false;
        for (&id, broker) in &mut self.brokers {
            for effect in broker.take_effects() {
                took = true;
                match effect {
                    Effect::Produced(ticket, result) => {
                        assert!(self.results.insert(ticket, result).is_none())
                    }
                    Effect::Connect(leader) => _ = self.links.insert((id, leader.0), None),
                    Effect::Disconnect(leader) => _ = self.links.remove(&(id, leader.0)),
                    _ => {}
                }
            }
        }
        took
    }

    fn run_links(&mut self) -> bool {
        let (before, now) = (self.messages, self.now);
        let mut read = false;
        for (&(from, to), stream) in &mut self.links {
            if self.cut_off.contains(&from) || self.cut_off.contains(&to) || !self.brokers.contains_key(&to) {
                continue;
            }
            let mut follower = self.brokers.remove(&from).unwrap();
            let leader = self.brokers.get_mut(&to).unwrap();
            let stream = *stream.get_or_insert_with(|| {
                follower.on_leader_connected(BrokerId(to));
                leader
                    .open_leader_stream(BrokerId(from), self.image.broker(BrokerId(from)).unwrap().epoch)
                    .unwrap()
            });
            if let Some(message) = follower.poll_follower_stream(BrokerId(to)) {
                self.messages += 1;
                leader.on_follower_message(stream, message, now).unwrap();
            }
            let LeaderOutput { updates, reads } = leader.poll_leader_stream(stream).unwrap();
            self.messages += usize::from(!updates.is_empty());
            let updates = updates.into_iter().map(|update| VerifiedUpdate::new(update).unwrap());
            let old_end = follower.logs().get(P).end();
            follower.on_leader_updates(BrokerId(to), updates.collect(), now).unwrap();
            self.truncations.extend(Some(follower.logs().get(P).end().0).filter(|&end| end < old_end.0));
            read |= !reads.is_empty();
            reads.into_iter().for_each(|read| leader.on_leader_read(read.run(), now));
            self.brokers.insert(from, follower);
        }
        read || self.messages > before
    }

    pub fn batch(&self, values: &str, producer: Option<ProducerStamp>) -> bytes::BytesMut {
        let mut builder = BatchBuilder::default();
        // Commas part records. `key=value` has a key, and `key=` is a tombstone.
        for value in values.split(',') {
            let (key, value) = value.split_once('=').map_or((None, value), |(key, value)| (Some(key), value));
            builder.push(
                self.now.unix_ms,
                key.map(str::as_bytes),
                (!value.is_empty()).then_some(value.as_bytes()),
                &[],
            );
        }
        builder.finish(Compression::None, producer)
    }

    /// Makes a call with a new ticket, and lets the cluster run.
    pub fn call(&mut self, broker: u32, call: impl FnOnce(&mut Replicas, Ticket, Now)) -> Ticket {
        self.tickets += 1;
        call(self.brokers.get_mut(&broker).unwrap(), Ticket(self.tickets), self.now);
        self.run();
        Ticket(self.tickets)
    }

    pub fn send(&mut self, broker: u32, values: &str, acks: Acks, producer: Option<ProducerStamp>) -> Ticket {
        let batch = ValidBatch::new(&self.batch(values, producer), usize::MAX).unwrap();
        self.call(broker, |replicas, ticket, now| replicas.produce(P, batch, acks, ticket, now))
    }

    pub fn produce(&mut self, broker: u32, value: &str) -> Ticket {
        self.send(broker, value, Acks::All, None)
    }

    pub fn result(&self, ticket: Ticket) -> Option<Result<u64, ErrorCode>> {
        self.results
            .get(&ticket)
            .map(|result| result.as_ref().map(|offset| offset.0).map_err(|error| error.code))
    }

    /// What the broker proposes, in words: `isr 1 2 3@4`, with a broker epoch on those that join.
    pub fn proposal(&mut self, broker: u32) -> Option<String> {
        let proposal = self.brokers.get_mut(&broker).unwrap().poll_proposals().pop()?;
        Some(match proposal.kind.unwrap() {
            Kind::HandOver(_) => "hand over".into(),
            Kind::Damaged(_) => "damaged".into(),
            Kind::Isr(isr) => {
                isr.members.iter().fold("isr".into(), |text, member| match member.broker_epoch {
                    Some(epoch) => format!("{text} {}@{epoch}", member.broker_id),
                    None => format!("{text} {}", member.broker_id),
                })
            }
        })
    }

    pub fn log(&self, broker: u32) -> &Log {
        self.brokers[&broker].logs().get(P)
    }

    /// Every value in a broker's log, committed or not.
    pub fn stored(&self, broker: u32) -> Vec<String> {
        let log = self.log(broker);
        collect(log.start(), Aborted::default(), |from| {
            self.brokers[&broker].logs().read(P, from, log.end(), usize::MAX)
        })
    }

    /// What a consumer of committed records sees.
    pub fn visible(&self, broker: u32) -> Vec<String> {
        collect(self.log(broker).start(), self.log(broker).aborted(), |from| {
            self.brokers[&broker].fetch(P, from, Some(usize::MAX), Isolation::Committed).unwrap().read
        })
    }
}

fn collect(mut from: Offset, aborted: Aborted, read: impl Fn(Offset) -> Read) -> Vec<String> {
    let mut values = Vec::new();
    loop {
        let batches = match read(from) {
            Read::Ready(batches) => batches,
            Read::Disk(read) => read.run().unwrap(),
        };
        let Some(last) = batches.last() else { return values };
        from = last.header().end_offset();
        let shown =
            batches.iter().filter(|batch| !batch.header().control && aborted.of(batch.header()).is_none());
        let records = shown.flat_map(|batch| batch.records().unwrap());
        let text = |bytes: Option<bytes::Bytes>| String::from_utf8(bytes.unwrap_or_default().into()).unwrap();
        values.extend(records.map(Result::unwrap).map(|record| match record.key {
            Some(_) => format!("{}={}", text(record.key), text(record.value)),
            None => text(record.value),
        }));
    }
}
