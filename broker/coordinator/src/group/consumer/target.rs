//! Working out which partitions each member should end up with.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::Image;
use raftline_proto::assignor::{Placement, Subscriber, TopicPartition, keep_in_racks};
use raftline_proto::{Now, PartitionId};

use crate::group::Outbox;
use crate::group::member::Partitions;
use crate::group::rebalance::next_generation;
use crate::group::record::Record;
use crate::group::state::Group;
use crate::group::state::assignor::ServerAssignor;
use crate::group::state::consumers::{Consumers, Layout};

/// Assigning holds the coordinator's lock, so after it a large group rests for this long for each
/// partition and subscription. A crowd of members then costs a few assignments, and not one each.
const REST_PER_ITEM: Duration = Duration::from_micros(20);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// A group with fewer items needs no rest.
const LARGE_GROUP_ITEMS: usize = 1000;

impl Group {
    /// Makes the targets again if they are out of date, and the group has rested.
    ///
    /// `admits` raises the epoch in any case: a member that was removed may come back under the same id,
    /// and must not be in an epoch that it was in before.
    pub(super) fn refresh_targets(&mut self, admits: bool, image: &Image, out: &mut Outbox, now: Now) {
        let consumers = &mut self.consumers;
        if std::mem::replace(&mut consumers.checked_in, image.offset()) != image.offset() {
            consumers.is_stale |=
                !consumers.layout.is_current(image) || consumers.placement != consumers.placement_in(image);
        }
        let is_due = consumers.is_stale && consumers.rests_until <= now.uptime;
        let has_changed =
            is_due && (self.count_late_partitions(image, out) | self.consumers.make_targets(image, now));
        if has_changed || admits {
            self.raise_epoch(out);
            self.reconcile_absentees(out);
        }
    }

    pub(super) fn raise_epoch(&mut self, out: &mut Outbox) {
        self.generation = next_generation(self.generation);
        self.write(Record::Group(Some(self.stored())), out);
    }

    /// A static member that has stopped reads nothing, so nobody need wait for it to revoke partitions.
    fn reconcile_absentees(&mut self, out: &mut Outbox) {
        let away = self.consumers.members.iter().filter(|(_, member)| member.is_away);
        for id in away.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            if self.reconcile(&id, Some(&Partitions::new())) {
                self.store_consumer(&id, out);
            }
        }
    }
}

impl Consumers {
    /// The one that most members ask for.
    fn choose_assignor(&self) -> ServerAssignor {
        let votes = |&one: &ServerAssignor| {
            Reverse(self.members.values().filter(|member| member.wish.assignor == Some(one)).count())
        };
        ServerAssignor::ALL.into_iter().min_by_key(votes).unwrap_or_default()
    }

    fn placement_in(&self, image: &Image) -> Placement {
        if !self.assignor.rule().is_rack_aware() || self.members.values().all(|member| member.rack.is_none())
        {
            return Placement::new();
        }
        let by_rack = |topic| image.partitions_by_rack(topic).into_iter().map(|(rack, it)| (rack.into(), it));
        let topics = self.layout.topics().filter_map(|(_, id, _)| image.topic(id));
        topics.map(|topic| (topic.name.clone(), by_rack(topic).collect())).collect()
    }

    /// Returns whether any has changed.
    fn make_targets(&mut self, image: &Image, now: Now) -> bool {
        (self.assignor, self.layout, self.is_stale) = (self.choose_assignor(), Layout::default(), false);
        for name in self.members.values().flat_map(|member| member.wish.all_topics()) {
            self.layout.0.entry(name.clone()).or_insert_with(|| Layout::shape(name, image));
        }
        self.placement = self.placement_in(image);
        let (layout, names) = (&self.layout, self.layout.names());
        let counts: BTreeMap<_, _> = layout.topics().map(|(name, _, count)| (name.clone(), count)).collect();

        // A static member keeps its place in this order when it returns under a new id.
        let mut members: Vec<_> = self.members.iter_mut().collect();
        members.sort_by_cached_key(|(_, one)| (one.profile.instance.is_none(), one.profile.instance.clone()));
        let subscribers = members.iter().map(|(id, member)| {
            let named =
                |id: &PartitionId| Some(TopicPartition::new((*names.get(&id.topic)?).clone(), id.index));
            let mut subscriber = Subscriber::new(*id, member.wish.all_topics().cloned());
            subscriber.owned = member.target.iter().filter_map(named).collect();
            subscriber.rack.clone_from(&member.rack);
            subscriber
        });
        let subscribers: Vec<_> = subscribers.collect();
        let mut shares = self.assignor.rule().assign(&counts, &subscribers);
        keep_in_racks(&mut shares, &subscribers, &self.placement);

        let items = members.len() * counts.len() + shares.iter().map(Vec::len).sum::<usize>();
        if items >= LARGE_GROUP_ITEMS {
            let rest = REST_PER_ITEM.saturating_mul(items.try_into().unwrap_or(u32::MAX));
            self.rests_until = now.uptime + rest.min(LONGEST_REST);
        }
        let mut has_changed = false;
        for ((_, member), share) in members.into_iter().zip(shares) {
            let id = |one: TopicPartition| Some(PartitionId::new(layout.0[&one.topic]?.0, one.partition));
            let target: Partitions = share.into_iter().filter_map(id).collect();
            has_changed |= target != member.target;
            member.target = target;
        }
        has_changed
    }
}
