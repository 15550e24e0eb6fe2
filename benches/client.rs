//! Measures the client against a cluster of its own, with one broker:
//!
//!     cargo bench --bench client [-- RECORDS [ROUNDS]]
//!
//! It prints the producer's and a group consumer's rates with 100-byte records, and the time from one of
//! ten members starting to leave until the other nine hold all partitions.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::{Duration, Instant};

use raftline_client::{
    Client, GroupConfig, GroupConsumer, NewTopic, ProducerConfig, ProducerRecord, TopicDeletion,
};
use raftline_testing::{Cluster, Node};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MEMBERS: usize = 10;
const PARTITIONS: usize = 100;
const RUNS: usize = 3;
const DEADLINE: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result {
    // Only `cargo bench` passes this flag.
    let (flags, numbers): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|one| one.starts_with('-'));
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let records = numbers.first().map_or(Ok(5_000_000), |text| text.parse())?;
    let rounds = numbers.get(1).map_or(Ok(20), |text| text.parse())?;
    let cluster = Cluster::start(1, 1);
    let address = cluster.address(Node::Broker(101));
    let client = Client::connect(&address).await?;
    rebalance(&client, &address, rounds).await?;
    for run in 0..RUNS {
        throughput(&client, &format!("throughput-{run}"), records).await?;
    }
    Ok(())
}

async fn throughput(client: &Client, topic: &str, records: u32) -> Result {
    let rate = |since: Instant| f64::from(records) / since.elapsed().as_secs_f64();
    client.admin().create_topic(NewTopic::new(topic)).await?;
    let producer = client.producer(ProducerConfig::new());
    let started = Instant::now();
    for _ in 0..records {
        producer.send(ProducerRecord::new(topic).value(&[b'x'; 100])).await?;
    }
    producer.flush().await?;
    let written = rate(started);

    let (started, mut unread) = (Instant::now(), records as usize);
    let mut consumer = client.group_consumer(GroupConfig::new(topic).topics([topic])).await?;
    while unread > 0 {
        unread -= consumer.recv_many(1000).await?.len();
    }
    consumer.close().await?;
    println!(
        "{records} records of 100 bytes: {written:.0} a second written, {:.0} read in a group",
        rate(started)
    );
    client.admin().delete_topic_with(TopicDeletion::new(topic).purge(true)).await?;
    Ok(())
}

async fn rebalance(client: &Client, address: &str, rounds: usize) -> Result {
    client.admin().create_topic(NewTopic::new("shared").partitions(PARTITIONS as u32)).await?;
    let held = watch::Sender::new(vec![Vec::new(); MEMBERS]);
    let mut members = Vec::new();
    for seat in 0..MEMBERS {
        members.push(Member::start(address, seat, held.clone()).await?);
    }
    let mut times = Vec::new();
    for seat in (0..MEMBERS).cycle().take(rounds.max(1)) {
        shared_among(&held, MEMBERS).await?;
        let started = Instant::now();
        members[seat].stop.cancel();
        shared_among(&held, MEMBERS - 1).await?;
        times.push(started.elapsed());
        (&mut members[seat].task).await??;
        members[seat] = Member::start(address, seat, held.clone()).await?;
    }
    for member in members {
        member.stop.cancel();
        member.task.await??;
    }
    times.sort();
    println!(
        "one of {MEMBERS} members leaves, {PARTITIONS} partitions: median {:.1?}, worst {:.1?} of {} rounds",
        times[times.len() / 2],
        times[times.len() - 1],
        times.len()
    );
    Ok(())
}

/// The partitions that each member's application has been given.
type Held = watch::Sender<Vec<Vec<u32>>>;

async fn shared_among(held: &Held, members: usize) -> Result {
    let is_shared = |held: &Vec<Vec<u32>>| {
        let all: BTreeSet<_> = held.iter().flatten().collect();
        let fair = PARTITIONS / members..=PARTITIONS.div_ceil(members);
        all.len() == PARTITIONS
            && held.iter().filter(|share| fair.contains(&share.len())).count() == members
            && held.iter().map(Vec::len).sum::<usize>() == PARTITIONS
    };
    tokio::time::timeout(DEADLINE, held.subscribe().wait_for(is_shared)).await??;
    Ok(())
}

struct Member {
    stop: CancellationToken,
    task: JoinHandle<Result>,
}

impl Member {
    /// Each has connections of its own, as a process would.
    async fn start(address: &str, seat: usize, held: Held) -> Result<Member> {
        let config = GroupConfig::new("ten").topics(["shared"]);
        let consumer = Client::connect(address).await?.group_consumer(config).await?;
        let stop = CancellationToken::new();
        Ok(Member { task: tokio::spawn(Self::run(consumer, seat, held, stop.clone())), stop })
    }

    async fn run(mut consumer: GroupConsumer, seat: usize, held: Held, stop: CancellationToken) -> Result {
        while let Some(event) = stop.run_until_cancelled(consumer.next_event(1)).await {
            event?;
            held.send_modify(|held| held[seat] = consumer.assignment().remove("shared").unwrap_or_default());
        }
        held.send_modify(|held| held[seat].clear());
        Ok(consumer.close().await?)
    }
}
