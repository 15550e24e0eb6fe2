//! What goes wrong during the storm.

use std::path::Path;
use std::time::Duration;

use raftline_metadata::Topic;
use raftline_proto::BrokerId;
use raftline_storage::Fs;
use raftline_storage::fs::Mode;

use crate::broker::Machine;
use crate::plan::Losses;
use crate::world::{Host, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    Restart,
    PowerCut,
    /// The power fails between two writes of one job, or of recovery.
    PowerCutMidWrite,
    PowerCutEverywhere,
    FailedSync,
    FullDisk,
    WipedDisk,
    Rot,
    /// A block of the journal or the checkpoints turns to zeros while the broker is down.
    LostBlock,
    /// The data directory is copied, or an earlier copy takes its place.
    PutBack,
    HungDisk,
    SlowDisk,
    Pause,
    /// By up to two minutes, which is not noticed.
    ClockJump,
    /// By a year.
    WrongClock,
    BrokenStream,
    OneWayCut,
    /// A broker is cut off from the other brokers, from the controller, or from both.
    Isolation,
    ControllerFailover,
}

impl Fault {
    pub const ALL: [Fault; 20] = {
        use Fault::*;
        [
            Crash,
            Restart,
            PowerCut,
            PowerCutMidWrite,
            PowerCutEverywhere,
            FailedSync,
            FullDisk,
            WipedDisk,
            Rot,
            LostBlock,
            PutBack,
            HungDisk,
            SlowDisk,
            Pause,
            ClockJump,
            WrongClock,
            BrokenStream,
            OneWayCut,
            Isolation,
            ControllerFailover,
        ]
    };
}

/// The one broker that may lack data, under [`Losses::OneDisk`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// Until a later registration than this one is in sync everywhere.
    Until(BrokerId, raftline_proto::BrokerEpoch),
    /// For good, since rot may lie unseen.
    Rotted(BrokerId),
}

impl World {
    pub fn start_faults(&mut self) {
        if self.plan.faults.contains(&Fault::LostBlock) {
            self.every(Duration::from_millis(400), World::audit_seals);
        }
        self.every(self.plan.fault_interval, |world| {
            // Most faults go to a leader, where they hurt.
            let leader = world.any_partition().and_then(|id| world.quorum.image.partition(id)?.1.leader);
            let id = leader.filter(|_| world.rng.bool()).or_else(|| world.pick(world.broker_ids())).unwrap();
            let fault = world.pick(world.plan.faults.clone()).unwrap();
            world.try_to_strike(fault, id);
        });
    }

    /// Now and then holds back a leader's proposal to add `follower` to an ISR, and meanwhile strikes the
    /// follower and keeps it from the leader. Faults at random times seldom fall in that gap.
    pub fn ambush(&mut self, leader: BrokerId, follower: BrokerId) -> Duration {
        if !self.storm || !self.chance(self.plan.ambushes) {
            return Duration::ZERO;
        }
        let fault = self.pick(self.plan.faults.clone()).unwrap();
        self.after(Duration::ZERO, move |world| {
            world.try_to_strike(fault, follower);
            let span = world.span(10..4000);
            world.cut(vec![(Host::Broker(follower), Host::Broker(leader))], span);
        });
        self.span(0..1500)
    }

    pub fn end_faults(&mut self) {
        self.storm = false;
        self.blocked.clear();
        self.elect_controller();
        for machine in self.machines.values_mut() {
            machine.clock_error_ms = 0;
            machine.disk.set_capacity(None);
        }
    }

    pub fn has_rotted(&self, id: BrokerId) -> bool {
        self.victim == Some(Victim::Rotted(id))
    }

    fn try_to_strike(&mut self, fault: Fault, id: BrokerId) {
        if self.storm && self.allows(fault, id) {
            self.trace(format_args!("FAULT {fault:?} on broker {id}"));
            self.strike(fault, id);
        }
    }

    fn allows(&mut self, fault: Fault, id: BrokerId) -> bool {
        use Fault::*;
        match (self.plan.losses, fault) {
            (Losses::Power, WipedDisk | Rot | LostBlock | PutBack)
            | (Losses::OneDisk, PowerCutEverywhere) => false,
            (
                Losses::OneDisk,
                PowerCut | PowerCutMidWrite | FailedSync | WipedDisk | Rot | LostBlock | PutBack,
            ) => self.claim_victim(fault, id),
            _ => true,
        }
    }

    fn claim_victim(&mut self, fault: Fault, id: BrokerId) -> bool {
        let image = &self.quorum.image;
        let has_recovered = match self.victim {
            None => true,
            Some(Victim::Rotted(_)) => false,
            Some(Victim::Until(victim, epoch)) => {
                let (machine, mut partitions) =
                    (&self.machines[&victim], image.stored_topics().flat_map(Topic::partitions_with_ids));
                let registered = machine.process.as_ref().and_then(|process| process.registration);
                registered.is_some_and(|(caller, _)| caller.epoch > epoch)
                    && !machine.power_is_failing
                    && partitions.all(|(_, partition)| {
                        partition.last_known_elr.is_empty()
                            && partition.restarted.is_empty()
                            && partition.isr.len() >= 2
                    })
            }
        };
        if has_recovered {
            self.victim = Some(if fault == Fault::Rot {
                Victim::Rotted(id)
            } else {
                Victim::Until(id, image.last_broker_epoch())
            });
        }
        has_recovered
    }

    fn strike(&mut self, fault: Fault, id: BrokerId) {
        let (host, span) = (Host::Broker(id), self.span(10..4000));
        match fault {
            Fault::Crash => self.end_process(id, false),
            Fault::PowerCut => self.end_process(id, true),
            Fault::PowerCutEverywhere => {
                self.broker_ids().into_iter().for_each(|id| self.end_process(id, true));
                self.strike(Fault::ControllerFailover, id);
            }
            Fault::PowerCutMidWrite | Fault::FailedSync => {
                let (operations, machine) = (self.rng.u64(..12), self.machine(id));
                machine.power_is_failing = true;
                if fault == Fault::FailedSync {
                    machine.disk.fail_sync_after(operations)
                } else {
                    machine.disk.halt_after(operations)
                }
            }
            Fault::Restart => {
                let Some(process) = &mut self.machine(id).process else { return };
                process.stopping = true;
                // With no answer from a controller it stops all the same.
                let incarnation = process.incarnation;
                self.after(span, move |world| world.stop_cleanly(incarnation));
            }
            Fault::FullDisk => {
                let disk = self.machine(id).disk.clone();
                disk.set_capacity(Some(self.plan.storage.disk_reserve));
                // The end of the storm frees it too, and a later check may fill it for good.
                self.after(span, move |world| _ = world.storm.then(|| disk.set_capacity(None)));
            }
            Fault::WipedDisk => {
                self.end_process(id, true);
                *self.machine(id) = Machine::blank(self.rng.u64(..));
            }
            Fault::Rot => self.rot(id),
            Fault::LostBlock => self.lose_block(id),
            Fault::PutBack => self.put_back(id),
            Fault::HungDisk => self.machine(id).hung_until = self.time + 2 * span,
            Fault::SlowDisk => self.machine(id).slow = (self.time + 2 * span, span / 2),
            Fault::WrongClock => self.make_clock_wrong(id, span),
            Fault::Pause => {
                let until = self.time + span;
                if let Some(process) = &mut self.machine(id).process {
                    process.paused_until = until.max(process.paused_until);
                }
            }
            Fault::ClockJump => self.machine(id).clock_error_ms = self.rng.i64(-120_000..120_000),
            Fault::BrokenStream => self.break_any_stream(),
            Fault::OneWayCut | Fault::Isolation => {
                let brokers = self.broker_ids().into_iter().map(Host::Broker);
                let others: Vec<_> = match self.rng.u8(..3) {
                    0 => brokers.collect(),
                    1 => vec![Host::Controller],
                    _ => brokers.chain([Host::Controller]).collect(),
                };
                let mut cuts: Vec<_> =
                    others.into_iter().flat_map(|other| [(host, other), (other, host)]).collect();
                if fault == Fault::OneWayCut {
                    cuts = self.pick(cuts).into_iter().collect();
                }
                self.cut(cuts, span);
            }
            Fault::ControllerFailover => {
                self.depose_controller();
                let gap = if self.chance(0.8) { span / 50 } else { span };
                self.after(gap, World::elect_controller);
            }
        }
    }

    fn cut(&mut self, cuts: Vec<(Host, Host)>, span: Duration) {
        self.blocked.extend(&cuts);
        // The end of the storm heals every cut, and one that is made after it must stay.
        self.after(span, move |world| world.blocked.retain(|cut| !(world.storm && cuts.contains(cut))));
    }

    /// Flips a byte in one of the broker's segments or indexes.
    fn rot(&mut self, id: BrokerId) {
        let (disk, logs) = (self.machine(id).disk.clone(), Path::new("/logs"));
        let Some(path) = self.pick(disk.list(logs).unwrap_or_default()).map(|name| logs.join(name)) else {
            return;
        };
        if let Ok(size @ 1..) = disk.open(&path, Mode::Read).and_then(|file| file.size()) {
            disk.flip_byte(&path, self.rng.u64(..size)).unwrap();
        }
    }
}
