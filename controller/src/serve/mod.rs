//! The gRPC services of a controller. They only translate: no rule lives here.

mod cluster;
mod control;
mod topics;

use std::sync::Arc;

use raftline_proto::internal::control_server::ControlServer;
use raftline_proto::internal::raft_server::RaftServer;
use raftline_proto::v1::cluster_server::ClusterServer;
use raftline_proto::v1::topics_server::TopicsServer;
use raftline_proto::{Error, transport, with_limits};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::active::{Reign, Throne};
use crate::fault::fatal;
use crate::history::History;
use crate::raft::Node;

#[derive(Clone)]
pub struct Services {
    pub node: Node,
    pub throne: Throne,
    pub history: History,
}

impl Services {
    /// After `close`, returns once the calls in progress have ended.
    pub async fn serve(self, listener: TcpListener, close: CancellationToken) -> Result<(), Error> {
        transport::server()
            .add_service(with_limits!(RaftServer::new(self.node.clone())))
            .add_service(with_limits!(ControlServer::new(self.clone())))
            .add_service(ClusterServer::new(self.clone()))
            .add_service(TopicsServer::new(self))
            .serve_with_incoming_shutdown(transport::incoming(listener), close.cancelled())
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
