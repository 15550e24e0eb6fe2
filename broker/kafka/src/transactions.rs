//! InitProducerId, and the requests that go to a transaction's coordinator.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use raftline_coordinator::group::compile_pattern;
use raftline_coordinator::transaction::{Description, End, Init, State};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{INTERNAL_PARTITIONS, TRANSACTIONS_TOPIC};
use raftline_proto::batch::Writer;
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::{Error, ErrorCode};

use super::errors::check_count;
use super::{Client, find_partition, millis, text};
use crate::errors::coordinator_code;
use raftline_broker::blocking;

const MAX_IDS_PER_REQUEST: usize = 10_000;
const STATES: [(State, &str); 6] = [
    (State::Empty, "Empty"),
    (State::Open, "Ongoing"),
    (State::Committing, "PrepareCommit"),
    (State::Aborting, "PrepareAbort"),
    (State::Committed, "CompleteCommit"),
    (State::Aborted, "CompleteAbort"),
];

pub(super) fn writer(id: ProducerId, epoch: i16) -> Writer {
    Writer { id: raftline_proto::ProducerId(id.0), epoch }
}

impl Client {
    fn require_transactional(&self, name: &str) -> Result<(), Error> {
        self.rights.require(Operation::Write, Resource::TransactionalId(name))
    }

    /// A request has had a code of its own for a fenced producer from version `since`.
    fn code<T>(&self, result: &Result<T, Error>, since: i16) -> i16 {
        match result {
            Ok(_) => 0,
            Err(error) if error.code == ErrorCode::ProducerFenced && self.version < since => {
                ResponseError::InvalidProducerEpoch.code()
            }
            Err(error) => coordinator_code(error),
        }
    }
}

pub async fn init_producer_id(
    client: &mut Client,
    request: InitProducerIdRequest,
) -> Result<InitProducerIdResponse, Error> {
    let found = match &request.transactional_id {
        None if let Err(error) = client.rights.require_producer() => Err(error),
        None => Ok(Writer { id: client.node.producer_ids.allocate()?, epoch: 0 }),
        Some(name) if let Err(error) = client.require_transactional(name) => Err(error),
        Some(name) => {
            let continues =
                Some(writer(request.producer_id, request.producer_epoch)).filter(|own| own.id.0 >= 0);
            client
                .node
                .transactions
                .init(name, Init { timeout: millis(request.transaction_timeout_ms), continues, instance: 0 })
                .await
        }
    };
    let response = InitProducerIdResponse::default().with_error_code(client.code(&found, 4));
    let (id, epoch) = found.map_or((-1, -1), |writer| (writer.id.0, writer.epoch));
    Ok(response.with_producer_id(id.into()).with_producer_epoch(epoch))
}

/// All of them join, or none.
pub async fn add_partitions(
    client: &mut Client,
    request: AddPartitionsToTxnRequest,
) -> Result<AddPartitionsToTxnResponse, Error> {
    let (name, topics) = (request.v3_and_below_transactional_id, request.v3_and_below_topics);
    check_count(
        topics.iter().map(|topic| topic.partitions.len()).sum(),
        MAX_PARTITIONS_PER_REQUEST,
        "partitions",
    )?;
    let mut found = Vec::new();
    for wanted in &topics {
        let topic = client.topic(Operation::Write, &wanted.name);
        let topic = topic.and_then(|it| {
            if it.is_internal() { Err(ResponseError::TopicAuthorizationFailed) } else { Ok(it) }
        });
        found.extend(
            wanted.partitions.iter().map(|index| find_partition(topic, *index, -1).map(|(id, _)| id)),
        );
    }
    let allowed = client.require_transactional(&name);
    let for_all = match (&allowed, found.iter().copied().collect::<Result<BTreeSet<_>, _>>()) {
        (Err(_), _) => client.code(&allowed, 2),
        (_, Err(_)) => ResponseError::OperationNotAttempted.code(),
        (_, Ok(ids)) => {
            let writer = writer(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
            client.code(&client.node.transactions.enlist(&name, writer, &ids, true).await, 2)
        }
    };
    let mut codes = found
        .into_iter()
        .map(|one| one.err().filter(|_| allowed.is_ok()).map_or(for_all, |error| error.code()));
    let topics = topics.into_iter().map(|topic| {
        let results = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(results.collect())
            .with_name(topic.name)
    });
    Ok(AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect()))
}

pub async fn add_offsets(
    client: &mut Client,
    request: AddOffsetsToTxnRequest,
) -> Result<AddOffsetsToTxnResponse, Error> {
    let added = async {
        client.require_transactional(&request.transactional_id)?;
        let partition = client.node.groups.offsets_partition(&client.rights, &request.group_id).await?;
        let writer = writer(request.producer_id, request.producer_epoch);
        client.node.transactions.enlist(&request.transactional_id, writer, &[partition].into(), true).await
    };
    Ok(AddOffsetsToTxnResponse::default().with_error_code(client.code(&added.await, 2)))
}

pub async fn end(client: &mut Client, request: EndTxnRequest) -> Result<EndTxnResponse, Error> {
    let (writer, advances) = (writer(request.producer_id, request.producer_epoch), client.version >= 5);
    let next = async {
        client.require_transactional(&request.transactional_id)?;
        client
            .node
            .transactions
            .end(&request.transactional_id, End { writer, commits: request.committed, advances })
            .await
    };
    let next = next.await;
    let response = EndTxnResponse::default().with_error_code(client.code(&next, 2));
    Ok(match next {
        Ok(next) if advances => response.with_producer_id(next.id.0.into()).with_producer_epoch(next.epoch),
        _ => response,
    })
}

fn state_name(state: State) -> &'static str {
    STATES.iter().find(|(known, _)| *known == state).map_or("", |(_, name)| name)
}

pub async fn describe(
    client: &mut Client,
    request: DescribeTransactionsRequest,
) -> Result<DescribeTransactionsResponse, Error> {
    use describe_transactions_response::{TopicData, TransactionState};
    check_count(request.transactional_ids.len(), MAX_IDS_PER_REQUEST, "transactional ids")?;
    let mut response = DescribeTransactionsResponse::default();
    for name in BTreeSet::from_iter(request.transactional_ids) {
        let found = async {
            client.rights.require(Operation::Describe, Resource::TransactionalId(&name))?;
            client
                .node
                .transactions
                .describe(&name)
                .await?
                .ok_or_else(|| Error::new(ErrorCode::UnknownTransaction, ""))
        };
        let found = found.await;
        let mut state = TransactionState::default().with_error_code(client.code(&found, 0));
        if let Ok(one) = found {
            let topics =
                one.topics(&client.image).into_iter().filter(|(topic, _)| client.rights.sees_topic(topic));
            let topics = topics.map(|(topic, indexes)| {
                TopicData::default()
                    .with_topic(text(topic).into())
                    .with_partitions(indexes.into_iter().map(u32::cast_signed).collect())
            });
            state = state
                .with_transaction_state(state_name(one.state).into())
                .with_transaction_timeout_ms(one.timeout.as_millis() as i32)
                .with_transaction_start_time_ms(one.since_ms.unwrap_or(-1))
                .with_producer_id(one.writer.id.0.into())
                .with_producer_epoch(one.writer.epoch)
                .with_topics(topics.collect());
        }
        response.transaction_states.push(state.with_transactional_id(name));
    }
    Ok(response)
}

/// Lists those that this broker coordinates. It fails rather than leave any out.
pub async fn list(
    client: &mut Client,
    request: ListTransactionsRequest,
) -> Result<ListTransactionsResponse, Error> {
    let (states, ids) =
        (BTreeSet::from_iter(request.state_filters), BTreeSet::from_iter(request.producer_id_filters));
    let now = client.node.clock.now().unix_ms;
    let is_wanted = |one: &Description| {
        (states.is_empty() || states.contains(&StrBytes::from(state_name(one.state))))
            && (ids.is_empty() || ids.contains(&kafka_protocol::messages::ProducerId(one.writer.id.0)))
            && (request.duration_filter < 0
                || one.since_ms.is_some_and(|since| now - since > request.duration_filter))
            && client.rights.allows(Operation::Describe, Resource::TransactionalId(&one.name))
    };
    let unknown = states.iter().filter(|state| !STATES.iter().any(|(_, name)| *name == state.as_str()));
    let response = ListTransactionsResponse::default().with_unknown_state_filters(unknown.cloned().collect());
    let leads = |index: &u32| {
        let partition =
            client.image.topic_named(TRANSACTIONS_TOPIC).and_then(|topic| topic.partition(*index));
        partition.is_some_and(|partition| partition.leader == Some(client.node.config.id))
    };
    let failed = |code| Ok(ListTransactionsResponse::default().with_error_code(code));
    let mut found = Vec::new();
    for index in (0..INTERNAL_PARTITIONS).filter(leads) {
        match client.node.transactions.list(index).await {
            Ok(listed) => found.extend(listed.into_iter().filter(&is_wanted)),
            Err(_) => return failed(ResponseError::CoordinatorLoadInProgress.code()),
        }
    }
    if let Some(pattern) = request.transactional_id_pattern.filter(|pattern| !pattern.is_empty()) {
        found = match blocking(move || matching(&pattern, found)).await {
            Ok(matches) => matches,
            Err(error) => return failed(coordinator_code(&error)),
        };
    }
    let states = found.into_iter().map(|one| {
        list_transactions_response::TransactionState::default()
            .with_transactional_id(text(&*one.name).into())
            .with_producer_id(one.writer.id.0.into())
            .with_transaction_state(state_name(one.state).into())
    });
    Ok(response.with_transaction_states(states.collect()))
}

/// The transactions whose whole transactional id matches `pattern` (KIP-1152).
fn matching(pattern: &str, mut transactions: Vec<Description>) -> Result<Vec<Description>, Error> {
    let pattern = compile_pattern(pattern)?;
    transactions.retain(|one| pattern.matches_even_if_internal(&one.name));
    Ok(transactions)
}
