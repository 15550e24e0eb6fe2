//! `raftline transaction`: list and describe.

use std::time::Duration;

use raftline_proto::units::format_duration;
use raftline_proto::{ids, time, v1};
use raftline_rpc::v1::transactions_client::TransactionsClient;
use raftline_rpc::{Patience, with_limits};
use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, or_dash};

const PATIENCE: Patience = Patience::new(Duration::from_secs(6), Duration::from_secs(10));

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the transactions that are open or ending. They hold up the readers of their partitions
    List {
        /// Also list the transactional ids that have none
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Show a transactional id, and the partitions of its transaction
    Describe {
        id: String,
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    let stub = |channel| with_limits!(TransactionsClient::new(channel));
    match command {
        Command::List { all, client } => {
            let request = v1::ListTransactionsRequest { only_running: !all };
            let ask = |channel| async move { stub(channel).list_transactions(request).await };
            let listed = client.contacts()?.call(PATIENCE, ask).await?.transactions;
            match listed.is_empty() {
                _ if client.json => {
                    out.json(&json!({ "transactions": listed.iter().map(to_json).collect::<Value>() }))
                }
                true if !all => out.line("no transaction is open"),
                _ => table(out, &listed),
            }
        }
        Command::Describe { id, client } => {
            let request = &v1::DescribeTransactionRequest { transactional_id: id };
            let ask = |channel| async move { stub(channel).describe_transaction(request.clone()).await };
            let one = client.contacts()?.call(PATIENCE, ask).await?;
            if client.json {
                let mut whole = to_json(&one);
                whole["topics"] = one
                    .topics
                    .iter()
                    .map(|it| json!({ "name": it.topic, "partitions": it.partitions }))
                    .collect();
                return out.json(&whole);
            }
            table(out, std::slice::from_ref(&one))?;
            one.topics.iter().try_for_each(|it| {
                out.line(format!("topic {}: partition {}", it.topic, ids::list(&it.partitions)))
            })
        }
    }
}

fn state(one: &v1::TransactionDescription) -> String {
    one.state().as_str_name().trim_start_matches("TRANSACTION_STATE_").to_lowercase()
}

fn table(out: &mut Output, listed: &[v1::TransactionDescription]) -> Result {
    let span = |millis: i64| format_duration(Duration::from_millis(millis.max(0) as u64));
    let rows = listed.iter().map(|one| {
        let (producer, age) =
            (one.producer.unwrap_or_default(), one.since_unix_ms.map(|since| time::unix_ms() - since));
        [
            one.transactional_id.clone(),
            state(one),
            or_dash(age.map(|age| span(if age < 1000 { age } else { age / 1000 * 1000 }))),
            span(one.timeout_ms.into()),
            producer.id.to_string(),
            producer.epoch.to_string(),
            one.coordinator.to_string(),
        ]
    });
    out.table(["ID", "STATE", "AGE", "TIMEOUT", "PRODUCER", "EPOCH", "COORDINATOR"], rows)
}

fn to_json(one: &v1::TransactionDescription) -> Value {
    let producer = one.producer.unwrap_or_default();
    json!({
        "id": one.transactional_id,
        "state": state(one),
        "since_unix_ms": one.since_unix_ms,
        "timeout_ms": one.timeout_ms,
        // It may be too large for a JSON number.
        "producer_id": producer.id.to_string(),
        "producer_epoch": producer.epoch,
        "coordinator": one.coordinator,
    })
}
