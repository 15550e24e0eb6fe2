//! Brings a transaction's commit or abort marker to its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::transaction::wire::result_to_wire;
use raftline_coordinator::transaction::{TransactionResult, needs_marker};
use raftline_proto::internal::MarkRequest;
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_rpc::internal::coordination_client::CoordinationClient;
use raftline_rpc::with_limits;
use tokio::time::sleep;

use crate::metadata::Metadata;
use crate::metrics::{Arrival, Metrics};
use crate::peers::{PATIENCE, Peers, stored_leader};
use crate::replicas::{Outcomes, SharedReplicas};

const RETRY_PAUSE: Duration = Duration::from_millis(20);

pub struct Markers {
    replicas: Arc<SharedReplicas>,
    metadata: Arc<Metadata>,
    metrics: Arc<Metrics>,
    peers: Peers,
}

impl Markers {
    pub(crate) fn new(
        replicas: &Arc<SharedReplicas>,
        metadata: &Arc<Metadata>,
        metrics: &Arc<Metrics>,
        peers: Peers,
    ) -> Self {
        Self { replicas: replicas.clone(), metadata: metadata.clone(), metrics: metrics.clone(), peers }
    }

    /// Keeps trying until each partition that has not been purged has committed the marker.
    pub(super) async fn write_all(&self, verdict: TransactionResult, mut partitions: BTreeSet<PartitionId>) {
        loop {
            let image = self.metadata.latest();
            partitions.retain(|id| needs_marker(&image, *id));
            let (here, elsewhere): (Vec<_>, Vec<_>) =
                partitions.iter().partition(|id| stored_leader(&image, **id) == Ok(self.metadata.own_id()));
            drop(image);
            let results = tokio::join!(self.mark(verdict, &here), self.mark_elsewhere(verdict, &elsewhere));
            for (id, result) in here.iter().zip(results.0).chain(elsewhere.iter().zip(results.1)) {
                if result.err().is_none_or(|error| error.code == ErrorCode::UnknownTopic) {
                    partitions.remove(id);
                }
            }
            if partitions.is_empty() {
                return self.metrics.on_transaction_ended(verdict.marker.commits);
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Ends a transaction in partitions that this broker leads, and waits until that is committed.
    pub async fn mark(
        &self,
        verdict: TransactionResult,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        let outcomes = Outcomes::default();
        outcomes.expect(partitions.len());
        self.replicas.for_each(
            (0..).zip(partitions),
            |(_, id)| **id,
            |shard, (tag, id), now| {
                let ticket = shard.replies.ticket(
                    tag,
                    &outcomes,
                    Arrival { topic: id.topic, at: now.uptime, records: 0, bytes: 0 },
                );
                shard.replicas.mark(*id, verdict, ticket, now);
            },
        );
        outcomes.wait_for_all().await;
        let mut results = vec![Ok(()); partitions.len()];
        outcomes.take().into_iter().for_each(|(tag, result)| results[tag as usize] = result.map(drop));
        results
    }

    async fn mark_elsewhere(
        &self,
        verdict: TransactionResult,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        let send = |channel, ids: Vec<PartitionId>| async move {
            let request = MarkRequest {
                verdict: Some(result_to_wire(verdict)),
                partitions: PartitionId::to_refs(&ids),
            };
            let results =
                with_limits!(CoordinationClient::new(channel)).mark(request).await?.into_inner().results;
            Ok(results
                .into_iter()
                .map(|result| result.error.map_or(Ok(()), |error| Err(error.into())))
                .collect())
        };
        let marking = self.peers.scatter(partitions, PATIENCE, |image, id| stored_leader(image, *id), send);
        marking.await.unwrap_or_default()
    }
}
