//! `raftline metadata log`: each change once and in order, also when the active controller changes
//! in the middle.

use std::time::Duration;

use raftline_proto::Error;
use raftline_proto::v1::{MetadataChange, MetadataEvent, ReadMetadataLogRequest};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Source;
use crate::failure::{Result, warn};
use crate::flags::ClientFlags;
use crate::moment::{local_time, utc_time};
use crate::output::{self, Output};

const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Keep printing changes as they happen
    #[arg(long, short)]
    follow: bool,
    /// Start at this offset [default: the oldest that is kept]
    #[arg(long, value_name = "OFFSET")]
    from: Option<u64>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let closed = CancellationToken::new();
    output::cancel_when_closed(closed.clone());
    closed.run_until_cancelled(print_log(&args, out)).await.unwrap_or(Ok(()))
}

async fn print_log(args: &Args, out: &mut Output) -> Result {
    let source = Source::new(&args.client)?;
    // Several changes may share an offset, so a change's place is its offset and its rank there.
    let mut printed: Option<(u64, usize)> = None;
    let mut connected_before = false;
    loop {
        let from_offset = printed.map(|(offset, _)| offset).or(args.from);
        let request = ReadMetadataLogRequest { from_offset, follow: args.follow };
        let mut stream =
            match source.call(|mut node| async move { node.read_metadata_log(request).await }).await {
                Ok(stream) => stream,
                Err(error) if args.follow && connected_before && error.is_retriable() => {
                    warn(&format!("{error}; still trying"));
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
        connected_before = true;
        let mut place = None;
        loop {
            let changes = match stream.message().await.map_err(Error::from) {
                Ok(Some(part)) => part.changes,
                Ok(None) if !args.follow => return Ok(()),
                Err(error) if !error.is_retriable() => return Err(error.into()),
                Ok(None) | Err(_) => break,
            };
            for change in changes {
                place = match place {
                    Some((offset, rank)) if offset == change.offset => Some((offset, rank + 1)),
                    _ => Some((change.offset, 0)),
                };
                if place > printed {
                    printed = place;
                    if args.client.json { out.json(&change_json(&change)) } else { print(out, &change) }?;
                }
            }
            out.flush()?;
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

fn print(out: &mut Output, change: &MetadataChange) -> Result {
    out.line(format!("{:>6}  {}  {}", change.offset, local_time(change.unix_ms), change.cause))?;
    change
        .events
        .iter()
        .try_for_each(|event| out.line(format!("{:10}{}: {}", "", subject(event), event.text)))
}

/// An event's text leaves out what it is about.
fn subject(event: &MetadataEvent) -> String {
    match (&event.topic, event.partition, event.broker) {
        (Some(topic), Some(partition), _) => format!("{topic}/{partition}"),
        (Some(topic), None, _) => format!("topic {topic}"),
        (None, _, Some(broker)) => format!("broker {broker}"),
        (None, _, None) => event.kind.clone(),
    }
}

fn change_json(change: &MetadataChange) -> Value {
    let events = change.events.iter().map(|event| {
        json!({
            "kind": event.kind,
            "broker": event.broker,
            "topic": event.topic,
            "partition": event.partition,
            "text": event.text,
        })
    });
    json!({
        "offset": change.offset,
        "time": utc_time(change.unix_ms),
        "cause": change.cause,
        "events": events.collect::<Value>(),
    })
}
