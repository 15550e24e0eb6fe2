//! `raftline.v1.Search`, and `raftline.internal.v1.Scanning`, by which it reaches the leaders.

use futures::{StreamExt, TryStreamExt};
use raftline_proto::internal::{ScanRequest, ScanResponse};
use raftline_proto::v1::{SearchRequest, SearchResponse};
use raftline_rpc::internal::scanning_server::Scanning;
use raftline_rpc::v1::search_server::Search;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::direct::check_count;
use super::{Answer, Replies, Services};

#[tonic::async_trait]
impl Search for Services {
    type SearchStream = Replies<SearchResponse>;

    async fn search(&self, request: Request<SearchRequest>) -> Answer<Self::SearchStream> {
        let (caller, request) = Caller::of(request)?;
        check_count(request.partitions.len())?;
        Ok(Response::new(self.0.search(&caller, request)?.err_into().boxed()))
    }
}

#[tonic::async_trait]
impl Scanning for Services {
    async fn scan(&self, request: Request<ScanRequest>) -> Answer<ScanResponse> {
        Ok(Response::new(self.node.scanner.scan(request.into_inner()).await?))
    }
}
