//! Keeps one long poll open for the metadata log, and hands each new image to the core.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::{Delta, Entry, Image};
use raftline_proto::internal::{CommittedEntry, FetchSnapshotRequest, PullMetadataRequest};
use raftline_proto::{Error, ErrorCode, MetadataOffset};
use raftline_rpc::internal::control_client::ControlClient;
use raftline_rpc::with_limits;
use tokio::time::sleep;

use super::snapshot::{CHUNK_LIMIT, indigestible, read_snapshot};
use super::{is_fatal, peers};
use crate::blocking::blocking;
use crate::memory::Memory;
use crate::node::Node;

const MAX_WAIT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub async fn run(node: &Arc<Node>, memory: &Memory) -> Result<Infallible, Error> {
    let mut image = Image::default();
    loop {
        let pulled = tokio::select! {
            pulled = pull(node, &image) => pulled,
            borrowed = peers::borrow(node, &image) => Ok(Some((borrowed, None))),
        };
        let (next, delta) = match pulled {
            Ok(Some(pulled)) => pulled,
            Ok(None) => continue,
            Err(error) if is_fatal(&error) || error.code == ErrorCode::UnreadableMetadata => {
                return Err(error);
            }
            Err(error) => {
                tracing::debug!("cannot pull the metadata: {error}");
                sleep(RETRY_PAUSE).await;
                continue;
            }
        };
        image = next;
        let registration = node.metadata.registration()?;
        if image.offset() < registration.offset {
            continue;
        }
        let id = node.config.id;
        if image.broker(id).is_none_or(|broker| broker.epoch != registration.epoch) {
            let message = format!("broker {id} was removed, or another process has registered with its id");
            return Err(Error::new(ErrorCode::StaleBrokerEpoch, message));
        }
        // Before the next poll, which tells the controller that a change of voters has arrived.
        memory.note_image(&image).await?;
        let (node, image) = (node.clone(), image.clone());
        blocking(move || publish(&node, image, delta)).await;
    }
}

/// A newer image, and what changed unless it came as a snapshot.
async fn pull(node: &Node, image: &Image) -> Result<Option<(Image, Option<Delta>)>, Error> {
    let request = PullMetadataRequest {
        caller: Some(node.metadata.caller()?),
        applied_offset: image.offset().0,
        max_wait_ms: MAX_WAIT.as_millis() as u32,
    };
    let response = node.controller.call(2 * MAX_WAIT, |channel| {
        let request = request.clone();
        async move { with_limits!(ControlClient::new(channel)).pull_metadata(request).await }
    });
    let response = response.await?;
    if response.snapshot_needed {
        let snapshot = fetch_snapshot(node).await?;
        // A deposed controller may offer an old one.
        if snapshot.offset() <= image.offset() {
            return Err(Error::new(
                ErrorCode::Unavailable,
                "the controller's snapshot is not newer than our image",
            ));
        }
        tracing::info!(
            "broker {} loaded a metadata snapshot at offset {}",
            node.config.id,
            snapshot.offset()
        );
        return Ok(Some((snapshot, None)));
    }
    if response.entries.is_empty() {
        return Ok(None);
    }
    let image = image.clone();
    blocking(move || apply(image, response.entries)).await.map(|(image, delta)| Some((image, Some(delta))))
}

fn apply(mut image: Image, entries: Vec<CommittedEntry>) -> Result<(Image, Delta), Error> {
    let mut delta = Delta::default();
    for CommittedEntry { offset, entry } in entries {
        let entry = Entry::decode(entry).map_err(indigestible)?;
        if !image.apply(MetadataOffset(offset), &entry, &mut delta).map_err(indigestible)? {
            return Err(indigestible(format!("entry {offset} does not follow entry {}", image.offset())));
        }
    }
    Ok((image, delta))
}

async fn fetch_snapshot(node: &Node) -> Result<Image, Error> {
    let request = FetchSnapshotRequest { caller: Some(node.metadata.caller()?) };
    let chunks = node.controller.call(CHUNK_LIMIT, |channel| {
        let request = request.clone();
        async move { with_limits!(ControlClient::new(channel)).fetch_snapshot(request).await }
    });
    read_snapshot(chunks.await?).await
}

fn publish(node: &Node, image: Image, delta: Option<Delta>) {
    let (id, old) = (node.config.id, node.metadata.latest());
    for voter in image.voters() {
        node.controller.contacts.learn(&voter.address);
    }
    // The core has seen none of the images before the one with our registration.
    let delta =
        delta.filter(|_| old.cluster_id().is_some() && old.recovery_epoch() == image.recovery_epoch());
    node.replicas.apply_metadata(&image, delta.as_ref());
    if image.is_active(id) && !old.is_active(id) {
        tracing::info!("broker {id} is active at {}", node.config.advertise);
    }
    node.gate.learn(&image);
    node.metadata.publish(image);
}
