//! Three replica cores on simulated disks, with links and disks that a test can hold still.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::time::Duration;

use raftline_metadata::{
    Broker, BrokerState, Delta, Image, Level, Members, Partition, Reason, Record, Settings,
};
use raftline_proto::batch::{BatchBuilder, Compression, ProducerStamp, ValidBatch};
use raftline_proto::internal::Hello;
use raftline_proto::internal::partition_proposal::Kind;
use raftline_proto::*;
use raftline_storage::{Aborted, Lane, Log, Logs, Options, Read, SimFs};

use crate::*;

pub const TOPIC: TopicId = TopicId::from_u128(1);
pub const P: PartitionId = PartitionId { topic: TOPIC, index: 0 };
pub const LAG: Duration = Duration::from_secs(10);

pub struct Rig {
    pub brokers: BTreeMap<u32, Shell>,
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
    /// The brokers that have woken their readers.
    pub woken: BTreeSet<u32>,
    /// By follower.
    links: BTreeMap<(u32, StreamSlot), Link>,
    results: BTreeMap<Ticket, Result<Offset, Error>>,
    tickets: u64,
}

struct Link {
    follower: (FollowerSender, FollowerReceiver),
    leader: (LeaderSender, LeaderReceiver),
}

/// A broker's shards. It stands for the one that has [`P`].
pub struct Shell {
    pub shards: Vec<Replicas>,
    wanted: WantedStreams,
}

impl Deref for Shell {
    type Target = Replicas;

    fn deref(&self) -> &Replicas {
        &self.shards[P.shard(self.shards.len())]
    }
}

impl DerefMut for Shell {
    fn deref_mut(&mut self) -> &mut Replicas {
        let shard = P.shard(self.shards.len());
        &mut self.shards[shard]
    }
}

impl Shell {
    fn apply(&mut self, id: u32, image: &Image, delta: Option<&Delta>, now: Now) {
        let partitions = changed_partitions(BrokerId(id), image, delta, self.shards.len());
        for (shard, partitions) in self.shards.iter_mut().zip(partitions) {
            shard.on_metadata(image.clone(), delta, partitions, now);
            while shard.work(now) {}
        }
        self.wanted.on_metadata(image);
    }

    pub fn log_count(&self) -> usize {
        self.shards.iter().map(|shard| shard.logs().ids().count()).sum()
    }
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
            woken: BTreeSet::new(),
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
        self.links.retain(|&(follower, slot), _| follower != id && slot.leader.0 != id);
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
            // The brokers differ in their shards, and in how many streams they open.
            shards: [2, 1, 7][id as usize % 3],
            journal_file_bytes: 64 << 10,
            tail_bytes: 0,
            disk_reserve: 1 << 20,
            ..Options::default()
        };
        let logs = Logs::open(self.disks[&id].shared(), Path::new("/"), options, self.now).unwrap();
        let timings = Timings { replica_lag: LAG, retention_check: Duration::from_secs(1) };
        let wanted = WantedStreams::new(logs.shards.len());
        let mut shell =
            Shell { shards: Replicas::for_shards(BrokerId(id), logs.shards, timings, self.now), wanted };
        shell.apply(id, &self.image, None, self.now);
        self.brokers.insert(id, shell);
        self.run();
    }

    pub fn commit(&mut self, records: Vec<Record>) {
        let mut delta = Delta::default();
        self.image.apply_records(&records, &mut delta).unwrap();
        for (&id, broker) in self.brokers.iter_mut().filter(|(id, _)| !self.stale.contains(id)) {
            broker.apply(id, &self.image, Some(&delta), self.now);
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

    /// A broker's streams to its leaders fail, and its next attempts get no answer.
    pub fn lose_leaders(&mut self, id: u32) {
        self.cut_off.insert(id);
        self.links.retain(|(follower, _), _| *follower != id);
        let shell = self.brokers.get_mut(&id).unwrap();
        for slot in shell.wanted.slots() {
            FollowerSender::open(&mut Unlocked(&mut shell.shards, self.now), slot);
        }
        self.wait(Replicas::TICK);
    }

    /// A broker is cut off from the others, and the leaders notice that their streams have failed.
    pub fn break_streams(&mut self, id: u32) {
        self.cut_off.insert(id);
        let is_broken =
            |(follower, slot): &(u32, StreamSlot), _: &mut Link| *follower == id || slot.leader.0 == id;
        for ((_, slot), link) in self.links.extract_if(.., is_broken) {
            let shards = &mut self.brokers.get_mut(&slot.leader.0).unwrap().shards;
            shards.iter_mut().for_each(|shard| shard.close_leader_stream(link.leader.0.id()));
        }
    }

    /// Ends every kind of isolation.
    pub fn heal(&mut self) {
        for id in std::mem::take(&mut self.stale) {
            self.brokers.get_mut(&id).unwrap().apply(id, &self.image, None, self.now);
        }
        self.cut_off.clear();
        self.stalled_disks.clear();
        self.run();
    }

    pub fn wait(&mut self, time: Duration) {
        for _ in 0..time.as_millis() / Replicas::TICK.as_millis() {
            self.now = self.now + Replicas::TICK;
            for broker in self.brokers.values_mut() {
                broker.logs().store().tick(self.now);
                for shard in &mut broker.shards {
                    shard.tick(self.now);
                    while shard.work(self.now) {}
                }
            }
            self.run();
        }
    }

    /// Moves messages and runs disk jobs until nothing more happens.
    pub fn run(&mut self) {
        while self.take_effects() | self.run_disks() | self.run_links() {}
    }

    fn run_disks(&mut self) -> bool {
        let mut ran = false;
        for (_, broker) in self.brokers.iter_mut().filter(|(id, _)| !self.stalled_disks.contains(id)) {
            let store = broker.logs().store().clone();
            for job in Lane::OF_STORE.into_iter().filter_map(|lane| store.take_job(lane)) {
                store.finish(job.run().unwrap());
                ran = true;
            }
            for shard in store.take_woken() {
                while broker.shards[shard].catch_up(self.now) {}
                ran = true;
            }
            for shard in &mut broker.shards {
                for lane in Lane::OF_SHARD {
                    if let Some(job) = shard.logs_mut().take_job(lane) {
                        shard.on_disk_done(job.run().unwrap(), self.now);
                        ran = true;
                    }
                }
            }
        }
        ran
    }

    fn take_effects(&mut self) -> bool {
        let mut took = false;
        for (&id, Shell { shards, wanted }) in &mut self.brokers {
            for (shard, effect) in
                shards.iter_mut().enumerate().flat_map(|(at, it)| it.take_effects().map(move |it| (at, it)))
            {
                took = true;
                match effect {
                    Effect::Produced(ticket, result) => {
                        assert!(self.results.insert(ticket, result).is_none())
                    }
                    Effect::Connect(leader) => wanted.set(shard, leader, true),
                    Effect::Disconnect(leader) => wanted.set(shard, leader, false),
                    Effect::Committed(..) | Effect::Changed(_) => _ = self.woken.insert(id),
                    _ => {}
                }
            }
            self.links.retain(|(follower, slot), _| *follower != id || wanted.slots().contains(slot));
        }
        took
    }

    fn run_links(&mut self) -> bool {
        let (before, now) = (self.messages, self.now);
        let mut read = false;
        let slots = self
            .brokers
            .iter()
            .flat_map(|(&id, it)| it.wanted.slots().into_iter().map(move |slot| (id, slot)));
        for (from, slot) in slots.collect::<Vec<_>>() {
            let to = slot.leader.0;
            if self.cut_off.contains(&from) || self.cut_off.contains(&to) || !self.brokers.contains_key(&to) {
                continue;
            }
            let mut shell = self.brokers.remove(&from).unwrap();
            let old_end = shell.logs().get(P).end();
            let follower = &mut Unlocked(&mut shell.shards, now);
            let leader = &mut Unlocked(&mut self.brokers.get_mut(&to).unwrap().shards, now);
            let link = self.links.entry((from, slot)).or_insert_with(|| {
                let hello = Hello { index: slot.index, last_index: slot.last_index, ..Hello::default() };
                let epoch = self.image.broker(BrokerId(from)).unwrap().epoch;
                Link {
                    follower: FollowerSender::open(follower, slot),
                    leader: LeaderSender::open(leader, BrokerId(from), epoch, &hello).unwrap(),
                }
            });
            if let Some(message) = link.follower.0.poll(follower, slot.shards(follower.count())) {
                self.messages += 1;
                link.leader.1.receive(leader, message, now).unwrap();
            }
            let LeaderOutput { updates, reads, .. } =
                link.leader.0.poll(leader, ShardSet::all(leader.count())).unwrap();
            self.messages += usize::from(!updates.is_empty());
            let updates = updates.into_iter().map(|update| VerifiedUpdate::new(update).unwrap());
            link.follower.1.receive(follower, updates.collect()).unwrap();
            self.truncations.extend(Some(shell.logs().get(P).end().0).filter(|&end| end < old_end.0));
            read |= !reads.is_empty();
            for done in reads.into_iter().map(LeaderRead::run) {
                leader.enter(done.partition().shard(leader.count()), |shard, now| {
                    shard.on_leader_read(done, now)
                });
            }
            self.brokers.insert(from, shell);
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
