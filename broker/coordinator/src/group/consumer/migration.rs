//! How a group with live members changes its type.
//!
//! Either way, one record makes the change: the group's own. The members' records are written before
//! it on the way in, and deleted after it on the way out.

use raftline_metadata::Image;
use raftline_proto::consumer_protocol::{Assignment, MORE_TO_COME, PROTOCOL_TYPE};
use raftline_proto::{Error, ErrorCode, Now};

use super::classic::{by_id, read_subscription};
use crate::group::member::Partitions;
use crate::group::record::Record;
use crate::group::state::consumer::{Classic, Consumer};
use crate::group::state::consumers::Consumers;
use crate::group::state::{Group, Member, Phase};
use crate::group::{GroupType, Outbox};

impl Group {
    /// Has the coordinator assign from now on. The members keep what they have, and the epoch rises, so that
    /// each is told to join again.
    pub(super) fn turn_server_side(
        &mut self,
        image: &Image,
        out: &mut Outbox,
        now: Now,
    ) -> Result<(), Error> {
        if self.kind == GroupType::Consumer {
            return Ok(());
        }
        let converted: Result<Vec<_>, _> =
            self.members.values().map(|one| self.convert(one, image)).collect();
        let converted = converted.map_err(|error| {
            let message = format!("group {:?} cannot change to the consumer protocol: {error}", self.name);
            Error::new(ErrorCode::UnknownGroup, message)
                .with_help("stop its members first, or use another group")
        })?;
        if !converted.is_empty() {
            tracing::info!("group {:?} changes to the consumer protocol", self.name);
        }
        let rebalancing = self.rebalancing();
        self.instances.clear();
        for ((id, mut old), mut new) in std::mem::take(&mut self.members).into_iter().zip(converted) {
            old.dismiss(&rebalancing, out);
            if old.is_new {
                // The member has no partitions yet, and may not even know its id.
                self.invited.insert(id, now.uptime + old.profile.session_timeout);
                continue;
            }
            new.profile = old.profile;
            new.renew_session(now);
            self.consumers.holders.hold(new.held());
            self.put_consumer(id.clone(), new);
            self.store_consumer(&id, out);
        }
        (self.kind, self.phase, self.sync_deadline) = (GroupType::Consumer, Phase::ServerSide, None);
        (self.protocol_type, self.protocol, self.leader) =
            (PROTOCOL_TYPE.into(), String::new(), String::new());
        self.consumers.is_stale = true;
        // An empty group has nobody to tell, and its first member raises the epoch.
        if !self.consumers.members.is_empty() {
            self.raise_epoch(out);
        }
        Ok(())
    }

    /// In the middle of a rebalance a member may have its last assignment, what it claimed when it last
    /// joined, or both.
    fn convert(&self, member: &Member, image: &Image) -> Result<Consumer, Error> {
        let unfit = |cause: String| Err(Error::new(ErrorCode::InconsistentGroupProtocol, cause));
        if self.protocol_type != PROTOCOL_TYPE {
            return unfit(format!("its members are of type {:?}", self.protocol_type));
        }
        let (wish, claimed) = read_subscription(&member.profile, image)?;
        let Assignment { partitions, user_data } = Assignment::decode(&member.assignment)?;
        // librdkafka's sticky assignor sends each member's own notes back to it, and nothing depends on them.
        let is_sticky = member.profile.protocols.iter().any(|one| one.name == "cooperative-sticky");
        if !is_sticky && user_data.is_some_and(|data| !data.is_empty() && data != MORE_TO_COME) {
            return unfit("its assignor tells the members more than their partitions".into());
        }
        let assigned: Partitions = by_id(partitions, image).collect();
        Ok(Consumer {
            wish,
            epoch: self.generation,
            revoking: &claimed - &assigned,
            target: assigned.clone(),
            assigned,
            classic: Some(Classic { assignment: member.assignment.clone(), ..Classic::default() }),
            ..Consumer::default()
        })
    }

    /// Hands a group that has only classic members back to them. A classic group has one generation, and
    /// a member in another would drop its partitions without a commit. So this waits until all have caught up.
    pub(in crate::group) fn turn_classic_if_ready(&mut self, out: &mut Outbox, now: Now) {
        let is_ready = |member: &Consumer| {
            member.epoch == self.generation && member.classic.as_ref().is_some_and(|one| !one.owes_sync)
        };
        if self.phase != Phase::ServerSide || !self.consumers.members.values().all(is_ready) {
            return;
        }
        let ids: Vec<_> = self.consumers.members.keys().cloned().collect();
        for id in &ids {
            let Some(old) = self.take_consumer(id, out) else { continue };
            self.consumers.holders.release(old.held());
            let assignment = old.classic.unwrap_or_default().assignment;
            self.insert(
                id.clone(),
                Member { profile: old.profile, assignment, expires: old.expires, ..Member::default() },
            );
        }
        self.consumers.forget_targets();
        (self.kind, self.phase) = (GroupType::Classic, Phase::Stable);
        self.write(Record::Group(Some(self.stored())), out);
        ids.iter().for_each(|id| self.store_consumer(id, out));
        self.choose_a_leader(out, now);
    }

    /// A group that has just turned classic has none, and so nobody who would notice a new partition.
    pub(super) fn choose_a_leader(&mut self, out: &mut Outbox, now: Now) {
        if self.phase == Phase::Stable && self.leader.is_empty() {
            self.start_rebalance(format_args!("it has changed to the classic protocol"), out, now);
        }
    }

    /// For the first classic member of an empty group.
    pub(in crate::group) fn turn_classic_while_empty(&mut self, out: &mut Outbox) {
        if std::mem::take(&mut self.kind) == GroupType::Consumer {
            self.write(Record::Group(Some(self.stored())), out);
        }
    }
}

impl Consumers {
    pub(super) fn forget_targets(&mut self) {
        *self = Self { unconfirmed: std::mem::take(&mut self.unconfirmed), ..Self::default() };
    }
}
