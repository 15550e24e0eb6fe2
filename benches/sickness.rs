//! Measures how long writes pause when one machine dies or falls sick:
//!
//!     cargo bench --bench sickness [-- WORD]
//!
//! With a word, only the faults that have it in their name are run.

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
#[tokio::main]
async fn main() -> Result<(), raftline_client::Error> {
    // Only `cargo bench` passes this flag.
    if std::env::args().any(|flag| flag == "--bench") {
        let word = std::env::args().skip(1).find(|word| !word.starts_with('-'));
        faults::report(&word.unwrap_or_default()).await?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
mod faults {
    use std::fs::File;
    use std::io::PipeReader;
    use std::time::{Duration, Instant};

    use raftline_client::{Client, Error, NewTopic, Producer, ProducerConfig, ProducerRecord};
    use rustix::fs::{FallocateFlags, fallocate, statvfs};

    use raftline_testing::sickness::Symptom;
    use raftline_testing::{Cluster, Node};

    const ROUNDS: usize = 5;
    const PARTITIONS: u32 = 6;
    /// Longer than it takes the cluster to notice any of the faults.
    const WATCHED_FOR: Duration = Duration::from_secs(4);
    /// What the victim may use of the volume, which the nodes share.
    const ROOM_BYTES: u64 = 1 << 30;
    const VICTIM: Node = Node::Broker(101);

    #[derive(Clone, Copy, PartialEq)]
    enum Fault {
        Kill,
        HungDisk,
        FullDisk,
        HungController,
        FullPipes,
    }

    const FAULTS: [(Fault, &str); 5] = [
        (Fault::Kill, "kill -9 of a broker"),
        (Fault::HungDisk, "a broker's syncs hang"),
        (Fault::FullDisk, "a broker's disk is full"),
        (Fault::HungController, "the active controller's syncs hang, and a broker dies"),
        (Fault::FullPipes, "every node's stderr is a blocked pipe, and a broker dies"),
    ];

    pub async fn report(word: &str) -> Result<(), Error> {
        for (fault, name) in FAULTS.into_iter().filter(|(_, name)| name.contains(word)) {
            let mut pauses = Vec::new();
            for _ in 0..ROUNDS {
                pauses.push(longest_pause(fault).await?);
            }
            pauses.sort();
            println!(
                "{name}: median {:.1?}, worst {:.1?} of {ROUNDS}",
                pauses[ROUNDS / 2],
                pauses[ROUNDS - 1]
            );
        }
        Ok(())
    }

    /// The longest that it takes to have one record acknowledged in every partition, from the fault on.
    async fn longest_pause(fault: Fault) -> Result<Duration, Error> {
        let (mut cluster, _pipes) = start(fault);
        let client = Client::connect(&cluster.addresses(&cluster.brokers)).await?;
        client.admin().create_topic(NewTopic::new("t").partitions(PARTITIONS).replicas(3)).await?;
        let producer = client.producer(ProducerConfig::new());
        write_to_all(&producer).await?;
        strike(&mut cluster, fault);
        let (struck, mut longest) = (Instant::now(), Duration::ZERO);
        while struck.elapsed() < WATCHED_FOR {
            let started = Instant::now();
            write_to_all(&producer).await?;
            longest = longest.max(started.elapsed());
        }
        assert!(cluster.partitions("t").iter().all(|one| one.leader != Some(101)), "the victim still leads");
        Ok(longest)
    }

    fn start(fault: Fault) -> (Cluster, Vec<PipeReader>) {
        let (mut cluster, mut pipes) = (Cluster::plan(3, 3), Vec::new());
        match fault {
            Fault::Kill => {}
            Fault::HungDisk | Fault::HungController => cluster = cluster.frail(),
            Fault::FullDisk => {
                let volume = statvfs(cluster.sandbox.path("")).unwrap();
                let reserve = volume.f_bavail * volume.f_frsize - ROOM_BYTES;
                cluster
                    .launch_with(VICTIM, &format!("{} --disk-reserve {reserve}", cluster.arguments(VICTIM)));
            }
            Fault::FullPipes => {
                pipes.extend(cluster.nodes().into_iter().map(|node| cluster.launch_with_full_pipe(node)))
            }
        }
        (cluster.started(), pipes)
    }

    fn strike(cluster: &mut Cluster, fault: Fault) {
        match fault {
            Fault::Kill | Fault::FullPipes => cluster.kill(&[VICTIM]),
            Fault::HungDisk => cluster.sicken(VICTIM, Symptom::HungSyncs),
            Fault::FullDisk => {
                let filler = File::create(cluster.sandbox.path("filler")).unwrap();
                fallocate(filler, FallocateFlags::empty(), 0, 2 * ROOM_BYTES).unwrap();
            }
            Fault::HungController => {
                cluster.sicken(Node::Controller(cluster.quorum().leader), Symptom::HungSyncs);
                cluster.kill(&[VICTIM]);
            }
        }
    }

    async fn write_to_all(producer: &Producer) -> Result<(), Error> {
        let mut deliveries = Vec::new();
        for partition in 0..PARTITIONS {
            deliveries
                .push(producer.send(ProducerRecord::new("t").partition(partition).value("record")).await?);
        }
        futures::future::try_join_all(deliveries).await.map(drop)
    }
}
