//! Where partitions start and end, as far as their leaders say.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_broker::Api;
use raftline_proto::PartitionId;
use raftline_proto::v1::offset_query::Position;
use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Bounds {
    pub start: u64,
    /// Where reading ends for now: at the first open transaction, or else at the high watermark.
    pub stable: u64,
    high_watermark: u64,
}

/// A partition whose leader does not answer is left out.
pub async fn find(api: &Api, ids: &[PartitionId]) -> BTreeMap<PartitionId, Bounds> {
    let high_watermarks = api.proxy.known_high_watermarks(ids, PATIENCE).await;
    // In this order, records that arrive between the questions cannot look like an open transaction.
    let answered = Vec::from_iter(high_watermarks.keys().copied());
    let find = |position| api.proxy.known_offsets(&answered, position, PATIENCE);
    let (starts, stables) = tokio::join!(find(Position::Start(true)), find(Position::End(true)));
    let bounds = high_watermarks.into_iter().filter_map(|(id, high_watermark)| {
        let start = *starts.get(&id)?;
        let stable = start.max(*stables.get(&id)?);
        Some((id, Bounds { start, stable, high_watermark: high_watermark.max(stable) }))
    });
    bounds.collect()
}

pub fn to_json(bounds: Option<&Bounds>) -> Value {
    json!(bounds.map(|it| json!({ "start": it.start, "stable": it.stable, "end": it.high_watermark })))
}
