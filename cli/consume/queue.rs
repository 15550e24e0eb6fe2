//! `raftline consume --queue`: accepts the records that have been printed and flushed, and no others.
//!
//! Printing blocks this thread for as long as the reader likes. So a task runs beside it for each batch, which accepts
//! what has been printed, renews the locks of the rest, and warns of whatever may be printed twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use raftline_client::{
    Acknowledger, Admin, Outcome, QueueConfig, QueueConsumer, QueuePartition, QueueRecord,
};
use raftline_proto::units::format_duration;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Args, print};
use crate::failure::{Failure, Result, warn};
use crate::output::{Output, count};

/// Few enough to leave some for the other workers.
const RECORDS_AT_ONCE: u64 = 100;
/// How often a batch that is still being printed is looked after. The shortest lock is several times as long.
const TICK: Duration = Duration::from_millis(200);
/// With `--until-end`: how long a receive waits, and how long records may be out of reach.
const IDLE: Duration = Duration::from_millis(200);
const STALL: Duration = Duration::from_secs(30);
/// All that was printed is accepted by then, so leaving is not worth a long wait.
const LEAVE: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Queues")]
pub struct QueueFlags {
    /// Take single records as a worker of this share group, and accept what is printed. A new queue starts at the
    /// oldest record. --until-end stops once no record is ready
    #[arg(long = "queue", id = "queue", value_name = "G", conflicts_with_all = ["group", "instance_id", "session_timeout", "search"])]
    pub name: Option<String>,
}

/// Refuses the flags that a queue cannot honour.
pub fn check(args: &Args) -> Result {
    const START: &str = "a new queue starts at the oldest record, and `raftline group reset G --queue --topic T --to WHERE` moves it";
    const STOP: &str = "a queue has no order to stop in; use --max or --until-end";
    let flags = [
        (args.from_beginning, "--from-beginning", START),
        (args.from.is_some(), "--from", START),
        (args.last.is_some(), "--last", START),
        (args.until.is_some(), "--until", STOP),
        (args.partition.is_some(), "--partition", "every worker takes records from every partition"),
        (args.rack.is_some(), "--rack", "only a partition's leader hands out a queue's records"),
        (
            args.read_uncommitted,
            "--read-uncommitted",
            "the group's setting share.isolation.level decides that for all of its workers",
        ),
    ];
    match flags.into_iter().find(|(is_given, ..)| *is_given) {
        Some((_, flag, help)) => Err(Failure::new(format!("{flag} cannot be used with --queue")).help(help)),
        None => Ok(()),
    }
}

pub async fn run(group: &str, args: &Args, out: &mut Output, stop: &CancellationToken) -> Result {
    let start = async {
        let client = args.client.connect().await?;
        let consumer = client.queue_consumer(QueueConfig::new(group).topics(&args.topics)).await?;
        Ok::<_, Failure>(Source { consumer, admin: client.admin(), group, args })
    };
    let Some(source) = stop.run_until_cancelled(start).await else { return Ok(()) };
    let mut source = source?;
    let printed = print_all(&mut source, out, stop).await;
    let left = match timeout(LEAVE, source.consumer.close()).await {
        Ok(left) => left.map_err(|error| error.to_string()),
        Err(_) => Err(format!("cannot leave queue {group:?} within {}", format_duration(LEAVE))),
    };
    match left {
        // After a failure, leaving tends to fail for the same cause.
        Err(error) if !matches!(printed, Err(Failure::Error { .. })) => {
            warn(&format!("{error}; the records that were not printed come again when their locks end"));
        }
        _ => {}
    }
    printed
}

async fn print_all(source: &mut Source<'_>, out: &mut Output, stop: &CancellationToken) -> Result {
    let mut left = source.args.max.unwrap_or(u64::MAX);
    while left > 0 && !stop.is_cancelled() {
        let next = stop.run_until_cancelled(source.next(left.min(RECORDS_AT_ONCE) as usize)).await;
        let Some(records) = next.transpose()?.filter(|records| !records.is_empty()) else { break };
        left -= records.len() as u64;
        let batch = Arc::new(Batch {
            records,
            printed: AtomicUsize::new(0),
            is_over: CancellationToken::new(),
            acknowledger: source.consumer.acknowledger(),
        });
        let keeper = tokio::spawn(batch.clone().keep(stop.clone()));
        let printed = batch.print(source.args, out, stop);
        keeper.await.map_err(|error| Failure::new(format!("cannot accept the records: {error}")))??;
        printed?;
    }
    Ok(())
}

struct Source<'a> {
    consumer: QueueConsumer,
    admin: Admin,
    group: &'a str,
    args: &'a Args,
}

impl Source<'_> {
    /// No records means the end.
    async fn next(&mut self, max: usize) -> Result<Vec<QueueRecord>> {
        if self.args.until_end {
            return self.next_ready(max).await;
        }
        loop {
            match self.consumer.recv_many(max).await {
                Err(error) if error.is_retriable() => warn(&format!("{error}; still trying")),
                received => return Ok(received?),
            }
        }
    }

    /// An empty answer does not show that the queue is drained, since a partition may be between leaders.
    async fn next_ready(&mut self, max: usize) -> Result<Vec<QueueRecord>> {
        let started = Instant::now();
        loop {
            let records = self.consumer.recv_within(max, IDLE).await?;
            if !records.is_empty() {
                return Ok(records);
            }
            let is_pending = |one: &QueuePartition| {
                self.args.topics.iter().any(|topic| **topic == *one.partition.topic)
                    && one.waiting.zip(one.delayed).is_none_or(|(waiting, delayed)| waiting > delayed)
            };
            let partitions = self.admin.describe_group(self.group).await?.queue_partitions;
            let Some(pending) = partitions.into_iter().find(is_pending) else { return Ok(records) };
            if started.elapsed() >= STALL {
                let cause = pending.problem.unwrap_or_else(|| match pending.waiting {
                    Some(_) => "an open transaction or the limit of locks may hold them back".into(),
                    None => "its leader does not answer".into(),
                });
                let (at, stall) = (pending.partition, format_duration(STALL));
                return Err(Failure::new(format!(
                    "the records of {at} have been out of reach for {stall}: {cause}"
                )));
            }
        }
    }
}

/// The records of one receive, which are at least one.
struct Batch {
    records: Vec<QueueRecord>,
    /// How many of them, from the first, have been flushed.
    printed: AtomicUsize,
    /// No more will be printed.
    is_over: CancellationToken,
    acknowledger: Acknowledger,
}

impl Batch {
    fn print(&self, args: &Args, out: &mut Output, stop: &CancellationToken) -> Result {
        let _over = self.is_over.drop_guard_ref();
        for held in self.records.iter().take_while(|_| !stop.is_cancelled()) {
            print(out, args, held.record.clone())?;
            out.flush()?;
            self.printed.fetch_add(1, Ordering::Release);
        }
        Ok(())
    }

    /// Runs until the printing is over, all that was printed is accepted, and the rest is returned.
    async fn keep(self: Arc<Self>, stop: CancellationToken) -> Result {
        let (lock, started) = (self.records[0].lock, Instant::now());
        let (mut accepted, mut renewed, mut renews) = (0, started, true);
        let (mut told_of_block, mut told_of_stop) = (false, false);
        loop {
            let was_stopped = stop.is_cancelled();
            let is_over = timeout(TICK, self.is_over.cancelled()).await.is_ok();
            let (done, unprinted) = self.records.split_at(self.printed.load(Ordering::Acquire));
            let fresh = &done[std::mem::replace(&mut accepted, done.len())..];
            self.acknowledge(fresh, Outcome::Accept, "may be printed again").await?;
            if is_over {
                // Leaving would use up a delivery of each, and a few broken runs would then make them dead.
                return self.acknowledge(unprinted, Outcome::Return, "may lose a delivery").await.map(drop);
            }
            if renews && renewed.elapsed() >= lock / 3 {
                renewed = Instant::now();
                let fate = "may also go to another worker, because the output is slow";
                let outcome = self.acknowledge(unprinted, Outcome::Renew, fate).await;
                // A group may forbid renewals, which must not keep the printed records from being accepted.
                renews = outcome.unwrap_or_else(|failure| {
                    warn(&format!(
                        "{} {fate}: {}",
                        count(unprinted.len() as u64, "record"),
                        failure.message()
                    ));
                    false
                });
            }
            if renews && started.elapsed() >= lock && !std::mem::replace(&mut told_of_block, true) {
                let held = count(unprinted.len() as u64, "record");
                warn(&format!(
                    "the output is blocked, and this worker keeps {held} from the others until it moves"
                ));
            }
            if was_stopped && !std::mem::replace(&mut told_of_stop, true) {
                warn(
                    "waiting for the output to take the rest of a record; a second signal exits at once, and the record comes again",
                );
            }
        }
    }

    /// Returns whether no record was refused. `fate` is what a failure means for a record.
    async fn acknowledge(&self, records: &[QueueRecord], outcome: Outcome, fate: &str) -> Result<bool> {
        let outcomes: Vec<_> = records.iter().map(|record| (record, outcome)).collect();
        let (failed, cause) = match self.acknowledger.acknowledge(&outcomes).await {
            Ok(refused) if refused.is_empty() => return Ok(true),
            Ok(refused) => (refused.len(), refused[0].error.clone()),
            Err(error) if error.is_retriable() => (records.len(), error),
            Err(error) => return Err(error.into()),
        };
        warn(&format!("{} {fate}: {cause}", count(failed as u64, "record")));
        Ok(false)
    }
}
