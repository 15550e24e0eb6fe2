//! `raftline.v1.Queues`, which any broker serves whole.

use raftline_proto::v1::*;
use raftline_rpc::v1::queues_server::Queues;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::direct::check_count;
use super::{Answer, Services};

#[tonic::async_trait]
impl Queues for Services {
    async fn receive(&self, request: Request<ReceiveRequest>) -> Answer<ReceiveResponse> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.topics.len())?;
        Ok(Response::new(self.proxy.receive(&caller, request).await?))
    }

    async fn acknowledge(&self, request: Request<AcknowledgeRequest>) -> Answer<AcknowledgeResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.acknowledge(&caller, request).await?))
    }

    async fn leave(&self, request: Request<LeaveQueueRequest>) -> Answer<LeaveQueueResponse> {
        let (caller, LeaveQueueRequest { group, worker }) = Caller::of(request)?;
        self.proxy.leave_queue(&caller, group, worker).await?;
        Ok(Response::new(LeaveQueueResponse {}))
    }

    async fn describe_queue(&self, request: Request<DescribeQueueRequest>) -> Answer<DescribeQueueResponse> {
        let (caller, request) = Caller::of(request)?;
        let partitions = self.node.queue_admin.describe(&caller.rights(), &request.group).await?;
        Ok(Response::new(DescribeQueueResponse { partitions }))
    }

    async fn reset_queue(&self, request: Request<ResetQueueRequest>) -> Answer<ResetQueueResponse> {
        let (caller, ResetQueueRequest { group, offsets }) = Caller::of(request)?;
        check_count(offsets.len())?;
        self.node.queue_admin.reset(&caller.rights(), &group, &offsets).await?;
        Ok(Response::new(ResetQueueResponse {}))
    }

    async fn delete_queue_topics(
        &self,
        request: Request<DeleteQueueTopicsRequest>,
    ) -> Answer<DeleteQueueTopicsResponse> {
        let (caller, DeleteQueueTopicsRequest { group, topics }) = Caller::of(request)?;
        check_count(topics.len())?;
        self.node.queue_admin.delete_topics(&caller.rights(), &group, &topics).await?;
        Ok(Response::new(DeleteQueueTopicsResponse {}))
    }

    async fn redrive(&self, request: Request<RedriveRequest>) -> Answer<RedriveResponse> {
        let (caller, request) = Caller::of(request)?;
        Ok(Response::new(self.proxy.clone().redrive(caller, request).await?))
    }
}
