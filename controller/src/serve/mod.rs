//! The gRPC services of a controller. They only translate: no rule lives here.

mod cluster;
mod control;
mod http;
mod operations;
mod quorum;
mod topics;

use std::sync::Arc;

use raftline_monitor::Front;
use raftline_proto::internal::control_server::ControlServer;
use raftline_proto::internal::raft_server::RaftServer;
use raftline_proto::v1::cluster_server::ClusterServer;
use raftline_proto::v1::operations_server::OperationsServer;
use raftline_proto::v1::quorum_server::QuorumServer;
use raftline_proto::v1::topics_server::TopicsServer;
use raftline_proto::v1::{direct_server, group_admin_server, groups_server, records_server};
use raftline_proto::{Error, transport, with_limits};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

pub use http::front;

use crate::active::{Reign, Throne};
use crate::fault::fatal;
use crate::feed::Feed;
use crate::history::History;
use crate::metrics::Metrics;
use crate::raft::Node;

const BROKERS_ONLY: [&str; 4] = [
    direct_server::SERVICE_NAME,
    group_admin_server::SERVICE_NAME,
    groups_server::SERVICE_NAME,
    records_server::SERVICE_NAME,
];

#[derive(Clone)]
pub struct Services {
    pub node: Node,
    pub throne: Throne,
    pub history: History,
    pub metrics: Metrics,
}

impl Services {
    /// After `close`, returns once the calls in progress have ended. A controller is healthy from when it has
    /// the cluster's metadata, active or not.
    pub async fn serve(
        self,
        listener: TcpListener,
        front: Front,
        feed: Feed,
        close: CancellationToken,
    ) -> Result<(), Error> {
        let (standard, health) = transport::standard_services(&BROKERS_ONLY).await;
        let healthy_until_closed = async {
            if close.run_until_cancelled(feed.founded()).await.is_some() {
                health.set(true).await;
                close.cancelled().await;
                health.set(false).await;
            }
        };
        transport::server()
            .accept_http1(true)
            .layer(front)
            .add_routes(standard)
            .add_service(with_limits!(RaftServer::new(self.node.clone())))
            .add_service(with_limits!(ControlServer::new(self.clone())))
            .add_service(ClusterServer::new(self.clone()))
            .add_service(with_limits!(OperationsServer::new(self.clone())))
            .add_service(QuorumServer::new(self.clone()))
            .add_service(TopicsServer::new(self))
            .serve_with_incoming_shutdown(transport::incoming(listener), healthy_until_closed)
            .await
            .map_err(|error| fatal(format!("the server failed: {error}")))
    }

    fn reign(&self) -> Result<Arc<Reign>, Error> {
        let reign = self.throne.borrow().clone();
        reign.ok_or_else(|| self.node.redirect())
    }

    /// The reign, once its image is known to be current.
    async fn confirmed_reign(&self) -> Result<Arc<Reign>, Error> {
        let reign = self.reign()?;
        reign.confirm().await?;
        Ok(reign)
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

/// Streams what `produce` sends, until it returns, the caller goes away or the reign ends.
fn stream<T, F>(reign: Arc<Reign>, produce: impl FnOnce(Outbox<T>) -> F) -> tonic::Response<Stream<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(2);
    let work = produce(Outbox(sender.clone()));
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            outcome = reign.during(work) => {
                if let Err(error) = outcome {
                    let _ = sender.send(Err(error.into())).await;
                }
            }
        }
    });
    tonic::Response::new(ReceiverStream::new(receiver))
}
