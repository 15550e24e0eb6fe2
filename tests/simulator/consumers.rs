//! The members of a group that keeps changing its type: each restarts as a member of the consumer
//! protocol, or as an eager or a cooperative classic one. They take their time to let partitions go.
//!
//! Each has one call at a time. A call that reports what a member has is never overtaken or repeated,
//! as on one connection. Its commits may be.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raftline_coordinator::group::{
    Commit, ConsumerBeat, Heartbeat, Join, JoinOutcome, Joined, MemberRef, OffsetCommit, Partitions,
    Protocol, ServerAssignor, SyncRequest,
};
use raftline_proto::consumer_protocol::{PROTOCOL_TYPE, Subscription};
use raftline_proto::{Error, ErrorCode, PartitionId};

use crate::coordinator::{Answer, Call};
use crate::members::Caller;
use crate::ownership::{Doubts, Names};
use crate::world::{Host, World, ms};

pub const GROUP: &str = "mixed";
const SESSION: Duration = Duration::from_secs(1);
const SUBSCRIPTIONS: [&[&str]; 3] = [&["a", "b", "c"], &["a", "b"], &["c"]];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    ByName,
    ByPattern,
    Eager,
    Cooperative,
}

#[derive(Default)]
pub struct Consumer {
    pub who: MemberRef,
    pub style: Style,
    pub topics: &'static [&'static str],
    /// What it reads, and how far it has got once it has loaded that.
    pub held: BTreeMap<PartitionId, Option<i64>>,
    pub doubts: Doubts,
    /// What it has been told to give up.
    going: Partitions,
    epoch: i32,
    phase: Phase,
    /// The coordinator knows what it has, and has answered.
    is_up_to_date: bool,
    /// The call whose answer it takes.
    call: u64,
    /// The last to arrive of its commits and loads in each epoch, and under `None` of its other calls.
    arrived: BTreeMap<Option<i32>, u64>,
    idle_until: Duration,
    has_committed_in_the_calm: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Joining,
    Syncing(BTreeMap<String, Bytes>),
    Working,
}

impl Consumer {
    pub fn is_classic(&self) -> bool {
        matches!(self.style, Style::Eager | Style::Cooperative)
    }

    pub fn is_at_work(&self) -> bool {
        self.has_committed_in_the_calm && matches!(self.phase, Phase::Working) && self.going.is_empty()
    }

    fn lose_all(&mut self) {
        (self.held, self.going, self.doubts, self.phase) = Default::default();
    }

    fn let_go(&mut self) {
        let going = std::mem::take(&mut self.going);
        self.held.retain(|id, _| !going.contains(id));
        self.doubts.misnamed.retain(|id| !going.contains(id));
        self.is_up_to_date = false;
        if self.is_classic() {
            self.phase = Phase::Joining;
        }
    }

    fn take(&mut self, assignment: Partitions) {
        self.going = self.held.keys().filter(|id| !assignment.contains(id)).copied().collect();
        let before = self.held.len();
        assignment.into_iter().for_each(|id| _ = self.held.entry(id).or_default());
        self.is_up_to_date &= self.held.len() == before;
        self.phase = Phase::Working;
    }

    fn consumer_beat(&mut self, epoch: i32) -> Call {
        let brief = ConsumerBeat {
            group: GROUP.into(),
            member: self.who.clone(),
            epoch,
            session_timeout: SESSION,
            ..Default::default()
        };
        if std::mem::take(&mut self.is_up_to_date) && epoch > 0 {
            return Call::ConsumerBeat(brief);
        }
        let by_name = self.style == Style::ByName;
        Call::ConsumerBeat(ConsumerBeat {
            rebalance_timeout: Some(SESSION),
            topics: by_name.then(|| self.topics.iter().map(|&name| name.into()).collect()),
            pattern: (!by_name).then(|| self.topics.join("|")),
            assignor: (!by_name).then_some(ServerAssignor::Range),
            owned: Some(self.held.keys().copied().collect()),
            ..brief
        })
    }

    fn join(&mut self, names: &Names) -> Call {
        if self.style == Style::Eager {
            self.lose_all();
        }
        let topics = self.topics.iter().map(|&name| name.into()).collect();
        let metadata =
            Subscription { topics, owned: names.encode(self.held.keys()), ..Default::default() }.encode();
        Call::Join(Join {
            group: GROUP.into(),
            member: self.who.clone(),
            client_id: String::new(),
            client_host: String::new(),
            session_timeout: SESSION,
            rebalance_timeout: None,
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![Protocol { name: "in turn".into(), metadata }],
            can_join_again: true,
            can_skip_assignment: false,
        })
    }
}

impl World {
    pub fn start_consumers(&mut self) {
        for index in 0..self.plan.members {
            self.consumers.push(Consumer::default());
            self.restart_consumer(index);
        }
        self.every(ms(70) / self.plan.members as u32, |world| {
            let index = world.rng.usize(..world.consumers.len());
            if world.consumers[index].idle_until <= world.time {
                world.act_as_consumer(index);
            }
        });
    }

    fn restart_consumer(&mut self, index: usize) {
        let styles = [Style::ByName, Style::ByPattern, Style::Eager, Style::Cooperative, Style::Cooperative];
        let (style, serial) = (styles[self.rng.usize(..styles.len())], self.serial());
        let is_static = index.is_multiple_of(2) && style != Style::Cooperative;
        let consumer = &mut self.consumers[index];
        consumer.lose_all();
        (consumer.style, consumer.call) = (style, 0);
        consumer.topics = SUBSCRIPTIONS[self.rng.usize(..6).saturating_sub(3)];
        consumer.who = MemberRef {
            id: if consumer.is_classic() { String::new() } else { format!("member {serial}") },
            instance: is_static.then(|| index.to_string()),
        };
    }

    fn act_as_consumer(&mut self, index: usize) {
        let Some(partition) = self.offsets_partition() else { return };
        let Some(call) = self.next_consumer_call(index) else { return };
        // A client may hold on to an old address for long.
        let deposed = if self.chance(0.2) { self.pick(self.deposed_coordinators()) } else { None };
        let Some(incarnation) = deposed.or_else(|| self.route(partition).and_then(|id| self.current_run(id)))
        else {
            return;
        };
        let (caller, consumer) =
            (Caller::consumer(index, self.commits.next_call()), &mut self.consumers[index]);
        let patience = if matches!(call, Call::Join(_)) { 2 * SESSION } else { SESSION / 3 };
        (consumer.call, consumer.idle_until) = (caller.call, self.time + patience);
        if matches!(call, Call::Leave(..) | Call::ConsumerBeat(ConsumerBeat { epoch: ..0, .. })) {
            consumer.call = 0;
        }
        let lane = matches!(call, Call::Commit(_) | Call::Load(_)).then_some(consumer.epoch);
        self.send(Host::Client, incarnation.host(), move |world| {
            world.in_process(incarnation, move |world, now| {
                let arrived = world.consumers[index].arrived.entry(lane).or_default();
                if caller.call > *arrived || (caller.call == *arrived && lane.is_some()) {
                    *arrived = caller.call;
                    world.on_group_call(incarnation, caller, call, now);
                }
            })
        });
    }

    fn next_consumer_call(&mut self, index: usize) -> Option<Call> {
        self.names.learn(&self.quorum.image);
        if self.storm && self.chance(self.plan.member_whims) {
            return self.follow_a_whim(index);
        }
        let (consumer, image) = (&mut self.consumers[index], &self.quorum.image);
        if !consumer.going.is_empty() && self.rng.u8(..3) == 0 {
            consumer.let_go();
        }
        let (group, member, generation) = (GROUP.to_owned(), consumer.who.clone(), consumer.epoch);
        let is_loaded = consumer.held.values().all(Option::is_some);
        Some(match &consumer.phase {
            Phase::Joining if consumer.is_classic() => consumer.join(&self.names),
            Phase::Joining => consumer.consumer_beat(ConsumerBeat::JOIN),
            Phase::Syncing(assignments) => {
                let assignments = assignments.clone();
                Call::Sync(SyncRequest { group, member, generation, assignments, ..Default::default() })
            }
            Phase::Working if (consumer.has_committed_in_the_calm && is_loaded) || self.rng.bool() => {
                match consumer.is_classic() {
                    true => Call::Beat(Heartbeat { group, member, generation, max_wait: Duration::ZERO }),
                    false => consumer.consumer_beat(generation),
                }
            }
            Phase::Working if !is_loaded => Call::Load(group),
            Phase::Working => {
                let is_classic = consumer.is_classic();
                let offsets = consumer.held.iter_mut().filter_map(|(id, position)| {
                    *position.as_mut()? += self.rng.i64(1..10);
                    if is_classic && !self.names.is_known_to_classic(id.topic, image) {
                        return None;
                    }
                    let (topic, topic_id) = (image.topic(id.topic)?.name.to_string(), Some(id.topic));
                    Some(OffsetCommit {
                        topic,
                        topic_id,
                        partition: id.index,
                        offset: (*position)?,
                        ..Default::default()
                    })
                });
                Call::Commit(Commit {
                    within: None,
                    group,
                    member,
                    generation: Some(generation),
                    offsets: offsets.collect(),
                })
            }
        })
    }

    /// It freezes, changes its subscription, crashes, or leaves.
    fn follow_a_whim(&mut self, index: usize) -> Option<Call> {
        let consumer = &mut self.consumers[index];
        // Whatever it does next, the answer that it was waiting for is too late.
        consumer.call = 0;
        let farewell = match self.rng.u8(..5) {
            0 => {
                consumer.idle_until = self.time + ms(self.rng.u64(..3000));
                return None;
            }
            1 => {
                consumer.topics = SUBSCRIPTIONS[self.rng.usize(..SUBSCRIPTIONS.len())];
                consumer.let_go();
                return None;
            }
            2 => None,
            _ if consumer.is_classic() => Some(Call::Leave(GROUP.into(), consumer.who.clone())),
            _ if consumer.who.instance.is_some() => Some(consumer.consumer_beat(ConsumerBeat::STEP_AWAY)),
            _ => Some(consumer.consumer_beat(ConsumerBeat::LEAVE)),
        };
        self.restart_consumer(index);
        farewell
    }

    pub fn on_consumer_answer(&mut self, caller: Caller, answer: Result<Answer, Error>, doubts: Doubts) {
        let index = caller.member;
        let consumer = &mut self.consumers[index];
        if consumer.call != caller.call {
            return;
        }
        (consumer.call, consumer.idle_until) = (0, self.time);
        let before: Vec<_> = consumer.held.keys().copied().collect();
        match answer.map_err(|error| error.code) {
            Ok(Answer::Heard(heard)) => {
                (consumer.epoch, consumer.is_up_to_date) = (heard.epoch, true);
                heard.assignment.into_iter().for_each(|assignment| consumer.take(assignment));
            }
            Ok(Answer::Joined(JoinOutcome::MemberIdRequired(id))) => consumer.who.id = id,
            Ok(Answer::Joined(JoinOutcome::Joined(Joined { member_id, generation, members, .. }))) => {
                (consumer.who.id, consumer.epoch) = (member_id, generation);
                consumer.phase = Phase::Syncing(self.names.assign(&members, &self.quorum.image));
            }
            Ok(Answer::Synced(assignment)) => {
                consumer.take(self.names.decode(&assignment));
                consumer.doubts.is_stale |= doubts.is_stale;
                consumer.doubts.misnamed.retain(|id| consumer.going.contains(id));
                consumer.doubts.misnamed.extend(doubts.misnamed);
            }
            Ok(Answer::Loaded(offsets)) => {
                for (id, position) in &mut consumer.held {
                    *position = position.or(offsets.position(*id));
                }
            }
            Ok(Answer::Committed) => consumer.has_committed_in_the_calm = !self.storm,
            Err(ErrorCode::RebalanceInProgress) if consumer.is_classic() => consumer.let_go(),
            Err(ErrorCode::IllegalGeneration | ErrorCode::FencedMemberEpoch) => consumer.lose_all(),
            Err(ErrorCode::UnknownMember | ErrorCode::FencedInstance) => {
                consumer.lose_all();
                if consumer.is_classic() {
                    consumer.who.id.clear();
                }
            }
            _ => {}
        }
        let consumer = &self.consumers[index];
        if !consumer.held.keys().eq(&before) || !consumer.going.is_empty() {
            let (style, epoch) = (consumer.style, consumer.epoch);
            let kept = consumer.held.keys().filter(|id| !consumer.going.contains(id));
            let kept: Vec<_> = kept.map(|&id| self.quorum.image.partition_name(id)).collect();
            self.trace(format_args!("consumer {index} ({style:?}) may have {kept:?} in epoch {epoch}"));
        }
    }
}
