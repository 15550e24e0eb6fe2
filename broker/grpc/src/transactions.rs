//! `raftline.v1.Transactions`, which any broker passes on, and `raftline.internal.v1.Coordination`, where it arrives.

use std::time::Duration;

use raftline_coordinator::transaction::wire::{result_from_wire, writer_from_wire, writer_to_wire};
use raftline_coordinator::transaction::{Description, End, Init, limits};
use raftline_metadata::Image;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::internal::*;
use raftline_proto::v1::{
    DescribeTransactionRequest, EndTransactionRequest, EndTransactionResponse, GroupPartitions,
    InitTransactionsRequest, InitTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse,
    TransactionDescription,
};
use raftline_proto::{BrokerId, Error, ErrorCode, PartitionId};
use raftline_rpc::internal::coordination_server::Coordination;
use raftline_rpc::v1::transactions_server::Transactions;
use raftline_server::Caller;
use tonic::{Request, Response};

use super::{Answer, Services};

#[tonic::async_trait]
impl Transactions for Services {
    async fn init_transactions(
        &self,
        request: Request<InitTransactionsRequest>,
    ) -> Answer<InitTransactionsResponse> {
        let (caller, ref request) = Caller::of(request)?;
        let (rights, name) = (caller.rights(), &request.transactional_id);
        let answer = self
            .node
            .remote_transactions
            .forward(&rights, name, |mut to| async move { to.init(request.clone()).await });
        Ok(Response::new(answer.await?))
    }

    async fn end_transaction(
        &self,
        request: Request<EndTransactionRequest>,
    ) -> Answer<EndTransactionResponse> {
        let (caller, ref request) = Caller::of(request)?;
        let (rights, name) = (caller.rights(), &request.transactional_id);
        let answer = self
            .node
            .remote_transactions
            .forward(&rights, name, |mut to| async move { to.end(request.clone()).await });
        Ok(Response::new(answer.await?))
    }

    async fn list_transactions(
        &self,
        request: Request<ListTransactionsRequest>,
    ) -> Answer<ListTransactionsResponse> {
        let (caller, request) = Caller::of(request)?;
        let transactions =
            self.node.remote_transactions.survey(&caller.rights(), None, request.only_running).await?;
        Ok(Response::new(ListTransactionsResponse { transactions }))
    }

    async fn describe_transaction(
        &self,
        request: Request<DescribeTransactionRequest>,
    ) -> Answer<TransactionDescription> {
        let (caller, DescribeTransactionRequest { transactional_id: name }) = Caller::of(request)?;
        limits::check_name(&name)?;
        caller.require(Operation::Describe, Resource::TransactionalId(&name))?;
        let unknown = || {
            Error::new(ErrorCode::UnknownTransaction, format!("transactional id {name:?} does not exist"))
                .with_help("see them with `raftline transaction list --all`")
        };
        Ok(Response::new(
            self.node
                .remote_transactions
                .survey(&caller.rights(), Some(&name), false)
                .await?
                .pop()
                .ok_or_else(unknown)?,
        ))
    }
}

#[tonic::async_trait]
impl Coordination for Services {
    async fn init(&self, request: Request<InitTransactionsRequest>) -> Answer<InitTransactionsResponse> {
        let InitTransactionsRequest { transactional_id, timeout_ms, instance } = request.into_inner();
        let writer = self
            .node
            .transactions
            .init(
                &transactional_id,
                Init { timeout: Duration::from_millis(timeout_ms.into()), continues: None, instance },
            )
            .await?;
        Ok(Response::new(InitTransactionsResponse { producer: Some(writer_to_wire(writer)) }))
    }

    async fn end(&self, request: Request<EndTransactionRequest>) -> Answer<EndTransactionResponse> {
        let EndTransactionRequest { transactional_id, producer, commit } = request.into_inner();
        let end =
            End { writer: writer_from_wire(producer.unwrap_or_default()), commits: commit, advances: true };
        let next = self.node.transactions.end(&transactional_id, end).await?;
        Ok(Response::new(EndTransactionResponse { producer: Some(writer_to_wire(next)) }))
    }

    async fn enlist(&self, request: Request<EnlistRequest>) -> Answer<EnlistResponse> {
        let EnlistRequest { transactional_id, writer, partitions, join } = request.into_inner();
        let writer = writer_from_wire(writer.unwrap_or_default());
        self.node
            .transactions
            .enlist(&transactional_id, writer, &PartitionId::from_refs(&partitions)?, join)
            .await?;
        Ok(Response::new(EnlistResponse {}))
    }

    async fn owns(&self, request: Request<OwnsRequest>) -> Answer<OwnsResponse> {
        let OwnsRequest { writer, partition } = request.into_inner();
        let owns = self
            .node
            .transactions
            .owns(writer_from_wire(writer.unwrap_or_default()), PartitionId::from_ref(partition)?);
        Ok(Response::new(OwnsResponse { owns: owns.await? }))
    }

    async fn survey(&self, request: Request<SurveyRequest>) -> Answer<ListTransactionsResponse> {
        let SurveyRequest { partitions, only_running, transactional_id } = request.into_inner();
        let mut found = Vec::new();
        if transactional_id.is_empty() {
            for index in partitions {
                let listed = self.node.transactions.list(index).await?.into_iter();
                let wanted = listed.filter(|one| !only_running || one.since_ms.is_some());
                found.extend(wanted.map(|one| Description { partitions: Default::default(), ..one }));
            }
        } else {
            found.extend(self.node.transactions.describe(&transactional_id).await?);
        }
        let image = self.node.metadata.image()?;
        let transactions = found.into_iter().map(|one| describe(one, &image, self.node.config.id)).collect();
        Ok(Response::new(ListTransactionsResponse { transactions }))
    }

    async fn mark(&self, request: Request<MarkRequest>) -> Answer<MarkResponse> {
        let MarkRequest { verdict, partitions } = request.into_inner();
        let results = self
            .node
            .markers
            .mark(
                result_from_wire(verdict.unwrap_or_default()),
                &PartitionId::from_refs::<Vec<_>>(&partitions)?,
            )
            .await;
        let results = results.into_iter().map(|result| MarkResult { error: result.err().map(Into::into) });
        Ok(Response::new(MarkResponse { results: results.collect() }))
    }
}

fn describe(one: Description, image: &Image, coordinator: BrokerId) -> TransactionDescription {
    TransactionDescription {
        transactional_id: one.name.to_string(),
        producer: Some(writer_to_wire(one.writer)),
        state: one.state.into(),
        timeout_ms: one.timeout.as_millis() as u32,
        coordinator: coordinator.0,
        since_unix_ms: one.since_ms,
        topics: one
            .topics(image)
            .into_iter()
            .map(|(topic, partitions)| GroupPartitions { topic, partitions })
            .collect(),
    }
}
