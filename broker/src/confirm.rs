//! Makes sure that this broker still leads, before it gives an answer that a deposed leader would get wrong.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::internal::PullMetadataRequest;
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_replication::{Probe, Proof};
use raftline_rpc::internal::control_client::ControlClient;
use raftline_rpc::with_limits;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::controller_link::ControllerLink;
use crate::metadata::Metadata;
use crate::replicas::SharedReplicas;

/// Longer than it takes to fence a frozen follower.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// A change of an in-sync set wakes nobody.
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Confirmer {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    controller: Arc<ControllerLink>,
}

impl Confirmer {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        controller: &Arc<ControllerLink>,
    ) -> Self {
        Self { replicas: replicas.clone(), metadata: metadata.clone(), controller: controller.clone() }
    }

    /// Returns the partitions that it does not lead, or cannot show within `patience` that it does. What it reads from
    /// the others afterwards includes all that any leader acknowledged before this call.
    pub async fn confirm_leading(
        &self,
        partitions: Vec<PartitionId>,
        patience: Duration,
    ) -> HashMap<PartitionId, Error> {
        let watched = Vec::from_iter(BTreeSet::from_iter(partitions));
        let (mut failures, mut open) = (HashMap::new(), Vec::<(PartitionId, Probe)>::new());
        if watched.is_empty() {
            return failures;
        }
        let (deadline, watch) = (Instant::now() + patience, self.replicas.watch(watched.clone()));
        self.replicas.for_each(
            watched,
            |id| *id,
            |shard, id, _| match shard.replicas.probe(id) {
                Ok(probe) => open.push((id, probe)),
                Err(error) => _ = failures.insert(id, error),
            },
        );
        let mut is_metadata_current = false;
        loop {
            let (mut awaited, mut needs_controller) = (Vec::new(), false);
            self.replicas.for_each(
                open,
                |(id, _)| *id,
                |shard, (id, probe), _| match shard.replicas.proof(probe) {
                    Ok(Proof::Given) => {}
                    Ok(Proof::UpToTheController) if is_metadata_current => {}
                    Ok(proof) => {
                        needs_controller |= proof == Proof::UpToTheController;
                        awaited.push((id, probe));
                    }
                    Err(error) => _ = failures.insert(id, error),
                },
            );
            open = awaited;
            if open.is_empty() || Instant::now() >= deadline {
                failures.extend(open.into_iter().map(|(id, _)| (id, self.unconfirmed(id))));
                return failures;
            }
            if needs_controller {
                is_metadata_current = timeout_at(deadline, self.catch_up_with_controller()).await.is_ok();
            } else {
                _ = timeout(POLL, watch.changed.notified()).await;
            }
        }
    }

    /// Returns once the core has all the metadata that the active controller had at some time after this call.
    async fn catch_up_with_controller(&self) {
        loop {
            let applied = self.metadata.latest().offset().0;
            let request = PullMetadataRequest {
                caller: self.metadata.caller().ok(),
                applied_offset: applied,
                max_wait_ms: 0,
            };
            let response = self.controller.call(PATIENCE, |channel| {
                let request = request.clone();
                async move { with_limits!(ControlClient::new(channel)).pull_metadata(request).await }
            });
            match response.await {
                Ok(response) if !response.snapshot_needed => {
                    let latest = response.entries.last().map_or(applied, |entry| entry.offset);
                    self.metadata.image_when(|image| image.offset().0 >= latest).await;
                    return;
                }
                _ => sleep(POLL).await,
            }
        }
    }

    fn unconfirmed(&self, id: PartitionId) -> Error {
        let (me, name) = (self.metadata.own_id(), self.metadata.latest().partition_name(id));
        Error::new(ErrorCode::NotLeader, format!("broker {me} cannot confirm that it still leads {name}"))
    }
}
