//! One coordinator on a log that a test can hold still, with helpers that act as members.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raftline_metadata::{Broker, BrokerState, Change, Delta, Entry, Image, Level, Reason, Record};
pub use raftline_proto::ErrorCode::*;
use raftline_proto::batch::Batch;
use raftline_proto::consumer_protocol::Subscription;
use raftline_proto::*;

pub use crate::group::{limits, *};

pub const SESSION: Duration = Duration::from_secs(9);
pub const REBALANCE: Duration = Duration::from_secs(20);
pub const SECOND: Duration = Duration::from_secs(1);
pub const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Rig {
    pub core: Coordinator,
    pub image: Image,
    pub now: Now,
    pub log: Vec<Batch>,
    /// How many of its batches are committed.
    pub committed: usize,
    /// The followers confirm nothing.
    pub stalled: bool,
    /// The log takes nothing.
    pub refusing: bool,
    pub batch_limit: usize,
    pub answers: BTreeMap<Ticket, Effect>,
    epoch: LeaderEpoch,
    tickets: u64,
}

/// A join of group `g` by a consumer of topic `t`. A name that starts with `static` is an instance id.
pub fn request(name: &str) -> Join {
    Join {
        group: "g".into(),
        member: MemberRef { id: String::new(), instance: name.starts_with("static").then(|| name.into()) },
        client_id: name.into(),
        client_host: "10.0.0.1".into(),
        session_timeout: SESSION,
        rebalance_timeout: Some(REBALANCE),
        protocol_type: "consumer".into(),
        protocols: protocols(&["range"]),
        can_join_again: false,
        can_skip_assignment: true,
    }
}

pub fn again(member: &MemberRef) -> Join {
    Join { member: member.clone(), ..request("again") }
}

pub fn protocols(names: &[&str]) -> Vec<Protocol> {
    let metadata = Subscription { topics: vec!["t".into()], ..Default::default() }.encode();
    names.iter().map(|&name| Protocol { name: name.into(), metadata: metadata.clone() }).collect()
}

pub fn at(topic: &str, partition: u32, offset: i64) -> OffsetCommit {
    OffsetCommit { topic: topic.into(), partition, offset, ..Default::default() }
}

pub fn from_outside(offsets: Vec<OffsetCommit>) -> Commit {
    Commit { group: "g".into(), offsets, ..Default::default() }
}

pub fn codes(verdicts: PartitionResults) -> Vec<Result<(), ErrorCode>> {
    verdicts.into_iter().map(|verdict| verdict.map_err(|error| error.code)).collect()
}

impl Rig {
    /// Topic `t` has four partitions.
    pub fn new() -> Rig {
        let now = Now::new(Duration::ZERO, 1_800_000_000_000);
        let mut rig = Rig {
            core: Loader::default().finish(TopicId::from_u128(0), LeaderEpoch(0), now),
            image: Image::default(),
            now,
            log: Vec::new(),
            committed: 0,
            stalled: false,
            refusing: false,
            batch_limit: usize::MAX,
            answers: BTreeMap::new(),
            epoch: LeaderEpoch(0),
            tickets: 0,
        };
        let broker = Broker {
            id: BrokerId(1),
            epoch: BrokerEpoch(1),
            directory: DirectoryId::from_u128(1),
            incarnation: IncarnationId::from_u128(1),
            address: String::new(),
            rack: None,
            listeners: Default::default(),
            state: BrokerState::Active,
            reason: Reason::CaughtUp,
            ailment: None,
            draining: false,
        };
        rig.change(&[
            Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST },
            Record::BrokerSet(broker),
        ]);
        rig.create_topic("t", 1, 4);
        rig
    }

    pub fn change(&mut self, records: &[Record]) {
        let changes = vec![Change { cause: String::new(), records: records.into() }];
        let entry = Entry { unix_ms: 0, decided_on: self.image.offset(), changes };
        self.image.apply(entry.decided_on.next(), &entry, &mut Delta::default()).unwrap();
    }

    pub fn configure(&mut self, name: &str, value: &str) {
        self.change(&[Record::ClusterSettingsSet([(name.into(), value.into())].into())]);
    }

    pub fn create_topic(&mut self, name: &str, id: u128, partitions: usize) {
        let id = TopicId::from_u128(id);
        self.change(&[
            Record::TopicSet { id, name: name.into(), settings: Default::default() },
            Record::PartitionsAdded { topic: id, replicas_each: 1, replicas: vec![BrokerId(1); partitions] },
        ]);
    }

    fn end_of(&self, batches: usize) -> Offset {
        self.log[..batches].last().map_or(Offset(0), |batch| batch.header().end_offset())
    }

    pub fn run(&mut self) {
        while let Some((batch, _)) = self.core.poll_write(self.batch_limit, self.now) {
            if self.refusing {
                self.core.on_append(Err(Error::new(NotEnoughReplicas, "too few replicas")), self.now);
            } else {
                self.log.push(batch.stamp(self.end_of(self.log.len()), self.epoch));
                self.core.on_append(Ok(self.end_of(self.log.len())), self.now);
            }
        }
        if !self.stalled {
            self.committed = self.log.len();
        }
        self.core.on_committed(self.end_of(self.committed), self.now);
        for effect in self.core.take_effects() {
            let (Effect::Joined(ticket, _)
            | Effect::Synced(ticket, _)
            | Effect::Done(ticket, _)
            | Effect::Beat(ticket, _)) = effect;
            assert!(self.answers.insert(ticket, effect).is_none(), "{ticket:?} was answered twice");
        }
    }

    pub fn heal(&mut self) {
        (self.stalled, self.refusing) = (false, false);
        self.wait(SECOND);
    }

    /// Ticks only when the core asks for it.
    pub fn wait(&mut self, time: Duration) {
        let until = self.now.uptime + time;
        self.run();
        while let Some(due) = self.core.next_deadline().filter(|&due| due <= until) {
            self.now = self.now + due.saturating_sub(self.now.uptime);
            self.core.tick(&self.image, self.now);
            self.run();
        }
        self.now = self.now + (until - self.now.uptime);
    }

    /// Passes the time while `members` heartbeat.
    pub fn wait_with(&mut self, members: &[MemberRef], time: Duration) {
        for _ in 0..time.as_secs() {
            members.iter().for_each(|member| _ = self.beat(member));
            self.wait(SECOND);
        }
    }

    /// What a new coordinator would make of the committed log.
    pub fn replay(&self) -> Coordinator {
        let mut loader = Loader::default();
        self.log[..self.committed].iter().for_each(|batch| loader.read(batch).unwrap());
        loader.finish(TopicId::from_u128(0), self.epoch, self.now)
    }

    /// A new leader takes over, and whatever was not committed is lost.
    pub fn fail_over(&mut self) {
        self.log.truncate(self.committed);
        (self.epoch, self.stalled) = (self.epoch.next(), false);
        self.core = self.replay();
    }

    /// Makes a call with a new ticket, and lets the log run.
    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Coordinator, Ticket, &Image, Now) -> Result<T, Error>,
    ) -> Result<(Ticket, T), Error> {
        self.tickets += 1;
        let result = call(&mut self.core, Ticket(self.tickets), &self.image, self.now);
        self.run();
        result.map(|value| (Ticket(self.tickets), value))
    }

    pub fn join(&mut self, join: Join) -> Result<Ticket, ErrorCode> {
        self.call(|core, ticket, image, now| core.join(join, ticket, image, now))
            .map(|ok| ok.0)
            .map_err(|error| error.code)
    }

    pub fn invite(&mut self, name: &str) -> MemberRef {
        let ticket = self.join(Join { can_join_again: true, ..request(name) }).unwrap();
        match &self.answers[&ticket] {
            Effect::Joined(_, Ok(JoinOutcome::MemberIdRequired(id))) => {
                MemberRef { id: id.clone(), instance: None }
            }
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    pub fn joined(&self, ticket: Ticket) -> Joined {
        match self.answers.get(&ticket) {
            Some(Effect::Joined(_, Ok(JoinOutcome::Joined(joined)))) => joined.clone(),
            other => panic!("{other:?}"),
        }
    }

    /// `None` while the call waits.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), ErrorCode>> {
        let error = match self.answers.get(&ticket)? {
            Effect::Joined(_, answer) => answer.as_ref().err(),
            Effect::Synced(_, answer) => answer.as_ref().err(),
            Effect::Done(_, answer) => answer.as_ref().err(),
            Effect::Beat(_, answer) => answer.as_ref().err(),
        };
        Some(error.map_or(Ok(()), |error| Err(error.code)))
    }

    /// Syncs in the current generation. A leader assigns each member its own id.
    pub fn sync(&mut self, member: &MemberRef) -> Result<Ticket, ErrorCode> {
        let group = self.group();
        let ids = group.members.into_iter().map(|one| (one.member.id.clone(), Bytes::from(one.member.id)));
        let sync = SyncRequest {
            group: "g".into(),
            member: member.clone(),
            generation: group.generation,
            assignments: ids.collect(),
            ..Default::default()
        };
        self.call(|core, ticket, _, now| core.sync(sync, ticket, now))
            .map(|ok| ok.0)
            .map_err(|error| error.code)
    }

    #[track_caller]
    pub fn assignment(&self, ticket: Ticket) -> Bytes {
        match self.answers.get(&ticket) {
            Some(Effect::Synced(_, Ok(synced))) => synced.assignment.clone(),
            other => panic!("{other:?}"),
        }
    }

    pub fn beat_in(&mut self, member: &MemberRef, generation: i32) -> Result<(Ticket, Duration), ErrorCode> {
        let beat = Heartbeat { group: "g".into(), member: member.clone(), generation, max_wait: DAY };
        self.call(|core, ticket, _, now| core.heartbeat(&beat, ticket, now)).map_err(|error| error.code)
    }

    pub fn beat(&mut self, member: &MemberRef) -> Result<(), ErrorCode> {
        self.beat_in(member, self.group().generation).map(drop)
    }

    pub fn leave(&mut self, member: &MemberRef) -> Result<(), ErrorCode> {
        let left = self.call(|core, _, _, now| core.leave("g", std::slice::from_ref(member), now));
        codes(left.unwrap().1).remove(0)
    }

    pub fn commit(&mut self, commit: Commit) -> Result<(Ticket, PartitionResults), Error> {
        self.call(|core, ticket, image, now| core.commit(&commit, ticket, image, now))
    }

    /// Commits for partition 0 of `t`.
    pub fn commit_as(
        &mut self,
        member: &MemberRef,
        generation: i32,
        offset: i64,
    ) -> Result<Ticket, ErrorCode> {
        let commit = Commit {
            member: member.clone(),
            generation: Some(generation),
            ..from_outside(vec![at("t", 0, offset)])
        };
        self.commit(commit).map(|ok| ok.0).map_err(|error| error.code)
    }

    pub fn reset(&mut self, offset: i64) -> Ticket {
        self.commit(from_outside(vec![at("t", 0, offset)])).unwrap().0
    }

    pub fn delete(&mut self) -> Result<Ticket, Error> {
        self.call(|core, ticket, _, _| core.delete("g", ticket)).map(|ok| ok.0)
    }

    /// What is visible for partition 0 of `t`.
    pub fn offset(&self) -> Option<i64> {
        Some(self.core.offsets("g", None, &self.image).get("t")?.partitions.get(&0)?.offset)
    }

    #[track_caller]
    pub fn group(&self) -> Description {
        self.core.describe("g").unwrap()
    }

    pub fn shape(&self) -> (GroupState, usize) {
        (self.group().summary.state, self.group().members.len())
    }

    /// Members join one by one, and the group ends stable in generation `N`, led by the first.
    pub fn form<const N: usize>(&mut self, names: [&str; N]) -> [MemberRef; N] {
        let mut members = Vec::new();
        for name in names {
            let ticket = self.join(request(name)).unwrap();
            members.iter().for_each(|member| _ = self.join(again(member)).unwrap());
            members.push(MemberRef { id: self.joined(ticket).member_id, ..request(name).member });
            members.iter().for_each(|member| _ = self.sync(member).unwrap());
        }
        assert_eq!(self.shape(), (GroupState::Stable, N));
        members.try_into().unwrap()
    }
}
