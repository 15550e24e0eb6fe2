//! `raftline produce`: one record per line.
//!
//! It succeeds only if every record was acknowledged. At a bad line it stops, waits for the lines
//! before it, and says what was stored.

mod format;
mod lines;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use raftline_client::{Header, Producer, ProducerConfig, ProducerRecord};
use raftline_proto::units::format_size;
use serde_json::json;
use tokio::sync::mpsc;

use self::format::Format;
use self::lines::{Block, LineError, Lines};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::flags::{self, AcksFlag, DeliveryFlags};
use crate::output::{Output, count};
use crate::{encoding, signals};

/// Blocks of lines that are read but not sent yet.
const QUEUED_BLOCKS: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// The file to read [default: stdin, as with -]
    file: Option<PathBuf>,
    /// Take what comes before the first S on a line as the key; \t is a tab
    #[arg(long, value_name = "S", value_parser = flags::separator, conflicts_with = "json", allow_hyphen_values = true)]
    key_separator: Option<String>,
    /// Send everything to this partition [default: the one that a line of JSON names, if the topic has it;
    /// else by the hash of the key, or spread out]
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Ignore the partitions that lines of JSON name
    #[arg(long, requires = "json")]
    repartition: bool,
    /// Add a header to every record
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::key_value)]
    header: Vec<(String, String)>,
    #[command(flatten)]
    delivery: DeliveryFlags,
    /// The encoding of the input. UTF-16 is converted to UTF-8
    #[arg(long, value_enum, default_value = "auto")]
    encoding: encoding::Choice,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let input = open(args.file.as_deref())?;
    let config = args.delivery.applied_to(ProducerConfig::new()).stop_on_failure(true);
    let producer = args.client.connect().await?.producer(config);
    let max_record_bytes = producer.max_record_bytes(&args.topic).await?;
    let partitions = producer.partition_count(&args.topic).await?;
    let headers = args.header.iter().map(|(key, value)| Header::new(key.clone(), value.clone())).collect();
    let format = Format::new(args.client.json, args.key_separator.clone(), headers);
    let stop = signals::stop_token()?;

    let progress = progress_bar(&input);
    let (input, choice, limit) =
        (progress.wrap_read(input), args.encoding, format.max_line_bytes(max_record_bytes));
    let blocks = read_in_background(move || Lines::new(encoding::decoded(input, choice), limit));
    let mut sender =
        Sender { args: &args, producer: &producer, format, max_record_bytes, partitions, lines: 0 };
    let sent = stop.run_until_cancelled(sender.send_all(blocks)).await;
    let flushed = producer.flush().await;
    progress.finish_and_clear();

    let acknowledged = producer.acknowledged();
    if let Err(error) = flushed {
        let stored = format!("{} acknowledged; others may have been stored", were(acknowledged));
        return Err(Failure::from(error).help(stored));
    }
    let verb = if args.delivery.acks == AcksFlag::None { "sent" } else { "stored" };
    sent.unwrap_or_else(|| Err(Failure::new(format!("interrupted after line {}", sender.lines)))).map_err(
        |failure| match acknowledged {
            0 => failure.help(format!("nothing was {verb}")),
            _ => {
                failure.help(format!("{} {verb}: everything up to line {}", were(acknowledged), sender.lines))
            }
        },
    )?;
    sender.format.doubt(sender.lines).inspect(|doubt| warn(doubt));
    if args.client.json {
        out.json(&json!({ "topic": args.topic, "records": acknowledged }))?;
    } else if io::stderr().is_terminal() {
        eprintln!("{verb} {} in {}", count(acknowledged, "record"), args.topic);
    }
    Ok(())
}

fn were(records: u64) -> String {
    format!("{} {}", count(records, "record"), if records == 1 { "was" } else { "were" })
}

fn open(path: Option<&Path>) -> Result<File> {
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) if path.is_dir() => Err(Failure::new(format!("cannot read {path:?}: it is a directory"))),
        Some(path) => {
            File::open(path).map_err(|error| Failure::new(format!("cannot read {path:?}: {error}")))
        }
        None => (io::stdin().as_fd().try_clone_to_owned().map(File::from))
            .map_err(|error| Failure::new(format!("cannot read stdin: {error}"))),
    }
}

/// Draws only for a file, whose size is known, and only if stderr is a terminal.
fn progress_bar(input: &File) -> ProgressBar {
    let Some(file) = input.metadata().ok().filter(|input| input.is_file()) else {
        return ProgressBar::hidden();
    };
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}  {bytes_per_sec}  {eta} left");
    ProgressBar::new(file.len()).with_style(style.expect("the template is valid"))
}

type Blocks = mpsc::Receiver<std::result::Result<Block, LineError>>;

/// A read from a pipe or a terminal may block for ever, so it gets a thread that nothing waits for.
fn read_in_background<R: Read>(open: impl FnOnce() -> Lines<R> + Send + 'static) -> Blocks {
    let (queue, blocks) = mpsc::channel(QUEUED_BLOCKS);
    std::thread::spawn(move || {
        let mut lines = open();
        while let Some(block) = lines.next_block().transpose() {
            let is_last = block.is_err();
            if queue.blocking_send(block).is_err() || is_last {
                break;
            }
        }
    });
    blocks
}

struct Sender<'a> {
    args: &'a Args,
    producer: &'a Producer,
    format: Format,
    max_record_bytes: usize,
    partitions: u32,
    /// The number of lines that the producer has taken.
    lines: u64,
}

impl Sender<'_> {
    async fn send_all(&mut self, mut blocks: Blocks) -> Result {
        while let Some(block) = blocks.recv().await {
            let block = block.map_err(|error| match error {
                LineError::TooLong => self.too_long(),
                LineError::Unreadable(failure) => self.on_this_line(failure),
            })?;
            for line in block {
                self.send(line).await?;
                self.lines += 1;
            }
        }
        Ok(())
    }

    async fn send(&mut self, line: bytes::Bytes) -> Result {
        let parsed = self.format.parse(line).map_err(|failure| self.on_this_line(failure))?;
        let Some(parsed) = parsed else { return Ok(()) };
        let mut record = ProducerRecord::new(&self.args.topic).headers(&parsed.headers);
        record = parsed.key.iter().fold(record, |record, key| record.key(key));
        record = parsed.value.iter().fold(record, |record, value| record.value(value));
        record = parsed.timestamp.into_iter().fold(record, ProducerRecord::timestamp);
        let own = parsed.partition.filter(|own| *own < self.partitions && !self.args.repartition);
        record = self.args.partition.or(own).into_iter().fold(record, ProducerRecord::partition);
        match self.producer.send(record).await {
            // The flush at the end reports on every record.
            Ok(_delivery) => Ok(()),
            Err(error) if error.kind() == raftline_client::ErrorKind::RecordTooLarge => Err(self.too_long()),
            Err(error) => Err(error.into()),
        }
    }

    fn on_this_line(&self, failure: Failure) -> Failure {
        failure.at(format_args!("line {}", self.lines + 1))
    }

    fn too_long(&self) -> Failure {
        let (topic, limit) = (&self.args.topic, format_size(self.max_record_bytes as u64));
        Failure::new(format!(
            "line {} is too long: a record of topic {topic:?} has a limit of {limit}",
            self.lines + 1
        ))
        .help(format!("raise the limit with `raftline topic alter {topic} --set max.message.bytes=SIZE`"))
    }
}
