//! The calls of the transaction coordinators that are on this broker. Their callers have checked the rights.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::transaction::{
    Coordinator, Description, End, Init, limits, partition_for, partition_of_producer,
};
use raftline_proto::batch::Writer;
use raftline_proto::{Error, PartitionId, ProducerId};
use tokio::time::timeout;

use super::replicated;
use super::term::Term;
use crate::node::Node;

/// Markers take milliseconds, so waiting for them is quicker than a client's pause before a retry.
const MARKER_PATIENCE: Duration = Duration::from_secs(1);

type Transactions = Term<Coordinator>;

async fn settled(term: &Transactions, name: &str) -> Result<(), Error> {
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

impl Node {
    async fn transactions_of(&self, name: &str) -> Result<Arc<Transactions>, Error> {
        limits::check_name(name)?;
        self.term_of(name).await
    }

    fn producer_id_for(&self, name: &str) -> Result<ProducerId, Error> {
        let index = partition_for(name);
        loop {
            let id = self.new_producer_id()?;
            if partition_of_producer(id) == index {
                return Ok(id);
            }
        }
    }

    /// Returns once whatever earlier instances have left is committed or aborted.
    pub async fn init_transactions(&self, name: &str, init: Init) -> Result<Writer, Error> {
        let term = self.transactions_of(name).await?;
        settled(&term, name).await?;
        let fresh = || self.producer_id_for(name);
        let asked = term.ask(
            |waiting| &mut waiting.all,
            |core, ticket, now| core.init(name, init, fresh, ticket, &*self.image()?, now),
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
            |core, ticket, now| core.enlist(name, writer, partitions, join, ticket, &*self.image()?, now),
        )?)
        .await
    }

    /// The outcome stands once it is replicated. It then waits a little for the markers, so that a caller
    /// who goes on to read finds what it has committed.
    pub async fn end_transaction(&self, name: &str, end: End) -> Result<Writer, Error> {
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
        let term = self.term_at::<Coordinator>(partition_of_producer(writer.id)).await?;
        replicated(
            term.ask(|waiting| &mut waiting.all, |core, ticket, _| core.owns(writer, partition, ticket))?,
        )
        .await
    }

    pub async fn describe_transaction(&self, name: &str) -> Result<Option<Description>, Error> {
        self.transactions_of(name).await?.with(|core, _| core.describe(name))
    }

    /// Those of one partition of `__transaction_state`.
    pub async fn list_transactions(&self, index: u32) -> Result<Vec<Description>, Error> {
        self.term_at::<Coordinator>(index).await?.with(|core, _| core.list().collect())
    }

    /// The age of each transaction that is open or ending at a loaded coordinator.
    pub fn transaction_ages(&self) -> Vec<Duration> {
        let mut ages = Vec::new();
        for term in self.coordinating.transactions.serving() {
            _ = term.with(|core, now| {
                ages.extend(
                    core.beginnings().map(|since| Duration::from_millis((now.unix_ms - since).max(0) as u64)),
                );
            });
        }
        ages
    }
}
