//! What the client knows about who leads each partition. No I/O.
//!
//! Brokers read the metadata log at their own pace, so answers arrive out of order. The table keeps
//! the freshest answer about each topic, and so never goes back to a deposed leader.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use raftline_proto::assignor::PartitionBits;
use raftline_proto::{ClusterId, Error, ErrorCode, MetadataOffset, PartitionId, TopicId, v1};

/// A node's `HOST:PORT`. Leaders are known by it, so a broker that moves counts as a new leader.
pub(crate) type Address = Arc<str>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub name: Arc<str>,
    pub id: TopicId,
    /// One for each partition, and never empty.
    pub leaders: Vec<Option<Address>>,
    pub max_batch_bytes: usize,
    /// These two are empty unless the client has a rack.
    pub nearest: Vec<Option<Address>>,
    pub racks: BTreeMap<String, PartitionBits>,
}

impl Route {
    pub fn partitions(&self) -> Range<u32> {
        0..self.leaders.len() as u32
    }

    pub fn leader(&self, partition: u32) -> Option<&Address> {
        self.leaders.get(partition as usize)?.as_ref()
    }

    /// An in-sync replica in the client's rack, or else the leader.
    pub fn nearest(&self, partition: u32) -> Option<&Address> {
        self.nearest.get(partition as usize).and_then(Option::as_ref).or(self.leader(partition))
    }
}

/// The ids of all partitions that a topic could have.
pub(crate) fn ids_of(topic: TopicId) -> RangeInclusive<PartitionId> {
    PartitionId::new(topic, 0)..=PartitionId::new(topic, u32::MAX)
}

pub(crate) fn no_leader() -> Error {
    Error::new(ErrorCode::Unavailable, "the partition has no leader")
}

/// Whether a partition's error may go away with fresh routes. Only the routes decide that a topic is
/// gone: a broker that does not know it may be behind.
pub(crate) fn is_passing(error: &Error) -> bool {
    error.is_retriable() || matches!(error.code, ErrorCode::UnknownTopic | ErrorCode::UnknownPartition)
}

#[derive(Debug, Default)]
pub(crate) struct RouteTable {
    cluster: Option<ClusterId>,
    brokers: (MetadataOffset, Vec<Address>),
    /// A deleted topic keeps its entry, so that an older answer cannot bring it back.
    topics: BTreeMap<String, (MetadataOffset, Option<Arc<Route>>)>,
    /// Such a topic keeps its last route, so that whoever uses it hears the cause from its leaders.
    denied: BTreeMap<String, Error>,
}

impl RouteTable {
    pub fn brokers(&self) -> &[Address] {
        &self.brokers.1
    }

    pub fn topic(&self, name: &str) -> Option<Arc<Route>> {
        self.topics.get(name)?.1.clone()
    }

    /// As [`topic`](Self::topic), but fails if the user was last refused it.
    pub fn permitted(&self, name: &str) -> Result<Option<Arc<Route>>, Error> {
        self.denied.get(name).cloned().map_or_else(|| Ok(self.topic(name)), Err)
    }

    /// Takes in the answer to a question about `asked`. Returns whether any topic's route changed.
    pub fn learn(&mut self, asked: &[String], answer: v1::GetRoutesResponse) -> Result<bool, Error> {
        let cluster = ClusterId::from_bytes(&answer.cluster_id)?;
        let ours = *self.cluster.get_or_insert(cluster);
        if cluster != ours {
            let message = format!("it belongs to cluster {cluster}, and this client to cluster {ours}");
            return Err(Error::new(ErrorCode::WrongCluster, message));
        }
        let offset = MetadataOffset(answer.metadata_offset);
        let brokers: BTreeMap<u32, Address> =
            answer.brokers.into_iter().map(|broker| (broker.id, broker.address.into())).collect();
        let mut found = BTreeMap::new();
        for topic in answer.topics.into_iter().filter(|topic| !topic.leaders.is_empty()) {
            let address = |&id: &i32| brokers.get(&u32::try_from(id).ok()?).cloned();
            let route = Route {
                name: topic.name.as_str().into(),
                id: TopicId::from_bytes(&topic.id)?,
                leaders: topic.leaders.iter().map(address).collect(),
                max_batch_bytes: topic.max_batch_bytes as usize,
                nearest: topic.nearest.iter().map(address).collect(),
                racks: topic
                    .racks
                    .into_iter()
                    .map(|(rack, bits)| (rack, PartitionBits(bits.into())))
                    .collect(),
            };
            found.insert(topic.name, Arc::new(route));
        }
        // With every broker fenced, the old addresses are still the best ones to try.
        if offset >= self.brokers.0 && !brokers.is_empty() {
            self.brokers = (offset, brokers.into_values().collect());
        }
        let mut changed = false;
        for name in asked {
            if let Some(error) = answer.denied.get(name) {
                self.denied.insert(name.clone(), error.clone().into());
                continue;
            }
            self.denied.remove(name);
            let route = found.get(name).cloned();
            match self.topics.get_mut(name) {
                Some((known, _)) if *known > offset => {}
                Some((known, old)) if *old == route => *known = offset,
                None if route.is_none() => {}
                _ => {
                    self.topics.insert(name.clone(), (offset, route));
                    changed = true;
                }
            }
        }
        Ok(changed)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub const TOPIC: TopicId = TopicId::from_u128(1);

    /// The route of topic "t". An empty address stands for no leader.
    pub fn route(leaders: &[&str]) -> Arc<Route> {
        let leaders = leaders.iter().map(|&leader| (!leader.is_empty()).then(|| leader.into())).collect();
        Arc::new(Route {
            name: "t".into(),
            id: TOPIC,
            leaders,
            max_batch_bytes: 2048,
            nearest: Vec::new(),
            racks: BTreeMap::new(),
        })
    }

    fn answer(cluster: u128, offset: u64, leader: Option<i32>) -> v1::GetRoutesResponse {
        let topic = |leader| v1::TopicRoutes {
            name: "t".into(),
            id: TOPIC.to_bytes(),
            leaders: vec![leader],
            max_batch_bytes: 2048,
            ..Default::default()
        };
        v1::GetRoutesResponse {
            cluster_id: ClusterId::from_u128(cluster).to_bytes(),
            metadata_offset: offset,
            brokers: (1..=2).map(|id| v1::BrokerAddress { id, address: format!("b{id}:1") }).collect(),
            topics: leader.map(topic).into_iter().collect(),
            denied: BTreeMap::new(),
        }
    }

    #[test]
    fn older_routes_are_ignored() {
        let (mut table, asked) = (RouteTable::default(), ["t".to_owned()]);
        assert_eq!(table.learn(&asked, answer(1, 10, Some(2))), Ok(true));
        assert_eq!(table.learn(&asked, answer(1, 9, Some(1))), Ok(false));
        assert_eq!(table.learn(&asked, answer(1, 9, None)), Ok(false));
        assert_eq!(table.topic("t").unwrap().leaders, [Some("b2:1".into())]);
    }

    #[test]
    fn an_older_answer_does_not_bring_a_deleted_topic_back() {
        let (mut table, asked) = (RouteTable::default(), ["t".to_owned()]);
        for (offset, leader) in [(10, Some(1)), (12, None), (11, Some(1))] {
            table.learn(&asked, answer(1, offset, leader)).unwrap();
        }
        assert_eq!(table.topic("t"), None);
    }

    #[test]
    fn routes_from_another_cluster_are_refused() {
        let (mut table, asked) = (RouteTable::default(), ["t".to_owned()]);
        table.learn(&asked, answer(1, 10, Some(-1))).unwrap();
        assert_eq!(table.learn(&asked, answer(2, 99, Some(1))).unwrap_err().code, ErrorCode::WrongCluster);
        assert_eq!(table.topic("t").unwrap().leaders, [None]);
    }
}
