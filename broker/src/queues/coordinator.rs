//! Calls to whichever broker coordinates a share group. Whoever makes them has checked its client's rights.

use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::group::{QueueSurvey, partition_for};
use raftline_metadata::access::Rights;
use raftline_metadata::{Feature, Image, OFFSETS_TOPIC};
use raftline_proto::internal::{
    AlterQueuesRequest, ClaimRedriveRequest, EnrolRequest, OpenQueueRequest, QueueChange, StoreQueueRequest,
    StoredQueue, SurveyQueuesRequest,
};
use raftline_proto::{BrokerId, Error, PartitionId};
use raftline_replication::Leadership;
use raftline_rpc::internal::queueing_client::QueueingClient;
use raftline_rpc::{Channel, with_limits};
use tonic::{Response, Status};

use super::wire::{offsets_from_wire, offsets_to_wire};
use crate::coordinator::{Alteration, Groups};
use crate::metadata::Metadata;
use crate::peers::{Peers, coordinator_in};

/// Long enough for a failover. After that the caller tries again.
const PATIENCE: Duration = Duration::from_secs(8);

pub(crate) fn client(channel: Channel) -> QueueingClient<Channel> {
    with_limits!(QueueingClient::new(channel))
}

fn coordinator(image: &Image, group: &str) -> Result<BrokerId, Error> {
    coordinator_in(image, OFFSETS_TOPIC, partition_for(group))
}

pub struct RemoteGroups {
    local: Arc<Groups>,
    metadata: Arc<Metadata>,
    peers: Peers,
}

impl RemoteGroups {
    pub(crate) fn new(local: &Arc<Groups>, metadata: &Arc<Metadata>, peers: Peers) -> Self {
        Self { local: local.clone(), metadata: metadata.clone(), peers }
    }

    pub(crate) async fn enrol(&self, request: &EnrolRequest) -> Result<(), Error> {
        self.call(&request.group, |mut to| async move { to.enrol(request.clone()).await }).await.map(drop)
    }

    pub(super) async fn open(&self, group: &str, led: Leadership) -> Result<StoredQueue, Error> {
        let partition = Some(led.partition.to_ref());
        let request = &OpenQueueRequest { group: group.into(), partition, leader_epoch: led.epoch.0 };
        self.call(group, |mut to| async move { to.open(request.clone()).await }).await
    }

    pub(super) async fn store(
        &self,
        group: &str,
        id: PartitionId,
        change: &QueueChange,
    ) -> Result<(), Error> {
        if coordinator(&self.metadata.latest(), group) == Ok(self.metadata.own_id()) {
            return self.local.store_queue(group, id, change).await;
        }
        let store = |mut to: QueueingClient<_>| async move {
            let (partition, change) = (Some(id.to_ref()), Some(change.clone()));
            to.store(StoreQueueRequest { group: group.into(), partition, change }).await
        };
        self.call(group, store).await.map(drop)
    }

    pub(crate) async fn survey(&self, group: &str) -> Result<QueueSurvey, Error> {
        let survey = |mut to: QueueingClient<_>| async move {
            to.survey(SurveyQueuesRequest { group: group.into() }).await
        };
        let found = self.call(group, survey).await?;
        let queues = found.queues.into_iter();
        let queues =
            queues.map(|one| Ok((PartitionId::from_ref(one.partition)?, one.state.unwrap_or_default())));
        Ok(QueueSurvey {
            queues: queues.collect::<Result<_, Error>>()?,
            redriven: offsets_from_wire(found.redriven)?,
        })
    }

    pub(crate) async fn alter(&self, group: &str, alteration: &Alteration) -> Result<(), Error> {
        let mut request = AlterQueuesRequest { group: group.into(), ..Default::default() };
        match alteration {
            Alteration::Reset(offsets) => request.resets = offsets_to_wire(offsets),
            Alteration::DeleteTopics(topics) => {
                request.deleted_topics = topics.iter().map(|id| id.to_bytes()).collect()
            }
            Alteration::Redriven(marks) => request.redriven = offsets_to_wire(marks),
        }
        let request = &request;
        self.call(group, |mut to| async move { to.alter(request.clone()).await }).await.map(drop)
    }

    pub(crate) async fn claim_redrive(&self, group: &str, redrive: u64, is_over: bool) -> Result<(), Error> {
        let request = &ClaimRedriveRequest { group: group.into(), redrive, is_over };
        self.call(group, |mut to| async move { to.claim(request.clone()).await }).await.map(drop)
    }

    async fn call<T, F>(&self, group: &str, call: impl Fn(QueueingClient<Channel>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let image = self.metadata.image()?;
        image.require(Feature::Queues)?;
        if image.topic_named(OFFSETS_TOPIC).is_none() {
            self.local.offsets_partition(&Rights::ALL, group).await?;
        }
        let send = |channel| {
            let answer = call(client(channel));
            async { Ok(answer.await?.into_inner()) }
        };
        self.peers.call(PATIENCE, |image| coordinator(image, group), send).await
    }
}
