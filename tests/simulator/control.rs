//! What a broker's shell says to the controller and hears from it: registration, heartbeats, metadata and proposals.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use raftline_decide::{Command, Event, LogEnd, Proposal, ProposalKind, Registration, Reply};
use raftline_metadata::{Delta, Image, Topic};
use raftline_proto::{BrokerEpoch, BrokerId, IncarnationId, LeaderEpoch, MetadataOffset, Now, PartitionId};
use raftline_replication::{Leadership, Replicas, changed_partitions};

use crate::broker::{Incarnation, Notes, Process};
use crate::world::{Host, World};

impl World {
    pub fn register(&mut self, incarnation: Incarnation) {
        let (has_racks, machine) = (self.plan.has_racks, self.machine(incarnation.id));
        let Some(process) = &machine.process else { return };
        let registration = Registration {
            release: raftline_metadata::Release::own(),
            cluster: None,
            broker: incarnation.id,
            directory: machine.directory,
            incarnation: IncarnationId::from_u128(incarnation.serial.into()),
            address: format!("broker:{}", incarnation.id),
            listeners: BTreeMap::new(),
            rack: has_racks.then(|| format!("rack {}", incarnation.id.0 % 3)),
            last_epoch: machine.notes.last_epoch,
            is_rebuilt: machine.notes.is_rebuilt,
            clean_stop: machine.notes.clean_epoch,
            logs: process.log_ids().collect(),
        };
        self.ask_controller(incarnation.host(), Command::Register(registration), move |world, reply| {
            let Ok(Reply::Registered(caller)) = reply else { return };
            let has_it = |(image, _): &(Rc<Image>, _)| {
                image.broker(incarnation.id).is_some_and(|broker| broker.epoch == caller.epoch)
            };
            let log = &world.quorum.log;
            let entries = log.iter().position(has_it).map_or(log.len(), |position| position + 1);
            if let Some(process) = world.process(incarnation) {
                let last_epoch = Some(process.registration.get_or_insert((caller, entries)).0.epoch);
                let notes = &mut world.machine(incarnation.id).notes;
                *notes = Notes { last_epoch, is_rebuilt: false, ..*notes };
                world.offer_metadata(incarnation.id);
            }
        });
    }

    pub fn heartbeat(&mut self, incarnation: Incarnation) {
        let Some(&mut Process { registration: Some((caller, _)), applied, stopping, .. }) =
            self.process(incarnation)
        else {
            return;
        };
        let event = Event::Heartbeat { applied: MetadataOffset(applied as u64), stopping };
        self.send(incarnation.host(), Host::Controller, move |world| {
            world.tell_controller(incarnation.id, caller.epoch, event);
        });
    }

    /// Answers the broker's long poll, if there is anything new for it.
    pub fn offer_metadata(&mut self, id: BrokerId) {
        let entries = self.quorum.log.len();
        let Some(Process { incarnation, registration: Some((_, needed)), applied, .. }) =
            self.machines[&id].process
        else {
            return;
        };
        if self.has_controller() && entries > applied && entries >= needed {
            self.send(Host::Controller, incarnation.host(), move |world| {
                world.in_process(incarnation, move |world, now| {
                    world.apply_metadata(incarnation, entries, now)
                })
            });
        }
    }

    fn apply_metadata(&mut self, incarnation: Incarnation, entries: usize, now: Now) {
        let Some(&mut Process { registration: Some((caller, _)), applied, .. }) =
            self.process(incarnation).filter(|process| process.applied < entries && !process.is_applying)
        else {
            return;
        };
        let image = self.quorum.log[entries - 1].0.clone();
        if image.broker(incarnation.id).is_none_or(|broker| broker.epoch != caller.epoch) {
            self.trace(format_args!(
                "broker {} stops: a late registration of an earlier run has replaced it",
                incarnation.id
            ));
            return self.end_process(incarnation.id, false);
        }
        let mut delta = Delta::default();
        for (_, touched) in &self.quorum.log[applied..entries] {
            delta.brokers.extend(&touched.brokers);
            delta.partitions.extend(&touched.partitions);
        }
        let as_snapshot = applied == 0 || self.chance(0.1);
        let (process, delta) = (self.process(incarnation).unwrap(), Some(&delta).filter(|_| !as_snapshot));
        let partitions = changed_partitions(incarnation.id, &image, delta, process.shards.len());
        for (shard, partitions) in process.shards.iter_mut().zip(partitions) {
            shard.on_metadata(Image::clone(&image), delta, partitions, now);
        }
        process.is_applying = true;
        self.take_on_roles(incarnation, entries, 0, now);
    }

    /// Goes through the shards from `first` on, with anything between them.
    fn take_on_roles(&mut self, incarnation: Incarnation, entries: usize, first: usize, now: Now) {
        for shard in first..self.process(incarnation).unwrap().shards.len() {
            if self.chance(0.1) {
                let delay = self.delay(crate::world::ms(5));
                return self.later_in(incarnation, delay, move |world, now| {
                    world.take_on_roles(incarnation, entries, shard, now)
                });
            }
            while self.process(incarnation).unwrap().shards[shard].work(now) {}
        }
        let image = self.quorum.log[entries - 1].0.clone();
        let process = self.process(incarnation).unwrap();
        (process.applied, process.is_applying) = (entries, false);
        process.wanted_streams.on_metadata(&image);
        for (partition, state) in image.stored_topics().flat_map(Topic::partitions_with_ids) {
            let epoch = state.leader_epoch;
            if self.core(incarnation, partition).bounds(Leadership { partition, epoch }).is_ok() {
                self.ledger.on_led(partition, epoch, incarnation);
            }
        }
        self.heartbeat(incarnation);
    }

    pub fn probe(&mut self, id: BrokerId, epoch: BrokerEpoch) {
        self.send(Host::Controller, Host::Broker(id), move |world| {
            if world.current_run(id).is_none() {
                world.send(Host::Broker(id), Host::Controller, move |world| {
                    world.tell_controller(id, epoch, Event::Refused);
                });
            }
        });
    }

    /// The broker answers only once it has applied this many `entries`.
    pub fn ask_log_ends(
        &mut self,
        id: BrokerId,
        partitions: Vec<(PartitionId, LeaderEpoch)>,
        entries: usize,
    ) {
        self.send(Host::Controller, Host::Broker(id), move |world| {
            let Some(ref process @ Process { registration: Some((caller, _)), applied, .. }) =
                world.machines[&id].process
            else {
                return;
            };
            let ends = partitions.into_iter().map(|(partition, epoch)| {
                let log = process.shard(partition).logs().get(partition);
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
                    world.tell_controller(id, caller.epoch, event);
                });
            }
        });
    }

    pub fn allow_stop(&mut self, id: BrokerId, epoch: BrokerEpoch) {
        let Some(Process { incarnation, registration: Some((caller, _)), .. }) = self.machines[&id].process
        else {
            return;
        };
        if caller.epoch == epoch {
            self.send(Host::Controller, incarnation.host(), move |world| world.stop_cleanly(incarnation));
        }
    }

    pub fn send_proposals(&mut self, incarnation: Incarnation) {
        let process = self.process(incarnation).unwrap();
        let proposals: Vec<Proposal> = process
            .shards
            .iter_mut()
            .flat_map(Replicas::poll_proposals)
            .map(|wire| wire.try_into().unwrap())
            .collect();
        let Some((caller, _)) = process.registration.filter(|_| !proposals.is_empty()) else { return };
        let newcomer = proposals.iter().find_map(|proposal| match &proposal.kind {
            ProposalKind::Isr(members) => members.iter().find(|(_, epoch)| epoch.is_some()),
            _ => None,
        });
        let delay = newcomer.map_or(Duration::ZERO, |&(follower, _)| self.ambush(incarnation.id, follower));
        self.after(delay, move |world| {
            world.ask_controller(
                incarnation.host(),
                Command::AlterPartitions { caller, proposals },
                |_, _| {},
            )
        });
    }
}
