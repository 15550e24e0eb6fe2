//! Measures what a good client gets from a secured broker that is beset by a [crowd] of bad ones:
//!
//!     cargo bench --bench siege [-- SECONDS]
//!
//! The broker has the default limits, and is killed once it takes 1 GiB. It runs on Linux only.

mod crowd;
mod memory;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crowd::Crowd;
use memory::Memory;
use raftline_client::{Client, ClientConfig, ConsumerConfig, Position, ProducerConfig, ProducerRecord};
use raftline_testing::{Cluster, Node, PASSWORD};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const BROKER: Node = Node::Broker(101);
const CAP: u64 = 1 << 30;
const IDLE: usize = 10_000;
const READERS: usize = 500;
const PRODUCERS: usize = 100;
/// One is too small to count against the broker's memory, and the other must wait its turn for some.
const RECORD_BYTES: [usize; 2] = [100, 100_000];

fn main() -> Result {
    // Only `cargo bench` passes this flag.
    let (flags, numbers): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|one| one.starts_with('-'));
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let time = Duration::from_secs(numbers.first().map_or(Ok(60), |text| text.parse())?);
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let cluster = Cluster::plan(1, 1).secured().with_broker_flags("--retention-check 1s").started();
    cluster.sandbox.run("cert user crowd").ok();
    cluster.run("acl allow CN=crowd read,write --topic flood --topic backlog").ok();
    cluster.add_user("good", &["read,write --topic good --prefixed"]);
    cluster.run("topic create flood --set retention.bytes=1GiB --set segment.bytes=128MiB").ok();
    cluster.run("topic create backlog").ok();
    cluster.run_with("produce backlog", format!("{}\n", "x".repeat(999)).repeat(200_000)).ok();
    RECORD_BYTES.iter().for_each(|bytes| _ = cluster.run(&format!("topic create good-{bytes}")).ok());

    let memory = Memory::watch(cluster.pid(BROKER), cluster.sandbox.port(0), CAP);
    // The good client has threads of its own, so that it does not wait behind the crowd in this process.
    let (ours, theirs) = (tokio::runtime::Runtime::new()?, tokio::runtime::Runtime::new()?);
    let crowd = Arc::new(Crowd::new(&cluster));
    let phase = |name: &str, time| -> Result {
        let (started, sent, stalls) = (Instant::now(), crowd.sent.load(Relaxed), crowd.stalls.load(Relaxed));
        let [small, large] = RECORD_BYTES.map(|bytes| be_good(&cluster, bytes, time));
        let (small, large) = ours.block_on(async { tokio::try_join!(small, large) })?;
        let rate = (crowd.sent.load(Relaxed) - sent) as f64 / started.elapsed().as_secs_f64() / 1e6;
        let stalls = crowd.stalls.load(Relaxed) - stalls;
        println!("{name}:\n  {}\n  {small}\n  {large}", memory.take_peak());
        println!("  the producers got {rate:.0} MB/s in, and {stalls} readers were closed and came back");
        Ok(())
    };
    phase("alone", time / 12)?;
    theirs.block_on(crowd.add_idle(IDLE))?;
    phase(&format!("with {IDLE} idle connections"), time / 12)?;
    let _inside = theirs.enter();
    crowd.add_readers(READERS);
    phase(&format!("and {READERS} stalled readers"), time / 3)?;
    crowd.add_producers(PRODUCERS);
    phase(&format!("and {PRODUCERS} producers that never wait"), time)?;
    match crowd.lost.load(Relaxed) {
        0 => Ok(()),
        lost => Err(format!("{lost} idle connections or producers were cut off").into()),
    }
}

/// Logs in afresh, and then writes one record at a time and reads it back.
async fn be_good(cluster: &Cluster, bytes: usize, time: Duration) -> Result<String> {
    let config = ClientConfig::new().bootstrap(cluster.address(BROKER)).user("good").password(PASSWORD);
    let client = Client::connect_with(&config.tls_ca(cluster.sandbox.path("certs/ca.pem"))).await?;
    let (topic, producer) = (format!("good-{bytes}"), client.producer(ProducerConfig::new()));
    let mut consumer = client.consumer(ConsumerConfig::new());
    consumer.assign_topic(&topic, Position::End).await?;
    let (started, mut times) = (Instant::now(), Vec::new());
    while started.elapsed() < time {
        let (value, sent) = (Vec::from_iter((0..bytes).map(|_| fastrand::u8(..))), Instant::now());
        producer.send(ProducerRecord::new(&topic).value(&value)).await?.await?;
        let record = timeout(raftline_testing::DEADLINE, consumer.recv()).await??;
        if record.and_then(|record| record.value).as_deref() != Some(&value[..]) {
            return Err("a record came back changed, twice or not at all".into());
        }
        times.push(sent.elapsed());
        sleep(Duration::from_millis(10)).await;
    }
    times.sort();
    let [median, p99, worst] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    let count = times.len();
    Ok(format!(
        "{count} records of {bytes} bytes came back: median {median:.1?}, p99 {p99:.1?}, worst {worst:.1?}"
    ))
}
