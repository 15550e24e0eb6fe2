//! Metadata from another broker, for one that hears no controller.
//!
//! If the quorum is down there is nothing new, and the broker goes on as it is. But if only this broker
//! is cut off, it has been deposed, and a client that asks nobody else would wait on it for ever. Any
//! broker's image is committed, so it is as safe to take as the controller's.

use std::time::Duration;

use futures::Stream;
use raftline_metadata::{Broker, Image, RecoveryEpoch};
use raftline_proto::internal::{BorrowMetadataRequest, FetchSnapshotResponse};
use raftline_proto::{BrokerId, Error, ErrorCode};
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::with_limits;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::snapshot::read_snapshot;
use crate::node::Node;

const INTERVAL: Duration = Duration::from_secs(1);
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// Waits until the controllers are silent, and some other broker has an image newer than `image`.
pub async fn borrow(node: &Node, image: &Image) -> Image {
    let me = node.config.id;
    loop {
        sleep(INTERVAL).await;
        if !node.metrics.has_lost_controllers() {
            continue;
        }
        let others: Vec<_> = image.brokers().filter(|broker| broker.id != me).collect();
        let Some(peer) = fastrand::choice(others) else { continue };
        match ask(node, peer, image).await {
            Ok(newer) => {
                tracing::info!(
                    "broker {me} took the metadata at offset {} from broker {}",
                    newer.offset(),
                    peer.id
                );
                return newer;
            }
            Err(error) => tracing::debug!("broker {} gave no newer metadata: {error}", peer.id),
        }
    }
}

async fn ask(node: &Node, peer: &Broker, image: &Image) -> Result<Image, Error> {
    let request = BorrowMetadataRequest {
        cluster_id: node.metadata.registration()?.cluster.to_bytes(),
        broker_id: peer.id.0,
        recovery_epoch: image.recovery_epoch().to_wire(),
        applied_offset: image.offset().0,
    };
    let mut client = with_limits!(ReplicationClient::new(node.gate.dialer().channel(&peer.address)?));
    let answer = timeout(ANSWER_LIMIT, client.borrow_metadata(request)).await;
    read_snapshot(answer.map_err(|_| Error::new(ErrorCode::TimedOut, "no answer"))??.into_inner()).await
}

pub fn lend(
    node: &Node,
    request: BorrowMetadataRequest,
) -> Result<impl Stream<Item = FetchSnapshotResponse> + use<>, Error> {
    node.metadata.check_callee(&request.cluster_id, BrokerId(request.broker_id))?;
    let image = node.metadata.image()?;
    if image.recovery_epoch() != RecoveryEpoch::from_wire(request.recovery_epoch)
        || image.offset().0 <= request.applied_offset
    {
        return Err(Error::new(ErrorCode::Unavailable, format!("it is at offset {}", image.offset())));
    }
    let (sender, chunks) = mpsc::channel(1);
    tokio::task::spawn_blocking(move || {
        image.snapshot_chunks().try_for_each(|chunk| sender.blocking_send(FetchSnapshotResponse { chunk }))
    });
    Ok(ReceiverStream::new(chunks))
}
