//! A broker's machine, and what the shell of its process does: starts, stops, timers and disk threads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::{group, transaction};
use raftline_decide::{Caller, Event};
use raftline_metadata::Image;
use raftline_proto::{BrokerEpoch, BrokerId, DirectoryId, Error, Now, Offset, PartitionId, ProducerId};
use raftline_replication::condition::{AgreedClock, DeletedLogs, DiskPace};
use raftline_replication::{Effect, Replicas, Ticket, Timings, Unlocked, WantedStreams};
use raftline_storage::{Job, Lane, Logs, Options, SimFs, Store};

use crate::copiers::Cursors;
use crate::mirror::Coordinating;
use crate::runtime::Term;
use crate::shares::Slot;
use crate::uploads::Uploads;
use crate::world::{Host, World, ms};

type Expected = Box<dyn FnOnce(&mut World, Result<Offset, Error>)>;

pub struct Machine {
    pub disk: SimFs,
    pub directory: DirectoryId,
    pub process: Option<Process>,
    pub clock_error_ms: i64,
    /// The power is cut when the disk next fails.
    pub power_is_failing: bool,
    /// Its disk does nothing until then.
    pub hung_until: Duration,
    /// Until when each of its disk jobs takes how much longer.
    pub slow: (Duration, Duration),
    pub backup: Option<(SimFs, Notes)>,
    pub notes: Notes,
}

/// The small files beside the logs.
#[derive(Clone, Copy, Default)]
pub struct Notes {
    pub clean_epoch: Option<BrokerEpoch>,
    pub last_epoch: Option<BrokerEpoch>,
    pub is_rebuilt: bool,
}

pub struct Process {
    pub incarnation: Incarnation,
    pub shards: Vec<Replicas>,
    pub store: Arc<Store>,
    pub wanted_streams: WantedStreams,
    /// The registration, and the number of entries that must be applied before the core sees any.
    pub registration: Option<(Caller, usize)>,
    /// The number of entries applied.
    pub applied: usize,
    /// The shards have a later image, and are taking on its roles.
    pub is_applying: bool,
    pub paused_until: Duration,
    pub stopping: bool,
    /// What follows from the answer under each ticket.
    pub expected: BTreeMap<Ticket, Expected>,
    pub groups: Option<Term<group::Coordinator>>,
    pub transactions: Option<Term<transaction::Coordinator>>,
    pub slots: BTreeMap<PartitionId, Slot>,
    pub cursors: Cursors,
    pub mirror: Coordinating,
    pub uploads: Option<Uploads>,
    pub clock: AgreedClock,
    pub pace: DiskPace,
    pub deleted_logs: DeletedLogs,
    /// The producers whose next batch it has refused for now.
    pub refused: BTreeSet<(PartitionId, ProducerId)>,
    /// `None` while the journal is being written.
    pub journal_idle_since: Option<Duration>,
    started: Duration,
    running_jobs: usize,
}

impl Process {
    pub fn shard(&self, id: PartitionId) -> &Replicas {
        &self.shards[id.shard(self.shards.len())]
    }

    pub fn shard_mut(&mut self, id: PartitionId) -> &mut Replicas {
        let shard = id.shard(self.shards.len());
        &mut self.shards[shard]
    }

    /// In order.
    pub fn log_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        BTreeSet::from_iter(self.shards.iter().flat_map(|shard| shard.logs().ids())).into_iter()
    }
}

/// One process. What is addressed to it is dropped once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incarnation {
    pub id: BrokerId,
    pub serial: u64,
}

impl Incarnation {
    pub fn host(self) -> Host {
        Host::Broker(self.id)
    }
}

impl Machine {
    pub fn blank(seed: u64) -> Machine {
        let directory = DirectoryId::from_u128(seed.into());
        Machine {
            disk: SimFs::new(seed),
            directory,
            process: None,
            clock_error_ms: 0,
            power_is_failing: false,
            hung_until: Duration::ZERO,
            slow: Default::default(),
            backup: None,
            notes: Notes::default(),
        }
    }
}

impl World {
    pub fn machine(&mut self, id: BrokerId) -> &mut Machine {
        self.machines.get_mut(&id).unwrap()
    }

    pub fn process(&mut self, incarnation: Incarnation) -> Option<&mut Process> {
        self.machine(incarnation.id).process.as_mut().filter(|process| process.incarnation == incarnation)
    }

    pub fn current_run(&self, id: BrokerId) -> Option<Incarnation> {
        Some(self.machines[&id].process.as_ref()?.incarnation)
    }

    /// The metadata as far as the process has applied it.
    pub fn image_of(&mut self, incarnation: Incarnation) -> Option<Rc<Image>> {
        let last = self.process(incarnation)?.applied.checked_sub(1)?;
        Some(self.quorum.log[last].0.clone())
    }

    /// By the machine's clocks, right or wrong.
    pub fn own_time(&mut self, incarnation: Incarnation) -> Now {
        let started = self.process(incarnation).map_or(Duration::ZERO, |process| process.started);
        Now::new(self.time - started, self.now().unix_ms + self.machine(incarnation.id).clock_error_ms)
    }

    /// Takes a step in a process as soon as it is not paused, and carries out what its core asks for.
    pub fn in_process(&mut self, incarnation: Incarnation, step: impl FnOnce(&mut World, Now) + 'static) {
        let (time, own) = (self.time, self.own_time(incarnation));
        let Some(process) = self.process(incarnation) else { return };
        if let Some(pause) = process.paused_until.checked_sub(time).filter(|pause| !pause.is_zero()) {
            let jitter = self.delay(ms(2));
            return self.after(pause + jitter, move |world| world.in_process(incarnation, step));
        }
        let now = process.clock.now(own);
        step(self, now);
        self.coordinate::<group::Coordinator>(incarnation, now);
        self.coordinate::<transaction::Coordinator>(incarnation, now);
        self.dispatch(incarnation);
    }

    pub fn later_in(
        &mut self,
        incarnation: Incarnation,
        delay: Duration,
        step: impl FnOnce(&mut World, Now) + 'static,
    ) {
        self.after(delay, move |world| world.in_process(incarnation, step));
    }

    pub fn expect(
        &mut self,
        incarnation: Incarnation,
        then: impl FnOnce(&mut World, Result<Offset, Error>) + 'static,
    ) -> Ticket {
        let ticket = Ticket(self.serial());
        self.process(incarnation).unwrap().expected.insert(ticket, Box::new(then));
        ticket
    }

    /// The shard of a process that has a partition, within one of its steps.
    pub fn core(&mut self, incarnation: Incarnation, id: PartitionId) -> &mut Replicas {
        self.process(incarnation).unwrap().shard_mut(id)
    }

    pub fn shards(&mut self, incarnation: Incarnation, now: Now) -> Unlocked<'_> {
        Unlocked(&mut self.process(incarnation).unwrap().shards, now)
    }

    /// Has a shard do what it has queued, with anything between its steps.
    pub fn work(&mut self, incarnation: Incarnation, shard: usize, now: Now) {
        while self.process(incarnation).unwrap().shards[shard].work(now) {
            if self.chance(0.1) {
                let delay = self.delay(ms(5));
                return self
                    .later_in(incarnation, delay, move |world, now| world.work(incarnation, shard, now));
            }
        }
    }

    pub fn start_broker(&mut self, id: BrokerId) {
        let disk_reserve = self.plan.storage.disk_reserve;
        if self.current_run(id).is_some() {
            return;
        }
        let (incarnation, started) = (Incarnation { id, serial: self.serial() }, self.time);
        let own = Now::new(Duration::ZERO, self.now().unix_ms + self.machine(id).clock_error_ms);
        let clock = AgreedClock::new(own, None);
        let now = clock.now(own);
        let timings = Timings { replica_lag: self.plan.replica_lag, retention_check: ms(300) };
        // Brokers differ in their shards, and so do two runs of one.
        let shards = [1, 2, 2, 4, 7][self.rng.usize(..5)];
        let (disk, options) =
            (self.machines[&id].disk.shared(), Options { shards, ..self.plan.storage.clone() });
        let opened = match Logs::open(disk.clone(), Path::new("/"), options.clone(), now) {
            Err(error @ raftline_storage::Error::Damaged { .. }) if self.has_hidden_losses => {
                self.trace(format_args!("broker {id} rebuilds: {error}"));
                self.machine(id).notes.is_rebuilt = true;
                Logs::rebuild(disk, Path::new("/"), options, now)
            }
            opened => opened,
        };
        let logs = match opened {
            Ok(logs) => logs,
            Err(error) => return self.on_disk_failure(id, &error),
        };
        self.trace(format_args!("broker {id} starts with {shards} shards"));
        let machine = self.machine(id);
        machine.notes.clean_epoch = machine.notes.clean_epoch.filter(|_| logs.store.stopped_cleanly());
        machine.process = Some(Process {
            incarnation,
            shards: Replicas::for_shards(id, logs.shards, timings, now),
            store: logs.store,
            wanted_streams: WantedStreams::new(shards),
            registration: None,
            applied: 0,
            is_applying: false,
            paused_until: Duration::ZERO,
            stopping: false,
            expected: BTreeMap::new(),
            transactions: None,
            groups: None,
            slots: BTreeMap::new(),
            cursors: Cursors::new(),
            mirror: Coordinating::default(),
            uploads: None,
            clock,
            pace: DiskPace::default(),
            deleted_logs: DeletedLogs::new(disk_reserve),
            refused: BTreeSet::new(),
            journal_idle_since: Some(started),
            started,
            running_jobs: 0,
        });
        if self.plan.has_store {
            self.start_uploads(incarnation);
        }
        self.in_process(incarnation, move |world, now| world.tick(incarnation, now));
    }

    /// Ends the process, and has it started again later.
    pub fn end_process(&mut self, id: BrokerId, cut_power: bool) {
        let machine = self.machine(id);
        let process = machine.process.take();
        if std::mem::take(&mut machine.power_is_failing) || cut_power {
            machine.disk.cut_power();
        } else {
            machine.disk.crash_process();
        }
        if let Some(process) = process {
            self.close_streams_of(process.incarnation);
            if let Some((caller, _)) = process.registration.filter(|_| !cut_power) {
                self.send(Host::Broker(id), Host::Controller, move |world| {
                    world.tell_controller(id, caller.epoch, Event::Disconnected);
                });
            }
        }
        let longest = if self.rng.bool() { 50 } else { 3000 };
        let downtime = self.span(1..longest);
        self.after(downtime, move |world| world.start_broker(id));
    }

    fn on_disk_failure(&mut self, id: BrokerId, error: &raftline_storage::Error) {
        self.trace(format_args!("broker {id} stops: {error}"));
        assert!(matches!(error, raftline_storage::Error::Io { .. }), "broker {id} cannot run: {error}");
        self.end_process(id, false);
    }

    fn tick(&mut self, incarnation: Incarnation, now: Now) {
        let process = self.process(incarnation).unwrap();
        process.store.tick(now);
        process.shards.iter_mut().for_each(|shard| shard.tick(now));
        (0..process.shards.len()).for_each(|shard| self.work(incarnation, shard, now));
        match self.process(incarnation).unwrap().registration {
            Some((caller, _)) => {
                self.report_symptoms(incarnation, caller.epoch);
                self.report_evictions(incarnation, caller.epoch, now);
                self.heartbeat(incarnation);
            }
            None => self.register(incarnation),
        }
        self.offer_metadata(incarnation.id);
        self.ping_streams(incarnation, now);
        self.keep_slots(incarnation, now);
        self.later_in(incarnation, Replicas::TICK, move |world, now| world.tick(incarnation, now));
    }

    /// Waits for the running disk jobs, and closes the logs.
    pub fn stop_cleanly(&mut self, incarnation: Incarnation) {
        self.in_process(incarnation, move |world, now| {
            let process = world.process(incarnation).unwrap();
            if process.running_jobs > 0 {
                return world.after(ms(1), move |world| world.stop_cleanly(incarnation));
            }
            process.shards.iter_mut().for_each(Replicas::stop);
            let (closed, epoch) = (
                process
                    .store
                    .close(&mut Vec::from_iter(process.shards.iter_mut().map(Replicas::logs_mut)), now),
                process.registration.map(|(caller, _)| caller.epoch),
            );
            if let Err(error) = closed {
                return world.on_disk_failure(incarnation.id, &error);
            }
            world.trace(format_args!("broker {} has stopped cleanly", incarnation.id));
            let machine = world.machine(incarnation.id);
            machine.notes.clean_epoch = epoch.or(machine.notes.clean_epoch);
            // After a clean stop even a topic that does not sync must survive this.
            world.end_process(incarnation.id, true);
        });
    }

    pub fn dispatch(&mut self, incarnation: Incarnation) {
        let Some(process) = self.process(incarnation) else { return };
        let store = process.store.clone();
        for shard in 0..process.shards.len() {
            let effects = Vec::from_iter(self.process(incarnation).unwrap().shards[shard].take_effects());
            effects.into_iter().for_each(|effect| self.carry_out(incarnation, shard, effect));
            let logs = self.process(incarnation).unwrap().shards[shard].logs_mut();
            let mut jobs = Vec::new();
            for lane in Lane::OF_SHARD {
                // As in the shell. Nearly always there is none, and a job is large to move.
                if logs.has_job(lane) {
                    jobs.extend(logs.take_job(lane).map(|job| (lane, job)));
                }
            }
            jobs.into_iter().for_each(|(lane, job)| self.start_job(incarnation, Some(shard), lane, job));
        }
        for lane in Lane::OF_STORE.into_iter().filter(|lane| store.has_job(*lane)) {
            store.take_job(lane).into_iter().for_each(|job| self.start_job(incarnation, None, lane, job));
        }
        for shard in store.take_woken() {
            let delay = self.delay(ms(5));
            self.later_in(incarnation, delay, move |world, now| {
                while world.process(incarnation).unwrap().shards[shard].catch_up(now) {}
            });
        }
    }

    fn carry_out(&mut self, incarnation: Incarnation, shard: usize, effect: Effect) {
        match effect {
            Effect::Produced(ticket, result) => {
                let expected = self.process(incarnation).unwrap().expected.remove(&ticket);
                expected.expect("a batch is answered once")(self, result);
            }
            Effect::Committed(..) | Effect::Changed(_) => {}
            Effect::LeaderStreamReady(stream) => self.wake_leader_end(incarnation, stream, shard),
            Effect::FollowerStreamReady(leader) => self.wake_follower_end(incarnation, leader, shard),
            Effect::Connect(leader) => self.want_stream(incarnation, shard, leader, true),
            Effect::Disconnect(leader) => self.want_stream(incarnation, shard, leader, false),
            Effect::ProposalsReady => self.send_proposals(incarnation),
        }
    }

    /// A job is taken, run and finished at three different times, with anything in between.
    fn start_job(&mut self, incarnation: Incarnation, shard: Option<usize>, lane: Lane, job: Job) {
        let (uptime, time, machine) =
            (self.own_time(incarnation).uptime, self.time, self.machine(incarnation.id));
        let lag = machine.hung_until.saturating_sub(time)
            + if time < machine.slow.0 { machine.slow.1 } else { ms(0) };
        let process = self.process(incarnation).unwrap();
        process.running_jobs += 1;
        process.journal_idle_since.take_if(|_| lane == Lane::Journal);
        let number = process.pace.on_start(lane, uptime);
        let [before, after] = [(); 2].map(|()| self.delay(self.plan.disk_delay));
        self.later_in(incarnation, lag + before, move |world, _| match job.run() {
            Err(error) => world.on_disk_failure(incarnation.id, &error),
            Ok(done) => world.later_in(incarnation, after, move |world, now| {
                let (time, process) = (world.time, world.process(incarnation).unwrap());
                process.running_jobs -= 1;
                if lane == Lane::Journal {
                    process.journal_idle_since = Some(time);
                }
                process.pace.on_finish(number, now.uptime);
                match shard {
                    Some(shard) => process.shards[shard].on_disk_done(done, now),
                    None => process.store.finish(done),
                }
            }),
        });
    }
}
