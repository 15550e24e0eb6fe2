//! Staying in a group, and leaving it.

use std::time::Duration;

use raftline_proto::{Error, ErrorCode, Now};

use super::member::unknown_member;
use super::state::{Group, Phase};
use super::{Coordinator, Effect, MemberRef, Outbox, PartitionResults, Ticket, live};

#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub group: String,
    pub member: MemberRef,
    pub generation: i32,
    /// How long the member would wait for news of a rebalance.
    pub max_wait: Duration,
}

impl Coordinator {
    /// Renews a session, and returns how long the caller may hold its answer back. [`Effect::Done`]
    /// comes as soon as there is news, or with the member's next heartbeat.
    ///
    /// Waiting renews nothing, because the member may have frozen meanwhile. So the wait is kept to
    /// a third of the session, which leaves time for the next heartbeat.
    pub fn heartbeat(&mut self, beat: &Heartbeat, ticket: Ticket, now: Now) -> Result<Duration, Error> {
        let group = live(&mut self.groups, &beat.group, ErrorCode::UnknownMember)?;
        let phase = group.phase;
        if phase == Phase::ServerSide {
            let heard = group.hear_classic_consumer(beat, ticket, &mut self.out, now);
            return heard.inspect_err(|_| self.settle(&beat.group, now));
        }
        let member = group.identify_in(&beat.member, beat.generation)?;
        if !member.is_new {
            member.renew_session(now);
        }
        if matches!(phase, Phase::Preparing { .. }) {
            return Err(group.rebalancing());
        }
        self.out.effects.extend(member.listening.replace(ticket).map(|old| Effect::Done(old, Ok(()))));
        Ok(beat.max_wait.min(member.profile.session_timeout / 3))
    }

    /// Removes members at once. A static one may be named by its instance id alone.
    pub fn leave(&mut self, name: &str, members: &[MemberRef], now: Now) -> Result<PartitionResults, Error> {
        let verdicts = match live(&mut self.groups, name, ErrorCode::UnknownMember) {
            Ok(group) => members.iter().map(|who| group.leave(who, &mut self.out, now)).collect(),
            Err(error) if error.code == ErrorCode::UnknownMember => vec![Err(error); members.len()],
            Err(error) => return Err(error),
        };
        self.settle(name, now);
        Ok(verdicts)
    }
}

impl Group {
    fn leave(&mut self, who: &MemberRef, out: &mut Outbox, now: Now) -> Result<(), Error> {
        if self.phase == Phase::ServerSide {
            return self.leave_consumers(who, out, now);
        }
        if let Some(instance) = who.instance.as_ref().filter(|_| who.id.is_empty()) {
            let id =
                self.instances.get(instance).cloned().ok_or_else(|| unknown_member(&self.name, instance))?;
            self.remove(&id, "was removed", out, now);
        } else if self.invited.remove(&who.id).is_none() {
            self.identify(who)?;
            self.remove(&who.id, "left", out, now);
        }
        Ok(())
    }
}
