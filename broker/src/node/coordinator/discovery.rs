//! Which broker coordinates a group or a transaction, and creating their topic when the first one is asked for.

use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::{limits, partition_for};
use raftline_coordinator::{group, transaction};
use raftline_metadata::access::{Identity, Operation, Resource, Rights};
use raftline_metadata::{Broker, Image, OFFSETS_TOPIC};
use raftline_proto::v1::CreateTopicRequest;
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId, TopicId};
use raftline_replication::Leadership;
use tokio::time::timeout;

use super::cores::Core;
use super::{Slot, Term};
use crate::node::Node;
use crate::node::control::peers::SILENCE;

/// Most loads take milliseconds. Waiting for one is quicker than the client's pause before a retry.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
/// Just above the time for which a call to the controllers is tried, whose error says more.
const CREATE_PATIENCE: Duration = Duration::from_millis(10_500);

/// The leadership of partition `index`, if `broker` has it.
pub(super) fn leadership<C: Core>(image: &Image, broker: BrokerId, index: u32) -> Option<Leadership> {
    let topic = image.topic_named(C::TOPIC)?;
    let partition = topic.partition(index).filter(|partition| partition.leader == Some(broker))?;
    Some(Leadership { partition: PartitionId::new(topic.id, index), epoch: partition.leader_epoch })
}

impl Node {
    pub async fn find_coordinator(&self, rights: &Rights, group: &str) -> Result<Broker, Error> {
        limits::check_name(group)?;
        rights.require(Operation::Describe, Resource::Group(group))?;
        self.locate::<group::Coordinator>(group).await
    }

    pub async fn find_transaction_coordinator(&self, rights: &Rights, name: &str) -> Result<Broker, Error> {
        transaction::limits::check_name(name)?;
        rights.require(Operation::Describe, Resource::TransactionalId(name))?;
        self.locate::<transaction::Coordinator>(name).await
    }

    async fn locate<C: Core>(&self, name: &str) -> Result<Broker, Error> {
        let unavailable = |cause: String| {
            Error::new(
                ErrorCode::CoordinatorNotAvailable,
                format!("{} {name:?} has no coordinator: {cause}", C::SUBJECT),
            )
        };
        let topic = self
            .create_internal_topic::<C>()
            .await
            .map_err(|error| Error { help: error.help, ..unavailable(error.message) })?;
        let (image, index) = (self.image()?, partition_for(name));
        let leader =
            image.partition(PartitionId::new(topic, index)).and_then(|(_, partition)| partition.leader);
        let broker = leader.and_then(|id| image.broker(id)).cloned();
        broker.ok_or_else(|| unavailable(format!("partition {}/{index} has no leader", C::TOPIC)))
    }

    /// The partition that takes a group's commits, for a caller who may make them.
    pub async fn offsets_partition(&self, rights: &Rights, group: &str) -> Result<PartitionId, Error> {
        limits::check_name(group)?;
        rights.require(Operation::Read, Resource::Group(group))?;
        Ok(PartitionId::new(self.create_internal_topic::<group::Coordinator>().await?, partition_for(group)))
    }

    /// Whether this broker takes itself for the group's coordinator, but hears neither a controller nor
    /// any in-sync follower. It can then commit nothing, and has most likely been deposed.
    pub fn coordinates_cut_off(&self, group: &str) -> bool {
        let (me, image) = (self.config.id, self.image.borrow().clone());
        let partition =
            image.topic_named(OFFSETS_TOPIC).and_then(|topic| topic.partition(partition_for(group)));
        partition.is_some_and(|partition| {
            partition.leader == Some(me)
                && partition.isr.len() > 1
                && self.metrics.controller_silence() >= SILENCE
                && self.read(|replicas| !partition.isr.iter().any(|&id| replicas.has_leader_stream(id)))
        })
    }

    /// It returns at once if the topic exists.
    pub(super) async fn create_internal_topic<C: Core>(&self) -> Result<TopicId, Error> {
        let find = |image: &Image| image.topic_named(C::TOPIC).map(|topic| topic.id);
        let create = async {
            loop {
                if let Some(id) = find(&*self.image()?) {
                    return Ok(id);
                }
                let _turn = C::coordinators(self).creating.lock().await;
                if find(&*self.image()?).is_none() {
                    // The controller supplies its partitions and settings.
                    let request = CreateTopicRequest { name: C::TOPIC.into(), ..Default::default() };
                    match self.create_topic(&Identity::Unchecked, request).await {
                        Err(error) if error.code != ErrorCode::TopicExists => return Err(error),
                        _ => self.image_when(|image| find(image).is_some()).await,
                    };
                }
            }
        };
        timeout(CREATE_PATIENCE, create).await.unwrap_or_else(|_| Err(Error::no_quorum())).map_err(|error| {
            Error {
                code: ErrorCode::CoordinatorNotAvailable,
                message: format!("cannot create {}: {error}", C::TOPIC),
                ..error
            }
        })
    }

    /// The only way to a group, and so the place where its rights are checked.
    pub(super) async fn term_for(
        &self,
        rights: &Rights,
        operation: Operation,
        group: &str,
    ) -> Result<Arc<Term<group::Coordinator>>, Error> {
        limits::check_name(group)?;
        rights.require(operation, Resource::Group(group))?;
        self.term_of(group).await
    }

    pub(super) async fn term_of<C: Core>(&self, name: &str) -> Result<Arc<Term<C>>, Error> {
        self.term(partition_for(name)).await?.ok_or_else(|| {
            let message = format!("broker {} does not coordinate {} {name:?}", self.config.id, C::SUBJECT);
            Error::new(ErrorCode::NotCoordinator, message)
        })
    }

    pub(super) async fn term_at<C: Core>(&self, index: u32) -> Result<Arc<Term<C>>, Error> {
        self.term(index).await?.ok_or_else(|| {
            Error::new(
                ErrorCode::NotCoordinator,
                format!("broker {} does not lead {}/{index}", self.config.id, C::TOPIC),
            )
        })
    }

    /// The coordinator of partition `index`, or `None` if this broker does not lead it.
    pub(super) async fn term<C: Core>(&self, index: u32) -> Result<Option<Arc<Term<C>>>, Error> {
        let me = self.config.id;
        if leadership::<C>(&*self.image()?, me, index).is_none() {
            return Ok(None);
        }
        let mut slot = C::coordinators(self).slots[index as usize].subscribe();
        _ = timeout(LOAD_PATIENCE, slot.wait_for(|slot| !matches!(slot, Slot::Vacant))).await;
        match &*slot.borrow() {
            Slot::Serving(term) => Ok(Some(term.clone())),
            Slot::Failed(error) => Err(error.clone()),
            Slot::Vacant => Err(Error::new(
                ErrorCode::CoordinatorLoading,
                format!("broker {me} is loading {}/{index}", C::TOPIC),
            )),
        }
    }
}
