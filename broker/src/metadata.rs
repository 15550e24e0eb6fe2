//! The cluster's metadata as this broker knows it, and this broker's registration.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_coordinator::group::limits;
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::{Image, RecoveryEpoch, Topic};
use raftline_proto::internal::Caller;
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, Error, ErrorCode, MetadataOffset, PartitionId, TopicId,
};
use raftline_replication::missing_topic;
use tokio::sync::watch;
use tokio::time::timeout;

pub struct Metadata {
    id: BrokerId,
    advertise: String,
    /// Empty until it includes this incarnation's registration. The replicas always have it first.
    image: watch::Sender<Arc<Image>>,
    /// Replaced only after a recovery of the quorum.
    registration: Mutex<Option<Registration>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Registration {
    pub cluster: ClusterId,
    pub epoch: BrokerEpoch,
    pub offset: MetadataOffset,
    pub recovery_epoch: RecoveryEpoch,
}

impl Metadata {
    pub(crate) fn new(id: BrokerId, advertise: String) -> Metadata {
        Metadata { id, advertise, image: watch::Sender::default(), registration: Mutex::default() }
    }

    pub fn own_id(&self) -> BrokerId {
        self.id
    }

    /// Fails while the broker is starting.
    pub fn image(&self) -> Result<Arc<Image>, Error> {
        Some(self.latest()).filter(|image| image.cluster_id().is_some()).ok_or_else(|| self.starting())
    }

    /// Empty while the broker is starting.
    pub(crate) fn latest(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    /// Waits for an image of which `holds` is true.
    pub async fn image_when(&self, mut holds: impl FnMut(&Image) -> bool) -> Arc<Image> {
        let mut images = self.subscribe();
        let image = images.wait_for(|image| holds(image)).await;
        image.expect("the sender is borrowed for this call").clone()
    }

    /// Waits for an image that has this offset, which another node has seen.
    pub async fn image_at(&self, offset: MetadataOffset, patience: Duration) -> Result<Arc<Image>, Error> {
        timeout(patience, self.image_when(|image| image.offset() >= offset)).await.map_err(|_| {
            Error::new(ErrorCode::Unavailable, format!("the broker has not applied offset {offset} yet"))
        })
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Image>> {
        self.image.subscribe()
    }

    pub(crate) fn publish(&self, image: Image) {
        self.image.send_replace(Arc::new(image));
    }

    pub fn registration(&self) -> Result<Registration, Error> {
        self.registration.lock().ok_or_else(|| self.starting())
    }

    pub(crate) fn set_registration(&self, registration: Registration) {
        *self.registration.lock() = Some(registration);
    }

    /// How this broker names itself to other nodes.
    pub(crate) fn caller(&self) -> Result<Caller, Error> {
        let Registration { cluster, epoch, recovery_epoch, .. } = self.registration()?;
        Ok(Caller {
            cluster_id: cluster.to_bytes(),
            broker_id: self.id.0,
            broker_epoch: epoch.0,
            recovery_epoch: recovery_epoch.to_wire(),
        })
    }

    /// Checks that another node's call is meant for this broker: addresses get reused.
    pub fn check_callee(&self, cluster: &[u8], broker: BrokerId) -> Result<(), Error> {
        let (me, ours) = (self.id, self.registration()?.cluster);
        if cluster == ours.0 && broker == me {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::WrongCluster,
            format!("{} is broker {me} of cluster {ours}", self.advertise),
        ))
    }

    fn starting(&self) -> Error {
        Error::new(
            ErrorCode::Unavailable,
            format!("broker {} is starting, and waits for the controllers", self.id),
        )
    }
}

pub(crate) fn no_such_partition(index: u32, count: u32) -> Error {
    let message = format!("the topic has no partition {index}: it has {count}, numbered from 0");
    Error::new(ErrorCode::UnknownPartition, message)
}

pub(crate) fn partition_id(topic: &Topic, index: u32) -> Result<PartitionId, Error> {
    topic.partition(index).ok_or_else(|| no_such_partition(index, topic.partitions.len() as u32))?;
    Ok(PartitionId::new(topic.id, index))
}

/// Checks a group's name, and a right on it.
pub(crate) fn permit_group(rights: &Rights, operation: Operation, group: &str) -> Result<(), Error> {
    limits::check_name(group)?;
    rights.require(operation, Resource::Group(group))
}

/// The right comes first, so that a caller who lacks it does not learn whether the topic exists.
pub(crate) fn permitted_topic<'a>(
    image: &'a Image,
    rights: &Rights,
    operation: Operation,
    name: &str,
) -> Result<&'a Topic, Error> {
    rights.require(operation, Resource::Topic(name))?;
    image.topic_named(name).ok_or_else(|| Error::unknown_topic(name))
}

/// Checks a right on a topic that a request names by its id.
pub fn permit(image: &Image, rights: &Rights, operation: Operation, id: TopicId) -> Result<(), Error> {
    // Even an administrator may not write to the audit trail.
    if rights.are_all() && image.topic(id).is_none_or(|topic| !topic.is_internal()) {
        return Ok(());
    }
    let name = &image.topic(id).ok_or_else(|| missing_topic(image, id))?.name;
    rights.require(operation, Resource::Topic(name)).map_err(|error| match error.code {
        ErrorCode::TopicDenied if !rights.sees_topic(name) => {
            Error { message: format!("this user lacks the right to the topic with id {id}"), ..error }
        }
        _ => error,
    })
}
