//! Registration, and the states of a broker.
//!
//! A new incarnation of a broker must inherit nothing from the previous one but what is safe on its disk. So its
//! registration is committed last: the old incarnation is fenced first, and a sweep takes away its leaderships, its
//! places in ISRs, and the eligibility that the restart cost it. If the controller fails halfway, the broker has no
//! answer yet, and asks the next controller.

use std::collections::VecDeque;
use std::time::Duration;

use raftline_metadata::{ApplyError, Broker, BrokerState, Feature, Image, Partition, Reason, Record};
use raftline_proto::ids::MAX_NODE_ID;
use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, Error, ErrorCode, IncarnationId, Now, PartitionId};

use super::adopt_logs::{self, RollCall};
use super::ailments::HealthManager;
use super::arrivals::{Arrival, Arrivals, Loss};
use super::checks::known_broker;
use super::draft::Draft;
use super::liveness::Liveness;
use super::repair::{PARTITIONS_PER_ROUND, Sweeps, cause_of_state};
use super::round::{Caller, CommandOutcome, Event, Failure, Registration, Reply, Ticket, refuse};

const MAX_BROKERS: usize = 10_000;
const MAX_LISTENERS: usize = 16;
const MAX_RACK_BYTES: usize = 255;
const REMEMBERED_INCARNATIONS: usize = 10_000;

#[derive(Debug)]
pub(super) struct BrokerManager {
    liveness: Liveness,
    health: HealthManager,
    sweeps: Sweeps,
    arrivals: Arrivals,
    /// Incarnations that knew of their registration before another took their place, the latest first.
    replaced_incarnations: VecDeque<(BrokerId, IncarnationId)>,
    /// When a broker last registered.
    last_arrival: Duration,
}

/// Checks that `caller` is the registration on record.
pub fn verify<'a>(image: &'a Image, caller: &Caller) -> Result<&'a Broker, Error> {
    let Caller { cluster, broker: id, epoch } = *caller;
    check_cluster(image, id, cluster)?;
    match image.broker(id) {
        Some(broker) if broker.epoch == epoch => Ok(broker),
        Some(broker) if broker.epoch > epoch => {
            let message = format!("another process has registered as broker {id}, at {}", broker.address);
            Err(Error::new(ErrorCode::StaleBrokerEpoch, message).with_help("give each broker its own --id"))
        }
        _ => Err(Error::new(
            ErrorCode::UnknownBroker,
            format!("broker {id} has no registration with epoch {epoch}"),
        )),
    }
}

fn check_cluster(image: &Image, broker: BrokerId, cluster: ClusterId) -> Result<(), Error> {
    match image.cluster_id() {
        Some(own) if own != cluster => Err(Error::new(
            ErrorCode::WrongCluster,
            format!("broker {broker} belongs to cluster {cluster}, but these controllers run cluster {own}"),
        )
        .with_help("check --controllers and --data-dir")),
        _ => Ok(()),
    }
}

impl BrokerManager {
    pub fn new(image: &Image, session_timeout: Duration, now: Now) -> BrokerManager {
        BrokerManager {
            liveness: Liveness::new(image, session_timeout, now),
            health: HealthManager::default(),
            sweeps: Sweeps::audit(image),
            arrivals: Arrivals::new(),
            replaced_incarnations: VecDeque::new(),
            last_arrival: now.uptime,
        }
    }

    pub fn arrivals(&self) -> &Arrivals {
        &self.arrivals
    }

    /// For a change of settings: a lower `min.insync.replicas` may no longer need a sick replica in sync.
    pub fn sweep_ailing(&mut self, image: &Image) {
        image
            .brokers()
            .filter(|broker| broker.ailment.is_some())
            .for_each(|broker| self.sweeps.start(broker.id));
    }

    pub fn is_repairing(&self) -> bool {
        !self.sweeps.is_empty()
    }

    /// The time by the clocks of most nodes, or else by this controller's.
    pub fn agreed_time(&self, now: Now) -> Now {
        self.health.time(now)
    }

    /// The time that most nodes agree on, less this controller's uptime.
    pub fn agreed_origin_ms(&self) -> Option<i64> {
        self.health.agreed_origin_ms()
    }

    pub fn roll_call(&self, image: &Image, now: Now) -> RollCall {
        let quiet_for = now.since(self.last_arrival.max(self.liveness.listening_since()));
        RollCall::new(image, quiet_for, self.liveness.session_timeout())
    }

    /// Returns whether the event is about the current registration, and calls for a round.
    pub fn observe(
        &mut self,
        image: &Image,
        id: BrokerId,
        epoch: BrokerEpoch,
        event: &Event,
        now: Now,
    ) -> bool {
        match event {
            _ if !self.liveness.is_current(id, epoch) => false,
            Event::Symptoms(symptoms) => {
                self.health.record(id, *symptoms, now)
                    || image.broker(id).is_none_or(|it| it.ailment.is_some())
            }
            _ => self.liveness.observe(image, id, event, now),
        }
    }

    /// Fences and unfences brokers by their heartbeats, and marks those whose disk or clock is sick.
    pub fn review(&mut self, draft: &mut Draft, now: Now) -> Result<(), ApplyError> {
        self.liveness.begin_round(now);
        for id in self.liveness.broker_ids().collect::<Vec<_>>() {
            self.review_broker(draft, id, now)?;
        }
        let one_session_ago = now.uptime.saturating_sub(self.liveness.session_timeout());
        self.health.review(draft, &mut self.sweeps, one_session_ago.max(self.liveness.listening_since()), now)
    }

    pub fn register(
        &mut self,
        draft: &mut Draft,
        ticket: Ticket,
        new: &Registration,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        validate(draft.image(), new)?;
        let id = new.broker;
        let Some(old) = draft.image().broker(id).cloned() else {
            if self.liveness.broker_ids().len() >= MAX_BROKERS {
                let message = format!("cannot register broker {id}: the cluster has {MAX_BROKERS} brokers");
                return refuse(ErrorCode::LimitExceeded, message, "use the id of a broker that is gone");
            }
            self.admit(draft, new, "it is new", now)?;
            return finish_registration(draft, new);
        };
        if (old.incarnation, old.directory) == (new.incarnation, new.directory) {
            return finish_registration(draft, new);
        }
        // A late copy of an old registration. Treated as a new incarnation, it would cost the broker's present disk
        // its eligibility.
        if self.replaced_incarnations.contains(&(id, new.incarnation)) {
            let message = format!("a later process has registered as broker {id}, at {}", old.address);
            return Err(Error::new(ErrorCode::StaleBrokerEpoch, message).into());
        }
        if let Some(waiting) = self.arrivals.get_mut(&id) {
            if waiting.registration.directory != new.directory {
                return Err(in_use(id, &waiting.registration.address).into());
            } else if waiting.registration.incarnation == new.incarnation {
                waiting.tickets.push(ticket);
                return Ok(CommandOutcome::Parked);
            }
        }
        // A restart in place needs no wait: the directory's lock shows that the previous incarnation has ended. A
        // copy of the directory has the same id, but another address, or a rival that still sends heartbeats.
        let is_in_place = (old.directory, &old.address) == (new.directory, &new.address)
            && !self.liveness.is_heard(id, now);
        if !is_in_place && self.liveness.is_live(&old, now) {
            return Err(in_use(id, &old.address).into());
        }
        let loss = if old.directory != new.directory && !adopt_logs::changed_disk_unseen(draft.image(), new) {
            Loss::Disk
        } else if new.is_rebuilt || went_back(draft.image(), &old, new) {
            Loss::Recent
        } else if new.clean_stop == Some(old.epoch) {
            Loss::Nothing
        } else {
            Loss::Unsynced
        };
        if old.reason != Reason::Starting {
            self.replaced_incarnations.push_front((id, old.incarnation));
            self.replaced_incarnations.truncate(REMEMBERED_INCARNATIONS);
        }
        if old.state != BrokerState::Fenced {
            self.set_state(draft, &old, BrokerState::Fenced, loss.reason())?;
        }
        self.sweeps.start(id);
        let arrival = Arrival { registration: new.clone(), tickets: vec![ticket], loss };
        for ticket in self.arrivals.insert(id, arrival).into_iter().flat_map(|earlier| earlier.tickets) {
            draft.reply(ticket, Err(in_use(id, &new.address)));
        }
        Ok(CommandOutcome::Parked)
    }

    /// Sweeps as far as the round allows, and admits each broker whose sweep has ended. `visit` gets every partition
    /// that is swept. Returns the registrations that must run again, because the entry had no room for their logs.
    pub fn repair(
        &mut self,
        draft: &mut Draft,
        mut visit: impl FnMut(&Image, PartitionId, &Partition),
        now: Now,
    ) -> Result<Vec<(Ticket, Registration)>, ApplyError> {
        let (mut visits, mut unfinished) = (PARTITIONS_PER_ROUND, Vec::new());
        while let Some(id) = self.sweeps.finish_one(draft, &self.arrivals, &mut visits, &mut visit)? {
            let Some(Arrival { registration, tickets, loss }) = self.arrivals.remove(&id) else {
                self.review_broker(draft, id, now)?;
                continue;
            };
            let reply = self.admit(draft, &registration, loss.reason(), now)?;
            if adopt_logs::adopt_logs(draft, &registration)? {
                tickets.into_iter().for_each(|ticket| draft.reply(ticket, Ok(reply.clone())));
            } else {
                unfinished.extend(tickets.into_iter().map(|ticket| (ticket, registration.clone())));
            }
        }
        Ok(unfinished)
    }

    /// Checks all that a removal needs, but that the broker is empty.
    pub fn check_removal(&self, image: &Image, id: BrokerId, now: Now) -> Result<(), Failure> {
        let broker = known_broker(image, id, "remove")?;
        // A running broker would exit, and whatever restarts it would register it as a new one.
        if self.liveness.is_live(broker, now) || self.arrivals.contains_key(&id) {
            let message = format!("cannot remove broker {id}: it is running, at {}", broker.address);
            return refuse(
                ErrorCode::Refused,
                message,
                format!("run `raftline cluster drain {id}`, then stop it"),
            );
        }
        Ok(())
    }

    /// After [`check_removal`](Self::check_removal).
    pub fn remove(&mut self, draft: &mut Draft, id: BrokerId) -> Result<(), Failure> {
        if let held @ 1.. = draft.image().hosted_count(id) {
            let message = format!("cannot remove broker {id}: it still holds replicas ({held})");
            return refuse(ErrorCode::Refused, message, format!("run `raftline cluster drain {id}` first"));
        }
        self.liveness.end(id);
        self.sweeps.cancel(id);
        self.health.forget(id);
        Ok(draft.push(format!("broker {id} was removed"), vec![Record::BrokerRemoved(id)])?)
    }

    fn review_broker(&mut self, draft: &mut Draft, id: BrokerId, now: Now) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let Some(broker) = image.broker(id) else { return Ok(()) };
        let change = self.liveness.review(draft, broker, !self.sweeps.is_running(id), now);
        change.map_or(Ok(()), |(state, reason)| self.set_state(draft, broker, state, reason))
    }

    fn admit(
        &mut self,
        draft: &mut Draft,
        new: &Registration,
        why: impl std::fmt::Display,
        now: Now,
    ) -> Result<Reply, ApplyError> {
        let broker = Broker {
            id: new.broker,
            epoch: draft.image().last_broker_epoch().next(),
            directory: new.directory,
            incarnation: new.incarnation,
            address: new.address.clone(),
            listeners: new.listeners.clone(),
            rack: new.rack.clone(),
            state: BrokerState::Fenced,
            reason: Reason::Starting,
            ailment: None,
            draining: draft.image().broker(new.broker).is_some_and(|old| old.draining),
        };
        // Any offset past the committed image includes this entry.
        self.liveness.start(broker.id, broker.epoch, draft.image().offset().next(), now);
        self.last_arrival = now.uptime;
        self.health.forget(broker.id);
        let reply = registered(draft.image(), &broker);
        draft.push(format!("broker {} registered ({why})", broker.id), vec![Record::BrokerSet(broker)])?;
        Ok(reply)
    }

    /// Changes a broker's state, and starts the sweep that brings its partitions in line.
    fn set_state(
        &mut self,
        draft: &mut Draft,
        old: &Broker,
        state: BrokerState,
        reason: Reason,
    ) -> Result<(), ApplyError> {
        // Stopping and fenced brokers are barred from the same things.
        if (old.state == BrokerState::Active) != (state == BrokerState::Active) {
            self.sweeps.start(old.id);
        }
        self.liveness.forget_progress(old.id);
        let broker = Broker { state, reason, ..old.clone() };
        draft.push(cause_of_state(&broker), vec![Record::BrokerSet(broker)])
    }
}

/// Whether the data directory is an older copy: it lacks a broker epoch that the broker stored before it became
/// active.
fn went_back(image: &Image, old: &Broker, new: &Registration) -> bool {
    image.has(Feature::ComparedLogs)
        && !matches!(old.reason, Reason::Starting | Reason::MissingSinceRecovery)
        && new.last_epoch.is_some_and(|last| last < old.epoch)
}

/// Answers a broker that is on record, once the metadata accounts for its logs.
fn finish_registration(draft: &mut Draft, new: &Registration) -> Result<CommandOutcome, Failure> {
    if !adopt_logs::adopt_logs(draft, new)? {
        return Ok(CommandOutcome::Again);
    }
    let broker = draft.image().broker(new.broker).expect("the broker has been admitted");
    Ok(CommandOutcome::Done(registered(draft.image(), broker)))
}

fn registered(image: &Image, broker: &Broker) -> Reply {
    let cluster = image.cluster_id().expect("a round founds the cluster before it runs commands");
    Reply::Registered(Caller { cluster, broker: broker.id, epoch: broker.epoch })
}

fn in_use(id: BrokerId, address: &str) -> Error {
    Error::new(ErrorCode::BrokerIdInUse, format!("broker id {id} is in use by a live process at {address}"))
        .with_help("give each broker its own --id, or stop the other process")
}

fn validate(image: &Image, new: &Registration) -> Result<(), Error> {
    new.cluster.map_or(Ok(()), |cluster| check_cluster(image, new.broker, cluster))?;
    new.release.check_joins(image.level())?;
    raftline_proto::address::split_address(&new.address)?;
    for (name, address) in &new.listeners {
        raftline_proto::address::check_listener_name(name)?;
        raftline_proto::address::split_address(address)?;
    }
    let bad_rack =
        |rack: &str| !(1..=MAX_RACK_BYTES).contains(&rack.len()) || rack.contains(char::is_control);
    let problem = if new.broker.0 > MAX_NODE_ID {
        format!("the highest id is {MAX_NODE_ID}")
    } else if new.listeners.len() > MAX_LISTENERS {
        format!("a broker has at most {MAX_LISTENERS} named listeners")
    } else if new.rack.as_deref().is_some_and(bad_rack) {
        format!("a rack's name has 1 to {MAX_RACK_BYTES} bytes, and no control characters")
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorCode::InvalidRequest, format!("cannot register broker {}: {problem}", new.broker)))
}
