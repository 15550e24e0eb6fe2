//! What operators ask for beyond topics: moves, elections, the throttle, and retiring a broker.

use raftline_metadata::{Broker, Feature, Record, RepairMode};
use raftline_proto::units::{UNLIMITED_RATE, format_rate};
use raftline_proto::{BrokerId, Error, ErrorCode, Now, PartitionId};

use super::brokers::BrokerManager;
use super::checks::known_broker;
use super::deletions::DeletionManager;
use super::draft::Draft;
use super::leaders::{self, Appointment};
use super::plan::Plan;
use super::round::{CommandOutcome, Failure, Reply, refuse};
use super::{growth, moves};

#[derive(Clone, Debug)]
pub enum Operation {
    Move(Plan),
    /// The moves of self-repair. Those that no longer fit the image are skipped.
    Repair(Plan),
    Pin {
        partitions: Vec<PartitionId>,
        is_pinned: bool,
    },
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

pub(super) fn run(
    draft: &mut Draft,
    operation: &Operation,
    brokers: &mut BrokerManager,
    deletions: &mut DeletionManager,
    now: Now,
) -> Result<CommandOutcome, Failure> {
    match *operation {
        Operation::Move(ref plan) => {
            for lowered in plan.moves.iter().filter(|wanted| wanted.to.len() < wanted.from.len()) {
                growth::stop(draft, lowered.partition.topic, lowered.cause.to_string())?;
            }
            return moves::start(draft, plan);
        }
        Operation::Repair(ref plan) => {
            draft.image().require(Feature::SelfRepair)?;
            let is_allowed = draft.image().settings().repair_mode() >= RepairMode::Repair;
            if is_allowed && moves::retarget_all(draft, plan, true)?.is_none() {
                return Ok(CommandOutcome::Again);
            }
        }
        Operation::Pin { ref partitions, is_pinned } => return moves::pin(draft, partitions, is_pinned),
        Operation::Elect(ref appointments) => {
            return leaders::appoint(draft, appointments, brokers.arrivals());
        }
        Operation::SetThrottle(rate) => set_throttle(draft, rate)?,
        Operation::StopGrowth(ref name) => {
            let id = draft.image().topic_named(name).ok_or_else(|| Error::unknown_topic(name))?.id;
            growth::stop(draft, id, format!("topic {name} was given a number of replicas"))?;
        }
        Operation::SetDraining { broker, draining } => set_draining(draft, broker, draining)?,
        Operation::RemoveBroker { broker, dry_run } => {
            brokers.check_removal(draft.image(), broker, now)?;
            if !dry_run {
                deletions.vacate(draft, broker)?;
                brokers.remove(draft, broker)?;
            }
        }
    }
    Ok(CommandOutcome::Done(Reply::Done))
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
