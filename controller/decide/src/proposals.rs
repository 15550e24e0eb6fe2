//! What brokers ask for their partitions: a new ISR, a handover, or leave to repair a damaged copy.
//!
//! Each is a compare-and-set on the partition epoch. A proposal that names the current epoch moves
//! it even when it is refused, so that a delayed copy cannot take effect after its sender gave up.

use std::collections::BTreeSet;

use raftline_metadata::{Partition, Topic};
use raftline_proto::{BrokerEpoch, BrokerId, ErrorCode, Now, ids};

use super::arrivals::Arrivals;
use super::brokers::verify;
use super::draft::Draft;
use super::elections::{Roster, admit, expel, keep_in_sync};
use super::leaders::PreferredLeaders;
use super::round::{Caller, CommandOutcome, Failure, Proposal, ProposalKind, Reply, refuse};

pub const MAX_PROPOSALS: usize = 10_000;
const MAX_DAMAGE_CHARS: usize = 300;

/// The state that a proposal leads to, and its cause. The error says why it is refused.
type Judgement = Result<(Partition, String), String>;

pub(super) fn decide(
    draft: &mut Draft,
    caller: &Caller,
    proposals: &[Proposal],
    arrivals: &Arrivals,
    preferred: &mut PreferredLeaders,
    now: Now,
) -> Result<CommandOutcome, Failure> {
    if proposals.len() > MAX_PROPOSALS {
        let message = format!("{} proposals are too many for one request", proposals.len());
        return refuse(ErrorCode::LimitExceeded, message, format!("send at most {MAX_PROPOSALS}"));
    }
    let image = draft.image().clone();
    let from = verify(&image, caller)?.id;
    let roster = Roster { image: &image, arrivals };
    let mut slice = draft.slice();
    let mut moved = BTreeSet::new();
    let mut rest = proposals.iter().peekable();
    while let Some(Proposal { partition: id, epoch, kind }) = rest.next_if(|_| !slice.is_full()) {
        let Some((topic, old)) = image.partition(*id) else { continue };
        if old.epoch != *epoch || moved.contains(id) {
            continue;
        }
        let verdict = match kind {
            ProposalKind::Damaged(_) if has_no_rival(old, from) => continue,
            ProposalKind::Damaged(what) => Ok(damaged(old, from, what)),
            _ if old.leader != Some(from) || !image.is_active(from) => Err("it does not lead".into()),
            ProposalKind::Isr(members) => new_isr(roster, old, from, members),
            ProposalKind::HandOver => {
                hand_over(roster, topic, old, from).inspect(|_| preferred.shun(from, now))
            }
        };
        let (next, cause) = verdict
            .unwrap_or_else(|why| (old.clone(), format!("a proposal of broker {from} was refused ({why})")));
        let next = roster.settle(topic, old, next);
        slice.set(&cause, *id, next);
        moved.insert(*id);
    }
    draft.push_slice(slice)?;
    // On the next pass, the proposals that were already decided have a stale epoch and are skipped.
    Ok(if rest.peek().is_some() { CommandOutcome::Again } else { CommandOutcome::Done(Reply::Done) })
}

fn new_isr(
    roster: Roster,
    old: &Partition,
    leader: BrokerId,
    members: &[(BrokerId, Option<BrokerEpoch>)],
) -> Judgement {
    let is_member = |id| members.iter().any(|(member, _)| *member == id);
    if old.replicas.iter().filter(|id| is_member(**id)).count() != members.len() || !is_member(leader) {
        return Err("an ISR is made of distinct replicas, the leader among them".into());
    }
    let mut next = old.clone();
    keep_in_sync(&mut next, is_member);
    for &(id, epoch) in members.iter().filter(|(id, _)| !old.isr.contains(id)) {
        if !roster.image.is_active(id) {
            return Err(format!("broker {id} is not active"));
        } else if roster.image.broker(id).map(|broker| broker.epoch) != epoch {
            return Err(format!("broker {id} has restarted since it caught up"));
        }
        admit(&mut next, id);
    }
    let news = |these: &Partition, those: &Partition, verb: &str| {
        let mut ids: Vec<_> = these.isr.iter().filter(|id| !those.isr.contains(id)).collect();
        ids.sort_unstable();
        let noun = if ids.len() == 1 { "follower" } else { "followers" };
        (!ids.is_empty()).then(|| format!("{noun} {} {verb}", ids::list(ids)))
    };
    let news = match (news(old, &next, "fell behind"), news(&next, old, "caught up")) {
        (Some(left), Some(joined)) => format!("{left} and {joined}"),
        (left, joined) => left.or(joined).unwrap_or_else(|| "the ISR is unchanged".into()),
    };
    Ok((next, format!("leader {leader} reported that {news}")))
}

fn hand_over(roster: Roster, topic: &Topic, old: &Partition, leader: BrokerId) -> Judgement {
    let successor = roster.active_eligible(topic, old).ok_or("no eligible replica is active to take over")?;
    let mut next = old.clone();
    keep_in_sync(&mut next, |_| false);
    admit(&mut next, successor);
    Ok((next, format!("leader {leader} could not reach its followers")))
}

fn has_no_rival(partition: &Partition, replica: BrokerId) -> bool {
    partition.isr.iter().chain(&partition.eligible).chain(&partition.last_known_elr).all(|id| *id == replica)
}

/// A new leader epoch makes the leader forget the damaged replica's progress, before the replica discards its log.
fn damaged(old: &Partition, replica: BrokerId, what: &str) -> (Partition, String) {
    let mut next = Partition { leader_epoch: old.leader_epoch.next(), ..old.clone() };
    expel(&mut next, replica);
    // The cause ends up on terminals.
    let printable = what.chars().map(|c| if c.is_control() { ' ' } else { c });
    let what: String = printable.take(MAX_DAMAGE_CHARS).collect();
    (next, format!("the copy on broker {replica} is damaged ({what})"))
}
