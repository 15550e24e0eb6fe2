//! What operators ask for beyond topics: moves, elections, the throttle, and retiring a broker.

use raftline_metadata::{Broker, Image, Record};
use raftline_proto::units::{UNLIMITED_RATE, format_rate};
use raftline_proto::{BrokerId, Error, ErrorCode, Now};

use super::draft::Draft;
use super::leaders::Appointment;
use super::plan::Plan;
use super::{CommandOutcome, Decider, Failure, Reply, growth, refuse};

#[derive(Clone, Debug)]
pub enum Operation {
    Move(Plan),
    /// Appointments that no longer fit the image are skipped.
    Elect(Vec<Appointment>),
    SetThrottle(Option<u64>),
    /// An operator has chosen the topic's number of replicas, so it no longer grows by itself.
    StopGrowth(String),
    SetDraining {
        broker: BrokerId,
        draining: bool,
    },
    /// A dry run checks all but that the broker is empty.
    RemoveBroker {
        broker: BrokerId,
        dry_run: bool,
    },
}

pub(super) fn known_broker<'a>(image: &'a Image, id: BrokerId, verb: &str) -> Result<&'a Broker, Error> {
    image.broker(id).ok_or_else(|| {
        Error::new(ErrorCode::UnknownBroker, format!("cannot {verb} broker {id}: it is not registered"))
            .with_help("`raftline cluster status` lists the brokers")
    })
}

impl Decider {
    pub(super) fn operate(
        &mut self,
        draft: &mut Draft,
        operation: &Operation,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        match *operation {
            Operation::Move(ref plan) => return self.start_moves(draft, plan),
            Operation::Elect(ref appointments) => return self.appoint(draft, appointments),
            Operation::SetThrottle(rate) => set_throttle(draft, rate)?,
            Operation::StopGrowth(ref name) => {
                let id = draft.image().topic_named(name).ok_or_else(|| Error::unknown_topic(name))?.id;
                growth::stop(draft, id, format!("topic {name} was given a number of replicas"))?;
            }
            Operation::SetDraining { broker, draining } => set_draining(draft, broker, draining)?,
            Operation::RemoveBroker { broker, dry_run } => self.remove_broker(draft, broker, dry_run, now)?,
        }
        Ok(CommandOutcome::Done(Reply::Done))
    }

    fn remove_broker(
        &mut self,
        draft: &mut Draft,
        id: BrokerId,
        dry_run: bool,
        now: Now,
    ) -> Result<(), Failure> {
        let broker = known_broker(draft.image(), id, "remove")?;
        // A running broker would exit, and whatever restarts it would register it as a new one.
        if self.is_live(broker, now) || self.arrivals.contains_key(&id) {
            let message = format!("cannot remove broker {id}: it is running, at {}", broker.address);
            return refuse(
                ErrorCode::Refused,
                message,
                format!("run `raftline cluster drain {id}`, then stop it"),
            );
        } else if dry_run {
            return Ok(());
        } else if let held @ 1.. = draft.image().hosted_count(id) {
            let message = format!("cannot remove broker {id}: it still holds replicas ({held})");
            return refuse(ErrorCode::Refused, message, format!("run `raftline cluster drain {id}` first"));
        }
        self.sessions.remove(&id);
        self.sweeps.remove(&id);
        self.ward.forget(id);
        Ok(draft.push(format!("broker {id} was removed"), vec![Record::BrokerRemoved(id)])?)
    }
}

fn set_draining(draft: &mut Draft, id: BrokerId, draining: bool) -> Result<(), Failure> {
    let old = known_broker(draft.image(), id, "drain")?;
    if old.draining != draining {
        let cause = format!("drain of broker {id}{}", if draining { "" } else { " was undone" });
        let record = Record::BrokerSet(Broker { draining, ..old.clone() });
        draft.push(cause, vec![record])?;
    }
    Ok(())
}

fn set_throttle(draft: &mut Draft, rate: Option<u64>) -> Result<(), Failure> {
    if rate == Some(0) {
        let message = "cannot set the throttle to 0 bytes per second: no move could end".into();
        return refuse(ErrorCode::InvalidSetting, message, "give a rate like 10MiB, or cancel the moves");
    }
    let rate = rate.map(|rate| rate.min(UNLIMITED_RATE));
    if rate != draft.image().chosen_throttle() {
        let shown = rate.map_or("its default".into(), format_rate);
        draft.push(format!("the throttle was set to {shown}"), vec![Record::ThrottleSet(rate)])?;
    }
    Ok(())
}
