//! `raftline metadata diff`: the net change between two moments.

use raftline_proto::v1::DiffMetadataRequest;
use serde_json::json;

use super::source::{Flags, Source};
use super::{events_json, limit, subject, wire};
use crate::failure::Result;
use crate::moment::{Moment, local_time, utc_time};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// An offset, a time like "2026-03-01 14:02" or RFC 3339, or how long ago, like 10m
    #[arg(value_name = "A", value_parser = Moment::parse)]
    from: Moment,
    /// Another [default: now]
    #[arg(value_name = "B", value_parser = Moment::parse)]
    to: Option<Moment>,
    /// Compare only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Show at most N differences [default: 1000]
    #[arg(long, short = 'n', value_name = "N", value_parser = limit())]
    limit: Option<u32>,
    #[command(flatten)]
    source: Flags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let (from, to, topic) = (Some(wire(args.from)), args.to.map(wire), args.topic.unwrap_or_default());
    let diff =
        Source::new(&args.source)?.diff(&DiffMetadataRequest { from, to, topic, limit: args.limit }).await?;
    if args.source.client.json {
        return out.json(&json!({
            "from": { "offset": diff.from_offset, "time": utc_time(diff.from_unix_ms) },
            "to": { "offset": diff.to_offset, "time": utc_time(diff.to_unix_ms) },
            "differences": events_json(&diff.differences),
            "omitted": diff.omitted,
        }));
    }
    let place = |offset, unix_ms| match offset {
        0 => "before the cluster was founded".into(),
        _ => format!("offset {offset} ({})", local_time(unix_ms)),
    };
    let (from, to) = (place(diff.from_offset, diff.from_unix_ms), place(diff.to_offset, diff.to_unix_ms));
    let total = count(diff.differences.len() as u64 + diff.omitted, "difference");
    out.line(format!("{total} from {from} to {to}"))?;
    if !diff.differences.is_empty() {
        out.end_line()?;
        out.table(
            ["WHAT", "CHANGE"],
            diff.differences.iter().map(|event| [subject(event), event.text.clone()]),
        )?;
    }
    match diff.omitted {
        0 => Ok(()),
        more => out.line(format!("and {more} more: raise --limit, or pass --topic")),
    }
}
