//! The gRPC services of a controller. They only translate: no rule lives here.

mod access;
mod actions;
mod backups;
mod cluster;
mod control;
mod http;
mod mirrors;
mod operations;
mod quorum;
mod settings;
mod topics;

use std::sync::Arc;

use raftline_decide::{Command, Reply};
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::Error;
use raftline_proto::v1::NodeRole;
use raftline_rpc::internal::control_server::ControlServer;
use raftline_rpc::internal::mirror_control_server::MirrorControlServer;
use raftline_rpc::internal::raft_server::RaftServer;
use raftline_rpc::v1::access_server::AccessServer;
use raftline_rpc::v1::backups_server::BackupsServer;
use raftline_rpc::v1::cluster_server::ClusterServer;
use raftline_rpc::v1::nodes_server::NodesServer;
use raftline_rpc::v1::operations_server::OperationsServer;
use raftline_rpc::v1::quorum_server::QuorumServer;
use raftline_rpc::v1::settings_server::SettingsServer;
use raftline_rpc::v1::topics_server::TopicsServer;
use raftline_rpc::v1::{direct_server, group_admin_server, groups_server, records_server};
use raftline_rpc::with_limits;
use raftline_server::{Caller, Front, Gate, Home, NodeService, Socket, Speaks};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub use http::front;

use crate::active::{ActiveController, ActiveSlot};
use crate::fault::fatal;
use crate::history::History;
use crate::metadata_publisher::MetadataPublisher;
use crate::metrics::Metrics;
use crate::raft::Node;

const HANDOFF_QUEUE: usize = 64;
const BROKERS_ONLY: [&str; 6] = [
    "raftline.v1.Mirrors",
    "raftline.v1.Transactions",
    direct_server::SERVICE_NAME,
    group_admin_server::SERVICE_NAME,
    groups_server::SERVICE_NAME,
    records_server::SERVICE_NAME,
];

#[derive(Clone)]
pub struct Services {
    pub node: Node,
    pub gate: Arc<Gate>,
    pub active_slot: ActiveSlot,
    pub history: History,
    pub metrics: Metrics,
    pub store: Option<Arc<raftline_store::Client>>,
}

impl Services {
    /// After `close`, returns once the calls in progress have ended. A controller is healthy from when it has
    /// the cluster's metadata, active or not.
    pub async fn serve(
        self,
        listener: TcpListener,
        front: Front,
        home: Home,
        publisher: MetadataPublisher,
        close: CancellationToken,
    ) -> Result<(), Error> {
        let images = publisher.clone();
        let nodes = NodeService::new(NodeRole::Controller, self.node.id().0, publisher.dialer(), move || {
            images.image()
        });
        let (standard, health) = raftline_rpc::standard_services(&BROKERS_ONLY).await;
        let healthy_until_closed = async {
            if close.run_until_cancelled(publisher.founded()).await.is_some() {
                health.set(true).await;
                close.cancelled().await;
                health.set(false).await;
            }
        };
        let (gate, (to_grpc, sockets)) = (self.gate.clone(), mpsc::channel(HANDOFF_QUEUE));
        let route = move |socket: Socket, speaks| async move {
            match speaks {
                Speaks::Http => _ = to_grpc.send(Ok::<_, std::io::Error>(socket)).await,
                Speaks::Kafka => socket.link().complain("controllers do not speak the Kafka protocol"),
            }
        };
        let accepting =
            async move { tokio::join!(gate.accept(listener, None, route), gate.clone().run(home)) };
        let _accepting =
            AbortOnDropHandle::new(tokio::spawn(close.clone().run_until_cancelled_owned(accepting)));
        raftline_rpc::server()
            .accept_http1(true)
            .layer(front)
            .add_routes(standard)
            .add_service(with_limits!(RaftServer::new(self.node.clone())))
            .add_service(with_limits!(ControlServer::new(self.clone())))
            .add_service(with_limits!(MirrorControlServer::new(self.clone())))
            .add_service(AccessServer::new(self.clone()))
            .add_service(with_limits!(BackupsServer::new(self.clone())))
            .add_service(ClusterServer::new(self.clone()))
            .add_service(with_limits!(OperationsServer::new(self.clone())))
            .add_service(QuorumServer::new(self.clone()))
            .add_service(NodesServer::new(nodes))
            .add_service(SettingsServer::new(self.clone()))
            .add_service(TopicsServer::new(self))
            .serve_with_incoming_shutdown(ReceiverStream::new(sockets), healthy_until_closed)
            .await
            .map_err(|error| fatal(format!("the server failed: {error}")))
    }

    fn active(&self) -> Result<Arc<ActiveController>, Error> {
        let active = self.active_slot.borrow().clone();
        active.ok_or_else(|| self.node.redirect())
    }

    /// Takes a request that needs a right on the cluster. Only the active controller judges: a standby may
    /// not have heard of a right that was just granted.
    fn admit<T>(
        &self,
        request: tonic::Request<T>,
        operation: Operation,
    ) -> Result<(Arc<ActiveController>, Caller, T), Error> {
        let (active, (caller, request)) = (self.active()?, Caller::of(request)?);
        caller.require(operation, Resource::Cluster).map(|()| (active, caller, request))
    }

    /// Returns once the live brokers know of the change, so that it holds everywhere at once.
    async fn change(&self, caller: &Caller, command: Command) -> Result<Reply, Error> {
        let active = self.active()?;
        let action = actions::of(&command);
        let reply = caller.rights().change(action, active.submit(command.by(caller.identity.user()))).await?;
        active.brokers_catch_up().await;
        Ok(reply)
    }

    /// The active controller, once its image is known to be current.
    async fn confirmed_active(&self) -> Result<Arc<ActiveController>, Error> {
        let active = self.active()?;
        active.confirm().await?;
        Ok(active)
    }
}

type Stream<T> = ReceiverStream<tonic::Result<T>>;

/// The sending end of a response stream.
struct Outbox<T>(mpsc::Sender<tonic::Result<T>>);

impl<T> Outbox<T> {
    /// A receiver that has gone is noticed by [`stream`], which then drops the producer.
    async fn send(&self, message: T) {
        let _ = self.0.send(Ok(message)).await;
    }
}

/// Streams what `produce` sends, until it returns, the caller goes away or its time as the active controller ends.
fn stream<T, F>(
    active: Arc<ActiveController>,
    produce: impl FnOnce(Outbox<T>) -> F,
) -> tonic::Response<Stream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let work = produce(Outbox(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            outcome = active.during(work) => {
                if let Err(error) = outcome {
                    let _ = sender.send(Err(error.into())).await;
                }
            }
        }
    });
    tonic::Response::new(ReceiverStream::new(receiver))
}
