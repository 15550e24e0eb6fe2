//! Machines that are sick rather than dead: what their brokers report, how they get so, and whether they give way.

use std::path::Path;
use std::time::Duration;

use raftline_decide::{Event, Symptoms};
use raftline_metadata::{Durability, Topic};
use raftline_proto::{BrokerEpoch, BrokerId, Offset, PartitionId};
use raftline_storage::fs::Mode;
use raftline_storage::{Fs, Logs, SimFs};

use crate::broker::{Incarnation, Process};
use crate::faults::Fault;
use crate::world::{Host, World, ms};

const YEAR_MS: i64 = 365 * 86_400_000;
const BLOCK: usize = 4096;
const SEALED_AFTER: Duration = Duration::from_millis(210);
const GIVE_WAY_LIMIT: Duration = Duration::from_secs(4);

impl World {
    /// The part of a heartbeat that tells of the machine, and the part of its answer that tells the time.
    pub fn report_symptoms(&mut self, incarnation: Incarnation, epoch: BrokerEpoch) {
        let own = self.own_time(incarnation);
        let process = self.process(incarnation).unwrap();
        let (disk_delay, disk_is_full) = (process.pace.delay(own.uptime), process.store.is_full());
        let symptoms = Symptoms { disk_delay, disk_is_full, wall_unix_ms: own.unix_ms };
        self.send(incarnation.host(), Host::Controller, move |world| {
            let agreed = world.tell_controller(incarnation.id, epoch, Event::Symptoms(symptoms));
            let Some(origin_ms) = agreed.filter(|_| world.chance(0.3)) else { return };
            let unix_ms = origin_ms + world.time.as_millis() as i64;
            world.send(Host::Controller, incarnation.host(), move |world| {
                let own = world.own_time(incarnation);
                world.process(incarnation).map(|process| process.clock.on_agreed(unix_ms, ms(600_000), own));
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
        let (disk, dir) =
            (self.machine(id).disk.clone(), if self.chance(0.8) { "/journal" } else { "/checkpoints" });
        self.zero_block(&disk, Path::new(dir));
    }

    /// A journal is seldom idle when a fault strikes, so this looks for one that is, and damages a copy of its disk.
    pub fn audit_seals(&mut self) {
        let sealed = self.broker_ids().into_iter().map(|id| (id, self.sealed_ends(id)));
        let sealed = sealed.filter(|(_, vouched)| !vouched.is_empty()).collect();
        let Some((id, vouched)) = self.pick(sealed) else { return };
        let copy = self.machine(id).disk.fork(0);
        copy.set_capacity(None);
        copy.cut_power();
        self.zero_block(&copy, Path::new("/journal"));
        if let Ok(logs) = Logs::open(copy.shared(), Path::new("/"), self.plan.storage.clone(), self.now()) {
            for (partition, end) in vouched {
                let log = logs.get(partition);
                assert!(
                    log.end() >= end || log.damage().is_some(),
                    "broker {id} does not notice a loss in {partition}"
                );
            }
        }
    }

    /// Zeroes one of the last blocks that were written to a file in `dir`.
    fn zero_block(&mut self, disk: &SimFs, dir: &Path) {
        let written = disk.list(dir).unwrap_or_default().into_iter().filter_map(|name| {
            let file = disk.open(&dir.join(name), Mode::Write).unwrap();
            let bytes = file.read_all().unwrap();
            Some((bytes.iter().rposition(|byte| *byte != 0)?, bytes.len(), file))
        });
        let Some((last, size, file)) = self.pick(written.collect()) else { return };
        let from = (last / BLOCK).saturating_sub(self.rng.usize(..3)) * BLOCK;
        // It fails only if the disk is full.
        _ = file.write_at(from as u64, &[&[0; BLOCK][..BLOCK.min(size - from)]]).and_then(|()| file.sync());
    }

    /// How far the logs that sync are durable, if the journal has been idle for long enough to be sealed.
    fn sealed_ends(&self, id: BrokerId) -> Vec<(PartitionId, Offset)> {
        let is_sealed = |process: &&Process| {
            process
                .journal_idle_since
                .is_some_and(|since| since.max(process.paused_until) + SEALED_AFTER < self.time)
        };
        let Some(process) = self.machines[&id].process.as_ref().filter(is_sealed) else { return Vec::new() };
        let has_always_synced = |id: &PartitionId| {
            let mut topics = self.quorum.log.iter().filter_map(|(image, _)| image.stored_topic(id.topic));
            topics.all(|topic| topic.settings.durability == Durability::Fsync)
        };
        process
            .log_ids()
            .filter(has_always_synced)
            .map(|id| (id, process.shard(id).logs().get(id).durable_end()))
            .collect()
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
            let incarnation = self.current_run(id).unwrap();
            self.in_process(incarnation, move |world, _| {
                world.process(incarnation).unwrap().store.exercise_disk()
            });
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
