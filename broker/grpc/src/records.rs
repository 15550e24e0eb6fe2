//! `raftline.v1.Records` and `raftline.v1.GroupAdmin`: the proxy API, which any broker serves whole.

use futures::{StreamExt, TryStreamExt};
use raftline_metadata::access::Operation::Read;
use raftline_metadata::access::{Resource, Rights};
use raftline_proto::v1::*;
use raftline_rpc::shared;
use raftline_rpc::v1::group_admin_server::GroupAdmin;
use raftline_rpc::v1::records_server::Records;
use raftline_server::{Caller, Received};
use tonic::{Request, Response, Streaming};

use super::direct::check_count;
use super::{Answer, Replies, Services};

#[tonic::async_trait]
impl Records for Services {
    async fn open_producer(&self, request: Request<OpenProducerRequest>) -> Answer<OpenProducerResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(OpenProducerResponse {
            producer: self.proxy.open_producer(&caller, &request.topic)?,
        }))
    }

    async fn produce(&self, request: Request<ProduceRecordsRequest>) -> Answer<ProduceRecordsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.produce(&caller, request).await?))
    }

    async fn produce_atomically(
        &self,
        request: Request<ProduceAtomicallyRequest>,
    ) -> Answer<ProduceAtomicallyResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.produce_atomically(&caller, request).await?))
    }

    type ProduceStreamStream = Replies<ProduceRecordsResponse>;

    async fn produce_stream(
        &self,
        request: Request<Streaming<ProduceRecordsRequest>>,
    ) -> Answer<Self::ProduceStreamStream> {
        let received: Received = request.extensions().get().cloned().unwrap_or_default();
        let (caller, request) = Caller::of(request)?;
        caller.rights().require_producer()?;
        let requests = request.map_ok(move |request| (request, received.take())).err_into().boxed();
        let responses = self.proxy.clone().produce_stream(caller.clone(), requests).err_into();
        self.stream_until(caller.lapse(Rights::require_producer), responses)
    }

    async fn fetch(&self, request: Request<FetchRecordsRequest>) -> Answer<FetchRecordsResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.fetch(&caller, request).await?))
    }

    async fn find_offsets(&self, request: Request<FindOffsetsRequest>) -> Answer<FindOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.partitions.len())?;
        Ok(Response::new(self.proxy.find_offsets(&caller, request).await?))
    }

    type SubscribeStream = Replies<SubscribeResponse>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Answer<Self::SubscribeStream> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.resume.len())?;
        let (topics, group) = (request.topics.clone(), request.group.clone());
        let may_read = move |rights: &Rights| {
            let group = (!group.is_empty()).then_some(Resource::Group(&group));
            let topics = topics.iter().map(|topic| Resource::Topic(topic));
            group.into_iter().chain(topics).try_for_each(|resource| rights.require(Read, resource))?;
            // A pattern covers only what the caller may read, but takes a subscription all the same.
            rights.require_some_topic(Read)
        };
        may_read(&caller.rights())?;
        let messages = self.proxy.subscribe(&caller, request).await?;
        Ok(shared::framed_replies(
            self.stream_until(caller.lapse(may_read), messages.err_into())?.into_inner(),
        ))
    }

    async fn commit(&self, request: Request<CommitRequest>) -> Answer<CommitResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.offsets.len())?;
        self.proxy.commit(&caller, request).await?;
        Ok(Response::new(CommitResponse {}))
    }
}

#[tonic::async_trait]
impl GroupAdmin for Services {
    async fn list(&self, request: Request<GroupListRequest>) -> Answer<GroupListResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.list_groups(&caller, request.with_lag).await?))
    }

    async fn describe(&self, request: Request<DescribeGroupRequest>) -> Answer<GroupDescription> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.describe_group(&caller, &request.group).await?))
    }

    async fn reset(&self, request: Request<ResetGroupRequest>) -> Answer<ResetGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.topics.iter().map(|topic| topic.partitions.len()).sum())?;
        Ok(Response::new(self.proxy.reset_group(&caller, request).await?))
    }

    async fn delete(&self, request: Request<DeleteGroupRequest>) -> Answer<DeleteGroupResponse> {
        let (caller, request) = Caller::of(request)?;
        self.proxy.delete_group(&caller, &request.group).await?;
        Ok(Response::new(DeleteGroupResponse {}))
    }

    async fn delete_offsets(&self, request: Request<DeleteOffsetsRequest>) -> Answer<DeleteOffsetsResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.partitions.len())?;
        Ok(Response::new(self.proxy.delete_offsets(&caller, request).await?))
    }
}
