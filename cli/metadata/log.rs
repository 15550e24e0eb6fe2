//! `raftline metadata log`: each change once and in order, also when the active controller changes
//! in the middle.

use std::time::Duration;

use clap::builder::PossibleValuesParser;
use raftline_controller::history::KINDS;
use raftline_proto::v1::{MetadataChange, ReadMetadataLogRequest};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::source::{Flags, Source};
use super::{events_json, limit, subject, wire};
use crate::failure::{Result, warn};
use crate::moment::{Moment, local_time, utc_time};
use crate::offline::TopicOrPartition;
use crate::output::{self, Output};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only this topic and its partitions, or one of them
    #[arg(long, value_name = "TOPIC[/PARTITION]", value_parser = TopicOrPartition::parse)]
    topic: Option<TopicOrPartition>,
    /// Only this broker, and the partitions that have a replica on it
    #[arg(long, value_name = "ID")]
    broker: Option<u32>,
    /// Only these kinds of event
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', value_parser = PossibleValuesParser::new(KINDS))]
    kind: Vec<String>,
    /// Start at an offset, a time like "2026-03-01 14:02" or RFC 3339, or how long ago, like 10m
    #[arg(long, visible_alias = "since", value_name = "OFFSET_OR_TIME", value_parser = Moment::parse)]
    from: Option<Moment>,
    /// End at this offset or time
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse)]
    until: Option<Moment>,
    /// Of the events so far, only the newest N [default: all]
    #[arg(long, short = 'n', value_name = "N", value_parser = limit())]
    limit: Option<u32>,
    /// Keep printing changes as they happen
    #[arg(long, short, conflicts_with_all = ["data_dir", "until"])]
    follow: bool,
    #[command(flatten)]
    source: Flags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let closed = CancellationToken::new();
    output::cancel_when_closed(closed.clone());
    closed.run_until_cancelled(print_log(args, out)).await.unwrap_or(Ok(()))
}

async fn print_log(args: Args, out: &mut Output) -> Result {
    let source = Source::new(&args.source)?;
    let (topic, partition) = args.topic.map(|only| (only.topic, only.partition)).unwrap_or_default();
    let mut request = ReadMetadataLogRequest {
        follow: args.follow,
        until: args.until.map(wire),
        topic,
        partition,
        broker: args.broker,
        kinds: args.kind,
        limit: args.limit,
        ..Default::default()
    };
    match args.from {
        Some(Moment::Offset(offset)) => request.from_offset = Some(offset),
        Some(Moment::UnixMs(time)) => request.from_unix_ms = Some(time),
        None => {}
    }
    let (mut connected_before, mut is_empty) = (false, true);
    loop {
        let mut parts = match source.log(&request).await {
            Ok(parts) => parts,
            Err(error) if args.follow && connected_before && error.is_retriable() => {
                warn(&format!("{error}; still trying"));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        connected_before = true;
        loop {
            let part = match parts.next().await {
                Ok(Some(part)) => part,
                Ok(None) if !args.follow => {
                    if is_empty {
                        warn("no change matches");
                    }
                    return Ok(());
                }
                Err(error) if !error.is_retriable() || matches!(source, Source::Offline(_)) => {
                    return Err(error.into());
                }
                Ok(None) | Err(_) => break,
            };
            part.notes.iter().for_each(|note| warn(note));
            part.changes.iter().try_for_each(|change| print(out, change, args.source.client.json))?;
            out.flush()?;
            is_empty &= part.changes.is_empty();
            (request.from_offset, request.limit) = (Some(part.next_offset), None);
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

fn print(
    out: &mut Output,
    MetadataChange { offset, unix_ms, cause, events }: &MetadataChange,
    json: bool,
) -> Result {
    if json {
        let (time, events) = (utc_time(*unix_ms), events_json(events));
        return out.json(&json!({ "offset": offset, "time": time, "cause": cause, "events": events }));
    }
    out.line(format!("{offset:>6}  {}  {cause}", local_time(*unix_ms)))?;
    events.iter().try_for_each(|event| out.line(format!("{:10}{}: {}", "", subject(event), event.text)))
}
