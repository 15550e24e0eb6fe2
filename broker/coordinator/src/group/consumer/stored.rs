//! Members to and from the log, and the answers that wait for them to get there.
//!
//! Each member has a record of its own, so a step of one costs the same in a group of any size.

use std::collections::BTreeMap;
use std::sync::Arc;

use raftline_proto::internal::{StoredConsumer, StoredPartitions};
use raftline_proto::{Error, ErrorCode, Now, PartitionId, TopicId};

use super::ServerAssignor;
use crate::group::member::Profile;
use crate::group::member::{Partitions, indexes_by_topic};
use crate::group::record::Record;
use crate::group::state::Group;
use crate::group::state::consumer::{Classic, Consumer, Topics, Wish};
use crate::group::state::consumers::Unconfirmed;
use crate::group::{Effect, GroupType, Outbox};

impl Group {
    /// Writes the member as it is now, or that it is gone.
    pub(super) fn store_consumer(&mut self, id: &str, out: &mut Outbox) {
        let unconfirmed = self.store_consumer_unawaited(id, out);
        unconfirmed.awaited = unconfirmed.records;
    }

    /// As [`store_consumer`](Self::store_consumer), for a change that the member is never told of.
    pub(super) fn store_consumer_unawaited(&mut self, id: &str, out: &mut Outbox) -> &mut Unconfirmed {
        let stored = self.consumers.members.get(id).map(|member| Box::new(member.stored()));
        self.write(Record::Consumer(id.to_owned(), stored), out);
        let unconfirmed = self.consumers.unconfirmed.entry(id.to_owned()).or_default();
        unconfirmed.records += 1;
        unconfirmed
    }

    pub(super) fn awaits_the_log(&self, id: &str) -> bool {
        self.consumers.unconfirmed.get(id).is_some_and(|unconfirmed| unconfirmed.awaited > 0)
    }

    /// Gives the answer once the log has all that was written about the member.
    pub(super) fn answer_consumer(&mut self, id: &str, answer: Effect, out: &mut Outbox) {
        let Some(unconfirmed) = self.consumers.unconfirmed.get_mut(id).filter(|it| it.awaited > 0) else {
            return out.effects.push(answer);
        };
        // A member has one call at a time, so it has given up on the earlier one.
        out.effects.extend(unconfirmed.answer.replace(answer).map(|earlier| {
            earlier.failed(Error::new(ErrorCode::CoordinatorNotAvailable, "the member has made a later call"))
        }));
    }

    pub(in crate::group) fn on_consumer_committed(&mut self, id: &str, out: &mut Outbox) {
        let unconfirmed =
            self.consumers.unconfirmed.get_mut(id).expect("every record of a member is counted");
        unconfirmed.records -= 1;
        unconfirmed.awaited = unconfirmed.awaited.saturating_sub(1);
        if unconfirmed.awaited == 0 {
            out.effects.extend(unconfirmed.answer.take());
        }
        if unconfirmed.records == 0 {
            self.consumers.unconfirmed.remove(id);
        }
    }
}

/// The members that a log holds, by group and id. Compaction may leave them ahead of their group's
/// record, so they are kept apart until the whole log is read.
#[derive(Default)]
pub(in crate::group) struct StoredConsumers(BTreeMap<(Arc<str>, String), Consumer>);

impl StoredConsumers {
    pub fn set(&mut self, group: &str, id: String, stored: Option<Box<StoredConsumer>>) -> Result<(), Error> {
        match stored {
            Some(stored) => self.0.insert((group.into(), id), Consumer::restore(*stored)?),
            None => self.0.remove(&(group.into(), id)),
        };
        Ok(())
    }

    /// Puts the members in their groups, and tidies up after any change of type that was cut short.
    pub fn restore(self, groups: &mut BTreeMap<Arc<str>, Group>, out: &mut Outbox, now: Now) {
        for ((name, id), mut member) in self.0 {
            let group = groups.entry(name).or_insert_with_key(|name| Group::new(name.clone()));
            if group.kind == GroupType::Classic {
                group.store_consumer(&id, out);
                continue;
            }
            member.renew_session(now);
            group.consumers.holders.hold(member.held());
            group.consumers.is_stale = true;
            group.put_consumer(id, member);
        }
        groups.values_mut().for_each(|group| group.choose_a_leader(out, now));
    }
}

impl Consumer {
    fn stored(&self) -> StoredConsumer {
        let names = |topics: &Topics| topics.iter().map(ToString::to_string).collect();
        let assignment = self.classic.as_ref().map(|classic| classic.assignment.clone());
        StoredConsumer {
            member: Some(self.profile.stored(String::new(), assignment.unwrap_or_default())),
            is_classic: self.classic.is_some(),
            is_away: self.is_away,
            rack: self.rack.clone(),
            topics: names(&self.wish.topics),
            pattern: self.wish.pattern.clone(),
            matched_topics: names(&self.wish.matched),
            assignor: self.wish.assignor.map(|assignor| assignor.name().into()),
            epoch: self.epoch,
            previous_epoch: self.previous_epoch,
            assigned: self.by_topic(&self.assigned),
            revoking: self.by_topic(&self.revoking),
        }
    }

    fn restore(stored: StoredConsumer) -> Result<Self, Error> {
        let names = |topics: Vec<String>| topics.into_iter().map(Arc::from).collect();
        let held = stored.assigned.iter().chain(&stored.revoking).flat_map(|one| {
            let dated = one.indexes.iter().zip(&one.since_epochs);
            dated.map(|(&index, &since)| Ok((PartitionId::from_wire(&one.topic_id, index)?, since)))
        });
        let held_since = held.collect::<Result<_, Error>>()?;
        let (member, assigned) = (stored.member.unwrap_or_default(), flatten(stored.assigned)?);
        let assignment = member.assignment.clone();
        Ok(Self {
            profile: Profile::restore(member),
            rack: stored.rack,
            wish: Wish {
                topics: names(stored.topics),
                pattern: stored.pattern,
                matched: names(stored.matched_topics),
                assignor: stored.assignor.as_deref().map(ServerAssignor::named).transpose()?,
            },
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            target: assigned.clone(),
            assigned,
            revoking: flatten(stored.revoking)?,
            held_since,
            is_away: stored.is_away,
            classic: stored.is_classic.then(|| Classic { assignment, ..Classic::default() }),
            ..Self::default()
        })
    }

    fn by_topic(&self, partitions: &Partitions) -> Vec<StoredPartitions> {
        let topic = |(id, indexes): (TopicId, Vec<u32>)| {
            let since = |&index: &u32| {
                self.held_since.get(&PartitionId::new(id, index)).copied().unwrap_or(self.epoch)
            };
            StoredPartitions {
                topic_id: id.to_bytes(),
                since_epochs: indexes.iter().map(since).collect(),
                indexes,
            }
        };
        indexes_by_topic(partitions).into_iter().map(topic).collect()
    }
}

fn flatten(topics: Vec<StoredPartitions>) -> Result<Partitions, Error> {
    let each = topics
        .iter()
        .flat_map(|one| one.indexes.iter().map(|&index| PartitionId::from_wire(&one.topic_id, index)));
    each.collect()
}
