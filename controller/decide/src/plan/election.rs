//! Works out the elections that an operator asks for.

use raftline_metadata::{Image, Members, Partition};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, Offset, PartitionId, ids, v1};

use super::partition;
use crate::leaders::Appointment;
use crate::round::{LogEnd, refuse};
use crate::unclean_recovery::longest;

/// The outcome of a forced election.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forced {
    pub appointment: Appointment,
    /// Where the new leader's log ends.
    pub end: Offset,
    /// What may be lost, in plain words.
    pub loss: String,
}

/// The selected partitions that are named by number, or that lack the leader which this kind of
/// election gives. Those past the limit of one request are left for the next.
pub fn elections(image: &Image, selectors: &[v1::Selector], force: bool) -> Result<Vec<PartitionId>, Error> {
    let selection = image.select(selectors)?;
    let is_wanted = |(id, state): &(PartitionId, &Partition)| {
        let lacks = if force { state.leader.is_none() } else { state.leader != Some(state.target()[0]) };
        selection.names(*id) || (lacks && selection.contains(*id))
    };
    let all = image.topics().flat_map(|topic| topic.partitions_with_ids());
    Ok(all.filter(is_wanted).map(|(id, _)| id).take(MAX_PARTITIONS_PER_REQUEST).collect())
}

pub fn preferred_election(image: &Image, id: PartitionId) -> Result<Appointment, Error> {
    let (_, state) = partition(image, id)?;
    let (leader, name) = (state.target()[0], || image.partition_name(id));
    if state.leader == Some(leader) {
        let message = format!("{} is led by its preferred replica, broker {leader}", name());
        Err(Error::new(ErrorCode::ElectionNotNeeded, message))
    } else if !state.isr.contains(&leader) {
        let message = format!("the preferred replica of {}, broker {leader}, is not in sync", name());
        refuse(ErrorCode::NoCandidate, message, "it leads by itself soon after it has caught up")
    } else if let Some(ailment) = image.broker(leader).and_then(|broker| broker.ailment) {
        let message = format!("the preferred replica of {}, broker {leader}, gives way: {ailment}", name());
        refuse(ErrorCode::NoCandidate, message, "it leads by itself soon after that has ended")
    } else {
        Ok(Appointment { partition: id, leader_epoch: state.leader_epoch, leader, forced: None })
    }
}

/// The replicas that a forced election must hear from, or why there can be none.
pub fn forced_candidates(image: &Image, id: PartitionId) -> Result<Members, Error> {
    let (topic, state) = partition(image, id)?;
    let action = || format!("cannot force an election in {}", image.partition_name(id));
    let live: Members = state.replicas.iter().copied().filter(|id| image.is_active(*id)).collect();
    if let Some(leader) = state.leader {
        Err(Error::new(ErrorCode::ElectionNotNeeded, format!("{}: broker {leader} leads it", action())))
    } else if let Some(fit) = live.iter().find(|id| topic.trusts(state, **id)) {
        let message = format!("{}: broker {fit} is active and has every committed record", action());
        refuse(ErrorCode::ElectionNotNeeded, message, "it is about to be elected")
    } else if live.is_empty() {
        let message =
            format!("{}: none of its replicas ({}) is active", action(), ids::list(&state.replicas));
        let help = "start one; if all are gone for good, drain them to give the partition an empty replica";
        refuse(ErrorCode::NoCandidate, message, help)
    } else {
        Ok(live)
    }
}

/// Chooses the longest of the candidates' logs, and of equals the first. A damaged log cannot lead.
pub fn forced_election(
    image: &Image,
    id: PartitionId,
    ends: &[(BrokerId, BrokerEpoch, LogEnd)],
) -> Result<Forced, Error> {
    let (_, state) = partition(image, id)?;
    let ends: Vec<_> = ends.iter().map(|&(broker, epoch, log)| ((broker, epoch), log)).collect();
    let Some(((leader, epoch), log)) = longest(&ends).filter(|(_, log)| !log.damaged) else {
        let name = image.partition_name(id);
        let message = format!("cannot force an election in {name}: the log of every live replica is damaged");
        return refuse(ErrorCode::NoCandidate, message, "start another of its replicas");
    };
    let appointment = Appointment {
        partition: id,
        leader_epoch: state.leader_epoch,
        leader,
        forced: Some((epoch, ends.len())),
    };
    Ok(Forced { appointment, end: log.end, loss: loss(image, state, log) })
}

fn loss(image: &Image, state: &Partition, log: LogEnd) -> String {
    let records = match log.last_epoch {
        None if log.end == Offset(0) => "every record".to_owned(),
        _ => format!("records from offset {} on", log.end),
    };
    let down = |list: &Members| list.iter().copied().filter(|id| !image.is_active(*id)).collect::<Members>();
    let holders = match (&down(&state.eligible)[..], &down(&state.last_known_elr)[..]) {
        ([], []) => "no replica is known to have them all".to_owned(),
        ([], last_known_elr) => format!("they may be on broker {}", ids::list(last_known_elr)),
        (eligible, _) => format!("waiting for broker {} would lose nothing", ids::list(eligible)),
    };
    format!("{records} may be lost, and their offsets used again; {holders}")
}
