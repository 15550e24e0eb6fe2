//! A broker's machine, and what the shell of its process does: disk threads, timers and the control plane.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use raftline_broker::condition::{AgreedClock, DiskPace};
use raftline_broker::replica::{Effect, Leadership, Replicas, Ticket, Timings};
use raftline_controller::decide::{
    Caller, Command, Event, LogEnd, Proposal, ProposalKind, Registration, Reply,
};
use raftline_metadata::{Delta, Image, Topic};
use raftline_proto::batch::Batch;
use raftline_proto::{
    BrokerEpoch, BrokerId, DirectoryId, Error, LeaderEpoch, MetadataOffset, Now, Offset, PartitionId, RunId,
};
use raftline_storage::{Lane, Logs, Read, ReadError, SimFs};

use crate::coordinator::Term;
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
    clean_epoch: Option<BrokerEpoch>,
    last_epoch: Option<BrokerEpoch>,
    is_rebuilt: bool,
}

pub struct Process {
    pub run: Run,
    pub replicas: Replicas,
    /// The registration, and the number of entries that must be applied before the core sees any.
    pub registration: Option<(Caller, usize)>,
    /// The number of entries applied.
    pub applied: usize,
    pub paused_until: Duration,
    pub stopping: bool,
    /// What follows from the answer under each ticket.
    pub expected: BTreeMap<Ticket, Expected>,
    pub term: Option<Term>,
    pub transactions: Option<crate::transactions::Term>,
    pub clock: AgreedClock,
    pub pace: DiskPace,
    started: Duration,
    busy_lanes: BTreeSet<usize>,
}

/// One process. What is addressed to it is dropped once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Run {
    pub id: BrokerId,
    serial: u64,
}

impl Run {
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

    pub fn process(&mut self, run: Run) -> Option<&mut Process> {
        self.machine(run.id).process.as_mut().filter(|process| process.run == run)
    }

    pub fn current_run(&self, id: BrokerId) -> Option<Run> {
        Some(self.machines[&id].process.as_ref()?.run)
    }

    /// The metadata as far as the process has applied it.
    pub fn image_of(&mut self, run: Run) -> Option<Rc<Image>> {
        let last = self.process(run)?.applied.checked_sub(1)?;
        Some(self.quorum.log[last].0.clone())
    }

    /// By the machine's clocks, right or wrong.
    pub fn own_time(&mut self, run: Run) -> Now {
        let started = self.process(run).map_or(Duration::ZERO, |process| process.started);
        Now::new(self.time - started, self.now().unix_ms + self.machine(run.id).clock_error_ms)
    }

    /// Takes a step in a process as soon as it is not paused, and carries out what its core asks for.
    pub fn in_process(&mut self, run: Run, step: impl FnOnce(&mut World, Now) + 'static) {
        let (time, own) = (self.time, self.own_time(run));
        let Some(process) = self.process(run) else { return };
        if let Some(pause) = process.paused_until.checked_sub(time).filter(|pause| !pause.is_zero()) {
            let jitter = self.delay(ms(2));
            return self.after(pause + jitter, move |world| world.in_process(run, step));
        }
        let now = process.clock.now(own);
        step(self, now);
        self.coordinate(run, now);
        self.coordinate_transactions(run, now);
        self.dispatch(run);
    }

    pub fn later_in(&mut self, run: Run, delay: Duration, step: impl FnOnce(&mut World, Now) + 'static) {
        self.after(delay, move |world| world.in_process(run, step));
    }

    pub fn expect(
        &mut self,
        run: Run,
        then: impl FnOnce(&mut World, Result<Offset, Error>) + 'static,
    ) -> Ticket {
        let ticket = Ticket(self.serial());
        self.process(run).unwrap().expected.insert(ticket, Box::new(then));
        ticket
    }

    /// The core of a process, within one of its steps.
    pub fn core(&mut self, run: Run) -> &mut Replicas {
        &mut self.process(run).unwrap().replicas
    }

    pub fn start_broker(&mut self, id: BrokerId) {
        if self.current_run(id).is_some() {
            return;
        }
        let (run, started) = (Run { id, serial: self.serial() }, self.time);
        let own = Now::new(Duration::ZERO, self.now().unix_ms + self.machine(id).clock_error_ms);
        let clock = AgreedClock::new(own, None);
        let now = clock.now(own);
        let timings = Timings { replica_lag: self.plan.replica_lag, retention_check: ms(300) };
        let (disk, options) = (self.machines[&id].disk.shared(), self.plan.storage.clone());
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
        self.trace(format_args!("broker {id} starts"));
        let machine = self.machine(id);
        machine.notes.clean_epoch = machine.notes.clean_epoch.filter(|_| logs.stopped_cleanly());
        machine.process = Some(Process {
            run,
            replicas: Replicas::new(id, logs, timings, now),
            registration: None,
            applied: 0,
            paused_until: Duration::ZERO,
            stopping: false,
            expected: BTreeMap::new(),
            transactions: None,
            term: None,
            clock,
            pace: DiskPace::default(),
            started,
            busy_lanes: BTreeSet::new(),
        });
        self.in_process(run, move |world, now| world.tick(run, now));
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
            self.close_streams_of(process.run);
            if let Some((caller, _)) = process.registration.filter(|_| !cut_power) {
                self.send(Host::Broker(id), Host::Controller, move |world| {
                    world.tell_controller(id, caller.epoch, Event::Disconnected)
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

    fn tick(&mut self, run: Run, now: Now) {
        self.core(run).tick(now);
        match self.process(run).unwrap().registration {
            Some((caller, _)) => {
                self.report_symptoms(run, caller.epoch);
                self.heartbeat(run);
            }
            None => self.register(run),
        }
        self.offer_metadata(run.id);
        self.ping_streams(run);
        self.later_in(run, Replicas::TICK, move |world, now| world.tick(run, now));
    }

    fn register(&mut self, run: Run) {
        let machine = self.machine(run.id);
        let Some(process) = &machine.process else { return };
        let registration = Registration {
            release: raftline_metadata::Release::own(),
            cluster: None,
            broker: run.id,
            directory: machine.directory,
            run: RunId::from_u128(run.serial.into()),
            address: format!("broker:{}", run.id),
            listeners: BTreeMap::new(),
            rack: None,
            last_epoch: machine.notes.last_epoch,
            is_rebuilt: machine.notes.is_rebuilt,
            clean_stop: machine.notes.clean_epoch,
            logs: process.replicas.logs().ids().collect(),
        };
        self.ask_controller(run.host(), Command::Register(registration), move |world, reply| {
            let Ok(Reply::Registered(caller)) = reply else { return };
            let has_it = |(image, _): &(Rc<Image>, _)| {
                image.broker(run.id).is_some_and(|broker| broker.epoch == caller.epoch)
            };
            let log = &world.quorum.log;
            let entries = log.iter().position(has_it).map_or(log.len(), |position| position + 1);
            if let Some(process) = world.process(run) {
                let last_epoch = Some(process.registration.get_or_insert((caller, entries)).0.epoch);
                let notes = &mut world.machine(run.id).notes;
                *notes = Notes { last_epoch, is_rebuilt: false, ..*notes };
                world.offer_metadata(run.id);
            }
        });
    }

    fn heartbeat(&mut self, run: Run) {
        let Some(&mut Process { registration: Some((caller, _)), applied, stopping, .. }) = self.process(run)
        else {
            return;
        };
        let event = Event::Heartbeat { applied: MetadataOffset(applied as u64), stopping };
        self.send(run.host(), Host::Controller, move |world| {
            world.tell_controller(run.id, caller.epoch, event)
        });
    }

    /// Answers the broker's long poll, if there is anything new for it.
    pub fn offer_metadata(&mut self, id: BrokerId) {
        let entries = self.quorum.log.len();
        let Some(Process { run, registration: Some((_, needed)), applied, .. }) = self.machines[&id].process
        else {
            return;
        };
        if self.has_controller() && entries > applied && entries >= needed {
            self.send(Host::Controller, run.host(), move |world| {
                world.in_process(run, move |world, now| world.apply_metadata(run, entries, now))
            });
        }
    }

    fn apply_metadata(&mut self, run: Run, entries: usize, now: Now) {
        let Some(&mut Process { registration: Some((caller, _)), applied, .. }) =
            self.process(run).filter(|process| process.applied < entries)
        else {
            return;
        };
        let image = self.quorum.log[entries - 1].0.clone();
        if image.broker(run.id).is_none_or(|broker| broker.epoch != caller.epoch) {
            self.trace(format_args!(
                "broker {} stops: a late registration of an earlier run has replaced it",
                run.id
            ));
            return self.end_process(run.id, false);
        }
        let mut delta = Delta::default();
        for (_, touched) in &self.quorum.log[applied..entries] {
            delta.brokers.extend(&touched.brokers);
            delta.partitions.extend(&touched.partitions);
        }
        let as_snapshot = applied == 0 || self.chance(0.1);
        self.process(run).unwrap().applied = entries;
        self.core(run).on_metadata(Image::clone(&image), Some(&delta).filter(|_| !as_snapshot), now);
        for (partition, state) in image.topics().flat_map(Topic::partitions_with_ids) {
            let epoch = state.leader_epoch;
            if self.core(run).bounds(Leadership { partition, epoch }).is_ok() {
                self.ledger.on_led(partition, epoch, run);
            }
        }
        self.heartbeat(run);
    }

    pub fn probe(&mut self, id: BrokerId, epoch: BrokerEpoch) {
        self.send(Host::Controller, Host::Broker(id), move |world| {
            if world.current_run(id).is_none() {
                world.send(Host::Broker(id), Host::Controller, move |world| {
                    world.tell_controller(id, epoch, Event::Refused)
                });
            }
        });
    }

    pub fn ask_log_ends(&mut self, id: BrokerId, partitions: Vec<(PartitionId, LeaderEpoch)>) {
        let entries = self.quorum.log.len();
        self.send(Host::Controller, Host::Broker(id), move |world| {
            let Some(Process { registration: Some((caller, _)), applied, ref replicas, .. }) =
                world.machines[&id].process
            else {
                return;
            };
            let ends = partitions.into_iter().map(|(partition, epoch)| {
                let log = replicas.logs().get(partition);
                (
                    partition,
                    epoch,
                    LogEnd {
                        last_epoch: log.last_epoch(),
                        end: log.end(),
                        high_watermark: log.high_watermark(),
                        damaged: log.damage().is_some(),
                    },
                )
            });
            let event = Event::LogEnds(ends.collect());
            if applied >= entries {
                world.send(Host::Broker(id), Host::Controller, move |world| {
                    world.tell_controller(id, caller.epoch, event)
                });
            }
        });
    }

    pub fn allow_stop(&mut self, id: BrokerId, epoch: BrokerEpoch) {
        let Some(Process { run, registration: Some((caller, _)), .. }) = self.machines[&id].process else {
            return;
        };
        if caller.epoch == epoch {
            self.send(Host::Controller, run.host(), move |world| world.stop_cleanly(run));
        }
    }

    /// Waits for the running disk jobs, and closes the logs.
    pub fn stop_cleanly(&mut self, run: Run) {
        self.in_process(run, move |world, now| {
            let process = world.process(run).unwrap();
            if !process.busy_lanes.is_empty() {
                return world.after(ms(1), move |world| world.stop_cleanly(run));
            }
            process.replicas.stop();
            let (closed, epoch) = (
                process.replicas.logs_mut().close(now),
                process.registration.map(|(caller, _)| caller.epoch),
            );
            if let Err(error) = closed {
                return world.on_disk_failure(run.id, &error);
            }
            world.trace(format_args!("broker {} has stopped cleanly", run.id));
            let machine = world.machine(run.id);
            machine.notes.clean_epoch = epoch.or(machine.notes.clean_epoch);
            // After a clean stop even a topic that does not sync must survive this.
            world.end_process(run.id, true);
        });
    }

    /// Passes on the batches, now or when the disk has answered, or `None` if it could not.
    pub fn read(
        &mut self,
        run: Run,
        partition: PartitionId,
        read: Read,
        then: impl FnOnce(&mut World, Option<Vec<Batch>>, Now) + 'static,
    ) {
        let delay = if matches!(read, Read::Disk(_)) { self.delay(self.plan.disk_delay) } else { ms(0) };
        self.later_in(run, delay, move |world, now| {
            let result = match read {
                Read::Ready(batches) => Ok(batches),
                Read::Disk(read) => read.run(),
            };
            if let Err(ReadError::Damaged(what)) = &result {
                assert!(world.has_rotted(run.id), "{partition} on broker {} is damaged: {what}", run.id);
                world.core(run).on_damage(partition, what.clone(), now);
            }
            then(world, result.ok(), now);
        });
    }

    fn dispatch(&mut self, run: Run) {
        let Some(process) = self.process(run) else { return };
        for effect in process.replicas.take_effects().collect::<Vec<_>>() {
            match effect {
                Effect::Produced(ticket, result) => {
                    self.process(run).unwrap().expected.remove(&ticket).expect("a batch is answered once")(
                        self, result,
                    );
                }
                Effect::Readable(_) => {}
                Effect::FeedReady(follower) => self.wake_feed(run, follower),
                Effect::SourceReady(leader) => self.wake_source(run, leader),
                Effect::Connect(leader) => self.connect(run, leader),
                Effect::Disconnect(leader) => self.disconnect(run, leader),
                Effect::ProposalsReady => self.send_proposals(run),
            }
        }
        (0..Lane::ALL.len()).for_each(|lane| self.start_job(run, lane));
    }

    fn send_proposals(&mut self, run: Run) {
        let process = self.process(run).unwrap();
        let proposals: Vec<Proposal> =
            process.replicas.poll_proposals().into_iter().map(|wire| wire.try_into().unwrap()).collect();
        let Some((caller, _)) = process.registration.filter(|_| !proposals.is_empty()) else { return };
        let newcomer = proposals.iter().find_map(|proposal| match &proposal.kind {
            ProposalKind::Isr(members) => members.iter().find(|(_, epoch)| epoch.is_some()),
            _ => None,
        });
        let delay = newcomer.map_or(Duration::ZERO, |&(follower, _)| self.ambush(run.id, follower));
        self.after(delay, move |world| {
            world.ask_controller(run.host(), Command::AlterPartitions { caller, proposals }, |_, _| {})
        });
    }

    /// A job is taken, run and finished at three different times, with anything in between.
    fn start_job(&mut self, run: Run, lane: usize) {
        let process = self.process(run).unwrap();
        if process.busy_lanes.contains(&lane) {
            return;
        }
        let Some(job) = process.replicas.logs_mut().take_job(Lane::ALL[lane]) else { return };
        process.busy_lanes.insert(lane);
        let (uptime, time, machine) = (self.own_time(run).uptime, self.time, self.machine(run.id));
        let lag = machine.hung_until.saturating_sub(time)
            + if time < machine.slow.0 { machine.slow.1 } else { ms(0) };
        self.process(run).unwrap().pace.on_start(Lane::ALL[lane], uptime);
        let [before, after] = [(); 2].map(|()| self.delay(self.plan.disk_delay));
        self.later_in(run, lag + before, move |world, _| match job.run() {
            Err(error) => world.on_disk_failure(run.id, &error),
            Ok(done) => world.later_in(run, after, move |world, now| {
                let process = world.process(run).unwrap();
                process.busy_lanes.remove(&lane);
                process.pace.on_finish(Lane::ALL[lane], now.uptime);
                world.core(run).on_disk_done(done, now);
            }),
        });
    }
}
