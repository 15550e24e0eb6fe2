//! Scenarios for the decider, told against a model of the quorum that commits every entry.

mod adopt_logs;
mod ailments;
mod brokers;
mod claimants;
mod deletions;
mod elections;
mod groups;
mod growth;
mod invariants;
mod mirrors;
mod moves;
mod rebalance;
mod self_repair;
mod settings;
mod topics;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use raftline_metadata::*;
use raftline_proto::*;

use super::*;

const SESSION: Duration = Duration::from_secs(3);
/// The first partition of the first topic.
const FIRST: PartitionId = PartitionId { topic: TopicId::from_u128(1), index: 0 };
const REPLICATED: &[(&str, &str)] = &[("durability", "replicated")];

struct Cluster {
    image: Image,
    decider: Decider,
    now: Now,
    entries: Vec<Entry>,
    effects: Vec<Effect>,
    replies: BTreeMap<Ticket, Result<Reply, Error>>,
    /// Makes tickets and run ids unique.
    counter: u64,
    topics: u128,
}

fn decider_config(epoch: u64, entry_bytes: usize) -> DeciderConfig {
    DeciderConfig {
        id: ControllerId(1),
        epoch: ControllerEpoch(epoch),
        voters: vec![Voter { id: ControllerId(1), address: "controller:1".into() }],
        first_access: None,
        founding: Founding::new(ClusterId::from_u128(epoch.into())),
        session_timeout: SESSION,
        entry_bytes,
    }
}

fn settings(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// The members of a set, in order of id.
fn sorted(set: &[BrokerId]) -> Vec<u32> {
    let mut ids: Vec<_> = set.iter().map(|id| id.0).collect();
    ids.sort_unstable();
    ids
}

impl Cluster {
    /// Brokers 1 to `brokers` are active.
    fn new(brokers: u32) -> Cluster {
        Cluster::with_entry_bytes(brokers, ENTRY_BYTES)
    }

    fn with_entry_bytes(brokers: u32, entry_bytes: usize) -> Cluster {
        Cluster::founded_by(decider_config(1, entry_bytes), brokers)
    }

    fn at_level_one(brokers: u32) -> Cluster {
        let mut decider_config = decider_config(1, ENTRY_BYTES);
        decider_config.founding.level = Level(1);
        Cluster::founded_by(decider_config, brokers)
    }

    fn founded_by(decider_config: DeciderConfig, brokers: u32) -> Cluster {
        let (image, now) = (Image::default(), Now::default());
        let decider = Decider::new(decider_config, &image, now);
        let mut cluster = Cluster {
            image,
            decider,
            now,
            entries: Vec::new(),
            effects: Vec::new(),
            replies: BTreeMap::new(),
            counter: 0,
            topics: 0,
        };
        (1..=brokers).for_each(|id| cluster.restart(id));
        cluster
    }

    /// Three brokers, and one partition on 1, 2 and 3, in that order.
    fn with_partition(set: &[(&str, &str)]) -> Cluster {
        let mut cluster = Cluster::new(3);
        cluster.create("t", 1, 3, set).unwrap();
        assert_eq!(cluster.first().replicas.as_slice(), [1, 2, 3].map(BrokerId));
        cluster
    }

    fn round(&mut self) {
        let round = self.decider.decide(&self.image, self.now).unwrap();
        if let Some(entry) = round.entry {
            assert!(self.image.apply(self.image.offset().next(), &entry, &mut Delta::default()).unwrap());
            assert!(entry.changes.iter().all(|change| !change.cause.is_empty()), "{entry:?}");
            self.entries.push(entry);
        }
        self.effects.extend(round.effects);
        for (ticket, reply) in round.replies {
            assert!(self.replies.insert(ticket, reply).is_none(), "two replies to {ticket:?}");
        }
    }

    fn settle(&mut self) {
        while self.decider.due() <= self.now.uptime {
            self.round();
        }
    }

    /// Lets time pass, while the brokers in `alive` heartbeat.
    fn pass(&mut self, time: Duration, alive: &[u32]) {
        let end = self.now.uptime + time;
        while self.now.uptime < end {
            self.now = self.now + Duration::from_millis(100);
            alive.iter().for_each(|id| self.heartbeat(*id, false));
            self.settle();
        }
    }

    fn fail_over(&mut self) {
        let old = self.decider.config();
        self.decider = Decider::new(decider_config(old.epoch.0 + 1, old.entry_bytes), &self.image, self.now);
    }

    fn submit(&mut self, command: Command) -> Ticket {
        self.counter += 1;
        self.decider.submit(Ticket(self.counter), command).unwrap();
        Ticket(self.counter)
    }

    fn ask(&mut self, command: Command) -> Result<Reply, Error> {
        let ticket = self.submit(command);
        self.settle();
        self.replies.remove(&ticket).expect("every command is answered")
    }

    fn caller(&self, id: u32) -> Caller {
        let broker = self.image.broker(BrokerId(id)).unwrap();
        Caller { cluster: self.image.cluster_id().unwrap(), broker: broker.id, epoch: broker.epoch }
    }

    fn tell(&mut self, id: u32, event: Event) {
        let Caller { broker, epoch, .. } = self.caller(id);
        self.decider.observe(&self.image, broker, epoch, event, self.now);
    }

    fn heartbeat(&mut self, id: u32, stopping: bool) {
        self.tell(id, Event::Heartbeat { applied: self.image.offset(), stopping });
    }

    /// A new run on the directory on record, after an unclean stop.
    fn registration(&mut self, id: u32) -> Registration {
        self.counter += 1;
        let known = self.image.broker(BrokerId(id));
        Registration {
            cluster: None,
            broker: BrokerId(id),
            directory: known.map_or(DirectoryId::from_u128(id.into()), |broker| broker.directory),
            incarnation: IncarnationId::from_u128(self.counter.into()),
            address: format!("broker:{id}"),
            listeners: Default::default(),
            rack: None,
            release: Release::own(),
            logs: Vec::new(),
            clean_stop: None,
            last_epoch: None,
            is_rebuilt: false,
        }
    }

    fn wiped(&mut self, id: u32) -> Registration {
        let registration = self.registration(id);
        Registration { directory: DirectoryId::from_u128(1000 + u128::from(self.counter)), ..registration }
    }

    fn join(&mut self, registration: Registration) {
        let id = registration.broker.0;
        if self.image.broker(registration.broker).is_some() {
            self.tell(id, Event::Disconnected);
        }
        self.ask(Command::Register(registration)).unwrap();
        self.tell(id, Event::Connected);
        self.heartbeat(id, false);
        self.settle();
    }

    fn restart(&mut self, id: u32) {
        let registration = self.registration(id);
        self.join(registration);
    }

    fn return_wiped(&mut self, id: u32) {
        let registration = self.wiped(id);
        self.join(registration);
    }

    /// The brokers die at the same moment.
    fn crash(&mut self, ids: &[u32]) {
        for id in ids {
            self.tell(*id, Event::Disconnected);
            self.tell(*id, Event::Refused);
        }
        self.settle();
    }

    /// Says where a broker's log of the first partition ends.
    fn answer(&mut self, id: u32, last_epoch: impl Into<Option<u32>>, end: u64) {
        let last_epoch = last_epoch.into().map(LeaderEpoch);
        self.answer_with(
            id,
            LogEnd { last_epoch, end: Offset(end), high_watermark: Offset(0), damaged: false },
        );
    }

    fn answer_with(&mut self, id: u32, end: LogEnd) {
        let asked = self.effects.iter().rev().find_map(|effect| match effect {
            Effect::AskLogEnds { broker, partitions, .. } if broker.0 == id => Some(partitions[0]),
            _ => None,
        });
        let (partition, leader_epoch) = asked.expect("the broker was asked");
        self.tell(id, Event::LogEnds(vec![(partition, leader_epoch, end)]));
        self.settle();
    }

    fn creation(&mut self, name: &str, partitions: u32, replicas: u32, set: &[(&str, &str)]) -> CreateTopic {
        self.topics += 1;
        let (id, partitions, replicas) = (TopicId::from_u128(self.topics), Some(partitions), Some(replicas));
        CreateTopic {
            name: name.into(),
            id,
            partitions,
            replicas,
            settings: settings(set),
            assignments: Vec::new(),
            validate_only: false,
            is_automatic: false,
        }
    }

    fn create(
        &mut self,
        name: &str,
        partitions: u32,
        replicas: u32,
        set: &[(&str, &str)],
    ) -> Result<Reply, Error> {
        let request = self.creation(name, partitions, replicas, set);
        self.ask(Command::CreateTopic(request))
    }

    fn set(&mut self, name: &str, value: &str) -> Result<Reply, Error> {
        let set = settings(&[(name, value)]);
        self.ask(Command::AlterTopic(AlterTopic { name: "t".into(), set, ..AlterTopic::default() }))
    }

    fn create_with_defaults(&mut self, name: &str) -> Result<Reply, Error> {
        let request = CreateTopic { partitions: None, replicas: None, ..self.creation(name, 0, 0, &[]) };
        self.ask(Command::CreateTopic(request))
    }

    fn configure(&mut self, set: &[(&str, &str)]) -> Result<Reply, Error> {
        self.ask(Command::AlterSettings(AlterSettings { set: settings(set), ..AlterSettings::default() }))
    }

    fn proposal(&self, from: u32, partition: PartitionId, kind: ProposalKind) -> Command {
        let epoch = self.image.partition(partition).unwrap().1.epoch;
        Command::AlterPartitions {
            caller: self.caller(from),
            proposals: vec![Proposal { partition, epoch, kind }],
        }
    }

    fn propose(&mut self, from: u32, kind: ProposalKind) {
        self.ask(self.proposal(from, FIRST, kind)).unwrap();
    }

    /// An ISR whose members carry their current epochs.
    fn isr(&self, members: &[u32]) -> ProposalKind {
        ProposalKind::Isr(members.iter().map(|id| (BrokerId(*id), Some(self.caller(*id).epoch))).collect())
    }

    fn first(&self) -> Partition {
        self.image.partition(FIRST).unwrap().1.clone()
    }

    /// The first partition in short: `leader 1, isr [1], eligible [2]`.
    fn state(&self) -> String {
        let partition = self.first();
        let mut text = partition.leader.map_or("offline".into(), |id| format!("leader {id}"));
        for (name, set) in
            [("isr", partition.isr), ("eligible", partition.eligible), ("former", partition.last_known_elr)]
        {
            if !set.is_empty() {
                text += &format!(", {name} {:?}", sorted(&set));
            }
        }
        text
    }

    fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.image.topics().flat_map(|topic| &topic.partitions)
    }

    fn broker(&self, id: u32) -> (BrokerState, Reason) {
        let broker = self.image.broker(BrokerId(id)).unwrap();
        (broker.state, broker.reason)
    }

    fn last_cause(&self) -> &str {
        &self.entries.last().unwrap().changes.last().unwrap().cause
    }
}
