//! Measures three real controllers that serve many [lightweight brokers](light):
//!
//!     cargo bench --bench metadata [-- BROKERS [PARTITIONS]]
//!
//! The default is 1,000 brokers and two million partitions, on three replicas.

mod light;

use std::error::Error;
use std::time::{Duration, Instant};

use light::{LightBroker, Seen};
use raftline_client::{Client, NewTopic};
use raftline_testing::{Cluster, Node, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::Value;
use tokio::runtime::{Builder, Handle};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TOPICS: u32 = 20;
/// Longer than a session, so a broker that is fenced by mistake is fenced within it.
const QUIET: Duration = Duration::from_secs(4);

#[tokio::main]
async fn main() -> Result {
    // Only `cargo bench` passes this flag.
    let (flags, numbers): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|one| one.starts_with('-'));
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let count: u32 = numbers.first().map_or(Ok(1000), |text| text.parse())?;
    let partitions: u32 = numbers.get(1).map_or(Ok(2_000_000), |text| text.parse())?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;

    let mut cluster = Cluster::start(3, 0);
    let addresses: Vec<_> = cluster.controllers.iter().map(|node| cluster.address(*node)).collect();
    let beats = Box::leak(Box::new(Builder::new_multi_thread().worker_threads(1).enable_all().build()?));
    let starts =
        (1..=count).map(|id| beats.spawn(LightBroker::start(id, addresses.clone(), Handle::current())));
    let mut brokers = Vec::new();
    for start in starts.collect::<Vec<_>>() {
        brokers.push(start.await??);
    }
    wait_until("every broker to be active", || active_brokers(&cluster) == brokers.len());

    let (admin, started) = (Client::connect(addresses.join(",")).await?.admin(), Instant::now());
    for topic in 0..TOPICS {
        let offset = latest(&brokers, |seen| seen.offset);
        admin.create_topic(NewTopic::new(format!("t{topic}")).partitions(partitions / TOPICS)).await?;
        wait_until("every broker to have the topic", || brokers.iter().all(|one| one.seen().offset > offset));
    }
    println!("{partitions} partitions created, and sent to {count} brokers: {:.1?}", started.elapsed());
    settle(&brokers);
    println!("brokers fenced by mistake meanwhile: {}", fences(&cluster));

    fail_a_broker(&cluster, &mut brokers);
    let peak = cluster.controllers.iter().map(|node| peak_memory_mib(cluster.pid(*node)));
    println!("peak memory of each controller, in MiB: {:?}", peak.collect::<Result<Vec<_>>>()?);
    fail_the_controller(&mut cluster, &brokers);
    Ok(())
}

fn fail_a_broker(cluster: &Cluster, brokers: &mut Vec<LightBroker>) {
    let crashed = brokers.pop();
    let sum = |of: fn(Seen) -> u64| brokers.iter().map(|one| of(one.seen())).sum::<u64>();
    let (messages, bytes, started) = (sum(|seen| seen.messages), sum(|seen| seen.bytes), Instant::now());
    drop(crashed);
    wait_until("the news", || brokers.iter().all(|one| one.seen().last_entry_at > started));
    settle(brokers);
    assert_eq!(active_brokers(cluster), brokers.len());
    println!(
        "a broker's crash, with every new leader, known to all: {:.2?}, in {:.2} messages and {} bytes for each",
        latest(brokers, |seen| seen.last_entry_at) - started,
        (sum(|seen| seen.messages) - messages) as f64 / brokers.len() as f64,
        (sum(|seen| seen.bytes) - bytes) / brokers.len() as u64,
    );
}

fn fail_the_controller(cluster: &mut Cluster, brokers: &[LightBroker]) {
    let (quorum, fenced, started) = (cluster.quorum(), fences(cluster), Instant::now());
    cluster.kill(&[Node::Controller(quorum.leader)]);
    wait_until("a successor", || brokers.iter().all(|one| one.seen().controller_epoch > quorum.epoch));
    settle(brokers);
    println!(
        "kill -9 of the active controller, until the next has answered every broker: {:.2?}, with {} fenced",
        latest(brokers, |seen| seen.epoch_since) - started,
        fences(cluster) - fenced,
    );
}

fn latest<T: Ord>(brokers: &[LightBroker], of: impl Fn(Seen) -> T) -> T {
    brokers.iter().map(|one| of(one.seen())).max().expect("there are brokers")
}

fn settle(brokers: &[LightBroker]) {
    wait_until("quiet", || {
        latest(brokers, |seen| seen.last_entry_at.max(seen.epoch_since)).elapsed() > QUIET
    });
}

fn active_brokers(cluster: &Cluster) -> usize {
    let status: Value = cluster.run("cluster status --json").json();
    status["brokers"].as_array().into_iter().flatten().filter(|broker| broker["state"] == "active").count()
}

fn fences(cluster: &Cluster) -> usize {
    cluster.controllers.iter().map(|node| cluster.logged(*node, "was fenced")).sum()
}

fn peak_memory_mib(pid: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1).ok_or("no VmHWM")?;
    Ok(kib.parse::<u64>()? >> 10)
}
