//! What members and their leader tell each other, in the form that Kafka's clients use. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use raftline_proto::assignor::{Placement, keep_in_racks};
use raftline_proto::consumer_protocol::{Assignment, MORE_TO_COME, Subscription, TopicPartitions};
use raftline_proto::{Error, ErrorCode, v1};

use crate::{Assignor, Subscriber, TopicPartition};

/// What a member was assigned.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Share {
    pub partitions: BTreeSet<TopicPartition>,
    pub more_to_come: bool,
}

impl Share {
    pub fn encode(&self) -> Bytes {
        let user_data = self.more_to_come.then(|| Bytes::from_static(MORE_TO_COME));
        Assignment { partitions: by_topic(&self.partitions), user_data }.encode()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let Assignment { partitions, user_data } = Assignment::decode(bytes)?;
        let more_to_come = user_data.as_deref() == Some(MORE_TO_COME);
        Ok(Self { partitions: flatten(partitions).collect(), more_to_come })
    }
}

/// A member's metadata for one assignor.
///
/// Java and librdkafka leaders read the owned partitions from their own field. franz-go reads them from
/// the user data, as a list and a generation, which is also what librdkafka writes there.
pub(super) fn subscription(
    assignor: &dyn Assignor,
    topics: &BTreeSet<String>,
    owned: &BTreeSet<TopicPartition>,
    generation: Option<i32>,
    rack: &Option<String>,
) -> Bytes {
    let (topics, rack) = (topics.iter().cloned().collect(), rack.clone());
    let mut subscription = Subscription { topics, rack, ..Default::default() };
    if assignor.is_cooperative() {
        (subscription.owned, subscription.generation) = (by_topic(owned), generation);
        subscription.user_data = Some(subscription.sticky_user_data());
    }
    subscription.encode()
}

/// The members of a group, as their leader sees them.
#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    members: Vec<Subscriber>,
    /// Partitions that several members claim with equal right. All of them must let go.
    disputed: BTreeSet<TopicPartition>,
}

impl Roster {
    /// A member whose metadata cannot be read subscribes to nothing, and so does not stop the others.
    pub fn new(joined: Vec<v1::JoinedGroupMember>) -> Self {
        let mut joined: Vec<_> =
            joined.into_iter().map(|one| (one.member.unwrap_or_default(), one.metadata)).collect();
        joined.sort_by_cached_key(|(m, _)| {
            (m.instance_id.is_empty(), m.instance_id.clone(), m.member_id.clone())
        });
        let mut roster = Self::default();
        let mut claims = BTreeMap::<TopicPartition, (i32, Option<usize>)>::new();
        for (index, (member, metadata)) in joined.into_iter().enumerate() {
            let subscription = Subscription::decode(&metadata).unwrap_or_else(|_| Subscription {
                topics: Subscription::decode_topics(&metadata).unwrap_or_default(),
                ..Default::default()
            });
            let generation = subscription.sticky_generation().unwrap_or(-1);
            for partition in flatten(subscription.owned) {
                let claim = claims.entry(partition).or_insert((generation, Some(index)));
                if generation > claim.0 {
                    *claim = (generation, Some(index));
                } else if generation == claim.0 && claim.1 != Some(index) {
                    claim.1 = None;
                }
            }
            let mut subscriber = Subscriber::new(member.member_id, subscription.topics);
            subscriber.instance_id = Some(member.instance_id).filter(|id| !id.is_empty());
            subscriber.rack = subscription.rack.filter(|rack| !rack.is_empty());
            roster.members.push(subscriber);
        }
        for (partition, (_, owner)) in claims {
            match owner {
                Some(owner) => roster.members[owner].owned.push(partition),
                None => _ = roster.disputed.insert(partition),
            }
        }
        roster
    }

    pub fn topics(&self) -> BTreeSet<String> {
        self.members.iter().flat_map(|member| &member.topics).map(ToString::to_string).collect()
    }

    /// Runs the assignor and checks its result. Returns the assignments by member id.
    pub fn assign(
        &self,
        assignor: &dyn Assignor,
        topics: &BTreeMap<Arc<str>, u32>,
        placement: &Placement,
    ) -> Result<BTreeMap<String, Bytes>, Error> {
        let faulty = |fault: String| {
            Error::new(ErrorCode::InvalidRequest, format!("the assignor {:?} {fault}", assignor.name()))
        };
        let mut shares = assignor.assign(topics, &self.members);
        if shares.len() != self.members.len() {
            return Err(faulty(format!("gave {} lists for {} members", shares.len(), self.members.len())));
        }
        if assignor.is_rack_aware() {
            keep_in_racks(&mut shares, &self.members, placement);
        }
        let held: BTreeSet<_> = self.members.iter().flat_map(|m| &m.owned).chain(&self.disputed).collect();
        let mut given = BTreeSet::new();
        let mut assignments = BTreeMap::new();
        for (member, partitions) in self.members.iter().zip(shares) {
            let mut share = Share::default();
            for partition in partitions {
                if topics.get(&partition.topic).is_none_or(|&count| partition.partition >= count) {
                    return Err(faulty(format!("gave out {partition}, which does not exist")));
                } else if !member.topics.contains(&partition.topic) {
                    return Err(faulty(format!(
                        "gave {partition} to a member that does not subscribe to it"
                    )));
                } else if !given.insert(partition.clone()) {
                    return Err(faulty(format!("gave {partition} out twice")));
                }
                let moves = held.contains(&partition) && member.owned.binary_search(&partition).is_err();
                if moves && assignor.is_cooperative() {
                    share.more_to_come = true;
                } else {
                    share.partitions.insert(partition);
                }
            }
            assignments.insert(member.id.clone(), share.encode());
        }
        Ok(assignments)
    }
}

fn by_topic(partitions: &BTreeSet<TopicPartition>) -> Vec<TopicPartitions> {
    let partitions: Vec<_> = partitions.iter().collect();
    let topic = |run: &[&TopicPartition]| TopicPartitions {
        topic: run[0].topic.to_string(),
        partitions: run.iter().map(|one| one.partition).collect(),
    };
    partitions.chunk_by(|a, b| a.topic == b.topic).map(topic).collect()
}

fn flatten(topics: Vec<TopicPartitions>) -> impl Iterator<Item = TopicPartition> {
    topics.into_iter().flat_map(|TopicPartitions { topic, partitions }| {
        let topic: Arc<str> = topic.into();
        partitions.into_iter().map(move |partition| TopicPartition::new(topic.clone(), partition))
    })
}
