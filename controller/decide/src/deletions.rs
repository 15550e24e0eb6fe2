//! Deleting, restoring and purging topics.
//!
//! A deletion only [hides](raftline_metadata::deleted) a topic. A later record purges it, at the first of these:
//! - an operator asks for that;
//! - its time is up;
//! - a broker says that its disk has no room for it;
//! - the cluster nears a limit, or a broker that holds one of its replicas is removed.
//!
//! Brokers never purge on their own, so a topic is either whole or gone, and a restore that is answered has all of it.
//! Any request may be repeated.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{
    Ailment, ApplyError, Feature, INTERNAL_TOPICS, Image, Record, SoftDeletion, Topic, check_topic_name,
    deleted, view,
};
use raftline_proto::internal::eviction::Reason;
use raftline_proto::limits::{MAX_DELETED_TOPICS, MAX_PARTITIONS_PER_CLUSTER};
use raftline_proto::time::CLOCK_TOLERANCE_MS;
use raftline_proto::units::format_duration;
use raftline_proto::{BrokerId, Error, ErrorCode, Now, PartitionId, TopicId};

use super::checks::check_partitions;
use super::draft::Draft;
use super::round::{CommandOutcome, DeleteTopic, Failure, Reply, RestoreTopic, refuse};

/// Deleted topics are purged while the cluster has more partitions than this, theirs included. So they never stand in
/// the way of a new topic.
const CROWDED_PARTITIONS: usize = MAX_PARTITIONS_PER_CLUSTER / 10 * 9;
/// Purges are small records and much work, so a round stops after this many partitions.
const PURGED_PARTITIONS_PER_ROUND: usize = 100_000;

#[derive(Debug)]
pub(super) struct DeletionManager {
    took_office: Duration,
    /// The uptime of each soft deletion that this controller has made. The others are older than `took_office`.
    deleted_at: BTreeMap<TopicId, Duration>,
    /// The agreed time less the uptime, and since when that has not jumped.
    steady: Option<(i64, Duration)>,
    /// The soft-deleted topics that some broker has no room for.
    evictions: BTreeMap<TopicId, (BrokerId, Reason)>,
}

impl DeletionManager {
    pub fn new(now: Now) -> DeletionManager {
        DeletionManager {
            took_office: now.uptime,
            deleted_at: BTreeMap::new(),
            steady: None,
            evictions: BTreeMap::new(),
        }
    }

    /// `now` has the agreed time.
    pub fn delete(
        &mut self,
        draft: &mut Draft,
        request: &DeleteTopic,
        now: Now,
    ) -> Result<CommandOutcome, Failure> {
        let (image, DeleteTopic { name, id, purge }) = (draft.image().clone(), request);
        let action = format!("cannot delete topic {name:?}");
        let topic = match (image.topic_named(name), *id) {
            (_, Some(id)) if image.was_purged(id) => return Ok(outcome(&image, id)),
            (_, Some(id)) if image.is_restorable(id) => {
                restorable(&image, name, Some(id), "delete")?;
                return if *purge { self.purge(draft, name, id) } else { Ok(outcome(&image, id)) };
            }
            (None, _) => return Err(Error::unknown_topic(name).into()),
            (Some(topic), Some(id)) if topic.id != id => {
                let message = format!("{action}: its id is {}, not {id}", topic.id);
                return refuse(ErrorCode::UnknownTopic, message, "check that it is the topic that you mean");
            }
            (Some(topic), _) => topic,
        };
        if topic.is_internal() {
            let message = format!("{action}: the brokers keep their own state in it");
            return refuse(ErrorCode::Refused, message, "delete groups with `raftline group delete`");
        } else if topic.settings.is_protected {
            let help = format!("run `raftline topic alter {name} --set deletion.protection=false` first");
            return refuse(ErrorCode::Refused, format!("{action}: it has deletion.protection=true"), help);
        }
        let period = image.restore_period();
        if *purge || period.is_zero() {
            let how = if image.has(Feature::SoftDeletion) { " and purged" } else { "" };
            draft.push(format!("topic {name} was deleted{how}"), vec![Record::TopicDeleted(topic.id)])?;
        } else {
            let cause =
                format!("topic {name} was deleted, and can be restored for {}", format_duration(period));
            let mark = SoftDeletion { unix_ms: now.unix_ms, is_held: false };
            draft.push(cause, vec![Record::TopicSoftDeleted(topic.id, mark)])?;
            self.deleted_at.insert(topic.id, now.uptime);
        }
        Ok(outcome(draft.image(), topic.id))
    }

    pub fn restore(&mut self, draft: &mut Draft, request: &RestoreTopic) -> Result<CommandOutcome, Failure> {
        let (image, RestoreTopic { name, id, new_name }) = (draft.image().clone(), request);
        let done = |topic| Ok(CommandOutcome::Done(Reply::Topic(view::topic_summary(topic))));
        image.require(Feature::SoftDeletion)?;
        check_topic_name(new_name)?;
        let holder = image.topic_named(new_name);
        if let Some(restored) = holder.filter(|holder| Some(holder.id) == *id) {
            return done(restored);
        }
        let (topic, is_renamed) = (restorable(&image, name, *id, "restore")?, new_name != name);
        let action = match is_renamed {
            true => format!("cannot restore topic {name:?} as {new_name:?}"),
            false => format!("cannot restore topic {name:?}"),
        };
        if INTERNAL_TOPICS.contains(&new_name.as_str()) {
            return refuse(
                ErrorCode::InvalidTopicName,
                format!("{action}: that name is reserved"),
                "choose another",
            );
        } else if holder.is_some() {
            let message = format!("{action}: another topic has that name now");
            return refuse(ErrorCode::TopicExists, message, "give it a name that is free, with --as NEW");
        }
        check_partitions(&image, &action, 0, topic.partitions.len() as u32)?;
        let cause = match is_renamed {
            true => "a deleted topic was restored under another name".into(),
            false => format!("topic {name} was restored"),
        };
        draft.push(cause, vec![Record::TopicRestored { id: topic.id, name: new_name.clone() }])?;
        self.forget(topic.id);
        done(draft.image().topic(topic.id).expect("the topic was restored in this round"))
    }

    /// Erases a soft-deleted topic. A late copy of the request finds a restored topic in use, and leaves it alone.
    pub fn purge(&mut self, draft: &mut Draft, name: &str, id: TopicId) -> Result<CommandOutcome, Failure> {
        if !draft.image().was_purged(id) {
            restorable(draft.image(), name, Some(id), "purge")?;
            self.erase(draft, id, format!("deleted topic {name} was purged on request"))?;
        }
        Ok(outcome(draft.image(), id))
    }

    /// Purges the deleted topics on a broker that is about to be removed, if it holds no others.
    pub fn vacate(&mut self, draft: &mut Draft, broker: BrokerId) -> Result<(), Failure> {
        let image = draft.image().clone();
        if image.hosted_by(broker).any(|id| !image.is_restorable(id.topic)) {
            return Ok(());
        }
        let is_there = |topic: &&Topic| {
            let first = image.hosted_from(broker, PartitionId::new(topic.id, 0)).next();
            first.is_some_and(|first| first.topic == topic.id)
        };
        if image.restorable().filter(is_there).any(|topic| topic.deleted.is_some_and(|mark| mark.is_held)) {
            let message = format!(
                "cannot remove broker {broker}: it holds deleted topics that a recovery of the quorum left"
            );
            return refuse(
                ErrorCode::Refused,
                message,
                "restore or purge them; `raftline topic list --deleted` shows them",
            );
        }
        for topic in image.restorable().filter(is_there) {
            let cause =
                format!("deleted topic {} was purged early (broker {broker} is being removed)", topic.name);
            self.erase(draft, topic.id, cause)?;
        }
        Ok(())
    }

    /// Takes note of the topics that a broker has no room for. A disk that hangs frees nothing, and would go on to
    /// ask for all of them.
    pub fn on_evictions(&mut self, image: &Image, broker: BrokerId, evictions: &[(TopicId, Reason)]) {
        if image.broker(broker).is_some_and(|broker| broker.ailment != Some(Ailment::DiskHung)) {
            let current =
                evictions.iter().filter(|(id, _)| image.stored_topic(*id).is_some_and(is_purgeable));
            self.evictions.extend(current.map(|&(id, reason)| (id, (broker, reason))));
        }
    }

    /// Purges what is due, oldest first. `agreed_origin_ms` is the time of most nodes less the uptime, if they agree.
    pub fn review(
        &mut self,
        draft: &mut Draft,
        agreed_origin_ms: Option<i64>,
        now: Now,
    ) -> Result<(), ApplyError> {
        let has_not_jumped = |origin: i64| {
            self.steady.filter(|(known, _)| known.abs_diff(origin) <= CLOCK_TOLERANCE_MS as u64)
        };
        self.steady =
            agreed_origin_ms.map(|origin| (origin, has_not_jumped(origin).map_or(now.uptime, |it| it.1)));
        let image = draft.image().clone();
        let mut allowance = PURGED_PARTITIONS_PER_ROUND;
        for topic in image.restorable().filter(|topic| is_purgeable(topic)) {
            let Some(why) = self.reason_to_purge(draft.image(), topic, now) else {
                // What was deleted later is not due either, unless a broker has named it.
                if self.evictions.is_empty() {
                    break;
                }
                continue;
            };
            if draft.room() == 0 || allowance == 0 {
                draft.wake_by(Duration::ZERO);
                break;
            }
            allowance = allowance.saturating_sub(topic.partitions.len());
            self.erase(draft, topic.id, format!("deleted topic {} was purged {why}", topic.name))?;
        }
        Ok(())
    }

    fn reason_to_purge(&self, image: &Image, topic: &Topic, now: Now) -> Option<String> {
        if self.has_expired(image, topic, now) {
            return Some(format!("after {}", format_duration(image.restore_period())));
        }
        let why = match self.evictions.get(&topic.id) {
            Some((broker, Reason::TooLarge)) => {
                format!("it takes over a tenth of the disk of broker {broker}")
            }
            Some((broker, Reason::OverShare)) => {
                format!("deleted topics take over a tenth of the disk of broker {broker}")
            }
            Some((broker, _)) => format!("the disk of broker {broker} is running low"),
            None if image.restorable().len() > MAX_DELETED_TOPICS => {
                format!("the cluster keeps at most {MAX_DELETED_TOPICS} deleted topics")
            }
            None if image.partition_count() + image.restorable_partition_count() > CROWDED_PARTITIONS => {
                format!("the cluster is near its limit of {MAX_PARTITIONS_PER_CLUSTER} partitions")
            }
            None => return None,
        };
        Some(format!("early ({why})"))
    }

    /// The uptime decides, which no clock can make jump. For a deletion by an earlier controller the agreed time
    /// counts too, once it has been steady, so that failovers cannot keep a topic for ever.
    fn has_expired(&self, image: &Image, topic: &Topic, now: Now) -> bool {
        let (period, own) = (image.restore_period(), self.deleted_at.get(&topic.id));
        let is_old = |((origin, since), mark): ((i64, Duration), SoftDeletion)| {
            let age_ms = (origin + now.uptime.as_millis() as i64).saturating_sub(mark.unix_ms);
            now.since(since) >= image.settings().steady_clock_period() && age_ms >= period.as_millis() as i64
        };
        now.since(*own.unwrap_or(&self.took_office)) >= period
            || (own.is_none() && self.steady.zip(topic.deleted).is_some_and(is_old))
    }

    fn erase(&mut self, draft: &mut Draft, id: TopicId, cause: String) -> Result<(), ApplyError> {
        self.forget(id);
        draft.push(cause, vec![Record::TopicDeleted(id)])
    }

    fn forget(&mut self, id: TopicId) {
        self.deleted_at.remove(&id);
        self.evictions.remove(&id);
    }
}

/// Whether the controller may purge it unasked.
fn is_purgeable(topic: &Topic) -> bool {
    topic.deleted.is_some_and(|mark| !mark.is_held)
}

/// The caller's rights were checked for `name`, so an id counts only if its topic had that name.
fn restorable<'a>(image: &'a Image, name: &str, id: Option<TopicId>, verb: &str) -> Result<&'a Topic, Error> {
    let found = id.map_or_else(|| image.last_deleted(name), |id| image.stored_topic(id));
    found.filter(|topic| topic.deleted.is_some() && *topic.name == *name).ok_or_else(|| {
        let with_id = id.map(|id| format!(" and id {id}")).unwrap_or_default();
        let message = format!("cannot {verb} topic {name:?}: the cluster keeps no deleted topic with that name{with_id}");
        Error::new(ErrorCode::UnknownTopic, message).with_help(format!(
            "`raftline topic list --deleted` shows those that it keeps, and `raftline metadata why {name}` what \
             became of this one"
        ))
    })
}

fn outcome(image: &Image, id: TopicId) -> CommandOutcome {
    CommandOutcome::Done(Reply::Deleted(
        image.stored_topic(id).and_then(|topic| deleted::summary(image, topic)),
    ))
}
