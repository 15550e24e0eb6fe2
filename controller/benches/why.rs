//! Times `metadata why` on a long history.
//!
//! `cargo bench -p raftline-controller --bench why -- [CHANGES]` makes that many partition changes,
//! a million by default, among a tenth as many partitions. Half come as failovers of a thousand
//! partitions, and half one to an entry. The time is the controller's, without the network.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use raftline_controller::history::{Applied, Archive, DIR, Faults, History, INDEX_DIR, Limits};
use raftline_metadata::{Broker, BrokerState, Change, Delta, Entry, Image, Level, Partition, Reason, Record};
use raftline_proto::v1::ExplainMetadataRequest;
use raftline_proto::{
    BrokerEpoch, BrokerId, ClusterId, DirectoryId, IncarnationId, PartitionId, TopicId, time,
};
use raftline_storage::OsFs;

const PARTITIONS_PER_TOPIC: u32 = 1000;
const BROKERS: u32 = 10;
const SAMPLES: u32 = 200;

struct Cluster {
    image: Image,
    history: History,
}

impl Cluster {
    async fn commit(&mut self, cause: String, records: Vec<Record>) {
        let (before, changes) = (self.image.clone(), vec![Change { cause, records }]);
        let entry = Entry { unix_ms: time::unix_ms(), decided_on: before.offset(), changes };
        self.image.apply(before.offset().next(), &entry, &mut Delta::default()).unwrap();
        self.history.record(Applied { before, after: self.image.clone(), bytes: entry.encode() }).await;
    }

    /// Passes the leadership on, and leaves the old leader out of the ISR.
    fn fail_over(&self, topic: TopicId, indexes: std::ops::Range<u32>) -> Vec<Record> {
        let partitions = indexes.map(|index| {
            let (_, old) = self.image.partition(PartitionId::new(topic, index)).unwrap();
            let mut new =
                Partition { epoch: old.epoch.next(), leader_epoch: old.leader_epoch.next(), ..old.clone() };
            new.isr = old.replicas.iter().copied().filter(|id| Some(*id) != old.leader).collect();
            new.leader = new.isr.first().copied();
            (index, new)
        });
        vec![Record::PartitionsSet { topic, partitions: partitions.collect() }]
    }
}

fn start(dir: &Path) -> History {
    let limits = Limits { age: Duration::MAX, bytes: 256 << 20 };
    History::start(Arc::new(OsFs), dir.join(DIR), Some(dir.join(INDEX_DIR)), limits, Faults::default())
}

async fn fill(history: History, topics: u32, changes: u32) -> Image {
    let mut cluster = Cluster { image: Image::default(), history };
    let founded = Record::ClusterFounded { id: ClusterId::random(), level: Level::NEWEST };
    let brokers = (0..BROKERS).map(|id| {
        Record::BrokerSet(Broker {
            id: BrokerId(id),
            epoch: BrokerEpoch(id.into()),
            directory: DirectoryId::random(),
            incarnation: IncarnationId::random(),
            address: format!("broker-{id}:9092"),
            listeners: Default::default(),
            rack: None,
            state: BrokerState::Active,
            reason: Reason::CaughtUp,
            ailment: None,
            draining: false,
        })
    });
    cluster.commit("founded".into(), std::iter::once(founded).chain(brokers).collect()).await;
    let id = |topic: u32| TopicId::from_u128(u128::from(topic % topics) + 1);
    for topic in 0..topics {
        let replicas = (0..3 * PARTITIONS_PER_TOPIC).map(|n| BrokerId(n % BROKERS)).collect();
        let set =
            Record::TopicSet { id: id(topic), name: format!("topic-{topic}"), settings: Default::default() };
        let added = Record::PartitionsAdded { topic: id(topic), replicas_each: 3, replicas };
        cluster.commit(format!("topic topic-{topic} was created"), vec![set, added]).await;
    }
    for round in 0..changes.div_ceil(2 * PARTITIONS_PER_TOPIC) {
        let cause = format!("broker {} was fenced (connection refused)", round % BROKERS);
        cluster.commit(cause, cluster.fail_over(id(round), 0..PARTITIONS_PER_TOPIC)).await;
        for index in 0..PARTITIONS_PER_TOPIC {
            let cause = format!("leader {} could not reach its followers", index % BROKERS);
            cluster.commit(cause, cluster.fail_over(id(round + index), index..index + 1)).await;
        }
    }
    cluster.image
}

fn partition(n: u32, topics: u32) -> ExplainMetadataRequest {
    let (topic, partition) = (format!("topic-{}", n % topics), Some(n * 389 % PARTITIONS_PER_TOPIC));
    ExplainMetadataRequest { topic, partition, ..Default::default() }
}

fn report(what: &str, archive: &Archive, requests: impl Iterator<Item = ExplainMetadataRequest>) {
    let (mut times, mut steps, mut indexed) = (Vec::new(), 0, 0);
    for request in requests {
        let started = Instant::now();
        let answer = archive.explain(&request).unwrap();
        times.push(started.elapsed());
        steps += answer.steps.len();
        indexed += usize::from(answer.from_index);
    }
    times.sort();
    let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    println!(
        "{what:<26} median {median:>9.2?}, worst {worst:>9.2?} ({} steps each; {indexed} of {count} from the index)",
        steps / count
    );
}

fn mebibytes(dir: &Path) -> f64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(about) if about.is_dir() => mebibytes(&entry.path()),
        about => about.map_or(0, |about| about.len()) as f64 / f64::from(1 << 20),
    };
    std::fs::read_dir(dir).unwrap().flatten().map(size).sum()
}

#[tokio::main]
async fn main() {
    let changes: u32 = std::env::args().skip(1).find_map(|word| word.parse().ok()).unwrap_or(1_000_000);
    let topics = changes.div_ceil(10 * PARTITIONS_PER_TOPIC).max(1);
    let dir = tempfile::tempdir().unwrap();
    let (history, started) = (start(dir.path()), Instant::now());
    let image = fill(history.clone(), topics, changes).await;
    let archive = history.archive(image.clone()).await.unwrap();
    let whole = ExplainMetadataRequest { limit: Some(100_000), ..partition(0, topics) };
    while !archive.explain(&whole).unwrap().from_index {
        std::thread::sleep(Duration::from_millis(100));
    }
    println!(
        "{changes} changes to {} partitions in {} entries, written and indexed in {:.1?}",
        image.partition_count(),
        image.offset(),
        started.elapsed()
    );
    let partitions = || (0..SAMPLES).map(|n| partition(n, topics));
    report("why PARTITION", &archive, partitions());
    report(
        "why TOPIC",
        &archive,
        partitions().map(|request| ExplainMetadataRequest { partition: None, ..request }),
    );
    let broker = |id| ExplainMetadataRequest { broker: Some(id), ..Default::default() };
    report("why --broker", &archive, (0..BROKERS).map(broker));
    history.close().await;
    println!(
        "history {:.1} MiB, index {:.1} MiB",
        mebibytes(&dir.path().join(DIR)),
        mebibytes(&dir.path().join(INDEX_DIR))
    );

    let history = start(dir.path());
    report("why PARTITION, restarted", &history.archive(image).await.unwrap(), partitions());
    history.close().await;
    report(
        "why PARTITION, offline",
        &Archive::open(Arc::new(OsFs), dir.path()).unwrap(),
        partitions().take(1),
    );
}
