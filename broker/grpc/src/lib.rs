//! The broker's gRPC services. They translate, and hold no rule of their own.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod access;
mod backups;
mod cluster;
mod direct;
mod groups;
mod mirrors;
mod monitor;
mod operations;
mod queueing;
mod queues;
mod quorum;
mod records;
mod replication;
mod search;
mod settings;
mod topics;
mod transactions;

use std::io;
use std::ops::Deref;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use raftline_broker::{Api, Node};
use raftline_metadata::{Broker, Image};
use raftline_proto::v1::{BrokerAddress, NodeRole};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::internal::archiving_server::ArchivingServer;
use raftline_rpc::internal::coordination_server::CoordinationServer;
use raftline_rpc::internal::mirroring_server::MirroringServer;
use raftline_rpc::internal::monitor_server::MonitorServer;
use raftline_rpc::internal::queueing_server::QueueingServer;
use raftline_rpc::internal::replication_server::ReplicationServer;
use raftline_rpc::internal::scanning_server::ScanningServer;
use raftline_rpc::v1::access_server::AccessServer;
use raftline_rpc::v1::backups_server::BackupsServer;
use raftline_rpc::v1::cluster_server::ClusterServer;
use raftline_rpc::v1::direct_server::DirectServer;
use raftline_rpc::v1::group_admin_server::GroupAdminServer;
use raftline_rpc::v1::groups_server::GroupsServer;
use raftline_rpc::v1::mirrors_server::MirrorsServer;
use raftline_rpc::v1::nodes_server::NodesServer;
use raftline_rpc::v1::operations_server::OperationsServer;
use raftline_rpc::v1::queues_server::QueuesServer;
use raftline_rpc::v1::quorum_server::QuorumServer;
use raftline_rpc::v1::records_server::RecordsServer;
use raftline_rpc::v1::search_server::SearchServer;
use raftline_rpc::v1::settings_server::SettingsServer;
use raftline_rpc::v1::topics_server::TopicsServer;
use raftline_rpc::v1::transactions_server::TransactionsServer;
use raftline_rpc::with_limits;
use raftline_server::{Front, NodeService, Socket};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status};

type Answer<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Services(Api);

impl Deref for Services {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.0
    }
}

/// Serves one listener's connections until the broker closes.
pub fn serve(api: Api, front: Front, connections: mpsc::Receiver<Socket>) -> BoxFuture<'static, ()> {
    Box::pin(serve_all(Services(api), front, ReceiverStream::new(connections).map(Ok)))
}

async fn serve_all(api: Services, front: Front, connections: impl Stream<Item = io::Result<Socket>>) {
    let node = api.node.clone();
    let images = node.clone();
    let image = move || images.metadata.image().map(|image| Image::clone(&image)).unwrap_or_default();
    let nodes = NodeService::new(NodeRole::Broker, node.config.id.0, node.gate.dialer(), image);
    let (standard, health) = raftline_rpc::standard_services(&[]).await;
    let _reporting = AbortOnDropHandle::new(tokio::spawn(report_health(node.clone(), health)));
    let served = raftline_rpc::broker_server()
        .accept_http1(true)
        .layer(front)
        .add_routes(standard)
        .add_service(AccessServer::new(api.clone()))
        .add_service(with_limits!(ArchivingServer::new(api.clone())))
        .add_service(with_limits!(BackupsServer::new(api.clone())))
        .add_service(MonitorServer::new(api.clone()))
        .add_service(with_limits!(RecordsServer::new(api.clone())))
        .add_service(SearchServer::new(api.clone()))
        .add_service(ScanningServer::new(api.clone()))
        .add_service(GroupAdminServer::new(api.clone()))
        .add_service(with_limits!(DirectServer::new(api.clone())))
        .add_service(with_limits!(GroupsServer::new(api.clone())))
        .add_service(with_limits!(OperationsServer::new(api.clone())))
        .add_service(MirrorsServer::new(api.clone()))
        .add_service(with_limits!(MirroringServer::new(api.clone())))
        .add_service(NodesServer::new(nodes))
        .add_service(SettingsServer::new(api.clone()))
        .add_service(TopicsServer::new(api.clone()))
        .add_service(TransactionsServer::new(api.clone()))
        .add_service(CoordinationServer::new(api.clone()))
        .add_service(with_limits!(QueuesServer::new(api.clone())))
        .add_service(with_limits!(QueueingServer::new(api.clone())))
        .add_service(QuorumServer::new(api.clone()))
        .add_service(ClusterServer::new(api.clone()))
        .add_service(with_limits!(ReplicationServer::new(api)))
        .serve_with_incoming_shutdown(connections, node.closing.cancelled());
    if let Err(error) = served.await {
        node.faults.report(Error::new(ErrorCode::Unspecified, format!("cannot serve gRPC: {error}")));
    }
}

/// A broker is healthy while the metadata has it active: it has registered and caught up, and is not stopping.
async fn report_health(node: Arc<Node>, health: raftline_rpc::Health) {
    let follow = async {
        for serving in [true, false].into_iter().cycle() {
            node.metadata.image_when(|image| image.is_active(node.config.id) == serving).await;
            health.set(serving).await;
        }
    };
    node.closing.run_until_cancelled(follow).await;
    health.set(false).await;
}

impl Services {
    fn address(&self, broker: &Broker) -> Option<BrokerAddress> {
        Some(BrokerAddress {
            id: broker.id.0,
            address: broker.address_on(self.listener.as_deref())?.to_owned(),
        })
    }

    /// Answers with a stream, which fails with a retriable error when the broker closes.
    fn stream<T: Send + 'static>(
        &self,
        replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Answer<Replies<T>> {
        self.stream_until(std::future::pending(), replies)
    }

    /// As [`stream`](Self::stream), and it fails as soon as `lapse` gives an error.
    fn stream_until<T: Send + 'static>(
        &self,
        lapse: impl Future<Output = Error> + Send + 'static,
        replies: impl Stream<Item = Result<T, Status>> + Send + 'static,
    ) -> Answer<Replies<T>> {
        let mut replies = Box::pin(replies).take_until(Box::pin(self.node.interruption(lapse)));
        let all = futures::stream::poll_fn(move |cx| {
            replies.poll_next_unpin(cx).map(|next| next.or_else(|| Some(Err(replies.take_result()?.into()))))
        });
        Ok(Response::new(all.boxed()))
    }
}
