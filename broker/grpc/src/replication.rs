//! `raftline.internal.v1.Replication`, for other nodes.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream;
use raftline_metadata::{Entry, Image};
use raftline_proto::internal::{
    BorrowMetadataRequest, FetchSnapshotResponse, FollowerMessage, GetLogEndsRequest, GetLogEndsResponse,
    LeaderMessage, LogEnd, MeasureLogsRequest, MeasureLogsResponse, PreviewDeletionRequest,
    PreviewDeletionResponse, TrimLogsRequest, TrimLogsResponse, WeighLogsRequest, WeighLogsResponse,
};
use raftline_proto::v1::OffsetResult;
use raftline_proto::{BrokerId, Error, ErrorCode, MetadataOffset, Offset, PartitionId, TopicId};
use raftline_rpc::internal::replication_server::Replication;
use raftline_rpc::shared;
use tonic::{Request, Response, Streaming};

use super::{Answer, Replies, Services};
use raftline_broker::{blocking, lend_metadata};

const METADATA_WAIT: Duration = Duration::from_secs(5);
/// How long the followers get to delete their copies of trimmed records, after which the caller asks again.
const TRIM_WAIT: Duration = Duration::from_secs(2);
const TRIMS_AT_ONCE: usize = 5000;

impl Services {
    pub(super) async fn image_at(&self, offset: MetadataOffset) -> Result<Arc<Image>, Error> {
        self.node.metadata.image_at(offset, METADATA_WAIT).await
    }
}

#[tonic::async_trait]
impl Replication for Services {
    type ReplicateStream = Replies<LeaderMessage>;
    type BorrowMetadataStream = Replies<FetchSnapshotResponse>;

    async fn replicate(&self, request: Request<Streaming<FollowerMessage>>) -> Answer<Self::ReplicateStream> {
        let messages = self.node.leader_streams.serve(request.into_inner()).await?;
        Ok(shared::replies(self.stream(messages)?.into_inner()))
    }

    async fn borrow_metadata(
        &self,
        request: Request<BorrowMetadataRequest>,
    ) -> Answer<Self::BorrowMetadataStream> {
        self.stream(lend_metadata(&self.node, request.into_inner())?.map(Ok))
    }

    async fn preview_deletion(
        &self,
        request: Request<PreviewDeletionRequest>,
    ) -> Answer<PreviewDeletionResponse> {
        let request = request.into_inner();
        self.node.metadata.check_callee(&request.cluster_id, BrokerId(request.broker_id))?;
        let entry = Entry::decode(request.entry)
            .map_err(|error| Error::new(ErrorCode::InvalidRequest, error.to_string()))?;
        let (image, node) = (self.image_at(entry.decided_on).await?, self.node.clone());
        Ok(Response::new(blocking(move || node.partitions.preview_deletion(&image, &entry)).await?))
    }

    async fn measure_logs(&self, request: Request<MeasureLogsRequest>) -> Answer<MeasureLogsResponse> {
        let request = request.into_inner();
        self.node.metadata.check_callee(&request.cluster_id, BrokerId(request.broker_id))?;
        let topic = TopicId::from_optional_bytes(&request.topic_id)?;
        let (image, node) = (self.node.metadata.image()?, self.node.clone());
        let measure = move || MeasureLogsResponse {
            topics: node.partitions.measure(&image, topic),
            has_room: topic
                .filter(|id| image.topic(*id).is_some())
                .map(|id| node.deleted.has_room_for(&image, id)),
        };
        Ok(Response::new(blocking(measure).await))
    }

    async fn weigh_logs(&self, request: Request<WeighLogsRequest>) -> Answer<WeighLogsResponse> {
        let request = request.into_inner();
        self.node.metadata.check_callee(&request.cluster_id, BrokerId(request.broker_id))?;
        let (image, node) = (self.node.metadata.image()?, self.node.clone());
        Ok(Response::new(blocking(move || node.partitions.weigh(&image)).await))
    }

    async fn trim_logs(&self, request: Request<TrimLogsRequest>) -> Answer<TrimLogsResponse> {
        let TrimLogsRequest { topic_id, starts } = request.into_inner();
        let topic = TopicId::from_bytes(&topic_id)?;
        let trim = |(index, start)| async move {
            let id = PartitionId::new(topic, index);
            let result = match self.node.partitions.delete_records(id, Some(Offset(start)), TRIM_WAIT).await {
                Ok(start) => OffsetResult { offset: start.0, error: None },
                Err(error) => OffsetResult { offset: 0, error: Some(error.into()) },
            };
            (index, result)
        };
        let starts = stream::iter(starts).map(trim).buffer_unordered(TRIMS_AT_ONCE).collect().await;
        Ok(Response::new(TrimLogsResponse { starts }))
    }

    async fn get_log_ends(&self, request: Request<GetLogEndsRequest>) -> Answer<GetLogEndsResponse> {
        let request = request.into_inner();
        self.node.metadata.check_callee(&request.cluster_id, BrokerId(request.broker_id))?;
        self.image_at(MetadataOffset(request.metadata_offset.max(1))).await?;
        let ids: Vec<_> = PartitionId::from_refs(&request.partitions)?;
        let ends = self.node.partitions.inspect(
            &ids,
            |id| *id,
            |_, log| LogEnd {
                last_epoch: log.last_epoch().map(|epoch| epoch.0),
                end: log.end().0,
                high_watermark: log.high_watermark().0,
                damaged: log.damage().is_some(),
            },
        );
        Ok(Response::new(GetLogEndsResponse {
            broker_epoch: self.node.metadata.registration()?.epoch.0,
            ends,
        }))
    }
}
