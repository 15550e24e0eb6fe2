//! What a broker's shell does for the group coordinator: it carries its calls and their answers.

use std::collections::BTreeMap;

use bytes::Bytes;
use raftline_coordinator::group::{
    Commit, ConsumerAnswer, ConsumerBeat, Coordinator, Description, Effect, Heartbeat, Join, JoinOutcome,
    Matches, MemberRef, PartitionResults, SyncRequest, Ticket,
};
use raftline_metadata::Image;
use raftline_metadata::access::Rights;
use raftline_proto::{Error, ErrorCode, Now, PartitionId};

use crate::broker::{Incarnation, Process};
use crate::commits::Loaded;
use crate::members::Caller;
use crate::runtime::{Simulated, Term};
use crate::world::World;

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
    Loaded(Loaded),
    Committed,
    Done,
}

impl Simulated for Coordinator {
    const TOPIC: &str = OFFSETS;
    type Waiting = BTreeMap<Ticket, (Caller, Call, PartitionResults)>;

    fn term(process: &mut Process) -> &mut Option<Term<Self>> {
        &mut process.groups
    }

    fn carry_out(world: &mut World, incarnation: Incarnation, effect: Effect) {
        world.on_group_effect(incarnation, effect);
    }
}

impl World {
    pub fn offsets_partition(&self) -> Option<PartitionId> {
        Some(PartitionId::new(self.quorum.image.topic_named(OFFSETS)?.id, 0))
    }

    /// The processes that go on coordinating although the controller has moved on.
    pub fn deposed_coordinators(&self) -> Vec<Incarnation> {
        let is_deposed = |term: &Term<Coordinator>| {
            let current = self.quorum.image.partition(term.led.partition);
            current.is_some_and(|(_, state)| state.leader_epoch > term.led.epoch)
        };
        let processes = self.machines.values().filter_map(|machine| machine.process.as_ref());
        processes
            .filter(|one| one.groups.as_ref().is_some_and(is_deposed))
            .map(|one| one.incarnation)
            .collect()
    }

    pub fn group_core(&mut self, incarnation: Incarnation) -> Option<&mut Coordinator> {
        Some(self.serving(incarnation)?.0)
    }

    /// Shows the offset that transactions have left in a group to the checks.
    pub fn read_transacted_offset(&mut self, incarnation: Incarnation, group: &str) {
        let mut fates = std::mem::take(&mut self.transactors.fates);
        if let Some((image, core)) = self.image_of(incarnation).zip(self.group_core(incarnation)) {
            fates.read_offset(group, core, &image);
        }
        self.transactors.fates = fates;
    }

    pub fn describe_group(&mut self, incarnation: Incarnation, group: &str) -> Option<Description> {
        self.group_core(incarnation)?.describe(group).ok()
    }

    pub fn on_group_call(&mut self, incarnation: Incarnation, caller: Caller, call: Call, now: Now) {
        let (ticket, image) = (Ticket(self.serial()), self.image_of(incarnation));
        let (Some((core, waiting)), Some(image)) = (self.serving::<Coordinator>(incarnation), image) else {
            return self.answer_member(incarnation, caller, Err(Error::new(ErrorCode::NotCoordinator, "")));
        };
        match enter(core, &call, ticket, &image, now) {
            Ok(Entered::Waits(verdicts)) => _ = waiting.insert(ticket, (caller, call, verdicts)),
            Ok(Entered::Answered(answer)) => self.answer_member(incarnation, caller, Ok(answer)),
            Err(error) => self.answer_member(incarnation, caller, Err(error)),
        }
    }

    fn on_group_effect(&mut self, incarnation: Incarnation, effect: Effect) {
        let (ticket, answer) = match effect {
            Effect::Joined(ticket, joined) => (ticket, joined.map(Answer::Joined)),
            Effect::Synced(ticket, synced) => (ticket, synced.map(|one| Answer::Synced(one.assignment))),
            Effect::Beat(ticket, heard) => (ticket, heard.map(Answer::Heard)),
            Effect::Done(ticket, done) => (ticket, done.map(|()| Answer::Committed)),
        };
        if let Some(then) = self.process(incarnation).unwrap().expected.remove(&ticket) {
            return then(self, answer.map(|_| Default::default()));
        }
        // A heartbeat was answered at once.
        let Some((caller, call, verdicts)) =
            self.serving::<Coordinator>(incarnation).unwrap().1.remove(&ticket)
        else {
            return;
        };
        if let (Call::Load(group), Ok(_)) = (&call, &answer) {
            let image = self.image_of(incarnation).unwrap();
            let offsets = Loaded::from(self.group_core(incarnation).unwrap(), group, &image);
            self.commits.check_found(group, &offsets, caller.call, &self.quorum.image);
            return self.answer_member(incarnation, caller, Ok(Answer::Loaded(offsets)));
        }
        if let (Call::Commit(commit), Ok(_)) = (call, &answer) {
            let accepted = commit.offsets.iter().zip(verdicts).filter(|(_, verdict)| verdict.is_ok());
            for (one, _) in accepted {
                let (id, offset) = (PartitionId::new(one.topic_id.unwrap(), one.partition), one.offset);
                let (group, topic, index) = (&commit.group, &one.topic, one.partition);
                self.trace(format_args!(
                    "broker {}: group {group} commits {topic}/{index} {offset}",
                    incarnation.id
                ));
                self.commits.on_committed(group, id, offset, caller.call);
            }
        }
        self.answer_member(incarnation, caller, answer);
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
