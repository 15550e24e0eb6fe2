//! The calls of the transaction coordinators that are on this broker. Their callers have checked the rights.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use raftline_coordinator::runtime::StateMachine;
use raftline_coordinator::transaction::{
    Coordinator, Description, Effect, End, Init, TransactionResult, limits, partition_for,
    partition_of_producer,
};
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::{Broker, TRANSACTIONS_TOPIC};
use raftline_proto::batch::Writer;
use raftline_proto::{Error, PartitionId, ProducerId};
use tokio::time::timeout;

use super::markers::Markers;
use super::runtime::Coordinators;
use super::term::{Callers, Core, Term, replicated, send};
use crate::metadata::Metadata;
use crate::producer_ids::ProducerIds;

/// Markers take milliseconds, so waiting for them is quicker than a client's pause before a retry.
const MARKER_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct TransactionCallers {
    all: Callers<()>,
    /// For each transactional id, the result to bring to its partitions.
    markers: Vec<(Arc<str>, TransactionResult, BTreeSet<PartitionId>)>,
}

impl Core for Coordinator {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    const SUBJECT: &str = "transactional id";
    type Waiting = TransactionCallers;
    type Helper = Arc<Markers>;

    fn deliver(&mut self, waiting: &mut TransactionCallers) -> bool {
        for effect in self.take_effects() {
            match effect {
                Effect::Done(ticket, answer) => send(&mut waiting.all, ticket, answer),
                Effect::Mark { name, verdict, partitions } => {
                    waiting.markers.push((name, verdict, partitions))
                }
            }
        }
        !waiting.markers.is_empty()
    }

    fn side_tasks(markers: &Arc<Markers>, term: &Arc<Term<Self>>) -> Vec<BoxFuture<'static, ()>> {
        let due = term.with_waiting(|waiting| std::mem::take(&mut waiting.markers)).unwrap_or_default();
        let tasks = due.into_iter().map(|(name, result, partitions)| {
            let (markers, term) = (markers.clone(), term.clone());
            async move {
                markers.write_all(result, partitions).await;
                _ = term.with(|core, now| core.on_marked(&name, result, now));
            }
        });
        tasks.map(FutureExt::boxed).collect()
    }
}

async fn settled(term: &Term<Coordinator>, name: &str) -> Result<(), Error> {
    let (_, done) = term.ask(
        |waiting| &mut waiting.all,
        |core, ticket, _| {
            core.settled(name, ticket);
            Ok(())
        },
    )?;
    timeout(MARKER_PATIENCE, done.answer())
        .await
        .unwrap_or_else(|_| Err(raftline_coordinator::transaction::busy(name)))
}

pub struct Transactions {
    pub(super) coordinators: Arc<Coordinators<Coordinator>>,
    metadata: Arc<Metadata>,
    producer_ids: Arc<ProducerIds>,
}

impl Transactions {
    pub(crate) fn new(
        coordinators: Arc<Coordinators<Coordinator>>,
        metadata: &Arc<Metadata>,
        producer_ids: &Arc<ProducerIds>,
    ) -> Self {
        Self { coordinators, metadata: metadata.clone(), producer_ids: producer_ids.clone() }
    }

    /// Returns only if a coordinator panics.
    pub(crate) async fn run(&self) -> Error {
        self.coordinators.clone().run().await
    }

    pub(super) async fn create_topic(&self) -> Result<(), Error> {
        self.coordinators.create_topic().await.map(drop)
    }

    pub async fn find_coordinator(&self, rights: &Rights, name: &str) -> Result<Broker, Error> {
        limits::check_name(name)?;
        rights.require(Operation::Describe, Resource::TransactionalId(name))?;
        self.coordinators.locate(name).await
    }

    async fn transactions_of(&self, name: &str) -> Result<Arc<Term<Coordinator>>, Error> {
        limits::check_name(name)?;
        self.coordinators.term_of(name).await
    }

    fn producer_id_for(&self, name: &str) -> Result<ProducerId, Error> {
        let index = partition_for(name);
        loop {
            let id = self.producer_ids.allocate()?;
            if partition_of_producer(id) == index {
                return Ok(id);
            }
        }
    }

    /// Returns once whatever earlier instances have left is committed or aborted.
    pub async fn init(&self, name: &str, init: Init) -> Result<Writer, Error> {
        let term = self.transactions_of(name).await?;
        settled(&term, name).await?;
        let fresh = || self.producer_id_for(name);
        let asked = term.ask(
            |waiting| &mut waiting.all,
            |core, ticket, now| core.init(name, init, fresh, ticket, &*self.metadata.image()?, now),
        );
        let writer = replicated(asked?).await?;
        settled(&term, name).await.map(|()| writer)
    }

    /// Succeeds if the partitions are in the open transaction, or may `join` it.
    pub async fn enlist(
        &self,
        name: &str,
        writer: Writer,
        partitions: &BTreeSet<PartitionId>,
        join: bool,
    ) -> Result<(), Error> {
        let term = self.transactions_of(name).await?;
        if join {
            settled(&term, name).await?;
        }
        replicated(term.ask(
            |waiting| &mut waiting.all,
            |core, ticket, now| {
                core.enlist(name, writer, partitions, join, ticket, &*self.metadata.image()?, now)
            },
        )?)
        .await
    }

    /// The outcome stands once it is replicated. It then waits a little for the markers, so that a caller
    /// who goes on to read finds what it has committed.
    pub async fn end(&self, name: &str, end: End) -> Result<Writer, Error> {
        let term = self.transactions_of(name).await?;
        let fresh = || self.producer_id_for(name);
        let next =
            replicated(term.ask(
                |waiting| &mut waiting.all,
                |core, ticket, now| core.end(name, end, fresh, ticket, now),
            )?)
            .await?;
        _ = settled(&term, name).await;
        Ok(next)
    }

    pub async fn owns(&self, writer: Writer, partition: PartitionId) -> Result<bool, Error> {
        let term = self.coordinators.term_at(partition_of_producer(writer.id)).await?;
        replicated(
            term.ask(|waiting| &mut waiting.all, |core, ticket, _| core.owns(writer, partition, ticket))?,
        )
        .await
    }

    pub async fn describe(&self, name: &str) -> Result<Option<Description>, Error> {
        self.transactions_of(name).await?.with(|core, _| core.describe(name))
    }

    /// Those of one partition of `__transaction_state`.
    pub async fn list(&self, index: u32) -> Result<Vec<Description>, Error> {
        self.coordinators.term_at(index).await?.with(|core, _| core.list().collect())
    }

    /// The age of each transaction that is open or ending at a loaded coordinator.
    pub fn ages(&self) -> Vec<Duration> {
        let mut ages = Vec::new();
        for term in self.coordinators.serving() {
            _ = term.with(|core, now| {
                ages.extend(
                    core.beginnings().map(|since| Duration::from_millis((now.unix_ms - since).max(0) as u64)),
                );
            });
        }
        ages
    }
}
