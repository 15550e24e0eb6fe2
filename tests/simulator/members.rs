//! Members of groups, which join, commit, leave, freeze and restart. Each has one call at a time.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raftline_coordinator::group::{
    Commit, Heartbeat, Join, JoinOutcome, Joined, MemberRef, OffsetCommit, Protocol, SyncRequest,
};
use raftline_proto::{Error, ErrorCode, PartitionId};

use crate::broker::Incarnation;
use crate::coordinator::{Answer, Call, OFFSETS};
use crate::world::{Host, World, ms};

pub const GROUPS: [&str; 3] = ["g", "h", crate::consumers::GROUP];
const SESSION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Member {
    group: &'static str,
    who: MemberRef,
    generation: i32,
    phase: Phase,
    /// How far it has processed each of its partitions.
    positions: BTreeMap<PartitionId, i64>,
    /// The call whose answer it takes.
    call: u64,
    /// The last of its commits and loads to arrive, by generation. They keep their order within one.
    arrived: BTreeMap<i32, u64>,
    /// Until then it waits for an answer, or is frozen.
    idle_until: Duration,
    has_committed_in_the_calm: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Joining,
    Syncing(BTreeMap<String, Bytes>),
    Loading(Vec<PartitionId>),
    Working,
}

#[derive(Clone, Copy)]
pub struct Caller {
    pub member: usize,
    pub call: u64,
    /// The index is among the consumers of the mixed group.
    is_consumer: bool,
}

impl Caller {
    pub fn consumer(member: usize, call: u64) -> Self {
        Self { member, call, is_consumer: true }
    }
}

impl World {
    pub fn start_members(&mut self) {
        for index in 0..self.plan.members {
            let who = MemberRef { id: String::new(), instance: self.chance(0.3).then(|| index.to_string()) };
            self.members.push(Member { group: GROUPS[index / 3], who, ..Member::default() });
        }
        self.every(ms(100) / self.plan.members as u32, |world| {
            let index = world.rng.usize(..world.members.len());
            if world.members[index].idle_until <= world.time {
                world.act(index);
            }
            world.ask_a_deposed_coordinator(index);
        });
    }

    /// A client may hold on to an old address for long. The answer is checked, and the member ignores it.
    fn ask_a_deposed_coordinator(&mut self, index: usize) {
        let Some(incarnation) = self.pick(self.deposed_coordinators()) else { return };
        let caller = Caller { member: index, call: self.commits.next_call(), is_consumer: false };
        let call = Call::Load(self.members[index].group.into());
        self.send(Host::Client, incarnation.host(), move |world| {
            world.in_process(incarnation, move |world, now| {
                world.on_group_call(incarnation, caller, call, now)
            })
        });
    }

    pub fn group_without_progress(&self) -> Option<&'static str> {
        let is_stuck =
            |one: &&Member| !(one.has_committed_in_the_calm && matches!(one.phase, Phase::Working));
        self.members.iter().find(is_stuck).map(|member| member.group)
    }

    fn act(&mut self, index: usize) {
        let Some(partition) = self.offsets_partition() else {
            return self.create_internal_topic(crate::coordinator::OFFSETS);
        };
        let Some(call) = self.next_call(index) else { return };
        let patience = if matches!(call, Call::Join(_)) { 2 * SESSION } else { SESSION / 3 };
        let (caller, member) = (
            Caller { member: index, call: self.commits.next_call(), is_consumer: false },
            &mut self.members[index],
        );
        (member.call, member.idle_until) = (caller.call, self.time + patience);
        let generation = member.generation;
        let Some(incarnation) = self.route(partition).and_then(|id| self.current_run(id)) else {
            return self.members[index].idle_until = self.time;
        };
        self.send(Host::Client, incarnation.host(), move |world| {
            world.in_process(incarnation, move |world, now| {
                let arrived = world.members[index].arrived.entry(generation).or_default();
                if matches!(call, Call::Commit(_) | Call::Load(_)) {
                    if caller.call < *arrived {
                        return;
                    }
                    *arrived = caller.call;
                }
                world.on_group_call(incarnation, caller, call, now);
            })
        });
    }

    fn next_call(&mut self, index: usize) -> Option<Call> {
        let whim = if self.storm && self.chance(self.plan.member_whims) { self.rng.u8(1..5) } else { 0 };
        let (member, image) = (&mut self.members[index], &self.quorum.image);
        let (group, who, generation) = (member.group.to_owned(), member.who.clone(), member.generation);
        let beat =
            Heartbeat { group: group.clone(), member: who.clone(), generation, max_wait: Duration::ZERO };
        match whim {
            1 => member.idle_until = self.time + ms(self.rng.u64(..4000)),
            2 => member.start_afresh(),
            3 => member.phase = Phase::Joining,
            4 => {
                member.start_afresh();
                return Some(Call::Leave(group, who));
            }
            _ => {}
        }
        Some(match &member.phase {
            _ if whim != 0 => return None,
            Phase::Joining => Call::Join(Join {
                group,
                member: who,
                client_id: index.to_string(),
                client_host: String::new(),
                session_timeout: SESSION,
                rebalance_timeout: None,
                protocol_type: "simulated".into(),
                protocols: vec![Protocol { name: "random".into(), metadata: Bytes::new() }],
                can_join_again: index.is_multiple_of(2),
                can_skip_assignment: false,
            }),
            Phase::Syncing(assignments) => Call::Sync(SyncRequest {
                group,
                member: who,
                generation,
                assignments: assignments.clone(),
                ..Default::default()
            }),
            Phase::Loading(_) if self.rng.bool() => Call::Load(group),
            Phase::Loading(_) => Call::Beat(beat),
            Phase::Working if member.has_committed_in_the_calm || self.rng.bool() => Call::Beat(beat),
            Phase::Working => {
                let offsets = member.positions.iter_mut().filter_map(|(id, position)| {
                    *position += self.rng.i64(1..10);
                    let (topic, topic_id) = (image.topic(id.topic)?.name.to_string(), Some(id.topic));
                    Some(OffsetCommit {
                        topic,
                        topic_id,
                        partition: id.index,
                        offset: *position,
                        ..Default::default()
                    })
                });
                let (generation, offsets) = (Some(generation), offsets.collect());
                Call::Commit(Commit { group, member: who, generation, offsets, within: None })
            }
        })
    }

    pub fn answer_member(&mut self, incarnation: Incarnation, caller: Caller, answer: Result<Answer, Error>) {
        if caller.is_consumer {
            return self.answer_consumer(incarnation, caller, answer);
        }
        self.send(incarnation.host(), Host::Client, move |world| {
            let member = &mut world.members[caller.member];
            if member.call == caller.call {
                (member.call, member.idle_until) = (0, world.time);
                world.on_answer(incarnation, caller.member, answer);
            }
        });
    }

    fn on_answer(&mut self, incarnation: Incarnation, index: usize, answer: Result<Answer, Error>) {
        let member = &mut self.members[index];
        let (group, generation) = (member.group, member.generation);
        match (answer.map_err(|error| error.code), &member.phase) {
            (Ok(Answer::Joined(JoinOutcome::MemberIdRequired(id))), _) => member.who.id = id,
            (Ok(Answer::Joined(JoinOutcome::Joined(joined))), _) => self.on_joined(index, joined),
            (Ok(Answer::Synced(assignment)), _) => {
                let decode = |one: &[u8]| PartitionId::from_wire(&one[1..], one[0].into()).unwrap();
                let owned: Vec<_> = assignment.chunks(17).map(decode).collect();
                owned.iter().for_each(|&id| self.commits.on_assigned(group, generation, id, index));
                member.phase = Phase::Loading(owned);
                self.trace(format_args!(
                    "broker {}: member {index} of {group} syncs in {generation}",
                    incarnation.id
                ));
            }
            (Ok(Answer::Loaded(offsets)), Phase::Loading(owned)) => {
                member.positions =
                    owned.iter().filter_map(|id| Some((*id, offsets.position(*id)?))).collect();
                member.phase = Phase::Working;
                self.trace(format_args!(
                    "broker {}: member {index} of {group} loads its offsets",
                    incarnation.id
                ));
            }
            (Ok(Answer::Committed), _) => member.has_committed_in_the_calm = !self.storm,
            (Err(ErrorCode::RebalanceInProgress | ErrorCode::IllegalGeneration), _) => {
                member.phase = Phase::Joining
            }
            (Err(ErrorCode::UnknownMember | ErrorCode::FencedInstance), _) => member.start_afresh(),
            _ => {}
        }
    }

    /// A leader deals the partitions out at random.
    fn on_joined(&mut self, index: usize, joined: Joined) {
        let mut assignments = BTreeMap::<_, Vec<u8>>::new();
        let topics = self.quorum.image.topics().filter(|topic| &*topic.name != OFFSETS);
        for (id, _) in topics.flat_map(|topic| topic.partitions_with_ids()) {
            if let Some((owner, _)) = self.rng.choice(&joined.members) {
                let share = assignments.entry(owner.id.clone()).or_default();
                share.push(id.index as u8);
                share.extend(id.topic.to_bytes());
            }
        }
        let member = &mut self.members[index];
        (member.who.id, member.generation) = (joined.member_id, joined.generation);
        member.phase =
            Phase::Syncing(assignments.into_iter().map(|(id, share)| (id, share.into())).collect());
    }
}

impl Member {
    fn start_afresh(&mut self) {
        self.who.id.clear();
        (self.phase, self.call) = (Phase::Joining, 0);
    }
}
