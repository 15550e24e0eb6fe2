//! Bringing a transaction's verdict to its partitions, and aborting the transactions that nobody will end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use raftline_coordinator::transaction::wire::partitions_to_wire;
use raftline_coordinator::transaction::wire::result_to_wire;
use raftline_coordinator::transaction::{Coordinator, TransactionResult};
use raftline_proto::internal::MarkRequest;
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_rpc::internal::coordination_client::CoordinationClient;
use raftline_rpc::with_limits;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::term::Term;
use crate::node::Node;
use crate::node::metrics::Arrival;
use crate::node::peers::{PATIENCE, leader};

const RETRY_PAUSE: Duration = Duration::from_millis(20);
const QUESTIONS_AT_ONCE: usize = 16;

pub(super) struct MarkerWrite {
    pub name: Arc<str>,
    pub verdict: TransactionResult,
    pub partitions: BTreeSet<PartitionId>,
}

impl MarkerWrite {
    /// It keeps trying for as long as the term lasts.
    pub async fn run(mut self, node: Arc<Node>, term: Arc<Term<Coordinator>>) {
        loop {
            let image = node.image.borrow().clone();
            self.partitions.retain(|id| image.topic(id.topic).is_some());
            let (here, elsewhere): (Vec<_>, Vec<_>) =
                self.partitions.iter().partition(|id| leader(&image, **id) == Ok(node.config.id));
            drop(image);
            let results =
                tokio::join!(node.mark(self.verdict, &here), node.mark_elsewhere(self.verdict, &elsewhere));
            for (id, result) in here.iter().zip(results.0).chain(elsewhere.iter().zip(results.1)) {
                if result.err().is_none_or(|error| error.code == ErrorCode::UnknownTopic) {
                    self.partitions.remove(id);
                }
            }
            if self.partitions.is_empty() {
                break;
            }
            sleep(RETRY_PAUSE).await;
        }
        node.metrics.on_transaction_ended(self.verdict.marker.commits);
        _ = term.with(|core, now| core.on_marked(&self.name, self.verdict, now));
    }
}

impl Node {
    /// Ends a transaction in partitions that this broker leads, and waits until that is committed.
    pub async fn mark(
        &self,
        verdict: TransactionResult,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        let ((to, mut outcomes), arrival) =
            (mpsc::unbounded_channel(), Arrival { at: Instant::now(), records: 0, bytes: 0 });
        self.with_state(|state, now| {
            for (tag, id) in (0..).zip(partitions) {
                let ticket = state.expect(tag, &to, arrival);
                state.replicas.mark(*id, verdict, ticket, now);
            }
        });
        drop(to);
        let mut results =
            vec![Err(Error::new(ErrorCode::Unavailable, "the broker is stopping")); partitions.len()];
        while let Some((tag, result)) = outcomes.recv().await {
            results[tag as usize] = result.map(drop);
        }
        results
    }

    async fn mark_elsewhere(
        &self,
        verdict: TransactionResult,
        partitions: &[PartitionId],
    ) -> Vec<Result<(), Error>> {
        let send = |channel, ids: Vec<PartitionId>| async move {
            let request =
                MarkRequest { verdict: Some(result_to_wire(verdict)), partitions: partitions_to_wire(&ids) };
            let results =
                with_limits!(CoordinationClient::new(channel)).mark(request).await?.into_inner().results;
            Ok(results
                .into_iter()
                .map(|result| result.error.map_or(Ok(()), |error| Err(error.into())))
                .collect())
        };
        let marking = self.coordinating.marking.scatter(
            self,
            partitions,
            PATIENCE,
            |image, id| leader(image, *id),
            send,
        );
        marking.await.unwrap_or_default()
    }

    /// Asks the coordinators about the transactions that have been open here for a whole round.
    pub(super) async fn abort_strays(&self) {
        let mut seen = BTreeSet::new();
        loop {
            sleep(self.config.retention_check).await;
            let open = self.read(|replicas| replicas.open_transactions());
            let before =
                std::mem::replace(&mut seen, open.iter().map(|(id, open, _)| (*id, open.first)).collect());
            let old = open.into_iter().filter(|(id, open, _)| before.contains(&(*id, open.first)));
            let check = |(id, open, since): (_, raftline_storage::Transaction, _)| async move {
                if self.is_owned(open.writer, id).await == Ok(false) {
                    self.with(|replicas, now| replicas.disown(id, open, since, now));
                }
            };
            futures::stream::iter(old.collect::<Vec<_>>())
                .for_each_concurrent(QUESTIONS_AT_ONCE, check)
                .await;
        }
    }
}
