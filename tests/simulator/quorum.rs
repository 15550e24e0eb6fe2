//! The controllers: one committed log, the decider that is in office, and perhaps a deposed one.
//!
//! A controller that is cut off from its majority does not know at once that it has been deposed. It goes on hearing
//! brokers and deciding on its old image. Effects that need no commit still reach the brokers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use raftline_decide::{Command, Decider, DeciderConfig, Effect, Event, Founding, Reply, Round, Ticket};
use raftline_metadata::{Delta, Entry, Image, Partition, Record};
use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, ControllerEpoch, ControllerId, Error, PartitionId};

use crate::world::{Host, World};

type Answer = Rc<dyn Fn(&mut World, Result<Reply, Error>)>;

#[derive(Default)]
pub struct Quorum {
    pub image: Image,
    /// Each committed entry's image, and what the entry touched.
    pub log: Vec<(Rc<Image>, Delta)>,
    epoch: ControllerEpoch,
    /// By epoch. Only the controller of `epoch` can commit.
    controllers: BTreeMap<ControllerEpoch, Controller>,
}

struct Controller {
    image: Image,
    /// What it tells brokers of the time that most nodes agree on.
    agreed_origin_ms: Option<i64>,
    decider: Decider,
    /// Decided, and not committed yet.
    pending: Option<Round>,
    wake_at: Option<Duration>,
    answers: BTreeMap<Ticket, (Host, Answer)>,
    streams: BTreeSet<(BrokerId, BrokerEpoch)>,
}

impl Quorum {
    /// Whether that controller takes itself for the active one.
    pub fn runs(&self, epoch: ControllerEpoch) -> bool {
        self.controllers.contains_key(&epoch)
    }

    /// What that controller has committed or read.
    pub fn image_of(&self, epoch: ControllerEpoch) -> Option<Image> {
        self.controllers.get(&epoch).map(|controller| controller.image.clone())
    }

    pub fn is_active(&self, epoch: ControllerEpoch) -> bool {
        self.epoch == epoch
    }
}

impl World {
    pub fn elect_controller(&mut self) {
        if self.has_controller() {
            return;
        }
        self.quorum.epoch = self.quorum.epoch.next();
        let mut decider_config = DeciderConfig {
            id: ControllerId(1),
            epoch: self.quorum.epoch,
            voters: Vec::new(),
            first_access: None,
            founding: Founding::new(ClusterId::from_u128(1)),
            session_timeout: self.plan.session_timeout,
            entry_bytes: self.plan.entry_bytes,
        };
        if self.plan.has_racks {
            decider_config.founding.settings.insert("auto.repair.after.ms".into(), "1000".into());
            self.start_self_repair(self.quorum.epoch);
        }
        let decider = Decider::new(decider_config, &self.quorum.image, self.now());
        self.quorum.controllers.insert(
            self.quorum.epoch,
            Controller {
                image: self.quorum.image.clone(),
                agreed_origin_ms: None,
                decider,
                pending: None,
                wake_at: None,
                answers: BTreeMap::new(),
                streams: BTreeSet::new(),
            },
        );
        self.wake_controller(self.quorum.epoch);
        if self.plan.has_store {
            self.start_archivist(self.quorum.epoch);
        }
    }

    /// The entry in flight may or may not have reached a majority. Nobody is told which.
    pub fn depose_controller(&mut self) {
        let epoch = self.quorum.epoch;
        let Some(controller) = self.quorum.controllers.get_mut(&epoch) else { return };
        let pending = controller.pending.as_ref().and_then(|round| round.entry.clone());
        self.quorum.epoch = epoch.next();
        self.note_last_catalog(epoch);
        if let Some(entry) = pending.filter(|_| self.rng.bool()) {
            self.commit(&entry);
        }
        let unaware_for = if self.rng.bool() { self.span(0..4000) } else { Duration::ZERO };
        self.after(unaware_for, move |world| _ = world.quorum.controllers.remove(&epoch));
    }

    /// Sends a command, and has `answer` called with each reply that gets back.
    pub fn ask_controller(
        &mut self,
        from: Host,
        command: Command,
        answer: impl Fn(&mut World, Result<Reply, Error>) + 'static,
    ) {
        let answer: Answer = Rc::new(answer);
        self.send(from, Host::Controller, move |world| {
            let ticket = Ticket(world.serial());
            let Some((epoch, controller)) = world.any_controller() else { return };
            controller.decider.submit(ticket, command).unwrap();
            controller.answers.insert(ticket, (from, answer));
            world.wake_controller(epoch);
        });
    }

    /// A command of a controller to its own decider.
    pub fn submit(
        &mut self,
        epoch: ControllerEpoch,
        command: Command,
        answer: impl Fn(&mut World, Result<Reply, Error>) + 'static,
    ) {
        let ticket = Ticket(self.serial());
        let Some(controller) = self.quorum.controllers.get_mut(&epoch) else { return };
        controller.decider.submit(ticket, command).unwrap();
        controller.answers.insert(ticket, (Host::Controller, Rc::new(answer)));
        self.wake_controller(epoch);
    }

    /// News of a broker reaches a controller. Returns what that one says of the time.
    pub fn tell_controller(&mut self, id: BrokerId, epoch: BrokerEpoch, event: Event) -> Option<i64> {
        let now = self.now();
        let (own_epoch, Controller { decider, image, streams, agreed_origin_ms, .. }) =
            self.any_controller()?;
        match event {
            Event::Heartbeat { .. } if streams.insert((id, epoch)) => {
                decider.observe(image, id, epoch, Event::Connected, now)
            }
            Event::Disconnected if !streams.remove(&(id, epoch)) => return None,
            _ => {}
        }
        decider.observe(image, id, epoch, event, now);
        let agreed_origin_ms = *agreed_origin_ms;
        self.wake_controller(own_epoch);
        agreed_origin_ms
    }

    pub fn has_controller(&self) -> bool {
        self.quorum.controllers.contains_key(&self.quorum.epoch)
    }

    /// One of those that take themselves for the active controller.
    fn any_controller(&mut self) -> Option<(ControllerEpoch, &mut Controller)> {
        let epoch = self.pick(self.quorum.controllers.keys().copied().collect())?;
        Some((epoch, self.quorum.controllers.get_mut(&epoch)?))
    }

    fn wake_controller(&mut self, epoch: ControllerEpoch) {
        let time = self.time;
        let Some(controller) = self.quorum.controllers.get_mut(&epoch).filter(|it| it.pending.is_none())
        else {
            return;
        };
        let due = controller.decider.due().max(time);
        if controller.wake_at.is_none_or(|planned| due < planned) {
            controller.wake_at = Some(due);
            self.after(due - time, move |world| world.decide(epoch));
        }
    }

    fn decide(&mut self, epoch: ControllerEpoch) {
        let now = self.now();
        let Some(controller) =
            self.quorum.controllers.get_mut(&epoch).filter(|it| it.wake_at == Some(now.uptime))
        else {
            return;
        };
        controller.wake_at = None;
        controller.pending = Some(controller.decider.decide(&controller.image, now).unwrap());
        let delay = self.delay(self.plan.disk_delay);
        self.after(delay, move |world| world.finish_round(epoch));
    }

    fn finish_round(&mut self, epoch: ControllerEpoch) {
        let Quorum { controllers, image, epoch: active, .. } = &mut self.quorum;
        let Some(controller) = controllers.get_mut(&epoch) else { return };
        let Some(Round { entry, replies, effects }) = controller.pending.take() else { return };
        if epoch != *active && (entry.is_some() || !replies.is_empty()) {
            // Raft refuses the entry. It must change nothing even if it got into the log behind a successor's.
            if let Some(entry) = entry.filter(|_| image.controller().is_some_and(|(_, last)| last > epoch)) {
                let applied = image.clone().apply(image.offset().next(), &entry, &mut Delta::default());
                assert!(matches!(applied, Ok(false)), "the entry of a deposed controller is not ignored");
            }
            controllers.remove(&epoch);
            return self.trace(format_args!("the controller of epoch {epoch} learns that it was deposed"));
        }
        let replies: Vec<_> = replies
            .into_iter()
            .map(|(ticket, reply)| (controller.answers.remove(&ticket).unwrap(), reply))
            .collect();
        if let Some(entry) = entry {
            self.commit(&entry);
            self.quorum.controllers.get_mut(&epoch).unwrap().image = self.quorum.image.clone();
        }
        for ((to, answer), reply) in replies {
            self.send(Host::Controller, to, move |world| answer(world, reply));
        }
        for effect in effects {
            let controller = self.quorum.controllers.get_mut(&epoch).unwrap();
            match effect {
                Effect::Probe { broker, epoch, .. } => self.probe(broker, epoch),
                Effect::AskLogEnds { broker, partitions, .. } => {
                    let entries = controller.image.offset().0 as usize;
                    self.ask_log_ends(broker, partitions, entries)
                }
                Effect::AgreedTime { origin_ms } => controller.agreed_origin_ms = origin_ms,
                Effect::MayStop { broker, epoch } => self.allow_stop(broker, epoch),
            }
        }
        self.wake_controller(epoch);
    }

    fn commit(&mut self, entry: &Entry) {
        let entry = Entry::decode(entry.encode()).unwrap();
        self.check_pins(&entry);
        let (image, mut delta) = (&mut self.quorum.image, Delta::default());
        assert!(image.apply(image.offset().next(), &entry, &mut delta).unwrap());
        self.quorum.log.push((Rc::new(image.clone()), delta));
        for change in &entry.changes {
            assert!(!change.cause.is_empty(), "a change has no cause");
            self.trace(format_args!("committed: {}", change.cause));
            for record in &change.records {
                let Record::PartitionsSet { topic, partitions } = record else { continue };
                for (index, partition) in partitions {
                    let name = self.quorum.image.partition_name(PartitionId::new(*topic, *index));
                    self.trace(format_args!("  {name}: {}", describe(partition)));
                }
            }
        }
        self.audit_electable_replicas();
        self.check_no_copy_has_failed();
        self.broker_ids().into_iter().for_each(|id| self.offer_metadata(id));
    }
}

fn describe(partition: &Partition) -> impl fmt::Display {
    fmt::from_fn(move |out| {
        let Partition { replicas, leader, leader_epoch, isr, eligible, restarted, last_known_elr, .. } =
            partition;
        write!(out, "epoch {leader_epoch}")?;
        let sets = [
            ("leader", leader.as_slice()),
            ("ISR", isr),
            ("eligible", eligible),
            ("restarted", restarted),
            ("last known ELR", last_known_elr),
            ("replicas", replicas),
        ];
        for (name, members) in sets.into_iter().filter(|(_, members)| !members.is_empty()) {
            write!(out, ", {name}")?;
            members.iter().try_for_each(|id| write!(out, " {id}"))?;
        }
        Ok(())
    })
}
