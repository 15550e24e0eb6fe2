//! Transactional producers, old and new. They write to any partitions and to a group's offsets, and then commit,
//! abort, freeze or start afresh, at times under each other's name.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use raftline_coordinator::group::{Commit, OffsetCommit, Within};
use raftline_coordinator::transaction::{End, Init};
use raftline_proto::batch::{Compression, ProducerStamp, ValidBatch, Writer, set_transactional};
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_replication::CheckedBatch;

use crate::coordinator::OFFSETS;
use crate::fates::Fates;
use crate::ledger::Content;
use crate::transactions::{Question, TRANSACTIONS, Then};
use crate::world::{Host, World, ms};

const RETRY_AFTER: Duration = Duration::from_millis(200);
pub const NAMES: [&str; 2] = ["t0", "t1"];

#[derive(Default)]
pub struct TransactionalIds {
    all: Vec<TransactionMetadata>,
    pub fates: Fates,
}

#[derive(Default)]
struct TransactionMetadata {
    name: &'static str,
    /// It takes a new epoch for each transaction, and does not add partitions itself.
    advances: bool,
    writer: Option<Writer>,
    sequences: BTreeMap<PartitionId, i32>,
    transaction: usize,
    steps: VecDeque<Step>,
    /// Tells the answers to the first of those from late ones.
    call: u64,
    idle_until: Duration,
    has_committed_in_the_calm: bool,
}

#[derive(Clone)]
enum Step {
    Init(Init),
    Add(PartitionId),
    Write(PartitionId, Bytes, Vec<Content>),
    Offsets,
    End(bool),
}

impl TransactionalIds {
    /// Whether its producer has gone on. An older client's connection keeps its calls in order until then.
    pub fn is_over(&self, transaction: usize) -> bool {
        self.all.iter().all(|one| one.transaction != transaction)
    }

    /// Whether its producer has yet to end it.
    fn is_writing(&self, transaction: usize) -> bool {
        self.all
            .iter()
            .any(|one| one.transaction == transaction && !matches!(one.steps.front(), Some(Step::End(_))))
    }

    pub fn are_done(&self) -> bool {
        self.all.iter().all(|one| one.has_committed_in_the_calm)
    }
}

impl World {
    pub fn start_transactors(&mut self) {
        self.transactors.all =
            NAMES.map(|_| TransactionMetadata { advances: self.rng.bool(), ..Default::default() }).into();
        self.start_transaction_upkeep();
        self.every(self.plan.write_interval.min(ms(40)), |world| {
            let index = world.rng.usize(..NAMES.len());
            let one = &world.transactors.all[index];
            if world.transactions_partition().is_none() {
                world.create_internal_topic(TRANSACTIONS);
            } else if one.idle_until <= world.time && !one.has_committed_in_the_calm {
                world.transact(index);
            }
        });
    }

    fn transact(&mut self, index: usize) {
        let whim = if self.storm && self.chance(self.plan.member_whims) { self.rng.u8(1..4) } else { 0 };
        let one = &mut self.transactors.all[index];
        match (whim, one.steps.front()) {
            (1, _) => return one.idle_until = self.time + ms(self.rng.u64(..3000)),
            (2, _) => self.restart(index, None),
            (3, Some(Step::Add(_) | Step::Write(..) | Step::Offsets)) => self.give_up(index),
            (_, None) if one.writer.is_none() => self.restart(index, None),
            (_, None) => self.begin(index),
            _ => {}
        }
        let one = &mut self.transactors.all[index];
        let Some(step) = one.steps.front().cloned() else { return };
        one.idle_until = self.time + RETRY_AFTER;
        let (name, transaction, advances, call, writer) =
            (one.name, one.transaction, one.advances, one.call, one.writer);
        let then: Then<_> = Rc::new(move |world, answer| world.on_step(index, call, answer));
        let enlist = |partition, join| Question::Enlist {
            name: name.into(),
            writer: writer.unwrap(),
            partition,
            join,
        };
        match step {
            Step::Init(init) => self.ask_coordinator(Host::Client, Question::Init(name.into(), init), then),
            Step::Add(partition) => self.ask_coordinator(Host::Client, enlist(partition, true), then),
            Step::Write(partition, bytes, records) => {
                self.write_within(enlist(partition, advances), bytes, records, then)
            }
            Step::Offsets => {
                self.commit_within(enlist(self.offsets_partition().unwrap(), advances), transaction, then)
            }
            Step::End(commits) => {
                self.transactors.fates.on_asked(transaction, commits);
                self.trace(format_args!("{name} ends transaction {transaction}, to commit: {commits}"));
                let end = End { writer: writer.unwrap(), commits, advances };
                self.ask_coordinator(
                    Host::Client,
                    Question::End(name.into(), end, (!advances).then_some(transaction)),
                    then,
                );
            }
        }
    }

    fn plan_steps(&mut self, index: usize, steps: Vec<Step>) {
        let (call, one) = (self.serial(), &mut self.transactors.all[index]);
        (one.steps, one.call, one.idle_until) = (steps.into(), call, self.time);
    }

    fn restart(&mut self, index: usize, continues: Option<Writer>) {
        let (borrows, instance) = (self.storm && self.chance(0.2), self.serial());
        let (timeout, one) = (self.span(500..4000), &mut self.transactors.all[index]);
        if continues.is_none() {
            one.name = NAMES[index ^ usize::from(borrows)];
        }
        (one.writer, one.transaction) = (None, 0);
        let instance = if one.advances { instance } else { 0 };
        self.plan_steps(index, vec![Step::Init(Init { timeout, continues, instance })]);
    }

    /// An older client whose write is in doubt takes a new epoch, which aborts too.
    fn give_up(&mut self, index: usize) {
        match &self.transactors.all[index] {
            one if one.advances => self.plan_steps(index, vec![Step::End(false)]),
            one => self.restart(index, one.writer),
        }
    }

    fn begin(&mut self, index: usize) {
        let Some(offsets) = self.offsets_partition() else { return };
        if !self.storm && self.transactors.all[index].name != NAMES[index] {
            return self.restart(index, None);
        }
        let (transaction, mut steps) =
            (self.transactors.fates.begin(self.transactors.all[index].name), Vec::new());
        for _ in 0..self.rng.usize(..4) {
            let Some(partition) = self.any_data_partition() else { break };
            let compacts =
                self.quorum.image.stored_topic(partition.topic).is_some_and(|topic| topic.settings.compacts);
            let (builder, records) = self.some_records(compacts);
            self.transactors.fates.on_records(transaction, &records);
            let one = &mut self.transactors.all[index];
            let (Writer { id, epoch }, next) =
                (one.writer.unwrap(), one.sequences.entry(partition).or_default());
            let mut bytes =
                builder.finish(Compression::None, Some(ProducerStamp { id, epoch, base_sequence: *next }));
            *next += records.len() as i32;
            set_transactional(&mut bytes);
            steps.extend([Step::Add(partition), Step::Write(partition, bytes.freeze(), records)]);
        }
        let (commits, one) = (!self.storm || self.chance(0.7), &mut self.transactors.all[index]);
        steps.extend([Step::Add(offsets), Step::Offsets, Step::End(commits)]);
        steps.retain(|step| !(one.advances && matches!(step, Step::Add(_))));
        one.transaction = transaction;
        let (name, writer) = (one.name, one.writer.unwrap());
        self.trace(format_args!("{name} begins transaction {transaction} as {writer:?}"));
        self.plan_steps(index, steps);
    }

    fn on_step(&mut self, index: usize, call: u64, answer: Result<Option<Writer>, Error>) {
        let one = &mut self.transactors.all[index];
        let Some(step) = one.steps.front().filter(|_| one.call == call) else { return };
        match (answer, step) {
            (Ok(next), _) => {
                if let Step::End(commits) = *step {
                    one.has_committed_in_the_calm = commits && !self.storm && one.name == NAMES[index];
                    self.transactors.fates.decide(
                        std::mem::take(&mut one.transaction),
                        commits,
                        "its coordinator",
                    );
                }
                if next.is_some_and(|next| one.writer.replace(next) != Some(next)) {
                    one.sequences.clear();
                }
                let rest = one.steps.split_off(1).into();
                self.plan_steps(index, rest);
            }
            (Err(error), _) if error.is_retriable() => one.idle_until = self.time + ms(20),
            (Err(_), Step::Init(_) | Step::End(false)) => self.restart(index, None),
            (Err(_), _) => self.give_up(index),
        }
    }

    fn write_within(
        &mut self,
        question: Question,
        bytes: Bytes,
        records: Vec<Content>,
        then: Then<Option<Writer>>,
    ) {
        let Question::Enlist { partition, .. } = question else { unreachable!() };
        self.visit(Host::Client, partition, move |world, incarnation, now| {
            let write = move |world: &mut World, checked: CheckedBatch, now| {
                let batch = match checked.batch {
                    Ok(batch) => batch,
                    Err(error) => return world.reply(incarnation, Host::Client, then, Err(error)),
                };
                let ticket = world.expect(incarnation, move |world, result| {
                    result.iter().for_each(|base| world.ledger.on_stored(partition, *base, &records));
                    world.reply(incarnation, Host::Client, then, result.map(|_| None));
                });
                world.core(incarnation, partition).produce_within(
                    partition,
                    batch,
                    checked.guard.unwrap(),
                    ticket,
                    now,
                );
            };
            let batch = Ok(ValidBatch::new(&bytes, usize::MAX).unwrap());
            world.verify_batch(
                incarnation,
                question,
                CheckedBatch { partition, batch, guard: None },
                write,
                now,
            );
        });
    }

    /// The group has the producer's name, and its one offset is the number of the transaction.
    fn commit_within(&mut self, question: Question, transaction: usize, then: Then<Option<Writer>>) {
        let Question::Enlist { name, writer, partition, join } = question.clone() else { unreachable!() };
        self.visit(Host::Client, partition, move |world, incarnation, now| {
            // An older client's connection brings no commit after the last was answered.
            if !join && !world.transactors.is_writing(transaction) {
                return;
            }
            world.read_transacted_offset(incarnation, &name);
            let commit = move |world: &mut World, cleared: Result<_, Error>, now| {
                let (Some(image), answer) = (world.image_of(incarnation), then.clone()) else { return };
                let ticket = world.expect(incarnation, move |world, result| {
                    world.reply(incarnation, Host::Client, answer, result.map(|_| None))
                });
                let offsets = vec![OffsetCommit {
                    topic: OFFSETS.into(),
                    offset: transaction as i64,
                    ..Default::default()
                }];
                let entered = cleared.and_then(|guard| {
                    let commit = Commit {
                        group: name,
                        offsets,
                        within: Some(Within { writer, guard }),
                        ..Default::default()
                    };
                    let core = world
                        .group_core(incarnation)
                        .ok_or_else(|| Error::new(ErrorCode::NotCoordinator, ""))?;
                    core.commit(&commit, ticket, &image, now)
                });
                let verdict = entered.as_ref().map(drop).map_err(|error| error.code);
                world.trace(format_args!(
                    "broker {}: offset of transaction {transaction}: {verdict:?}",
                    incarnation.id
                ));
                if let Err(error) = entered {
                    world.process(incarnation).unwrap().expected.remove(&ticket);
                    world.reply(incarnation, Host::Client, then, Err(error));
                }
            };
            world.verify_commit(incarnation, question, commit, now);
        });
    }
}
