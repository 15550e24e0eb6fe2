//! The state and the history of the cluster, for operators.

use raftline_metadata::{Image, view};
use raftline_proto::v1::cluster_server::Cluster;
use raftline_proto::v1::show_metadata_request;
use raftline_proto::{Error, ErrorCode, MetadataOffset, v1};
use tonic::{Request, Response, Result};

use super::{Outbox, Services, Stream, stream};
use crate::blocking;
use crate::history::At;

/// A message of ShowMetadata ends with the topic that takes it past this many rows.
const ROWS_PER_MESSAGE: usize = 10_000;

#[tonic::async_trait]
impl Cluster for Services {
    type ShowMetadataStream = Stream<v1::ShowMetadataResponse>;
    type ReadMetadataLogStream = Stream<v1::ReadMetadataLogResponse>;

    async fn describe_cluster(
        &self,
        _: Request<v1::DescribeClusterRequest>,
    ) -> Result<Response<v1::DescribeClusterResponse>> {
        let image = self.confirmed_reign().await?.feed.image();
        Ok(Response::new(v1::DescribeClusterResponse {
            cluster: Some(blocking(move || view::cluster(&image)).await),
        }))
    }

    async fn describe_quorum(
        &self,
        _: Request<v1::DescribeQuorumRequest>,
    ) -> Result<Response<v1::DescribeQuorumResponse>> {
        Ok(Response::new(self.node.describe(self.confirmed_reign().await?.epoch)))
    }

    async fn show_metadata(
        &self,
        request: Request<v1::ShowMetadataRequest>,
    ) -> Result<Response<Self::ShowMetadataStream>> {
        let v1::ShowMetadataRequest { topic, at } = request.into_inner();
        let reign = self.confirmed_reign().await?;
        let now = reign.feed.image();
        let image = match at {
            None => now,
            Some(show_metadata_request::At::Offset(offset)) if offset > now.offset().0 => {
                let message =
                    format!("offset {offset} is in the future: the metadata log ends at {}", now.offset());
                return Err(Error::new(ErrorCode::OffsetOutOfRange, message).into());
            }
            Some(show_metadata_request::At::Offset(offset)) => {
                self.history.image_at(At::Offset(MetadataOffset(offset))).await?
            }
            Some(show_metadata_request::At::UnixMs(unix_ms)) => {
                self.history.image_at(At::UnixMs(unix_ms)).await?
            }
        };
        if !topic.is_empty() && image.topic_named(&topic).is_none() {
            let then = Error::new(
                ErrorCode::UnknownTopic,
                format!("topic {topic:?} did not exist at offset {}", image.offset()),
            );
            return Err(if at.is_some() { then } else { Error::unknown_topic(&topic) }.into());
        }
        Ok(stream(reign, |outbox| show(image, topic, outbox)))
    }

    async fn read_metadata_log(
        &self,
        request: Request<v1::ReadMetadataLogRequest>,
    ) -> Result<Response<Self::ReadMetadataLogStream>> {
        let v1::ReadMetadataLogRequest { from_offset, follow } = request.into_inner();
        let (reign, history) = (self.confirmed_reign().await?, self.history.clone());
        let (feed, from) = (reign.feed.clone(), from_offset.map(MetadataOffset));
        let end = feed.image().offset();
        let mut replay = history.replay(from).await?;
        Ok(stream(reign, async move |outbox| {
            while follow || replay.offset() < end {
                feed.moves_past(replay.offset()).await;
                history.settle().await?;
                let changes;
                (replay, changes) = blocking(move || {
                    let changes = replay.next_changes(from.unwrap_or_default());
                    (replay, changes)
                })
                .await;
                let changes = changes?;
                if !changes.is_empty() {
                    outbox.send(v1::ReadMetadataLogResponse { changes }).await;
                }
            }
            Ok(())
        }))
    }
}

async fn show(image: Image, only: String, outbox: Outbox<v1::ShowMetadataResponse>) -> Result<(), Error> {
    let whole = image.clone();
    let (cluster, topics) = blocking(move || {
        let topics = whole.topics().filter(|topic| only.is_empty() || *topic.name == only);
        (view::cluster(&whole), topics.map(|topic| topic.id).collect::<Vec<_>>())
    })
    .await;
    outbox.send(v1::ShowMetadataResponse { cluster: Some(cluster), topics: Vec::new() }).await;
    let mut rest = topics.into_iter();
    while rest.len() > 0 {
        let image = image.clone();
        let topics;
        (rest, topics) = blocking(move || {
            let (mut topics, mut rows) = (Vec::new(), 0);
            while rows < ROWS_PER_MESSAGE
                && let Some(topic) = rest.next().and_then(|id| image.topic(id)).map(view::topic)
            {
                rows += topic.partitions.len() + topic.settings.len();
                topics.push(topic);
            }
            (rest, topics)
        })
        .await;
        outbox.send(v1::ShowMetadataResponse { cluster: None, topics }).await;
    }
    Ok(())
}
