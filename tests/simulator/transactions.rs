//! What a broker's shell does for transactions: the coordinator's calls and markers, and a leader's questions.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use raftline_coordinator::transaction::{Coordinator, Effect, End, Init, needs_marker};
use raftline_proto::batch::Writer;
use raftline_proto::{Error, ErrorCode, Now, PartitionId, ProducerId};
use raftline_replication::{Acks, CheckedBatch, Ticket, TransactionResult, Verification, VerificationGuard};

use crate::broker::{Incarnation, Process};
use crate::runtime::{Simulated, Term};
use crate::world::{Host, World, ms};

pub const TRANSACTIONS: &str = "transactions";

/// It may be called twice, since messages are repeated.
pub type Then<T> = Rc<dyn Fn(&mut World, Result<T, Error>)>;

#[derive(Clone)]
pub enum Question {
    Init(String, Init),
    Enlist {
        name: String,
        writer: Writer,
        partition: PartitionId,
        join: bool,
    },
    /// With the transaction that it is meant for, if the protocol cannot tell a late one from a new one.
    End(String, End, Option<usize>),
    Owns(Writer, PartitionId),
}

/// With what it is then told.
type Caller = (Host, Then<Option<Writer>>, Option<Writer>);

#[derive(Default)]
pub struct Waiting {
    callers: BTreeMap<Ticket, Caller>,
    writes: BTreeMap<Arc<str>, (TransactionResult, BTreeSet<PartitionId>)>,
}

impl Simulated for Coordinator {
    const TOPIC: &str = TRANSACTIONS;
    type Waiting = Waiting;

    fn term(process: &mut Process) -> &mut Option<Term<Self>> {
        &mut process.transactions
    }

    fn carry_out(world: &mut World, incarnation: Incarnation, effect: Effect) {
        world.on_transaction_effect(incarnation, effect);
    }
}

impl World {
    pub fn transactions_partition(&self) -> Option<PartitionId> {
        Some(PartitionId::new(self.quorum.image.topic_named(TRANSACTIONS)?.id, 0))
    }

    pub fn start_transaction_upkeep(&mut self) {
        self.every(ms(150), |world| world.each_run(World::send_markers));
        self.every(ms(700), |world| world.each_run(World::abort_strays));
    }

    fn each_run(&mut self, step: fn(&mut World, Incarnation)) {
        for incarnation in
            self.broker_ids().into_iter().filter_map(|id| self.current_run(id)).collect::<Vec<_>>()
        {
            self.in_process(incarnation, move |world, _| step(world, incarnation));
        }
    }

    fn on_transaction_effect(&mut self, incarnation: Incarnation, effect: Effect) {
        let (_, waiting) = self.serving::<Coordinator>(incarnation).unwrap();
        match effect {
            Effect::Done(ticket, done) => {
                let (to, then, writer) = waiting.callers.remove(&ticket).expect("a call is answered once");
                self.reply(incarnation, to, then, done.map(|()| writer));
            }
            Effect::Mark { name, verdict, partitions } => {
                waiting.writes.insert(name.clone(), (verdict, partitions));
                self.trace(format_args!("broker {}: {name} ends with {verdict:?}", incarnation.id));
                self.later_in(incarnation, ms(0), move |world, _| world.send_markers(incarnation));
            }
        }
    }

    pub fn reply<T: Clone + 'static>(
        &mut self,
        from: Incarnation,
        to: Host,
        then: Then<T>,
        answer: Result<T, Error>,
    ) {
        self.send(from.host(), to, move |world| then(world, answer));
    }

    /// Takes a step in the leader of a partition, or in a broker that may take itself for that.
    pub fn visit(
        &mut self,
        from: Host,
        partition: PartitionId,
        step: impl FnOnce(&mut World, Incarnation, Now) + Clone + 'static,
    ) {
        let Some(incarnation) = self.route(partition).and_then(|id| self.current_run(id)) else { return };
        self.send(from, incarnation.host(), move |world| {
            world.in_process(incarnation, move |world, now| step(world, incarnation, now))
        });
    }

    /// The answer is the producer's next identity. To `Owns`, it is the one asked about if that is owned.
    pub fn ask_coordinator(&mut self, from: Host, question: Question, then: Then<Option<Writer>>) {
        let Some(partition) = self.transactions_partition() else { return };
        self.visit(from, partition, move |world, incarnation, now| {
            if let Question::End(_, _, Some(meant)) = question
                && world.transactors.is_over(meant)
            {
                return;
            }
            let (serial, image) = (world.serial(), world.image_of(incarnation));
            let (ticket, fresh) = (Ticket(serial), || Ok(ProducerId(1000 + serial as i64)));
            let (Some((core, waiting)), Some(image)) = (world.serving::<Coordinator>(incarnation), image)
            else {
                return world.reply(incarnation, from, then, Err(Error::new(ErrorCode::NotCoordinator, "")));
            };
            let entered = match question {
                Question::Init(name, init) => core.init(&name, init, fresh, ticket, &image, now).map(Some),
                Question::End(name, end, _) => core.end(&name, end, fresh, ticket, now).map(Some),
                Question::Owns(writer, partition) => {
                    core.owns(writer, partition, ticket).map(|owns| owns.then_some(writer))
                }
                Question::Enlist { name, writer, partition, join } => {
                    core.enlist(&name, writer, &[partition].into(), join, ticket, &image, now).map(|()| None)
                }
            };
            match entered {
                Ok(writer) => _ = waiting.callers.insert(ticket, (from, then, writer)),
                Err(error) => world.reply(incarnation, from, then, Err(error)),
            }
        });
    }

    /// Within a step of a leader: has the coordinator verify a producer's batch, if that is needed.
    pub fn verify_batch(
        &mut self,
        incarnation: Incarnation,
        question: Question,
        mut batch: CheckedBatch,
        then: impl FnOnce(&mut World, CheckedBatch, Now) + Clone + 'static,
        now: Now,
    ) {
        let Question::Enlist { join, .. } = question else { unreachable!() };
        let Some(verification) = Verification::begin(
            |id, writer| self.core(incarnation, id).verification_guard(id, writer),
            Ok(()),
            Acks::All,
            [&mut batch],
        ) else {
            return then(self, batch, now);
        };
        let go_on = move |world: &mut World, answer: Result<_, Error>| {
            let (then, mut batch) = (then.clone(), batch.clone());
            verification.finish(answer.map(drop), join, [&mut batch]);
            world.in_process(incarnation, move |world, now| then(world, batch, now));
        };
        self.ask_coordinator(incarnation.host(), question, Rc::new(go_on));
    }

    /// The same for a commit of offsets.
    pub fn verify_commit(
        &mut self,
        incarnation: Incarnation,
        question: Question,
        then: impl FnOnce(&mut World, Result<VerificationGuard, Error>, Now) + Clone + 'static,
        now: Now,
    ) {
        let Question::Enlist { writer, partition, .. } = question else { unreachable!() };
        match self.core(incarnation, partition).verification_guard(partition, writer) {
            Ok((guard, true)) => {
                let go_on = move |world: &mut World, verified: Result<_, Error>| {
                    let then = then.clone();
                    world
                        .in_process(incarnation, move |world, now| then(world, verified.map(|_| guard), now));
                };
                self.ask_coordinator(incarnation.host(), question, Rc::new(go_on));
            }
            known => then(self, known.map(|(guard, _)| guard), now),
        }
    }

    fn send_markers(&mut self, incarnation: Incarnation) {
        let Some((image, (_, waiting))) =
            self.image_of(incarnation).zip(self.serving::<Coordinator>(incarnation))
        else {
            return;
        };
        for (name, (verdict, partitions)) in waiting.writes.clone() {
            for partition in partitions {
                let name = name.clone();
                let marked = move |world: &mut World, result: Result<(), Error>| {
                    if result.err().is_none_or(|error| error.code == ErrorCode::UnknownTopic) {
                        world.on_marked(incarnation, name.clone(), verdict, partition);
                    }
                };
                if !needs_marker(&image, partition) {
                    marked(self, Ok(()));
                    continue;
                }
                let marked: Then<()> = Rc::new(marked);
                self.visit(incarnation.host(), partition, move |world, leader, now| {
                    let ticket = world.expect(leader, move |world, result| {
                        world.reply(leader, incarnation.host(), marked, result.map(drop))
                    });
                    world.core(leader, partition).mark(partition, verdict, ticket, now);
                });
            }
        }
    }

    fn on_marked(
        &mut self,
        incarnation: Incarnation,
        name: Arc<str>,
        marked: TransactionResult,
        partition: PartitionId,
    ) {
        self.later_in(incarnation, ms(0), move |world, now| {
            let Some((core, Waiting { writes, .. })) = world.serving::<Coordinator>(incarnation) else {
                return;
            };
            let Some((_, left)) = writes.get_mut(&name).filter(|(verdict, _)| *verdict == marked) else {
                return;
            };
            if left.remove(&partition) && left.is_empty() {
                writes.remove(&name);
                core.on_marked(&name, marked, now);
            }
        });
    }

    fn abort_strays(&mut self, incarnation: Incarnation) {
        for (partition, open, since) in self
            .process(incarnation)
            .unwrap()
            .shards
            .iter()
            .flat_map(|shard| shard.open_transactions(&mut { usize::MAX }))
            .collect::<Vec<_>>()
        {
            let judge = move |world: &mut World, owned: Result<Option<Writer>, Error>| {
                if owned == Ok(None) {
                    world.in_process(incarnation, move |world, now| {
                        world.core(incarnation, partition).disown(partition, open, since, now)
                    });
                }
            };
            self.ask_coordinator(incarnation.host(), Question::Owns(open.writer, partition), Rc::new(judge));
        }
    }
}
