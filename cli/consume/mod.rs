//! `raftline consume`: one record per line.
//!
//! Output is flushed whenever no further record is ready, and a signal never cuts a line short.

mod format;
mod group;
mod queue;
mod receive;
mod search;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use raftline_client::{Client, Consumer, ConsumerConfig, ConsumerRecord, Position, Reset, internal};

use self::format::{Format, print_headers};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::flags::{self};
use crate::moment::Moment;
use crate::output::{self, Output};
use crate::record_json::{Data, Header, Written};
use crate::signals;

/// They are held in memory, to be sorted.
const MAX_LAST: i64 = 1_000_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Start at the oldest record [default: at the end, with the records still to come, unless it is told
    /// to search or to stop at a moment that has passed]
    #[arg(long)]
    from_beginning: bool,
    /// Start at an offset, at a time like "2026-03-01 14:02" or RFC 3339, or a while ago, like 10m
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse, conflicts_with = "from_beginning")]
    from: Option<Moment>,
    /// Print the newest N records of all partitions together, oldest first, and stop
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=MAX_LAST), conflicts_with = "group")]
    last: Option<u32>,
    /// After --last, wait for more
    #[arg(long, requires = "last", conflicts_with_all = ["until", "until_end"])]
    follow: bool,
    /// Stop before this offset or time. An offset past a partition's end means that end
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse, conflicts_with = "until_end")]
    until: Option<Moment>,
    /// Stop after the last record that is there now
    #[arg(long)]
    until_end: bool,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max: Option<u64>,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Read from in-sync replicas in this rack or zone [default: RAFTLINE_RACK]
    #[arg(long)]
    rack: Option<String>,
    /// Also print the records of open and aborted transactions [default: wait at an open one]
    #[arg(long)]
    read_uncommitted: bool,
    /// Print the key and S before the value of a record that has a key; \t is a tab
    #[arg(long, value_name = "S", value_parser = flags::separator, conflicts_with = "json", allow_hyphen_values = true)]
    key_separator: Option<String>,
    /// Start each line with the headers, as KEY=VALUE,KEY=VALUE and a tab
    #[arg(long, conflicts_with = "json")]
    headers: bool,
    /// Print each record like this: %t topic, %p partition, %o offset, %k key, %v value, %h headers, %K and %V their
    /// sizes, %T Unix milliseconds, %d time, \t tab
    #[arg(long, value_name = "FORMAT", value_parser = Format::parse, allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["json", "headers", "key_separator"])]
    format: Option<Format>,
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten)]
    search: search::SearchFlags,
    #[command(flatten)]
    group: group::GroupFlags,
    #[command(flatten)]
    queue: queue::QueueFlags,
}

impl Args {
    fn position(&self) -> Position {
        let ends_in_the_past = self.until.is_some() && self.time_left().is_none();
        let default = if self.from_beginning || ends_in_the_past { Position::Start } else { Position::End };
        self.from.map_or(default, Position::from)
    }

    /// Where each partition ends, if it does.
    fn stop(&self) -> Option<Position> {
        self.until.map(Position::from).or(self.until_end.then_some(Position::End))
    }

    /// The wait for an `--until` that lies ahead.
    fn time_left(&self) -> Option<Duration> {
        let Moment::UnixMs(until) = self.until? else { return None };
        let left = u64::try_from(until - Timestamp::now().as_millisecond()).ok();
        left.filter(|left| *left > 0).map(Duration::from_millis)
    }

    fn check(&self) -> Result {
        if self.queue.name.is_some() {
            return queue::check(self);
        }
        match (self.from, self.until) {
            (Some(Moment::Offset(from)), Some(Moment::Offset(until))) if from > until => {}
            (Some(Moment::UnixMs(from)), Some(Moment::UnixMs(until))) if from > until => {}
            _ if self.last.is_some() && self.from.is_some() && !self.search.are_given() => {
                return Err(
                    Failure::new("--last and --from both say where to start").help("give one of them")
                );
            }
            _ => return Ok(()),
        }
        Err(Failure::new("--until is before --from").help("a length of time, like 10m, means that long ago"))
    }
}

pub async fn run(mut args: Args, out: &mut Output) -> Result {
    args.check()?;
    let mut seen = BTreeSet::new();
    args.topics.retain(|topic| seen.insert(topic.clone()));
    let stop = signals::stop_token()?;
    output::cancel_when_closed(stop.clone());
    if let Some(name) = &args.queue.name {
        return queue::run(name, &args, out, &stop).await;
    }
    let done = match &args.group.name {
        Some(name) => return group::run(name, &args, out, &stop).await,
        None if args.search.are_given() => stop.run_until_cancelled(search::run(&args, out)).await,
        None => stop.run_until_cancelled(consume(&args, out)).await,
    };
    done.unwrap_or(Ok(()))
}

async fn consume(args: &Args, out: &mut Output) -> Result {
    let (client, max) = (args.client.connect_from(args.rack.as_deref()).await?, args.max.unwrap_or(u64::MAX));
    let Some(count) = args.last else {
        let mut consumer = assigned(&client, args, args.position()).await?;
        if args.until_end && args.position() == Position::End {
            warn("reading from the end until the end prints nothing; add --from-beginning or --from");
        }
        return receive::print_all(&mut consumer, max, args, out).await;
    };
    let mut reader = assigned(&client, args, Position::Start).await?;
    let records =
        internal::take_last(&mut reader, count as usize, args.stop().unwrap_or(Position::End)).await?;
    let mut records = records.into_iter().take(max as usize);
    let left = max - records.len() as u64;
    records.try_for_each(|record| print(out, args, record))?;
    out.flush()?;
    if !args.follow {
        return Ok(());
    }
    let mut consumer = assigned(&client, args, Position::Start).await?;
    for (topic, partitions) in consumer.assignment() {
        for partition in partitions {
            let end = reader.position(&topic, partition).map_or(Position::Start, Position::Offset);
            consumer.seek(&topic, partition, end).await?;
        }
    }
    receive::print_all(&mut consumer, left, args, out).await
}

async fn assigned(client: &Client, args: &Args, position: Position) -> Result<Consumer> {
    // An offset that the user named must exist. Otherwise a reader that retention overtakes goes on.
    let reset = if matches!(position, Position::Offset(_)) { Reset::Fail } else { Reset::Start };
    let mut consumer =
        client.consumer(ConsumerConfig::new().reset(reset).read_uncommitted(args.read_uncommitted));
    for topic in &args.topics {
        match args.partition {
            Some(partition) => consumer.assign(topic, partition, position).await?,
            None => consumer.assign_topic(topic, position).await?,
        }
    }
    Ok(consumer)
}

fn print(out: &mut Output, args: &Args, record: ConsumerRecord) -> Result {
    if let Some(format) = &args.format {
        return format.print(out, &record);
    }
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
        print_headers(out, &headers)?;
        out.data(b"\t")?;
    }
    if let (Some(key), Some(separator)) = (&key, &args.key_separator) {
        out.data(key)?;
        out.data(separator.as_bytes())?;
    }
    out.data(value.as_deref().unwrap_or_default())?;
    out.end_line()
}
