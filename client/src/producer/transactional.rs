//! Transactions. Each has a [`Producer`] of its own, and an epoch that shuts out what the last left on its way.

use std::sync::Arc;
use std::time::Duration;

use raftline_proto::batch::Writer;
use raftline_proto::{self as proto, ErrorCode, ProducerId, v1};
use raftline_rpc::v1::transactions_client::TransactionsClient;
use raftline_rpc::{Channel, with_limits};
use tokio::time::{Instant, sleep};
use tonic::{Response, Status};

use super::{Acks, Delivery, Producer, ProducerConfig};
use crate::cluster::Cluster;
use crate::{Error, ErrorKind, GroupConsumer, ProducerRecord, Result, pacing};

/// The settings of a [`TransactionalProducer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TransactionConfig {
    id: String,
    timeout: Duration,
    producer: ProducerConfig,
}

impl TransactionConfig {
    /// `id` names the producer across restarts, in 1 to 1,024 bytes. Only its latest instance may write.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), timeout: Duration::from_secs(60), producer: ProducerConfig::new() }
    }

    /// A transaction that stays open for this long is aborted. Default 60 s, and at most the
    /// cluster's `transaction.max.timeout.ms`, which is an hour unless it is set.
    ///
    /// Readers wait for an open transaction, so this is also how long a crashed producer holds them up.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How records are batched and sent. Whatever it says, all replicas acknowledge them, and a failure
    /// stops the transaction. Its delivery timeout also limits a commit or an abort.
    pub fn producer(self, producer: ProducerConfig) -> Self {
        Self { producer, ..self }
    }
}

/// The transaction that a producer's batches are in.
#[derive(Clone, Debug)]
pub(super) struct Within {
    pub name: String,
    pub writer: Writer,
}

/// Writes to any topics, and commits a group's offsets, all or nothing. Made by
/// [`Client::transactional_producer`](crate::Client::transactional_producer).
///
/// A transaction begins with the first [`send`](Self::send). Dropping the producer leaves an open one to
/// its timeout, or to the next instance.
#[derive(Debug)]
pub struct TransactionalProducer {
    cluster: Arc<Cluster>,
    config: TransactionConfig,
    identity: v1::TransactionalProducer,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Idle,
    /// With whether it has offsets.
    Open(Producer, bool),
    /// It has asked for this end, and not been answered.
    Ending {
        commit: bool,
    },
}

/// Asks any broker until there is a final answer, or `patience` runs out. The call may arrive twice.
async fn ask<T, F>(
    cluster: &Cluster,
    patience: Duration,
    call: impl Fn(TransactionsClient<Channel>) -> F,
) -> Result<T>
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let started = Instant::now();
    loop {
        let answer = cluster.ask_broker(|broker| {
            let answer = call(with_limits!(TransactionsClient::new(broker)));
            async {
                match answer.await.map_err(proto::Error::from) {
                    Err(error) if error.is_retriable() => Err(error),
                    answer => Ok(answer),
                }
            }
        });
        match answer.await {
            Ok(answer) => return answer.map(Response::into_inner).map_err(Error::from_wire),
            Err(error) if started.elapsed() >= patience || !error.is_retriable() => {
                return Err(Error::from_wire(error));
            }
            Err(_) => sleep(pacing::pause(started.elapsed())).await,
        }
    }
}

impl TransactionalProducer {
    pub(crate) async fn start(cluster: Arc<Cluster>, config: TransactionConfig) -> Result<Self> {
        let request = &v1::InitTransactionsRequest {
            transactional_id: config.id.clone(),
            timeout_ms: config.timeout.as_millis().try_into().unwrap_or(u32::MAX),
            instance: fastrand::u64(1..),
        };
        let patience = config.producer.delivery_timeout;
        let answer =
            ask(&cluster, patience, |mut to| async move { to.init_transactions(request.clone()).await })
                .await?;
        Ok(Self { cluster, config, identity: answer.producer.unwrap_or_default(), stage: Stage::Idle })
    }

    /// As [`Producer::send`]. Readers get the record only once the transaction is committed.
    pub async fn send(&mut self, record: ProducerRecord<'_>) -> Result<Delivery> {
        self.open()?.send(record).await
    }

    /// Waits for the records, and commits. After an error the transaction has been aborted, and the next
    /// may begin. There are two exceptions: a [retriable](Error::is_retriable) one leaves the outcome
    /// unknown until this is called again, and [`ErrorKind::Fenced`] is final.
    pub async fn commit(&mut self) -> Result<()> {
        if let Stage::Open(producer, _) = &self.stage
            && let Err(error) = producer.flush().await
        {
            return self.give_up(error).await;
        }
        self.decide().await
    }

    /// As [`commit`](Self::commit), and in the same transaction commits all that `consumer` has received. So
    /// each record that it reads takes effect once. If that is aborted, the consumer goes back to read them again.
    ///
    /// The consumer needs [`manual_commit`](crate::GroupConfig::manual_commit), and no other commits.
    pub async fn commit_with(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        let outcome = match self.add_offsets(consumer).await {
            Ok(()) => self.commit().await,
            Err(error) => self.give_up(error).await,
        };
        if !matches!(self.stage, Stage::Ending { commit: true }) {
            consumer.on_transaction_ended(outcome.is_ok()).await?;
        }
        outcome
    }

    /// Drops what has been sent since the last commit.
    pub async fn abort(&mut self) -> Result<()> {
        match &self.stage {
            Stage::Idle => return Ok(()),
            Stage::Open(producer, _) => {
                producer.stop(&Error::new(ErrorKind::Aborted, "the transaction was aborted"))
            }
            Stage::Ending { commit: true } => return Err(undecided()),
            Stage::Ending { commit: false } => {}
        }
        self.end(false).await
    }

    /// As [`abort`](Self::abort), and `consumer` goes back to where the transaction began.
    pub async fn abort_with(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        self.abort().await?;
        consumer.on_transaction_ended(false).await
    }

    fn open(&mut self) -> Result<&Producer> {
        if let Stage::Idle = self.stage {
            let config = self.config.producer.clone().acks(Acks::All).stop_on_failure(true);
            let writer = Writer { id: ProducerId(self.identity.id), epoch: self.identity.epoch as i16 };
            let within = Within { name: self.config.id.clone(), writer };
            self.stage = Stage::Open(Producer::start(self.cluster.clone(), config, Some(within)), false);
        }
        if let Stage::Open(producer, _) = &self.stage { Ok(producer) } else { Err(undecided()) }
    }

    async fn add_offsets(&mut self, consumer: &mut GroupConsumer) -> Result<()> {
        if let Stage::Ending { commit: true } = self.stage {
            return Ok(());
        }
        let Some(request) = consumer.offsets_to_commit()? else { return Ok(()) };
        self.stage = Stage::Open(self.open()?.clone(), true);
        let request = v1::CommitGroupOffsetsRequest {
            transactional_id: self.config.id.clone(),
            producer: Some(self.identity),
            ..request
        };
        consumer.commit_within(request).await
    }

    async fn decide(&mut self) -> Result<()> {
        match &self.stage {
            Stage::Idle => return Ok(()),
            Stage::Open(producer, false) if producer.acknowledged() == 0 => {
                self.stage = Stage::Idle;
                return Ok(());
            }
            Stage::Ending { commit: false } => {
                return self.give_up(Error::new(ErrorKind::Aborted, "an abort was under way")).await;
            }
            _ => {}
        }
        match self.end(true).await {
            // It has timed out, unless another instance has started. An abort tells which.
            Err(error)
                if matches!(error.code(), ErrorCode::ProducerFenced | ErrorCode::InvalidTransactionState) =>
            {
                self.stage = Stage::Ending { commit: false };
                self.give_up(error).await
            }
            outcome => outcome,
        }
    }

    async fn give_up(&mut self, cause: Error) -> Result<()> {
        self.abort().await?;
        Err(Error::new(ErrorKind::Aborted, format!("the transaction was aborted: {cause}")).caused_by(&cause))
    }

    async fn end(&mut self, commit: bool) -> Result<()> {
        self.stage = Stage::Ending { commit };
        let request = &v1::EndTransactionRequest {
            transactional_id: self.config.id.clone(),
            producer: Some(self.identity),
            commit,
        };
        let patience = self.config.producer.delivery_timeout;
        let answer =
            ask(&self.cluster, patience, |mut to| async move { to.end_transaction(request.clone()).await })
                .await?;
        (self.identity, self.stage) = (answer.producer.unwrap_or_default(), Stage::Idle);
        Ok(())
    }
}

fn undecided() -> Error {
    Error::new(ErrorKind::Refused, "the last transaction has not ended")
        .with_help("call commit or abort again, whichever failed")
}
