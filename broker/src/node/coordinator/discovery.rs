//! Which broker coordinates a group, and creating `__consumer_offsets` when the first one is asked for.

use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::access::{Identity, Operation, Resource, Rights};
use raftline_metadata::{Broker, Image, OFFSETS_TOPIC};
use raftline_proto::v1::CreateTopicRequest;
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId};
use tokio::time::timeout;

use super::{Slot, Term};
use crate::group::{limits, partition_for};
use crate::node::Node;
use crate::node::control::peers::SILENCE;
use crate::replica::Leadership;

/// Most loads take milliseconds. Waiting for one is quicker than the client's pause before a retry.
const LOAD_PATIENCE: Duration = Duration::from_millis(500);
const CREATE_PATIENCE: Duration = Duration::from_secs(10);

/// The leadership of partition `index`, if `broker` has it.
pub(super) fn leadership(image: &Image, broker: BrokerId, index: u32) -> Option<Leadership> {
    let topic = image.topic_named(OFFSETS_TOPIC)?;
    let partition = topic.partition(index).filter(|partition| partition.leader == Some(broker))?;
    Some(Leadership { partition: PartitionId::new(topic.id, index), epoch: partition.leader_epoch })
}

impl Node {
    pub async fn find_coordinator(&self, rights: &Rights, group: &str) -> Result<Broker, Error> {
        limits::check_name(group)?;
        rights.require(Operation::Describe, Resource::Group(group))?;
        let unavailable = |cause: String| {
            Error::new(
                ErrorCode::CoordinatorNotAvailable,
                format!("group {group:?} has no coordinator: {cause}"),
            )
        };
        if self.image()?.topic_named(OFFSETS_TOPIC).is_none() {
            let created = timeout(CREATE_PATIENCE, self.create_offsets_topic()).await;
            created.unwrap_or_else(|_| Err(Error::no_quorum())).map_err(|error| Error {
                help: error.help,
                ..unavailable(format!("cannot create {OFFSETS_TOPIC}: {}", error.message))
            })?;
        }
        let (image, index) = (self.image()?, partition_for(group));
        let leader = image.topic_named(OFFSETS_TOPIC).and_then(|topic| topic.partition(index)?.leader);
        let broker = leader.and_then(|id| image.broker(id)).cloned();
        broker.ok_or_else(|| unavailable(format!("partition {OFFSETS_TOPIC}/{index} has no leader")))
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
                && self.read(|replicas| !partition.isr.iter().any(|&id| replicas.is_feeding(id)))
        })
    }

    async fn create_offsets_topic(&self) -> Result<(), Error> {
        let exists = |image: &Image| image.topic_named(OFFSETS_TOPIC).is_some();
        let _turn = self.coordinators.creating.lock().await;
        if exists(&*self.image()?) {
            return Ok(());
        }
        // The controller supplies its partitions and settings.
        let request = CreateTopicRequest { name: OFFSETS_TOPIC.into(), ..Default::default() };
        match self.create_topic(&Identity::Unchecked, request).await {
            Err(error) if error.code != ErrorCode::TopicExists => return Err(error),
            _ => self.image_when(exists).await,
        };
        Ok(())
    }

    /// The only way to a group, and so the place where its rights are checked.
    pub(super) async fn term_for(
        &self,
        rights: &Rights,
        operation: Operation,
        group: &str,
    ) -> Result<Arc<Term>, Error> {
        limits::check_name(group)?;
        rights.require(operation, Resource::Group(group))?;
        self.term(partition_for(group)).await?.ok_or_else(|| {
            let message = format!("broker {} does not coordinate group {group:?}", self.config.id);
            Error::new(ErrorCode::NotCoordinator, message)
        })
    }

    /// The coordinator of partition `index`, or `None` if this broker does not lead it.
    pub(super) async fn term(&self, index: u32) -> Result<Option<Arc<Term>>, Error> {
        let me = self.config.id;
        if leadership(&*self.image()?, me, index).is_none() {
            return Ok(None);
        }
        let mut slot = self.coordinators.slots[index as usize].subscribe();
        _ = timeout(LOAD_PATIENCE, slot.wait_for(|slot| !matches!(slot, Slot::Vacant))).await;
        match &*slot.borrow() {
            Slot::Serving(term) => Ok(Some(term.clone())),
            Slot::Failed(error) => Err(error.clone()),
            Slot::Vacant => Err(Error::new(
                ErrorCode::CoordinatorLoading,
                format!("broker {me} is loading the groups of {OFFSETS_TOPIC}/{index}"),
            )),
        }
    }
}
