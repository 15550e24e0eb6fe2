//! `raftline bench`: how fast a cluster writes and reads, and how long a record takes.

mod load;
mod meter;

use std::sync::Arc;
use std::time::Duration;

use raftline_client::{
    Client, Consumer, ConsumerConfig, ConsumerRecord, NewTopic, Position, ProducerConfig, TopicDeletion,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::load::{Load, LoadFlags};
use self::meter::{Meter, Report};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::flags::{self};
use crate::output::{Output, count};
use crate::signals;

const LATENCY_RATE: u64 = 1000;
const RECORDS_PER_READ: usize = 4096;
/// How long after the last acknowledgement the reader may take to get the last record.
const READ_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write records, as fast as possible or at a fixed rate, and time their acknowledgements
    Produce(WriteArgs),
    /// Read a topic from its start to its end, as fast as possible
    Consume(ReadArgs),
    /// Write at a fixed rate, and time each record from when it was due until a consumer has it
    Latency(WriteArgs),
}

#[derive(Debug, clap::Args)]
pub struct WriteArgs {
    /// Write to this topic, where the records stay [default: a new one, which is deleted afterwards]
    #[arg(long, conflicts_with_all = ["partitions", "replicas", "set"])]
    topic: Option<String>,
    /// The partitions of the new topic
    #[arg(long, value_name = "N", default_value = "12")]
    partitions: u32,
    /// The replicas of the new topic [default: 3, or as many as there are brokers]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// A setting of the new topic, such as durability=replicated
    #[arg(long, value_name = "KEY=VALUE", value_parser = flags::key_value)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Debug, clap::Args)]
pub struct ReadArgs {
    topic: String,
    #[command(flatten)]
    client: ClientFlags,
}

/// A signal ends the run early, with the report so far.
pub async fn run(command: Command, out: &mut Output) -> Result {
    let stop = signals::stop_token()?;
    match command {
        Command::Produce(args) => in_topic(&args, &stop, produce).await?.print(args.client.json, out),
        Command::Latency(args) => in_topic(&args, &stop, latency).await?.print(args.client.json, out),
        Command::Consume(args) => consume(&args, &stop).await?.print(args.client.json, out),
    }
}

async fn in_topic(
    args: &WriteArgs,
    stop: &CancellationToken,
    measure: impl AsyncFnOnce(&Client, Load<'_>) -> Result<Report>,
) -> Result<Report> {
    let client = args.client.connect().await?;
    if let Some(topic) = &args.topic {
        return measure(&client, Load::new(&args.load, topic, stop)).await;
    }
    let name = format!("bench-{:016x}", fastrand::u64(..));
    let mut topic = NewTopic::new(&name).partitions(args.partitions);
    topic = args.replicas.into_iter().fold(topic, NewTopic::replicas);
    topic = args.set.iter().fold(topic, |topic, (key, value)| topic.set(key, value));
    client.admin().create_topic(topic).await?;
    let report = measure(&client, Load::new(&args.load, &name, stop)).await;
    if let Err(error) = client.admin().delete_topic_with(TopicDeletion::new(&name).purge(true)).await {
        warn(&format!("topic {name} is left over: {error}"));
    }
    report
}

async fn produce(client: &Client, load: Load<'_>) -> Result<Report> {
    let producer = load.producer(client, ProducerConfig::new()).await?;
    let (meter, _progress) = Meter::start("written");
    load.write(&producer, &meter, Some(&meter)).await?;
    Ok(meter.report(Some("acknowledgement")))
}

async fn latency(client: &Client, load: Load<'_>) -> Result<Report> {
    let load = load.or_at_rate(LATENCY_RATE);
    let producer = load.producer(client, ProducerConfig::new().linger(Duration::ZERO)).await?;
    let mut consumer = client.consumer(ConsumerConfig::new());
    consumer.assign_topic(load.topic, Position::End).await?;
    let (meter, _progress) = Meter::start("written and read");
    let (sent, total) = watch::channel(None);
    let reader =
        AbortOnDropHandle::new(tokio::spawn(time_arrivals(consumer, load.run, meter.clone(), total)));
    let written = load.write(&producer, &meter, None).await?;
    sent.send_replace(Some(written));
    match tokio::time::timeout(READ_PATIENCE, reader).await {
        Ok(read) => read.expect("a panic ends the process")?,
        Err(_) => {
            let missing = count(written - meter.records(), "record");
            return Err(Failure::new(format!("{missing} did not reach the consumer in {READ_PATIENCE:?}")));
        }
    }
    Ok(meter.report(Some("end to end")))
}

/// Reads until it has all the records of this run. Those of other writers do not count.
async fn time_arrivals(
    mut consumer: Consumer,
    run: u64,
    meter: Arc<Meter>,
    mut total: watch::Receiver<Option<u64>>,
) -> Result {
    while total.borrow_and_update().is_none_or(|total| meter.records() < total) {
        let records = tokio::select! {
            records = consumer.recv_many(RECORDS_PER_READ) => records?,
            Ok(()) = total.changed() => continue,
        };
        for value in records.iter().filter_map(|record| record.value.as_deref()) {
            if let Some(due) = load::due_time(value, run) {
                meter.count(1, value.len());
                meter.time_since(due);
            }
        }
    }
    Ok(())
}

async fn consume(args: &ReadArgs, stop: &CancellationToken) -> Result<Report> {
    let mut consumer = args.client.connect().await?.consumer(ConsumerConfig::new());
    let (meter, _progress) = Meter::start("read");
    consumer.assign_topic(&args.topic, Position::Start).await?;
    consumer.stop_at_end().await?;
    let size = |record: &ConsumerRecord| -> usize {
        record.key.iter().chain(&record.value).map(|bytes| bytes.len()).sum()
    };
    while let Some(records) = stop.run_until_cancelled(consumer.recv_many(RECORDS_PER_READ)).await {
        let records = records?;
        if records.is_empty() {
            break;
        }
        meter.count(records.len() as u64, records.iter().map(size).sum());
    }
    if meter.records() == 0 && !stop.is_cancelled() {
        return Err(Failure::new(format!("topic {:?} has no records to read", args.topic))
            .help(format!("fill it with `raftline bench produce --topic {}`", args.topic)));
    }
    Ok(meter.report(None))
}
