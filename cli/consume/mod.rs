//! `raftline consume`: one record per line.
//!
//! Output is flushed whenever no further record is ready, and a signal never cuts a line short.

mod group;

use raftline_client::{Consumer, ConsumerConfig, ConsumerRecord, Position};

use crate::connection::ClientFlags;
use crate::failure::{Result, warn};
use crate::flags::{self};
use crate::moment::Moment;
use crate::output::{self, Output};
use crate::record_json::{Data, Header, Written};
use crate::signals;

const RECORDS_PER_FLUSH: u64 = 16_384;

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// Start at the oldest record [default: at the end, with the records still to come]
    #[arg(long)]
    from_beginning: bool,
    /// Start at an offset, at a time like "2026-03-01 14:02" or RFC 3339, or a while ago, like 10m
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse, conflicts_with = "from_beginning")]
    from: Option<Moment>,
    /// Stop after the last record that is there now
    #[arg(long)]
    until_end: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Also print the records of open and aborted transactions [default: wait at an open one]
    #[arg(long)]
    read_uncommitted: bool,
    /// Print the key and S before the value of a record that has a key; \t is a tab
    #[arg(long, value_name = "S", value_parser = flags::separator, conflicts_with = "json", allow_hyphen_values = true)]
    key_separator: Option<String>,
    /// Start each line with the headers, as KEY=VALUE,KEY=VALUE and a tab
    #[arg(long, conflicts_with = "json")]
    headers: bool,
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten)]
    group: group::GroupFlags,
}

impl Args {
    fn position(&self) -> Position {
        self.from.map_or(if self.from_beginning { Position::Start } else { Position::End }, Position::from)
    }

    /// A tail outlasts an outage, with a warning. A script that waits for the end must not hang on one.
    fn outlasts(&self, error: &raftline_client::Error) -> bool {
        let outlasts = error.is_retriable() && !self.until_end;
        if outlasts {
            warn(&format!("{error}; still trying"));
        }
        outlasts
    }
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let stop = signals::stop_token()?;
    output::cancel_when_closed(stop.clone());
    match &args.group.name {
        Some(name) => group::run(name, &args, out, &stop).await,
        None => stop.run_until_cancelled(consume(&args, out)).await.unwrap_or(Ok(())),
    }
}

async fn consume(args: &Args, out: &mut Output) -> Result {
    let mut consumer = start(args).await?;
    let mut left = args.max.unwrap_or(u64::MAX);
    while left > 0 {
        let records = match consumer.recv_many(left.min(RECORDS_PER_FLUSH) as usize).await {
            Ok(records) if records.is_empty() => break,
            Ok(records) => records,
            Err(error) if args.outlasts(&error) => continue,
            Err(error) => return Err(error.into()),
        };
        left -= records.len() as u64;
        records.into_iter().try_for_each(|record| print(out, args, record))?;
        out.flush()?;
    }
    Ok(())
}

async fn start(args: &Args) -> Result<Consumer> {
    let position = args.position();
    // An offset that the user named must exist. Otherwise a reader that retention overtakes goes on.
    let reset = match position {
        Position::Offset(_) => raftline_client::Reset::Fail,
        _ => raftline_client::Reset::Start,
    };
    let mut consumer = args
        .client
        .connect()
        .await?
        .consumer(ConsumerConfig::new().reset(reset).read_uncommitted(args.read_uncommitted));
    match args.partition {
        Some(partition) => consumer.assign(&args.topic, partition, position).await?,
        None => consumer.assign_topic(&args.topic, position).await?,
    }
    if args.until_end {
        if args.from.is_none() && !args.from_beginning {
            warn("reading from the end until the end prints nothing; add --from-beginning or --from");
        }
        consumer.stop_at_end().await?;
    }
    Ok(consumer)
}

fn print(out: &mut Output, args: &Args, record: ConsumerRecord) -> Result {
    let ConsumerRecord { topic, partition, offset, timestamp, key, value, headers, .. } = record;
    if args.client.json {
        let headers =
            headers.into_iter().map(|h| Header { key: Data(h.key), value: h.value.map(Data) }).collect();
        let (key, value) = (key.map(Data), value.map(Data));
        return out.json(&Written {
            topic: &topic,
            partition,
            offset,
            timestamp,
            key,
            value,
            headers,
            hidden: None,
        });
    }
    if args.headers {
        for (position, header) in headers.iter().enumerate() {
            out.data(if position == 0 { b"" } else { b"," })?;
            out.data(&header.key)?;
            if let Some(value) = &header.value {
                out.data(b"=")?;
                out.data(value)?;
            }
        }
        out.data(b"\t")?;
    }
    if let (Some(key), Some(separator)) = (&key, &args.key_separator) {
        out.data(key)?;
        out.data(separator.as_bytes())?;
    }
    out.data(value.as_deref().unwrap_or_default())?;
    out.end_line()
}
