//! What a leader's shell does for a share partition: it opens it, stores its changes, writes its dead letters, and
//! confirms its leadership before it gives out records.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::{Coordinator, Ticket};
use raftline_coordinator::queue::{Ack, Acquired, Appetite, Arrival, LogView, Offer, SharePartition, Window};
use raftline_metadata::Image;
use raftline_proto::internal::{QueueChange, StoredQueue};
use raftline_proto::{Error, ErrorCode, Now, Offset, PartitionId};
use raftline_replication::{Isolation, Leadership, Probe, Proof};

use crate::broker::Incarnation;
use crate::jobs::Locks;
use crate::transactions::Then;
use crate::workers::QUEUE;
use crate::world::{Host, World, ms};

const RETRY_AFTER: Duration = Duration::from_millis(150);
const PROOF_CHECKS: u32 = 10;

type Waiter = Box<dyn FnOnce(&mut World, Now)>;

pub struct Slot {
    at: At,
    /// `None` while it opens.
    open: Option<Open>,
    /// When it last asked the coordinator to open it, or to store its change.
    asked: Duration,
}

struct Open {
    core: SharePartition,
    /// When the coordinator took the opening, as a serial of the world.
    since: u64,
    storing: Option<QueueChange>,
    /// Each tries again once a change is stored.
    waiters: Vec<Waiter>,
    is_writing_letters: bool,
    locks: Locks,
}

/// One slot. What is addressed to it is dropped once it has closed.
#[derive(Clone, Copy, PartialEq, Eq)]
struct At {
    me: Incarnation,
    led: Leadership,
    number: u64,
}

#[derive(Clone)]
pub struct Request {
    pub worker: Arc<str>,
    /// When the worker made its id up, as a serial of the world.
    pub born: u64,
    pub acks: Vec<Ack>,
    pub appetite: Appetite,
    pub then: Then<Vec<Acquired>>,
}

/// A request that waits for records.
struct Visit {
    request: Request,
    arrival: Arrival,
    began: u64,
    is_confirmed: bool,
}

impl World {
    /// Once the coordinator has committed the call, `then` gets what it returned, and the serial at which it was taken.
    pub fn ask_groups<T: Clone + 'static>(
        &mut self,
        from: Host,
        call: impl FnOnce(&mut Coordinator, Ticket, &Image, Now) -> Result<T, Error> + Clone + 'static,
        on_taken: impl FnOnce(&mut World, u64) + Clone + 'static,
        then: Then<(T, u64)>,
    ) {
        let Some(partition) = self.offsets_partition() else { return };
        self.visit(from, partition, move |world, me, now| {
            let (serial, image) = (world.serial(), world.image_of(me));
            let entered = match world.group_core(me).zip(image) {
                Some((core, image)) => call(core, Ticket(serial), &image, now),
                None => Err(Error::new(ErrorCode::NotCoordinator, "")),
            };
            let value = match entered {
                Ok(value) => value,
                Err(error) => return world.reply(me, from, then, Err(error)),
            };
            on_taken(world, serial);
            let answer = move |world: &mut World, done: Result<Offset, Error>| {
                world.reply(me, from, then, done.map(|_| (value, serial)))
            };
            world.process(me).unwrap().expected.insert(Ticket(serial), Box::new(answer));
        });
    }

    /// Takes the acknowledgements, and once those are stored, looks for records.
    pub fn exchange(&mut self, me: Incarnation, id: PartitionId, request: Request, now: Now) {
        let (began, at) = (self.serial(), self.open_slot(me, id));
        let Some((at, open)) = at.and_then(|at| Some((at, self.enter(at, now)?))) else {
            return self.reply(me, Host::Client, request.then, Err(Error::new(ErrorCode::NotLeader, "")));
        };
        let arrival = open.core.arrive(&request.worker, now);
        let (acks, taken) =
            (request.acks.clone(), open.core.acknowledge(&request.worker, &request.acks, now));
        if taken.is_ok() {
            open.locks.on_acknowledged(&request.worker, &acks, open.core.rules(), now);
            self.queues.jobs.on_taken(id, &acks, began);
        }
        let visit = Visit { request, arrival, began, is_confirmed: false };
        match taken {
            Ok(serial) => self.when_stored(at, serial, now, move |world, now| {
                let answered = world.serial();
                world.queues.jobs.on_answered(id, &acks, began, answered);
                world.serve(at, visit, now);
            }),
            Err(_) => self.serve(at, visit, now),
        }
        self.keep(at, now);
    }

    pub fn dismiss(&mut self, me: Incarnation, id: PartitionId, worker: &str, now: Now) {
        let Some(at) = self.process(me).unwrap().slots.get(&id).map(|slot| slot.at) else { return };
        if let Some(open) = self.enter(at, now) {
            open.core.dismiss(worker, now);
            open.locks.on_dismissed(worker);
            self.keep(at, now);
        }
    }

    pub fn requeue(&mut self, me: Incarnation, id: PartitionId, offsets: Vec<u64>, now: Now) {
        let (taken, Some(at)) = (self.serial(), self.open_slot(me, id)) else { return };
        let Some(open) = self.enter(at, now) else { return };
        let Ok(serial) = open.core.requeue(&offsets) else { return };
        open.locks.on_requeued(&offsets);
        self.queues.jobs.on_requeue_taken(id, &offsets, taken);
        self.trace(format_args!("broker {} requeues {offsets:?} of {id}", me.id));
        self.when_stored(at, serial, now, move |world, _| world.queues.jobs.on_requeued(id, &offsets, taken));
        self.keep(at, now);
    }

    /// Runs at each tick of a process.
    pub fn keep_slots(&mut self, me: Incarnation, now: Now) {
        let all = Vec::from_iter(self.process(me).unwrap().slots.values().map(|slot| slot.at));
        all.into_iter().for_each(|at| self.keep(at, now));
    }

    /// The processes that still serve a share partition although the controller has moved on.
    pub fn deposed_slots(&self) -> Vec<(Incarnation, PartitionId)> {
        let is_deposed = |at: &At| {
            let current = self.quorum.image.partition(at.led.partition);
            current.is_some_and(|(_, state)| state.leader_epoch > at.led.epoch)
        };
        let processes = self.machines.values().filter_map(|machine| machine.process.as_ref());
        let all = processes.flat_map(|process| process.slots.values()).map(|slot| slot.at);
        all.filter(is_deposed).map(|at| (at.me, at.led.partition)).collect()
    }

    fn slot(&mut self, at: At) -> Option<&mut Slot> {
        self.process(at.me)?.slots.get_mut(&at.led.partition).filter(|slot| slot.at == at)
    }

    fn close(&mut self, at: At) {
        if self.slot(at).is_some() {
            self.process(at.me).unwrap().slots.remove(&at.led.partition);
        }
    }

    fn open_slot(&mut self, me: Incarnation, id: PartitionId) -> Option<At> {
        let image = self.image_of(me)?;
        let (_, partition) = image.partition(id).filter(|(_, partition)| partition.leader == Some(me.id))?;
        let led = Leadership { partition: id, epoch: partition.leader_epoch };
        let (at, asked) = (At { me, led, number: self.serial() }, self.time);
        let slots = &mut self.process(me)?.slots;
        if let Some(slot) = slots.get(&id).filter(|slot| slot.at.led == led) {
            return Some(slot.at);
        }
        slots.insert(id, Slot { at, open: None, asked });
        self.ask_to_open(at);
        Some(at)
    }

    /// Brings the core up to date, or closes the slot if the leadership is over.
    fn enter(&mut self, at: At, now: Now) -> Option<&mut Open> {
        let (id, rules) = (at.led.partition, self.queues.rules);
        let Ok(log) = LogView::of(self.core(at.me, id), at.led) else {
            self.close(at);
            return None;
        };
        self.queues.jobs.on_log_start(id, log.start);
        let open = self.slot(at)?.open.as_mut()?;
        open.core.advance(log, rules, now);
        Some(open)
    }

    fn ask_to_open(&mut self, at: At) {
        let Leadership { partition, epoch } = at.led;
        let then: Then<(StoredQueue, u64)> = Rc::new(move |world, answer| {
            world.in_process(at.me, move |world, now| match answer {
                Ok((stored, since)) => _ = world.on_opened(at, &stored, since, now),
                Err(_) => {
                    world.process(at.me).unwrap().slots.retain(|_, it| it.at != at || it.open.is_some())
                }
            })
        });
        let call = move |core: &mut Coordinator, ticket, _: &Image, _| {
            core.open_queue(QUEUE, partition, epoch, ticket)
        };
        self.ask_groups(at.me.host(), call, |_, _| {}, then);
    }

    fn on_opened(&mut self, at: At, stored: &StoredQueue, since: u64, now: Now) -> Option<()> {
        let (id, rules) = (at.led.partition, self.queues.rules);
        self.queues.jobs.on_stored(id, &stored.runs);
        self.slot(at).filter(|slot| slot.open.is_none())?;
        let log = LogView::of(self.core(at.me, id), at.led).ok()?;
        let until = if stored.head?.end.is_some() {
            LogView::unchanged_until(self.core(at.me, id), at.led, stored).ok()?
        } else {
            self.queues.jobs.skip_until(id, log.start);
            log.start
        };
        self.trace(format_args!("broker {} opens the queue in {id} up to {until}: {stored:?}", at.me.id));
        self.slot(at)?.open = Some(Open {
            core: SharePartition::open(stored, until, log, rules, now),
            since,
            storing: None,
            waiters: Vec::new(),
            is_writing_letters: false,
            locks: Locks::default(),
        });
        self.keep(at, now);
        Some(())
    }

    /// What the slot's task does when it wakes.
    fn keep(&mut self, at: At, now: Now) {
        self.enter(at, now);
        let (time, most) = (self.time, self.rng.u64(1..6));
        let Some(slot) = self.slot(at) else { return };
        let is_overdue = time - slot.asked >= RETRY_AFTER;
        let Some(open) = &mut slot.open else {
            if is_overdue {
                slot.asked = time;
                self.ask_to_open(at);
            }
            return;
        };
        if open.core.is_idle() {
            return self.close(at);
        }
        let new = open.core.poll_change().inspect(|change| open.storing = Some(change.clone()));
        let change = new.or_else(|| open.storing.as_ref().filter(|_| is_overdue).cloned());
        let doomed = if open.is_writing_letters { Vec::new() } else { open.core.doomed(most) };
        open.is_writing_letters |= !doomed.is_empty();
        if let Some(change) = change {
            slot.asked = time;
            self.store(at, change);
        }
        if doomed.is_empty() {
            return;
        }
        self.queues.jobs.check_doomed(at.led.partition, &doomed);
        // The write may fail, and so may the answer to one that has not.
        let [before, after] = [(); 2].map(|()| self.span(0..30) + self.delay(ms(1000)));
        let [is_written, is_heard] = [(); 2].map(|()| !(self.storm && self.chance(0.1)));
        self.later_in(at.me, before, move |world, _| {
            if is_written {
                let serial = world.serial();
                world.queues.jobs.on_letters(at.led.partition, &doomed, serial);
            }
            world.later_in(at.me, after, move |world, now| {
                let Some(open) = world.enter(at, now) else { return };
                open.is_writing_letters = false;
                open.core.on_letters_written(if is_written && is_heard { &doomed } else { &[] });
                world.keep(at, now);
            });
        });
    }

    fn store(&mut self, at: At, change: QueueChange) {
        let (id, change) = (at.led.partition, Rc::new(change));
        let sent = change.clone();
        let then: Then<((), u64)> = Rc::new(move |world, answer| {
            let change = change.clone();
            world.in_process(at.me, move |world, now| {
                world.on_store_answered(at, &change, answer.map(drop), now)
            })
        });
        let call =
            move |core: &mut Coordinator, ticket, _: &Image, _| core.store_queue(QUEUE, id, &sent, ticket);
        self.ask_groups(at.me.host(), call, |_, _| {}, then);
    }

    fn on_store_answered(&mut self, at: At, change: &QueueChange, answer: Result<(), Error>, now: Now) {
        let is_awaited = |open: &&mut Open| open.storing.as_ref().is_some_and(|it| it.head == change.head);
        let Some(open) = self.enter(at, now).filter(is_awaited) else { return };
        match answer {
            Ok(()) => {
                open.storing = None;
                open.core.on_stored();
                let waiters = std::mem::take(&mut open.waiters);
                self.trace(format_args!(
                    "broker {} has stored in {}: {change:?}",
                    at.me.id, at.led.partition
                ));
                self.queues.jobs.on_stored(at.led.partition, &change.runs);
                waiters.into_iter().for_each(|waiter| waiter(self, now));
                self.keep(at, now);
            }
            Err(error) if error.code == ErrorCode::QueueFenced => self.close(at),
            Err(_) => {}
        }
    }

    fn when_stored(&mut self, at: At, serial: u64, now: Now, then: impl FnOnce(&mut World, Now) + 'static) {
        let Some(open) = self.enter(at, now) else { return };
        if open.core.is_stored(serial) {
            return then(self, now);
        }
        let again: Waiter = Box::new(then);
        open.waiters.push(Box::new(move |world, now| world.when_stored(at, serial, now, again)));
    }

    fn serve(&mut self, at: At, visit: Visit, now: Now) {
        let id = at.led.partition;
        let Some(open) = self.enter(at, now) else { return };
        match open.core.offer(&visit.arrival, visit.is_confirmed) {
            Offer::Pending => open.waiters.push(Box::new(move |world, now| world.serve(at, visit, now))),
            Offer::Nothing => self.reply(at.me, Host::Client, visit.request.then, Ok(Vec::new())),
            Offer::Unconfirmed => {
                if let Ok(probe) = self.core(at.me, id).probe(id) {
                    self.confirm(at, visit, probe, PROOF_CHECKS, now);
                }
            }
            Offer::Records => {
                let from = open.core.next_offset(0).unwrap();
                self.queues.jobs.check_offered(id, from, visit.began);
                if visit.request.appetite.max_records > 0 {
                    self.deliver_from(at, visit, from);
                }
            }
        }
    }

    fn confirm(&mut self, at: At, visit: Visit, probe: Probe, checks: u32, now: Now) {
        match self.core(at.me, at.led.partition).proof(probe) {
            Ok(Proof::Given) => self.serve(at, Visit { is_confirmed: true, ..visit }, now),
            Ok(Proof::Awaited) if checks > 0 => self
                .later_in(at.me, ms(10), move |world, now| world.confirm(at, visit, probe, checks - 1, now)),
            _ => {}
        }
    }

    fn deliver_from(&mut self, at: At, visit: Visit, from: u64) {
        let (id, isolation) = (at.led.partition, self.queues.rules.isolation);
        let Ok(fetched) = self.core(at.me, id).fetch(id, Offset(from), Some(2000), isolation) else { return };
        let asked = from..isolation.choose(fetched.high_watermark, fetched.last_stable).0;
        let Visit { request: Request { worker, born, mut appetite, then, .. }, began, .. } = visit;
        self.read_fetched(at.me, (id, Offset(from)), fetched, move |world, read, now| {
            let Some((batches, mut aborted)) = read else { return };
            let Some(open) = world.enter(at, now) else { return };
            if isolation == Isolation::Uncommitted {
                aborted = Default::default();
            }
            let window = Window::of(asked, &batches, &aborted).unwrap();
            let acquired = open.core.acquire(&worker, &window, &mut appetite, now).acquired;
            open.locks.on_acquired(&worker, &acquired, open.core.rules(), now);
            let since = open.since;
            world.trace(format_args!("broker {} gives worker {worker} of {id}: {acquired:?}", at.me.id));
            world.queues.jobs.check_given(id, &acquired, began, born, since);
            world.check_records(&acquired, &Window::batches_for(&acquired, batches));
            world.reply(at.me, Host::Client, then, Ok(acquired));
            world.keep(at, now);
        });
    }
}
