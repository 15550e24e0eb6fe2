//! Requests that make several changes, each with a result of its own.

use std::hash::Hash;

use futures::StreamExt;
use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use raftline_proto::Error;

use crate::errors::{Refusal, check_count};

pub const MAX_CHANGES_PER_REQUEST: usize = 10_000;

/// The controller commits together what reaches it together.
const CHANGES_AT_ONCE: usize = 256;

/// Makes a change for each item, and gives one result for each key. As in Kafka, a key that comes
/// twice is refused.
pub async fn change_each<K: Hash + Eq, T, R, F: Future<Output = Result<R, Refusal>>>(
    items: Vec<(K, T)>,
    change: impl Fn(T) -> F,
) -> Result<Vec<(K, Result<R, Refusal>)>, Error> {
    check_count(items.len(), MAX_CHANGES_PER_REQUEST, "changes")?;
    let mut unique = IndexMap::new();
    for (key, item) in items {
        unique.entry(key).and_modify(|repeated| *repeated = None).or_insert(Some(change(item)));
    }
    let mut changes = Vec::new();
    for (key, change) in unique {
        changes.push(async move {
            let Some(change) = change else {
                return (key, Err(Refusal::new(ResponseError::InvalidRequest, "it is named twice")));
            };
            (key, change.await)
        });
    }
    Ok(futures::stream::iter(changes).buffered(CHANGES_AT_ONCE).collect().await)
}
