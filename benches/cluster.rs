//! Measures how quickly a cluster starts, fails over and creates partitions:
//!
//!     cargo bench --bench cluster

use std::time::{Duration, Instant};

use raftline_client::{Client, Error, NewTopic, Producer, ProducerConfig, ProducerRecord, TopicDeletion};
use raftline_testing::{Cluster, Node, Sandbox};

const ROUNDS: usize = 11;
const WIDE: u32 = 10_000;
const WRITES_AROUND_A_KILL: usize = 100;

#[tokio::main]
async fn main() -> Result<(), Error> {
    // Only `cargo bench` passes this flag.
    if std::env::args().any(|flag| flag == "--bench") {
        report("from starting dev to the first acknowledged record", async |_| first_record().await).await?;
        let mut cluster = Cluster::start(3, 3);
        let client = Client::connect(&cluster.addresses(&cluster.brokers)).await?;
        report("pause in writes after kill -9 of the leader", async |round| {
            pause(&mut cluster, &client, round).await
        })
        .await?;
        report("creating 10,000 partitions on three replicas", async |_| create_wide(&client, false).await)
            .await?;
        report("the same, and a record acknowledged in each", async |_| create_wide(&client, true).await)
            .await?;
    }
    Ok(())
}

async fn report(
    what: &str,
    mut measure: impl AsyncFnMut(usize) -> Result<Duration, Error>,
) -> Result<(), Error> {
    let mut times = Vec::new();
    for round in 0..ROUNDS {
        times.push(measure(round).await?);
    }
    times.sort();
    println!("{what}: median {:.0?}, worst {:.0?} of {ROUNDS}", times[ROUNDS / 2], times[ROUNDS - 1]);
    Ok(())
}

async fn write(producer: &Producer, topic: &str) -> Result<(), Error> {
    producer.send(ProducerRecord::new(topic).value("record")).await?.await.map(drop)
}

async fn first_record() -> Result<Duration, Error> {
    let sandbox = Sandbox::new();
    let started = Instant::now();
    let mut dev = sandbox.spawn("dev", &mut sandbox.command(&format!("dev --port {}", sandbox.port(0))));
    dev.wait_for_output("Ctrl-C");
    let client = Client::connect(&sandbox.address(0)).await?;
    client.admin().create_topic(NewTopic::new("first").replicas(3)).await?;
    write(&client.producer(ProducerConfig::new()), "first").await?;
    Ok(started.elapsed())
}

/// The longest that a producer which writes one record at a time goes without an acknowledgement.
async fn pause(cluster: &mut Cluster, client: &Client, round: usize) -> Result<Duration, Error> {
    let topic = format!("failover-{round}");
    client.admin().create_topic(NewTopic::new(&topic).replicas(3)).await?;
    let leader = cluster.partitions(&topic)[0].leader.map(Node::Broker);
    let producer = client.producer(ProducerConfig::new());
    let mut longest = Duration::ZERO;
    for count in 0..2 * WRITES_AROUND_A_KILL {
        let started = Instant::now();
        if count == WRITES_AROUND_A_KILL {
            cluster.kill(leader.as_slice());
        }
        write(&producer, &topic).await?;
        if count >= WRITES_AROUND_A_KILL {
            longest = longest.max(started.elapsed());
        }
    }
    cluster.launch_missing();
    cluster.wait_until_healthy();
    Ok(longest)
}

async fn create_wide(client: &Client, then_write: bool) -> Result<Duration, Error> {
    let topic = format!("wide-{}", fastrand::u64(..));
    let started = Instant::now();
    client.admin().create_topic(NewTopic::new(&topic).partitions(WIDE).replicas(3)).await?;
    if then_write {
        let producer = client.producer(ProducerConfig::new());
        for partition in 0..WIDE {
            producer.send(ProducerRecord::new(&topic).partition(partition).value("record")).await?;
        }
        producer.flush().await?;
    }
    let took = started.elapsed();
    client.admin().delete_topic_with(TopicDeletion::new(&topic).purge(true)).await?;
    Ok(took)
}
