//! Calls to whichever broker coordinates a transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use raftline_coordinator::transaction::wire::writer_to_wire;
use raftline_coordinator::transaction::{limits, partition_for, partition_of_producer};
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::{INTERNAL_PARTITIONS, Image, TRANSACTIONS_TOPIC};
use raftline_proto::batch::Writer;
use raftline_proto::internal::{EnlistRequest, OwnsRequest, SurveyRequest};
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId, v1};
use raftline_rpc::internal::coordination_client::CoordinationClient;
use raftline_rpc::{Channel, with_limits};
use tokio::time::sleep;
use tonic::{Response, Status};

use super::transactions::Transactions;
use crate::metadata::Metadata;
use crate::peers::{Peers, coordinator_in};
use crate::replicas::SharedReplicas;

/// Long enough for a failover. After that the client tries again.
const PATIENCE: Duration = Duration::from_secs(5);
const QUESTIONS_AT_ONCE: usize = 16;

/// Whose transaction a request is a part of.
#[derive(Clone)]
pub struct Claim {
    pub name: String,
    /// Partitions join the transaction with their first write (KIP-890). Otherwise the producer has added them
    /// itself.
    pub joins: bool,
}

fn coordinator(image: &Image, index: u32) -> Result<BrokerId, Error> {
    coordinator_in(image, TRANSACTIONS_TOPIC, index)
}

fn client(channel: Channel) -> CoordinationClient<Channel> {
    with_limits!(CoordinationClient::new(channel))
}

pub struct RemoteTransactions {
    local: Arc<Transactions>,
    metadata: Arc<Metadata>,
    peers: Peers,
}

impl RemoteTransactions {
    pub(crate) fn new(local: &Arc<Transactions>, metadata: &Arc<Metadata>, peers: Peers) -> Self {
        Self { local: local.clone(), metadata: metadata.clone(), peers }
    }

    async fn at_coordinator<T, F>(
        &self,
        index: u32,
        call: impl Fn(CoordinationClient<Channel>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let send = |channel| {
            let answer = call(client(channel));
            async { Ok(answer.await?.into_inner()) }
        };
        self.peers.call(PATIENCE, |image| coordinator(image, index), send).await
    }

    /// Passes a client's call on, if it has the right to the transactional id.
    pub async fn forward<T, F>(
        &self,
        rights: &Rights,
        name: &str,
        call: impl Fn(CoordinationClient<Channel>) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        limits::check_name(name)?;
        rights.require(Operation::Write, Resource::TransactionalId(name))?;
        self.local.create_topic().await?;
        self.at_coordinator(partition_for(name), call).await
    }

    /// Has the coordinator say that these partitions are in the producer's open transaction.
    pub(crate) async fn verify(
        &self,
        claim: &Claim,
        writer: Writer,
        partitions: &BTreeSet<PartitionId>,
    ) -> Result<(), Error> {
        let (Claim { name, joins }, index) = (claim, partition_for(&claim.name));
        if coordinator(&*self.metadata.image()?, index) == Ok(self.metadata.own_id()) {
            match self.local.enlist(name, writer, partitions, *joins).await {
                Err(error) if error.code == ErrorCode::NotCoordinator => {}
                outcome => return outcome,
            }
        }
        let request = &EnlistRequest {
            transactional_id: name.clone(),
            writer: Some(writer_to_wire(writer)),
            partitions: PartitionId::to_refs(partitions),
            join: *joins,
        };
        self.at_coordinator(index, |mut to| async move { to.enlist(request.clone()).await }).await.map(drop)
    }

    async fn is_owned(&self, writer: Writer, partition: PartitionId) -> Result<bool, Error> {
        let request =
            &OwnsRequest { writer: Some(writer_to_wire(writer)), partition: Some(partition.to_ref()) };
        let ask = |mut to: CoordinationClient<_>| async move { to.owns(request.clone()).await };
        Ok(self.at_coordinator(partition_of_producer(writer.id), ask).await?.owns)
    }

    /// The cluster's transactional ids that the caller may see, or the one that is `named`, with its partitions.
    pub async fn survey(
        &self,
        rights: &Rights,
        named: Option<&str>,
        only_running: bool,
    ) -> Result<Vec<v1::TransactionDescription>, Error> {
        if self.metadata.image()?.topic_named(TRANSACTIONS_TOPIC).is_none() {
            return Ok(Vec::new());
        }
        let indexes: Vec<_> =
            named.map_or_else(|| (0..INTERNAL_PARTITIONS).collect(), |name| vec![partition_for(name)]);
        let ask = |channel, partitions: Vec<u32>| async move {
            let transactional_id = named.unwrap_or_default().into();
            let request = SurveyRequest { partitions: partitions.clone(), only_running, transactional_id };
            let mut found = BTreeMap::<_, Vec<_>>::new();
            for one in client(channel).survey(request).await?.into_inner().transactions {
                found.entry(partition_for(&one.transactional_id)).or_default().push(one);
            }
            Ok(partitions.iter().map(|index| Ok(found.remove(index).unwrap_or_default())).collect())
        };
        let answers = self.peers.scatter(&indexes, PATIENCE, |image, index| coordinator(image, *index), ask);
        let mut all = answers.await?.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        all.retain(|one| {
            rights.allows(Operation::Describe, Resource::TransactionalId(&one.transactional_id))
        });
        all.iter_mut().for_each(|one| one.topics.retain(|topic| rights.sees_topic(&topic.topic)));
        all.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
        Ok(all)
    }

    /// Asks the coordinators about the transactions that have been open here for a whole `round`, and aborts
    /// those that no coordinator knows.
    pub(crate) async fn abort_hanging(&self, replicas: &SharedReplicas, round: Duration) -> Infallible {
        let mut seen = BTreeSet::new();
        loop {
            sleep(round).await;
            let mut open = Vec::new();
            for shard in replicas.all_shards() {
                let mut left = usize::MAX;
                while left > 0 {
                    open.extend(
                        replicas.read_shard(shard, |shard| shard.replicas.open_transactions(&mut left)),
                    );
                    tokio::task::consume_budget().await;
                }
            }
            let before =
                std::mem::replace(&mut seen, open.iter().map(|(id, open, _)| (*id, open.first)).collect());
            let old = open.into_iter().filter(|(id, open, _)| before.contains(&(*id, open.first)));
            let check = |(id, open, since): (_, raftline_storage::Transaction, _)| async move {
                if self.is_owned(open.writer, id).await == Ok(false) {
                    replicas.with(id, |replicas, now| replicas.disown(id, open, since, now));
                }
            };
            futures::stream::iter(old.collect::<Vec<_>>())
                .for_each_concurrent(QUESTIONS_AT_ONCE, check)
                .await;
        }
    }
}
