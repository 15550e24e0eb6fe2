//! Machines that are sick rather than dead: what their brokers report, how they get so, and whether they give way.

use std::path::Path;
use std::time::Duration;

use raftline_controller::decide::{Event, Symptoms};
use raftline_metadata::Topic;
use raftline_proto::{BrokerEpoch, BrokerId};
use raftline_storage::Fs;
use raftline_storage::fs::Mode;

use crate::broker::Run;
use crate::faults::Fault;
use crate::world::{Host, World, ms};

const YEAR_MS: i64 = 365 * 86_400_000;
const BLOCK: usize = 4096;
const GIVE_WAY_LIMIT: Duration = Duration::from_secs(4);

impl World {
    /// The part of a heartbeat that tells of the machine, and the part of its answer that tells the time.
    pub fn report_symptoms(&mut self, run: Run, epoch: BrokerEpoch) {
        let own = self.own_time(run);
        let process = self.process(run).unwrap();
        let (disk_delay, disk_is_full) = (process.pace.delay(own.uptime), process.replicas.logs().is_full());
        let symptoms = Symptoms { disk_delay, disk_is_full, wall_unix_ms: own.unix_ms };
        self.send(run.host(), Host::Controller, move |world| {
            world.tell_controller(run.id, epoch, Event::Symptoms(symptoms));
            let Some(origin_ms) = world.quorum.agreed_origin_ms.filter(|_| world.chance(0.3)) else { return };
            let unix_ms = origin_ms + world.time.as_millis() as i64;
            world.send(Host::Controller, run.host(), move |world| {
                let own = world.own_time(run);
                world.process(run).map(|process| process.clock.on_agreed(unix_ms, ms(600_000), own));
            });
        });
    }

    /// Always the same broker's: two that are wrong alike, even one just after the other, may pass for a majority.
    pub fn make_clock_wrong(&mut self, id: BrokerId, span: Duration) {
        if id == BrokerId(1) {
            self.machine(id).clock_error_ms = if self.chance(0.8) { YEAR_MS } else { -YEAR_MS };
            self.after(2 * span, move |world| world.machine(id).clock_error_ms = 0);
        }
    }

    pub fn lose_block(&mut self, id: BrokerId) {
        self.has_hidden_losses = true;
        self.end_process(id, true);
        let (disk, dir) = (self.machine(id).disk.clone(), Path::new("/journal"));
        for name in disk.list(dir).unwrap_or_default() {
            let file = disk.open(&dir.join(name), Mode::Write).unwrap();
            let Some(last) = file.read_all().unwrap().iter().rposition(|byte| *byte != 0) else { continue };
            let block = (last / BLOCK).saturating_sub(self.rng.usize(..3));
            // It fails only if the disk is full.
            _ = file.write_at((block * BLOCK) as u64, &[&[0; BLOCK]]).and_then(|()| file.sync());
        }
    }

    pub fn put_back(&mut self, id: BrokerId) {
        let (seed, machine) = (self.rng.u64(..), self.machine(id));
        let Some((disk, notes)) = machine.backup.take() else {
            machine.backup = Some((machine.disk.fork(seed), machine.notes));
            return;
        };
        disk.set_capacity(None);
        (machine.disk, machine.notes) = (disk, notes);
        self.has_hidden_losses = true;
        self.end_process(id, true);
    }

    /// In a healthy cluster, hangs one disk or fills it. Every partition that can do without it must soon do so.
    pub fn audit_sickness(&mut self) {
        let faults =
            self.plan.faults.iter().copied().filter(|it| matches!(it, Fault::HungDisk | Fault::FullDisk));
        let (Some(fault), Some(id)) = (self.pick(faults.collect()), self.pick(self.broker_ids())) else {
            return;
        };
        self.trace(format_args!("FAULT {fault:?} on broker {id}, for good"));
        let (until, reserve, machine) =
            (self.time + 2 * GIVE_WAY_LIMIT, self.plan.storage.disk_reserve, self.machine(id));
        if fault == Fault::HungDisk {
            machine.hung_until = until;
            let run = self.current_run(id).unwrap();
            self.in_process(run, move |world, _| world.core(run).logs_mut().exercise_disk());
        } else {
            machine.disk.set_capacity(Some(reserve));
        }
        self.run_until(self.time + GIVE_WAY_LIMIT);
        let image = &self.quorum.image;
        for (key, partition) in image.topics().flat_map(Topic::partitions_with_ids) {
            let others =
                partition.isr.iter().filter(|other| **other != id && image.is_healthy(**other)).count();
            let is_needed = others < image.topic(key.topic).unwrap().min_in_sync(partition);
            assert!(
                (is_needed || !partition.isr.contains(&id)) && (others == 0 || partition.leader != Some(id)),
                "broker {id} has not given way in {}",
                image.partition_name(key)
            );
        }
    }
}
