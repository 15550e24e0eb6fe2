//! `raftline.v1.Nodes`, which controllers and brokers serve alike.

use std::time::Duration;

use raftline_metadata::access::Operation;
use raftline_metadata::level::{node_name, node_release};
use raftline_metadata::{Image, Release};
use raftline_proto::v1::{DescribeNodeRequest, DescribeNodeResponse, NodeName, NodeRole, SetLogLevelRequest};
use raftline_proto::{BrokerId, Error, ErrorCode};
use raftline_rpc::v1::nodes_client::NodesClient;
use raftline_rpc::v1::nodes_server::Nodes;
use raftline_rpc::{Channel, Dialer};
use tonic::{Request, Response, Result};

use crate::log_level;
use crate::{Caller, acting_for};

const ANSWER_LIMIT: Duration = Duration::from_secs(3);

pub struct NodeService {
    me: NodeName,
    dialer: Dialer,
    image: Box<dyn Fn() -> Image + Send + Sync>,
}

impl NodeService {
    pub fn new(
        role: NodeRole,
        id: u32,
        dialer: &Dialer,
        image: impl Fn() -> Image + Send + Sync + 'static,
    ) -> Self {
        NodeService { me: NodeName { role: role.into(), id }, dialer: dialer.clone(), image: Box::new(image) }
    }

    fn describe(&self) -> Response<DescribeNodeResponse> {
        let release = node_release(self.me.role(), self.me.id, Some(&Release::own()));
        Response::new(DescribeNodeResponse { release: Some(release), log_filter: log_level::filter() })
    }

    /// Makes `call` at another node, which judges it by the rights of `caller`.
    async fn pass_on<F: Future<Output = Result<Response<DescribeNodeResponse>>>>(
        &self,
        caller: &Caller,
        to: NodeName,
        direct: bool,
        call: impl FnOnce(NodesClient<Channel>) -> F,
    ) -> Result<Response<DescribeNodeResponse>> {
        let (name, image) = (node_name(to), (self.image)());
        let address = match to.role() {
            _ if direct => {
                let message = format!("the address of {name} belongs to {}", node_name(self.me));
                return Err(Error::new(ErrorCode::Refused, message).into());
            }
            NodeRole::Broker => image.broker(BrokerId(to.id)).map(|broker| &broker.address),
            NodeRole::Controller => {
                image.voters().iter().find(|voter| voter.id.0 == to.id).map(|it| &it.address)
            }
            NodeRole::Unspecified => None,
        };
        let address = address.ok_or_else(|| {
            Error::new(ErrorCode::Refused, format!("the cluster has no {name}"))
                .with_help("`raftline cluster status` lists the nodes")
        })?;
        let channel = self.dialer.channel(address)?.acting_for(acting_for(&caller.identity));
        let answer = tokio::time::timeout(ANSWER_LIMIT, call(NodesClient::new(channel))).await;
        let answer = answer.map_or_else(|_| Err(Error::new(ErrorCode::TimedOut, "no answer")), |it| Ok(it?));
        // It is not retriable: no other node could answer in its place.
        answer.map(|reply| Response::new(reply.into_inner())).map_err(|error| {
            let code = if error.is_retriable() { ErrorCode::Refused } else { error.code };
            Error { code, message: format!("{name}, at {address}: {error}"), ..error }.into()
        })
    }
}

#[tonic::async_trait]
impl Nodes for NodeService {
    async fn describe_node(
        &self,
        request: Request<DescribeNodeRequest>,
    ) -> Result<Response<DescribeNodeResponse>> {
        let (caller, request) = Caller::of_cluster(request, Operation::Describe)?;
        let Some(other) = request.node.filter(|node| *node != self.me) else { return Ok(self.describe()) };
        let passed = DescribeNodeRequest { direct: true, ..request };
        self.pass_on(
            &caller,
            other,
            request.direct,
            |mut node| async move { node.describe_node(passed).await },
        )
        .await
    }

    async fn set_log_level(
        &self,
        request: Request<SetLogLevelRequest>,
    ) -> Result<Response<DescribeNodeResponse>> {
        let (caller, request) = Caller::of_cluster(request, Operation::AlterConfigs)?;
        let level = (!request.level.is_empty()).then(|| log_level::parse(&request.level)).transpose()?;
        let Some(other) = request.node.filter(|node| *node != self.me) else {
            let action = format!("set the log level of {} to {:?}", node_name(self.me), request.level);
            caller
                .rights()
                .change(action, async { log_level::set(level, caller.identity.user().map(AsRef::as_ref)) })
                .await?;
            return Ok(self.describe());
        };
        let (direct, passed) = (request.direct, SetLogLevelRequest { direct: true, ..request });
        self.pass_on(&caller, other, direct, |mut node| async move { node.set_log_level(passed).await }).await
    }
}
