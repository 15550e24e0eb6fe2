//! `raftline.v1.Records` and `raftline.v1.GroupAdmin`: the plain API, which any broker serves whole.

use futures::{StreamExt, TryStreamExt};
use raftline_proto::v1::group_admin_server::GroupAdmin;
use raftline_proto::v1::records_server::Records;
use raftline_proto::v1::*;
use tonic::{Request, Response, Streaming};

use super::direct::check_count;
use super::{Answer, Api, Replies};

#[tonic::async_trait]
impl Records for Api {
    async fn open_producer(&self, request: Request<OpenProducerRequest>) -> Answer<OpenProducerResponse> {
        Ok(Response::new(OpenProducerResponse {
            producer: self.plain.open_producer(&request.get_ref().topic)?,
        }))
    }

    async fn produce(&self, request: Request<ProduceRecordsRequest>) -> Answer<ProduceRecordsResponse> {
        Ok(Response::new(self.plain.produce(request.into_inner()).await?))
    }

    type ProduceStreamStream = Replies<ProduceRecordsResponse>;

    async fn produce_stream(
        &self,
        request: Request<Streaming<ProduceRecordsRequest>>,
    ) -> Answer<Self::ProduceStreamStream> {
        self.stream(self.plain.clone().produce_stream(request.into_inner().err_into().boxed()).err_into())
    }

    async fn fetch(&self, request: Request<FetchRecordsRequest>) -> Answer<FetchRecordsResponse> {
        Ok(Response::new(self.plain.fetch(request.into_inner()).await?))
    }

    async fn find_offsets(&self, request: Request<FindOffsetsRequest>) -> Answer<FindOffsetsResponse> {
        check_count(request.get_ref().partitions.len())?;
        Ok(Response::new(self.plain.find_offsets(request.into_inner()).await?))
    }

    type SubscribeStream = Replies<SubscribeResponse>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        check_count(request.get_ref().resume.len())?;
        self.stream(self.plain.subscribe(request.into_inner()).await?.err_into())
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Answer<CommitResponse> {
        check_count(request.get_ref().offsets.len())?;
        self.plain.commit(request.into_inner()).await?;
        Ok(Response::new(CommitResponse {}))
    }
}

#[tonic::async_trait]
impl GroupAdmin for Api {
    async fn list(&self, _: Request<GroupListRequest>) -> Answer<GroupListResponse> {
        Ok(Response::new(self.plain.list_groups().await?))
    }

    async fn describe(&self, request: Request<DescribeGroupRequest>) -> Answer<GroupDescription> {
        Ok(Response::new(self.plain.describe_group(&request.get_ref().group).await?))
    }

    async fn reset(&self, request: Request<ResetGroupRequest>) -> Answer<ResetGroupResponse> {
        check_count(request.get_ref().topics.iter().map(|topic| topic.partitions.len()).sum())?;
        Ok(Response::new(self.plain.reset_group(request.into_inner()).await?))
    }

    async fn delete(&self, request: Request<DeleteGroupRequest>) -> Answer<DeleteGroupResponse> {
        self.plain.delete_group(&request.get_ref().group).await?;
        Ok(Response::new(DeleteGroupResponse {}))
    }
}
