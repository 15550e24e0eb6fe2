//! What a broker's shell does for the group coordinator: it loads it, and carries its calls and writes.

use std::collections::BTreeMap;

use bytes::Bytes;
use raftline_coordinator::group::{
    Commit, ConsumerAnswer, ConsumerBeat, Coordinator, Description, Effect, Heartbeat, Join, JoinOutcome,
    Loader, Matches, MemberRef, PartitionResults, SyncRequest, Ticket, TopicOffsets,
};
use raftline_metadata::Image;
use raftline_metadata::access::Rights;
use raftline_proto::{Error, ErrorCode, Now, PartitionId};
use raftline_replication::{Isolation, Leadership};

use crate::broker::Run;
use crate::members::Caller;
use crate::world::World;

/// It stands in for `__consumer_offsets`, with one partition and segments small enough to be compacted.
pub const OFFSETS: &str = "offsets";

#[derive(Clone)]
pub enum Call {
    Join(Join),
    Sync(SyncRequest),
    Beat(Heartbeat),
    ConsumerBeat(ConsumerBeat),
    /// Asks for a group's latest offsets, as the Rust client does.
    Load(String),
    Commit(Commit),
    Leave(String, MemberRef),
}

#[derive(Clone)]
pub enum Answer {
    Joined(JoinOutcome),
    Synced(Bytes),
    Heard(ConsumerAnswer),
    Loaded(BTreeMap<String, TopicOffsets>),
    Committed,
    Done,
}

pub struct Term {
    led: Leadership,
    stage: Stage,
    waiting: BTreeMap<Ticket, (Caller, Call, PartitionResults)>,
}

enum Stage {
    Waiting,
    Loading,
    Serving(Box<Coordinator>),
}

impl World {
    pub fn offsets_partition(&self) -> Option<PartitionId> {
        Some(PartitionId::new(self.quorum.image.topic_named(OFFSETS)?.id, 0))
    }

    /// The processes that go on coordinating although the controller has moved on.
    pub fn deposed_coordinators(&self) -> Vec<Run> {
        let is_deposed = |term: &Term| {
            let current = self.quorum.image.partition(term.led.partition);
            current.is_some_and(|(_, state)| state.leader_epoch > term.led.epoch)
        };
        let processes = self.machines.values().filter_map(|machine| machine.process.as_ref());
        processes.filter(|one| one.term.as_ref().is_some_and(is_deposed)).map(|one| one.run).collect()
    }

    /// Runs after each step of a process.
    pub fn coordinate(&mut self, run: Run, now: Now) {
        let Some((image, partition)) = self.image_of(run).zip(self.offsets_partition()) else { return };
        let Some((_, state)) = image.partition(partition) else { return };
        let led = Leadership { partition, epoch: state.leader_epoch };
        let process = self.process(run).unwrap();
        let bounds = (state.leader == Some(run.id)).then(|| process.replicas.bounds(led).ok()).flatten();
        process.term.take_if(|term| term.led != led || bounds.is_none());
        let Some(bounds) = bounds else { return };
        let term =
            process.term.get_or_insert_with(|| Term { led, stage: Stage::Waiting, waiting: BTreeMap::new() });
        match &mut term.stage {
            Stage::Waiting => {
                if let Some(loader) = Loader::of(bounds, process.replicas.logs().get(partition).outcomes()) {
                    term.stage = Stage::Loading;
                    self.load(run, led, loader, now);
                }
            }
            Stage::Loading => {}
            Stage::Serving(core) => {
                core.on_committed(bounds.high_watermark, now);
                core.on_outcomes(&process.replicas.logs().get(partition).outcomes(), now);
                core.tick(&image, now);
                while let Some((batch, guard)) = core.poll_write(300, now) {
                    core.on_append(process.replicas.append_under(led, batch, guard, now), now);
                }
                let effects: Vec<_> = core.take_effects().collect();
                self.ledger.on_end_reported(partition, bounds.high_watermark, false);
                effects.into_iter().for_each(|effect| self.carry_out(run, effect));
            }
        }
    }

    pub fn group_core(&mut self, run: Run) -> Option<&mut Coordinator> {
        if let Stage::Serving(core) = &mut self.term(run)?.stage { Some(core) } else { None }
    }

    /// Shows the offset that transactions have left in a group to the checks.
    pub fn read_transacted_offset(&mut self, run: Run, group: &str) {
        let mut fates = std::mem::take(&mut self.transactors.fates);
        if let Some((image, core)) = self.image_of(run).zip(self.group_core(run)) {
            fates.read_offset(group, core, &image);
        }
        self.transactors.fates = fates;
    }

    fn term(&mut self, run: Run) -> Option<&mut Term> {
        self.process(run)?.term.as_mut()
    }

    pub fn describe_group(&mut self, run: Run, group: &str) -> Option<Description> {
        let Stage::Serving(core) = &self.term(run)?.stage else { return None };
        core.describe(group).ok()
    }

    fn load(&mut self, run: Run, led: Leadership, mut loader: Loader, now: Now) {
        let Some(term) = self.term(run).filter(|term| term.led == led) else { return };
        let Some(from) = loader.wanted() else {
            term.stage = Stage::Serving(Box::new(loader.finish(led.partition.topic, led.epoch, now)));
            return self.trace(format_args!("broker {} coordinates the groups", run.id));
        };
        let Ok(fetched) = self.core(run).fetch(led.partition, from, Some(1000), Isolation::Uncommitted)
        else {
            return self.process(run).unwrap().term = None;
        };
        self.read(run, led.partition, fetched.read, move |world, batches, now| match batches {
            Some(batches) => {
                loader.read_piece(&batches).unwrap();
                world.load(run, led, loader, now);
            }
            None => _ = world.process(run).unwrap().term.take_if(|term| term.led == led),
        });
    }

    pub fn on_group_call(&mut self, run: Run, caller: Caller, call: Call, now: Now) {
        let (ticket, image) = (Ticket(self.serial()), self.image_of(run));
        let (Some(Term { stage: Stage::Serving(core), waiting, .. }), Some(image)) = (self.term(run), image)
        else {
            return self.answer_member(run, caller, Err(Error::new(ErrorCode::NotCoordinator, "")));
        };
        match enter(core, &call, ticket, &image, now) {
            Ok(Entered::Waits(verdicts)) => _ = waiting.insert(ticket, (caller, call, verdicts)),
            Ok(Entered::Answered(answer)) => self.answer_member(run, caller, Ok(answer)),
            Err(error) => self.answer_member(run, caller, Err(error)),
        }
    }

    fn carry_out(&mut self, run: Run, effect: Effect) {
        let (ticket, answer) = match effect {
            Effect::Joined(ticket, joined) => (ticket, joined.map(Answer::Joined)),
            Effect::Synced(ticket, synced) => (ticket, synced.map(|one| Answer::Synced(one.assignment))),
            Effect::Beat(ticket, heard) => (ticket, heard.map(Answer::Heard)),
            Effect::Done(ticket, done) => (ticket, done.map(|()| Answer::Committed)),
        };
        if let Some(then) = self.process(run).unwrap().expected.remove(&ticket) {
            return then(self, answer.map(|_| Default::default()));
        }
        // A heartbeat was answered at once.
        let Some((caller, call, verdicts)) = self.term(run).unwrap().waiting.remove(&ticket) else { return };
        if let (Call::Load(group), Ok(_)) = (&call, &answer) {
            let image = self.image_of(run).unwrap();
            let Stage::Serving(core) = &self.term(run).unwrap().stage else { unreachable!() };
            let offsets = core.offsets(group, None, &image);
            self.commits.check_found(group, &offsets, caller.call, &self.quorum.image);
            return self.answer_member(run, caller, Ok(Answer::Loaded(offsets)));
        }
        if let (Call::Commit(commit), Ok(_)) = (call, &answer) {
            let accepted = commit.offsets.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok());
            for (one, _) in accepted {
                let (id, offset) = (PartitionId::new(one.topic_id.unwrap(), one.partition), one.offset);
                let (group, topic, index) = (&commit.group, &one.topic, one.partition);
                self.trace(format_args!("broker {}: group {group} commits {topic}/{index} {offset}", run.id));
                self.commits.on_committed(group, id, offset, caller.call);
            }
        }
        self.answer_member(run, caller, answer);
    }
}

enum Entered {
    Waits(PartitionResults),
    Answered(Answer),
}

fn enter(
    core: &mut Coordinator,
    call: &Call,
    ticket: Ticket,
    image: &Image,
    now: Now,
) -> Result<Entered, Error> {
    let waits = |()| Entered::Waits(Vec::new());
    match call {
        Call::Join(join) => core.join(join.clone(), ticket, image, now).map(waits),
        Call::Sync(sync) => core.sync(sync.clone(), ticket, now).map(waits),
        Call::Commit(commit) => core.commit(commit, ticket, image, now).map(Entered::Waits),
        Call::Beat(beat) => core.heartbeat(beat, ticket, now).map(|_| Entered::Answered(Answer::Done)),
        Call::ConsumerBeat(beat) => {
            let pattern = core.pattern_to_match(beat, image);
            let matches = pattern.map(|pattern| Matches::find(pattern, image, &Rights::ALL)).transpose()?;
            core.consumer_heartbeat(&ConsumerBeat { matches, ..beat.clone() }, ticket, image, now).map(waits)
        }
        Call::Load(group) => core.confirm(group, ticket).map(waits),
        Call::Leave(group, who) => {
            core.leave(group, std::slice::from_ref(who), now).map(|_| Entered::Answered(Answer::Done))
        }
    }
}
