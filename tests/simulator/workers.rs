//! The workers of a share group, which accept, release, reject, renew, freeze, crash and leave. An operator sends their
//! dead letters back, and now and then stops them all to reset the group.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::{ConsumerAnswer, Coordinator, ShareBeat};
use raftline_coordinator::queue::{Ack, Acquired, Appetite, Rules, Verdict};
use raftline_decide::{AlterGroup, AlterSettings, Command};
use raftline_metadata::{Image, Topic};
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId};
use raftline_replication::Isolation;

use crate::coordinator::OFFSETS;
use crate::jobs::Jobs;
use crate::shares::Request;
use crate::transactions::{TRANSACTIONS, Then};
use crate::world::{Host, World, ms};

pub const QUEUE: &str = "queue";
const WORKERS: usize = 3;
const SESSION: Duration = Duration::from_secs(1);
const BEAT_INTERVAL: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_millis(150);

pub struct Queues {
    /// The leaders' limits, which are lower than the settings allow.
    pub rules: Rules,
    pub jobs: Jobs,
    workers: Vec<Worker>,
    /// Until then the operator keeps the workers stopped, and tries to reset the group.
    stopped_until: Duration,
    /// The calm has seen every record finished.
    pub is_drained: bool,
}

#[derive(Default)]
struct Worker {
    /// A serial of the world, which is also its member id. It is 0 while the worker does not run.
    born: u64,
    epoch: i32,
    assigned: Vec<PartitionId>,
    held: BTreeMap<PartitionId, Vec<Acquired>>,
    /// The partition that it asks again: that has given it records, or was not open yet.
    busy: Option<PartitionId>,
    next_beat: Duration,
    /// Until then it waits for an answer, or is frozen.
    idle_until: Duration,
    frozen_until: Duration,
}

impl Default for Queues {
    fn default() -> Self {
        Queues {
            rules: Rules::of(&Default::default()),
            jobs: Jobs::default(),
            workers: Vec::new(),
            stopped_until: Duration::ZERO,
            is_drained: false,
        }
    }
}

/// A mirror's copy may be truncated or replaced, which no check of the queue allows for.
pub fn is_queued(topic: &Topic) -> bool {
    topic.mirrored.is_none() && ![OFFSETS, TRANSACTIONS].contains(&&*topic.name)
}

impl World {
    pub fn start_queues(&mut self) {
        let mut one_of = |choices: &[u64]| choices[self.rng.usize(..choices.len())];
        let rules = Rules {
            lock: ms(one_of(&[300, 1500])),
            delivery_limit: one_of(&[2, 3, 5]) as u16,
            max_locks: one_of(&[10, 100]),
            max_waiting: one_of(&[20, 200]),
            isolation: if one_of(&[0, 1]) == 0 { Isolation::Uncommitted } else { Isolation::Committed },
            // A leader that remembers its workers for long relies on its other checks.
            session_timeout: SESSION * one_of(&[1, 30]) as u32,
            backoff: ms(one_of(&[0, 50, 400])),
            max_backoff: ms(1000),
            has_dead_letters: one_of(&[0, 1, 1, 1]) == 1,
            ..self.queues.rules
        };
        self.trace(format_args!("{rules:?}"));
        self.queues.rules = rules;
        self.queues.workers.resize_with(WORKERS, Worker::default);
        self.every(ms(8), |world| {
            let index = world.rng.usize(..WORKERS);
            if !world.queues.is_drained && world.queues.workers[index].frozen_until <= world.time {
                world.run_worker(index);
                world.ask_a_deposed_leader(index);
            }
        });
        self.every(ms(100), World::operate_queue);
    }

    fn operate_queue(&mut self) {
        if self.quorum.image.group_settings(QUEUE).share_session_timeout != SESSION {
            let set = [("share.session.timeout.ms".into(), SESSION.as_millis().to_string())].into();
            let change = AlterSettings { set, ..Default::default() };
            let alter = AlterGroup { group: QUEUE.into(), change, topic_id: TopicId::from_u128(0) };
            self.queues.stopped_until = self.time + ms(200);
            return self.ask_controller(Host::Client, Command::AlterGroup(alter), |_, _| {});
        }
        let Some(id) = self.any_partition() else { return };
        if !self.storm || !self.quorum.image.stored_topic(id.topic).is_some_and(is_queued) {
            return;
        }
        if self.time < self.queues.stopped_until {
            self.reset_queue(id);
        } else if self.chance(0.02) {
            self.queues.stopped_until = self.time + ms(1500);
        } else if self.chance(0.2) {
            let offsets = Vec::from_iter(self.queues.jobs.last_letters(id).take(self.rng.usize(1..4)));
            if !offsets.is_empty() {
                self.visit(Host::Client, id, move |world, me, now| world.requeue(me, id, offsets, now));
            }
        }
    }

    fn reset_queue(&mut self, id: PartitionId) {
        let offset = self.ledger.committed_end(id).0.saturating_sub(self.rng.u64(..40));
        let call = move |core: &mut Coordinator, ticket, image: &Image, now| {
            core.reset_queues(QUEUE, &[(id, offset)].into(), ticket, image, now)
        };
        let on_taken = move |world: &mut World, taken| {
            world.trace(format_args!("the queue in {id} is reset to {offset}"));
            world.queues.jobs.on_reset_taken(id, offset, taken);
        };
        let then: Then<((), u64)> = Rc::new(move |world, answer| {
            if let Ok(((), taken)) = answer {
                let answered = world.serial();
                world.queues.jobs.on_reset(id, taken, answered);
                world.queues.stopped_until = world.time;
            }
        });
        self.ask_groups(Host::Client, call, on_taken, then);
    }

    fn run_worker(&mut self, index: usize) {
        let whim =
            if self.storm && self.chance(self.plan.member_whims / 4.0) { self.rng.u8(1..4) } else { 0 };
        let (serial, is_stopped) = (self.serial(), self.time < self.queues.stopped_until);
        let worker = &mut self.queues.workers[index];
        match whim {
            _ if is_stopped && worker.born == 0 => {}
            _ if worker.born == 0 => worker.born = serial,
            _ if is_stopped => self.leave_queue(index),
            1 => worker.frozen_until = self.time + ms(self.rng.u64(..2500)),
            2 => *worker = Worker::default(),
            3 => self.leave_queue(index),
            _ if worker.next_beat <= self.time => {
                worker.next_beat = self.time + if worker.epoch == 0 { PATIENCE } else { BEAT_INTERVAL };
                let epoch = worker.epoch;
                self.send_share_beat(index, epoch);
            }
            _ if worker.idle_until <= self.time => self.ask_for_records(index),
            _ => {}
        }
    }

    fn leave_queue(&mut self, index: usize) {
        self.send_share_beat(index, ShareBeat::LEAVE);
        let Worker { born, held, .. } = std::mem::take(&mut self.queues.workers[index]);
        for id in held.into_keys() {
            self.visit(Host::Client, id, move |world, me, now| world.dismiss(me, id, &born.to_string(), now));
        }
    }

    fn send_share_beat(&mut self, index: usize, epoch: i32) {
        let born = self.queues.workers[index].born;
        let topics = self.quorum.image.topics().filter(|topic| is_queued(topic));
        let beat = ShareBeat {
            group: QUEUE.into(),
            member: born.to_string(),
            epoch,
            topics: Some(topics.map(|topic| topic.name.to_string()).collect()),
            prefers_start: true,
            ..Default::default()
        };
        let then: Then<(ConsumerAnswer, u64)> = Rc::new(move |world, answer| {
            let Some(worker) = world.queues.workers.iter_mut().find(|worker| worker.born == born) else {
                return;
            };
            match answer.map_err(|error| error.code) {
                Ok((ConsumerAnswer { epoch, assignment, .. }, _)) => {
                    (worker.epoch, worker.assigned) = (epoch, assignment.into_iter().flatten().collect())
                }
                Err(ErrorCode::UnknownMember | ErrorCode::FencedMemberEpoch) => *worker = Worker::default(),
                Err(_) => {}
            }
        });
        let call = move |core: &mut Coordinator, ticket, image: &Image, now| {
            core.share_heartbeat(&beat, ticket, image, now)
        };
        self.ask_groups(Host::Client, call, |_, _| {}, then);
    }

    fn ask_for_records(&mut self, index: usize) {
        let (image, worker) = (&self.quorum.image, &mut self.queues.workers[index]);
        worker.assigned.retain(|id| image.stored_topic(id.topic).is_some_and(is_queued));
        let busy = worker.busy.take().filter(|_| self.rng.u8(..4) > 0);
        let Some(id) = busy.or_else(|| self.rng.choice(&worker.assigned).copied()) else { return };
        let (born, held) = (worker.born, worker.held.remove(&id).unwrap_or_default());
        worker.idle_until = self.time + PATIENCE;
        let acks = self.judge_records(&held);
        let renewed = acks.iter().filter(|ack| ack.verdict == Verdict::Renew);
        let renewed = renewed.map(|ack| Acquired { offsets: ack.offsets.clone(), deliveries: 0 });
        self.queues.workers[index].held.insert(id, renewed.collect());
        let then: Then<Vec<Acquired>> = Rc::new(move |world, answer| world.on_records(born, id, answer));
        let max_records = self.rng.u64(1..if self.storm { 12 } else { 60 });
        let appetite = Appetite { max_records, is_strict: self.rng.bool(), taken: 0 };
        let request = Request { worker: Arc::from(born.to_string()), born, acks, appetite, then };
        self.visit(Host::Client, id, move |world, me, now| world.exchange(me, id, request, now));
    }

    /// A worker may hold on to an old address for long. What it is offered is checked, and it takes nothing.
    fn ask_a_deposed_leader(&mut self, index: usize) {
        let Worker { born, epoch, .. } = self.queues.workers[index];
        let Some((me, id)) = self.pick(self.deposed_slots()).filter(|_| epoch > 0) else { return };
        let appetite = Appetite { max_records: 0, is_strict: true, taken: 0 };
        let (worker, then) = (Arc::from(born.to_string()), Rc::new(|_: &mut World, _| {}));
        let request = Request { worker, born, acks: Vec::new(), appetite, then };
        self.send_once(Host::Client, me.host(), move |world| {
            world.in_process(me, move |world, now| world.exchange(me, id, request, now))
        });
    }

    fn judge_records(&mut self, held: &[Acquired]) -> Vec<Ack> {
        let mut offsets = Vec::from_iter(held.iter().flat_map(|one| one.offsets.clone()));
        offsets.sort_unstable();
        offsets.dedup();
        let mut acks: Vec<Ack> = Vec::new();
        for offset in offsets {
            let verdict = match if self.storm { self.rng.u8(..20) } else { u8::MAX } {
                0..4 => Verdict::Release(None),
                4 => Verdict::Release(Some(self.span(0..2000))),
                5 | 6 => Verdict::Reject,
                7 => Verdict::Renew,
                _ => Verdict::Accept,
            };
            match acks.last_mut().filter(|last| last.verdict == verdict && last.offsets.end == offset) {
                Some(last) => last.offsets.end += 1,
                None => acks.push(Ack { offsets: offset..offset + 1, verdict }),
            }
        }
        acks
    }

    fn on_records(&mut self, born: u64, id: PartitionId, answer: Result<Vec<Acquired>, Error>) {
        let Some(worker) = self.queues.workers.iter_mut().find(|worker| worker.born == born) else { return };
        worker.idle_until = self.time;
        worker.busy = answer.is_err().then_some(id);
        if let Some(acquired) = answer.ok().filter(|acquired| !acquired.is_empty()) {
            worker.held.entry(id).or_default().extend(acquired);
            worker.busy = Some(id);
        }
    }
}
