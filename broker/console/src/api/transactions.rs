//! The transactions that are open or ending.

use raftline_proto::Error;
use serde_json::{Value, json};

use super::Query;
use raftline_broker::Api;

const MAX_ROWS: usize = 1000;

pub async fn list(api: &Api, query: &Query) -> Result<Value, Error> {
    let mut running = api.node.remote_transactions.survey(&query.caller.rights(), None, true).await?;
    running.sort_by_key(|one| one.since_unix_ms);
    let rows = running.iter().take(MAX_ROWS).map(|one| {
        json!({
            "id": one.transactional_id,
            "state": one.state().as_str_name().trim_start_matches("TRANSACTION_STATE_").to_lowercase(),
            "age_ms": (api.node.clock.now().unix_ms - one.since_unix_ms()).max(0),
            "timeout_ms": one.timeout_ms,
            "coordinator": one.coordinator,
        })
    });
    Ok(json!({ "total": running.len(), "transactions": rows.collect::<Value>() }))
}
