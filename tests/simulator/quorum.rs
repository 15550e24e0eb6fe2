//! The controllers: one committed log, and whichever decider is in office.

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
    /// What the last controller said of the time that most nodes agree on.
    pub agreed_origin_ms: Option<i64>,
    epoch: ControllerEpoch,
    reign: Option<Reign>,
}

struct Reign {
    decider: Decider,
    /// Decided, and not committed yet.
    pending: Option<Round>,
    wake_at: Option<Duration>,
    answers: BTreeMap<Ticket, (Host, Answer)>,
    streams: BTreeSet<(BrokerId, BrokerEpoch)>,
}

impl World {
    pub fn elect_controller(&mut self) {
        if self.quorum.reign.is_some() {
            return;
        }
        (self.quorum.epoch, self.quorum.agreed_origin_ms) = (self.quorum.epoch.next(), None);
        let decider_config = DeciderConfig {
            id: ControllerId(1),
            epoch: self.quorum.epoch,
            voters: Vec::new(),
            first_access: None,
            founding: Founding::new(ClusterId::from_u128(1)),
            session_timeout: self.plan.session_timeout,
            entry_bytes: self.plan.entry_bytes,
        };
        let decider = Decider::new(decider_config, &self.quorum.image, self.now());
        self.quorum.reign = Some(Reign {
            decider,
            pending: None,
            wake_at: None,
            answers: BTreeMap::new(),
            streams: BTreeSet::new(),
        });
        self.wake_controller();
    }

    /// The entry in flight may or may not have reached a majority. Nobody is told which.
    pub fn depose_controller(&mut self) {
        let pending = self.quorum.reign.take().and_then(|reign| reign.pending?.entry);
        if let Some(entry) = pending.filter(|_| self.rng.bool()) {
            self.commit(&entry);
        }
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
            if let Some(reign) = &mut world.quorum.reign {
                reign.decider.submit(ticket, command).unwrap();
                reign.answers.insert(ticket, (from, answer));
                world.wake_controller();
            }
        });
    }

    /// News of a broker reaches the controller.
    pub fn tell_controller(&mut self, id: BrokerId, epoch: BrokerEpoch, event: Event) {
        let now = self.now();
        let Quorum { reign: Some(reign), image, .. } = &mut self.quorum else { return };
        match event {
            Event::Heartbeat { .. } if reign.streams.insert((id, epoch)) => {
                reign.decider.observe(image, id, epoch, Event::Connected, now)
            }
            Event::Disconnected if !reign.streams.remove(&(id, epoch)) => return,
            _ => {}
        }
        reign.decider.observe(image, id, epoch, event, now);
        self.wake_controller();
    }

    pub fn has_controller(&self) -> bool {
        self.quorum.reign.is_some()
    }

    fn in_office(&mut self, epoch: ControllerEpoch) -> Option<&mut Reign> {
        self.quorum.reign.as_mut().filter(|_| self.quorum.epoch == epoch)
    }

    fn wake_controller(&mut self) {
        let (epoch, time) = (self.quorum.epoch, self.time);
        let Some(reign) = self.in_office(epoch).filter(|reign| reign.pending.is_none()) else { return };
        let due = reign.decider.due().max(time);
        if reign.wake_at.is_none_or(|planned| due < planned) {
            reign.wake_at = Some(due);
            self.after(due - time, move |world| world.decide(epoch));
        }
    }

    fn decide(&mut self, epoch: ControllerEpoch) {
        let (now, image) = (self.now(), self.quorum.image.clone());
        let Some(reign) = self.in_office(epoch).filter(|reign| reign.wake_at == Some(now.uptime)) else {
            return;
        };
        reign.wake_at = None;
        reign.pending = Some(reign.decider.decide(&image, now).unwrap());
        let delay = self.delay(self.plan.disk_delay);
        self.after(delay, move |world| world.finish_round(epoch));
    }

    fn finish_round(&mut self, epoch: ControllerEpoch) {
        let Some(reign) = self.in_office(epoch) else { return };
        let Some(Round { entry, replies, effects }) = reign.pending.take() else { return };
        let replies: Vec<_> = replies
            .into_iter()
            .map(|(ticket, reply)| (reign.answers.remove(&ticket).unwrap(), reply))
            .collect();
        entry.iter().for_each(|entry| self.commit(entry));
        for ((to, answer), reply) in replies {
            self.send(Host::Controller, to, move |world| answer(world, reply));
        }
        for effect in effects {
            match effect {
                Effect::Probe { broker, epoch, .. } => self.probe(broker, epoch),
                Effect::AskLogEnds { broker, partitions, .. } => self.ask_log_ends(broker, partitions),
                Effect::AgreedTime { origin_ms } => self.quorum.agreed_origin_ms = origin_ms,
                Effect::MayStop { broker, epoch } => self.allow_stop(broker, epoch),
            }
        }
        self.wake_controller();
    }

    fn commit(&mut self, entry: &Entry) {
        let entry = Entry::decode(entry.encode()).unwrap();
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
            ("former", last_known_elr),
            ("replicas", replicas),
        ];
        for (name, members) in sets.into_iter().filter(|(_, members)| !members.is_empty()) {
            write!(out, ", {name}")?;
            members.iter().try_for_each(|id| write!(out, " {id}"))?;
        }
        Ok(())
    })
}
