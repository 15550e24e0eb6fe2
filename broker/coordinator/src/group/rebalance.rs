//! How a group moves from one generation to the next, and what its deadlines do.

use std::cmp::Reverse;
use std::time::Duration;

use raftline_proto::Now;

use super::member::unknown_member;
use super::record::Record;
use super::state::{Group, Member, Phase};
use super::{Effect, JoinOutcome, Outbox};

/// Generations and epochs stay positive: Kafka clients give the other numbers meanings of their own.
pub(super) fn next_generation(generation: i32) -> i32 {
    generation.checked_add(1).unwrap_or(1)
}

impl Group {
    /// Tells every member to join again, unless they have been told.
    pub(super) fn start_rebalance(&mut self, reason: std::fmt::Arguments<'_>, out: &mut Outbox, now: Now) {
        if matches!(self.phase, Phase::Preparing { .. }) {
            return;
        }
        tracing::info!("group {:?} rebalances after generation {}: {reason}", self.name, self.generation);
        let error = self.rebalancing();
        for member in self.members.values_mut() {
            member.owes_sync = false;
            if let Some(ticket) = member.syncing.take() {
                member.renew_session(now);
                out.effects.push(Effect::Synced(ticket, Err(error.clone())));
            }
            out.effects
                .extend(member.listening.take().map(|ticket| Effect::Done(ticket, Err(error.clone()))));
        }
        self.sync_deadline = None;
        self.phase = Phase::Preparing { deadline: self.rebalance_deadline(now) };
    }

    fn rebalance_deadline(&self, now: Now) -> Duration {
        let longest = self.members.values().map(|member| member.profile.rebalance_timeout).max();
        now.uptime.saturating_add(longest.unwrap_or_default())
    }

    /// Takes a member out, and rebalances the rest.
    pub(super) fn remove(&mut self, id: &str, why: &str, out: &mut Outbox, now: Now) {
        let Some(mut member) = self.members.remove(id) else { return };
        member.dismiss(&unknown_member(&self.name, id), out);
        if let Some(instance) = &member.profile.instance {
            self.instances.remove(instance);
        }
        if matches!(self.phase, Phase::Preparing { .. }) {
            tracing::info!("member {id:?} of group {:?} {why}", self.name);
        }
        self.start_rebalance(format_args!("member {id:?} {why}"), out, now);
    }

    fn remove_all(&mut self, which: impl Fn(&Member) -> bool, why: &str, out: &mut Outbox, now: Now) {
        let chosen = self.members.iter().filter(|(_, member)| which(member));
        for id in chosen.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.remove(&id, why, out, now);
        }
    }

    pub(super) fn complete_join_if_ready(&mut self, out: &mut Outbox, now: Now) {
        if matches!(self.phase, Phase::Preparing { .. })
            && self.invited.is_empty()
            && self.gathers_until.is_none()
            && self.members.values().all(|member| member.joining.is_some())
        {
            self.complete_join(out, now);
        }
    }

    /// Starts the next generation with the members that have joined, and the static ones that have not.
    fn complete_join(&mut self, out: &mut Outbox, now: Now) {
        self.gathers_until = None;
        let is_missing = |member: &Member| member.joining.is_none() && member.profile.instance.is_none();
        self.remove_all(is_missing, "did not join within the rebalance timeout", out, now);
        if self.members.is_empty() {
            return self.become_empty(out, now);
        }
        if self.members.get(&self.leader).is_none_or(|leader| leader.joining.is_none()) {
            let Some((id, _)) = self.members.iter().find(|(_, member)| member.joining.is_some()) else {
                // Nobody could make an assignment. The next to join, or their sessions, will end this.
                self.phase = Phase::Preparing { deadline: self.rebalance_deadline(now) };
                return;
            };
            self.leader = id.clone();
        }
        self.generation = next_generation(self.generation);
        self.protocol = self.select_protocol().to_owned();
        self.phase = Phase::Completing { assigned: false };
        self.sync_deadline = Some(self.rebalance_deadline(now));
        let waiting = self.members.iter().filter_map(|(id, member)| Some((id, member.joining?)));
        out.effects.extend(
            waiting.map(|(id, ticket)| Effect::Joined(ticket, Ok(JoinOutcome::Joined(self.joined(id))))),
        );
        for member in self.members.values_mut() {
            (member.joining, member.is_new, member.owes_sync) = (None, false, true);
            member.renew_session(now);
        }
    }

    fn become_empty(&mut self, out: &mut Outbox, now: Now) {
        self.generation = next_generation(self.generation);
        (self.phase, self.empty_since_ms) = (Phase::Empty, now.unix_ms);
        (self.protocol, self.leader) = Default::default();
        self.write(Record::Group(Some(self.stored())), out);
    }

    pub(super) fn is_common(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.profile.metadata(protocol).is_some())
    }

    /// Each member votes for its favourite among the protocols that all have. The leader's order
    /// breaks ties.
    pub(super) fn select_protocol(&self) -> &str {
        let offered = self.members.get(&self.leader).into_iter().flat_map(|leader| &leader.profile.protocols);
        let mut votes: Vec<(&str, usize)> =
            offered.filter(|one| self.is_common(&one.name)).map(|one| (one.name.as_str(), 0)).collect();
        for member in self.members.values() {
            let mut preferred = member.profile.protocols.iter();
            if let Some(choice) =
                preferred.find_map(|one| votes.iter().position(|(name, _)| *name == one.name))
            {
                votes[choice].1 += 1;
            }
        }
        let winner = votes.into_iter().min_by_key(|&(_, count)| Reverse(count));
        winner.expect("a member is admitted only with a protocol that all others have").0
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let phase = match self.phase {
            Phase::Preparing { deadline } => Some(deadline),
            _ => self.sync_deadline,
        };
        self.members
            .values()
            .filter_map(Member::deadline)
            .chain(self.invited.values().copied())
            .chain(phase)
            .chain(self.gathers_until)
            .chain(self.consumers.next_deadline())
            .chain(self.sharing.next_deadline())
            .min()
    }

    /// Acts on every deadline that has passed.
    pub(super) fn expire(&mut self, out: &mut Outbox, now: Now) {
        let is_due = |deadline: Duration| deadline <= now.uptime;
        self.invited.retain(|_, lapses| !is_due(*lapses));
        self.gathers_until.take_if(|until| is_due(*until));
        if self.sync_deadline.take_if(|deadline| is_due(*deadline)).is_some() {
            self.remove_all(|member| member.owes_sync, "did not sync within the rebalance timeout", out, now);
        }
        self.remove_all(|member| member.deadline().is_some_and(is_due), "let its session expire", out, now);
        if matches!(self.phase, Phase::Preparing { deadline } if is_due(deadline)) {
            self.complete_join(out, now);
        }
    }
}
