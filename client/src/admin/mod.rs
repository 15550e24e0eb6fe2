//! Topic administration and cluster status. Every call is safe to repeat, so it is retried through
//! other nodes when a reply is lost.

mod deleted;
mod group_types;
mod groups;
mod queues;
mod requests;
mod reset;
mod types;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use raftline_proto::{self as proto, ErrorCode, TopicId, v1};
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::settings_client::SettingsClient;
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_rpc::{Channel, Contacts, Patience, with_limits};
use tonic::{Response, Status};

pub use deleted::{DeletedTopic, TopicDeletion};
pub use group_types::{
    Group, GroupMember, GroupPartition, GroupState, GroupSummary, GroupType, Lag, OffsetChange, OffsetReset,
};
pub use queues::{QueuePartition, Redrive, Redriven};
pub use requests::{ClusterChange, NewTopic, TopicChange};
pub use types::{
    Broker, BrokerState, ClusterStatus, Deletion, Partition, QuorumMember, QuorumStatus, Setting,
    SettingSource, Topic, TopicSummary,
};
pub use usage::{DeletionOutlook, TopicUsage, Trim, TrimmedPartition, Usage};

use crate::cluster::{Cluster, UNREACHABLE};
use crate::{Error, ErrorKind, Position, Result, offsets};

/// A broker looks for the quorum for 10 s, so one attempt must outlast that to hear its verdict.
const PATIENCE: Patience =
    Patience { attempt: Duration::from_secs(11), total: Duration::from_secs(12), unreachable: UNREACHABLE };

/// Manages topics and groups, and reports on the cluster. Made by [`Client::admin`](crate::Client::admin).
///
/// A change returns once the live brokers know of it. With no quorum it fails within 15 s, with
/// [`ErrorKind::NoQuorum`]. Listing and describing need no quorum.
#[derive(Clone, Debug)]
pub struct Admin {
    cluster: Arc<Cluster>,
    contacts: Arc<Contacts>,
}

impl Admin {
    pub(crate) fn new(cluster: Arc<Cluster>, contacts: Arc<Contacts>) -> Self {
        Self { cluster, contacts }
    }

    /// Creates a topic, or fails with [`ErrorKind::TopicExists`].
    pub async fn create_topic(&self, topic: NewTopic) -> Result<TopicSummary> {
        let request = &topic.into_request(TopicId::random());
        let answer = self.call(|node| async { topics(node).create_topic(request.clone()).await }).await?;
        self.reroute(&request.name).await;
        TopicSummary::from_wire(present(answer.topic)?)
    }

    /// Makes all of the changes to a topic, or none.
    pub async fn alter_topic(&self, name: &str, change: TopicChange) -> Result<TopicSummary> {
        let request = &change.into_request(name);
        let answer = self.call(|node| async { topics(node).alter_topic(request.clone()).await }).await?;
        self.reroute(name).await;
        TopicSummary::from_wire(present(answer.topic)?)
    }

    /// Checks a change to a topic and says what it would delete, without making it. `None` if that is not
    /// known, because a node that the call passed through runs release 0.1.0.
    pub async fn preview_topic_change(&self, name: &str, change: TopicChange) -> Result<Option<Deletion>> {
        let request = &v1::AlterTopicRequest { validate_only: true, ..change.into_request(name) };
        let answer = self.call(|node| async { topics(node).alter_topic(request.clone()).await }).await?;
        Ok(answer.deletion.map(Deletion::from_wire))
    }

    /// Lists the settings of the whole cluster, in order of name.
    pub async fn cluster_settings(&self) -> Result<Vec<Setting>> {
        let request = v1::DescribeSettingsRequest {};
        let answer =
            self.call(|node| async move { SettingsClient::new(node).describe_settings(request).await });
        Ok(answer.await?.settings.into_iter().map(Setting::from_wire).collect())
    }

    /// Makes all of the changes to the cluster's settings, or none. A changed default reaches every topic that
    /// has no value of its own.
    pub async fn alter_cluster_settings(&self, change: ClusterChange) -> Result<()> {
        self.alter_settings(&change.into_request(false)).await.map(drop)
    }

    /// Checks a change to the cluster's settings and says what it would delete, without making it.
    pub async fn preview_cluster_change(&self, change: ClusterChange) -> Result<Deletion> {
        present(self.alter_settings(&change.into_request(true)).await?.deletion).map(Deletion::from_wire)
    }

    async fn alter_settings(&self, request: &v1::AlterSettingsRequest) -> Result<v1::AlterSettingsResponse> {
        self.call(|node| async { SettingsClient::new(node).alter_settings(request.clone()).await }).await
    }

    /// Lists the topics in order of name.
    pub async fn list_topics(&self) -> Result<Vec<TopicSummary>> {
        let answer =
            self.call(|node| async { topics(node).list_topics(v1::ListTopicsRequest {}).await }).await?;
        answer.topics.into_iter().map(TopicSummary::from_wire).collect()
    }

    /// Describes a topic's settings and partitions.
    pub async fn describe_topic(&self, name: &str) -> Result<Topic> {
        let request = &v1::DescribeTopicRequest { name: name.to_owned() };
        let answer = self.call(|node| async { topics(node).describe_topic(request.clone()).await }).await?;
        Topic::from_wire(present(answer.topic)?)
    }

    /// The offset of `position` in each partition of a topic.
    pub async fn offsets(&self, topic: &str, position: Position) -> Result<Vec<u64>> {
        let route = self.cluster.route(topic).await.map_err(Error::from_wire)?;
        let partitions: Vec<_> = route.partitions().collect();
        offsets::resolve(&self.cluster, route, &partitions, position, false, PATIENCE.total).await
    }

    /// Describes the brokers and the health of the partitions.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        let request = v1::DescribeClusterRequest {};
        let answer = self.call(|node| async move { status(node).describe_cluster(request).await }).await?;
        ClusterStatus::from_wire(present(answer.cluster)?)
    }

    /// Describes the controllers, as confirmed by a majority of them.
    pub async fn quorum_status(&self) -> Result<QuorumStatus> {
        let request = v1::DescribeQuorumRequest {};
        let answer = self.call(|node| async move { status(node).describe_quorum(request).await }).await?;
        QuorumStatus::from_wire(answer)
    }

    async fn call<T, F>(&self, call: impl Fn(Channel) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        // A slow answer is normal here, so a frozen node has to be ruled out beforehand.
        let live = self.cluster.live_node().await.map_err(Error::from_wire)?;
        self.cluster.nodes().iter().for_each(|node| self.contacts.learn(node));
        self.contacts.prefer(&live);
        let outcome = self.contacts.call(PATIENCE, |node| {
            let answer = call(node);
            async {
                match answer.await.map_err(proto::Error::from) {
                    Ok(response) => Ok(response.map(Ok)),
                    // The broker has waited for the quorum already; another would only do the same.
                    Err(error) if error.code == ErrorCode::NoQuorum => Ok(Response::new(Err(error))),
                    Err(error) => Err(error.into()),
                }
            }
        });
        outcome.await.flatten().map_err(Error::from_wire)
    }

    /// Lets this client's producers and consumers see a change at once.
    async fn reroute(&self, topic: &str) {
        if self.cluster.known_route(topic).is_some()
            && let Err(error) = self.cluster.refresh(&[topic.to_owned()]).await
        {
            tracing::debug!("cannot refresh the routes of topic {topic:?}: {error}");
        }
    }
}

fn topics(node: Channel) -> TopicsClient<Channel> {
    with_limits!(TopicsClient::new(node))
}

fn status(node: Channel) -> ClusterClient<Channel> {
    with_limits!(ClusterClient::new(node))
}

fn present<T>(field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Error::new(ErrorKind::Other, "the node sent an empty answer"))
}
