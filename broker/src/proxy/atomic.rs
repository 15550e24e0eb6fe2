//! Producing to several topics, all or nothing. Each call borrows a transactional producer of the client crate.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use parking_lot::Mutex;
use raftline_client::{
    ErrorKind, Header, ProducerConfig, ProducerRecord, TransactionConfig, TransactionalProducer, internal,
};
use raftline_metadata::access::BROKER_ID_PREFIX;
use raftline_proto::{Error, ErrorCode, v1};
use raftline_server::Caller;
use tokio::sync::Semaphore;

use super::produce::MAX_RECORDS;
use super::{Proxy, from_client, invalid};
use crate::peers::PATIENCE;

/// Further calls wait their turn.
const MAX_PRODUCERS: usize = 256;
/// How long readers are held up if this broker dies in the middle of a call.
const TIMEOUT: Duration = Duration::from_secs(10);

/// With when it was started.
type Kept = Option<(TransactionalProducer, Instant)>;

pub struct Producers {
    turns: Semaphore,
    /// By number. The last is used first, so that few ids are ever needed.
    idle: Mutex<Vec<(usize, Kept)>>,
}

impl Default for Producers {
    fn default() -> Self {
        Self {
            turns: Semaphore::new(MAX_PRODUCERS),
            idle: Mutex::new((0..MAX_PRODUCERS).rev().map(|number| (number, None)).collect()),
        }
    }
}

/// If the call fails or is cancelled, only the number goes back. Its next producer aborts what is left.
struct Loan<'a> {
    from: &'a Producers,
    number: usize,
    sound: Kept,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.from.idle.lock().push((self.number, self.sound.take()));
    }
}

impl Proxy {
    pub async fn produce_atomically(
        &self,
        caller: &Caller,
        request: v1::ProduceAtomicallyRequest,
    ) -> Result<v1::ProduceAtomicallyResponse, Error> {
        let count: usize = request.topics.iter().map(|one| one.records.len()).sum();
        if count > MAX_RECORDS {
            let message = format!("the request has {count} records, and the limit is {MAX_RECORDS}");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        request.topics.iter().try_for_each(|one| self.writable(caller, &one.topic).map(drop))?;
        if let Some(unix_ms @ ..0) =
            request.topics.iter().flat_map(|one| &one.records).filter_map(|record| record.unix_ms).min()
        {
            return Err(invalid(format!("the time {unix_ms} is negative")));
        }
        let _turn = self.transacting.turns.acquire().await;
        // A coordinator forgets an id that is not used, so a producer is started again well before that can happen.
        let max_age = self.node.metadata.image()?.settings().transactional_id_expiry() / 2;
        let (number, sound) = self.transacting.idle.lock().pop().expect("there is one for each turn");
        let mut loan = Loan { from: &self.transacting, number, sound: None };
        let (mut producer, started) = match sound.filter(|(_, started)| started.elapsed() < max_age) {
            Some(kept) => kept,
            None => (self.start_producer(number).await?, Instant::now()),
        };
        let outcome = write(&mut producer, &request, self.node.clock.now().unix_ms).await;
        loan.sound = producer.abort().await.is_ok().then_some((producer, started));
        Ok(v1::ProduceAtomicallyResponse { results: outcome.map_err(explain)? })
    }

    async fn start_producer(&self, number: usize) -> Result<TransactionalProducer, Error> {
        let client = self.transacting_client.own(&self.node).await?;
        let timeout = TIMEOUT.min(self.node.metadata.image()?.settings().max_transaction_timeout());
        let config = TransactionConfig::new(format!("{BROKER_ID_PREFIX}{}-{number}", self.node.config.id))
            .timeout(timeout);
        client
            .transactional_producer(config.producer(ProducerConfig::new().delivery_timeout(PATIENCE)))
            .await
            .map_err(from_client)
    }
}

/// An abort has the code of its cause, if no repeat would get past that.
fn explain(error: raftline_client::Error) -> Error {
    let code = match internal::code(&error) {
        code @ (ErrorCode::RecordTooLarge
        | ErrorCode::InvalidRecord
        | ErrorCode::InvalidTimestamp
        | ErrorCode::UnknownTopic) => code,
        _ if matches!(error.kind(), ErrorKind::Aborted | ErrorKind::Fenced) => ErrorCode::Unavailable,
        _ if error.kind() == ErrorKind::RecordTooLarge => ErrorCode::RecordTooLarge,
        _ => return from_client(error),
    };
    Error { code, ..from_client(error) }
}

async fn write(
    producer: &mut TransactionalProducer,
    request: &v1::ProduceAtomicallyRequest,
    now_ms: i64,
) -> raftline_client::Result<Vec<v1::RecordResult>> {
    let mut deliveries = Vec::new();
    for v1::TopicRecords { topic, records } in &request.topics {
        for v1::NewRecord { key, value, headers, unix_ms, partition } in records {
            let header = |one: &v1::RecordHeader| {
                let mut header = Header::new(one.name.clone(), "");
                header.value = one.value.clone();
                header
            };
            let headers: Vec<_> = headers.iter().map(header).collect();
            let mut record = ProducerRecord::new(topic).headers(&headers);
            (record.key, record.value, record.timestamp, record.partition) =
                (key.as_deref(), value.as_deref(), unix_ms.or(Some(now_ms)), *partition);
            deliveries.push(producer.send(record).await?);
        }
    }
    producer.commit().await?;
    let receipts = try_join_all(deliveries).await?.into_iter();
    Ok(receipts
        .map(|receipt| v1::RecordResult { partition: receipt.partition, offset: receipt.offset, error: None })
        .collect())
}
