//! Members and coordinators that come, go, crash and freeze.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use raftline_client::{Client, ProducerConfig, ProducerRecord};
use rustix::process::Signal;

use super::{describe, group_when, spawn};
use raftline_testing::{Cluster, Node, Process, numbered_lines, wait_until};

const PARTITIONS: usize = 12;

/// Writes numbers to topic `t`, and all the while checks what the coordinator says of group `g`.
struct Witness {
    stop: Arc<AtomicBool>,
    written: Arc<AtomicU32>,
    generations: Arc<Mutex<BTreeSet<i32>>>,
    thread: JoinHandle<()>,
}

impl Witness {
    fn start(cluster: &Cluster) -> Witness {
        let (stop, written) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
        let generations = Arc::new(Mutex::new(BTreeSet::new()));
        let shared = (stop.clone(), written.clone(), generations.clone());
        let brokers = cluster.addresses(&cluster.brokers);
        let thread = thread::spawn(move || {
            let (stop, written, generations) = shared;
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                let client = Client::connect(brokers).await.unwrap();
                tokio::join!(write(&client, &stop, &written), watch(&client, &stop, &generations));
            });
        });
        Witness { stop, written, generations, thread }
    }

    /// Waits until all that is written so far, and more, has been committed.
    #[track_caller]
    fn wait_for_progress(&self, cluster: &Cluster, members: usize) {
        let target = u64::from(self.written.load(Ordering::Relaxed)) + 2 * PARTITIONS as u64;
        group_when(cluster, "g", &format!("{members} members to commit {target} records"), |group| {
            assert!(!self.thread.is_finished(), "the witness has failed");
            group.is_shared(members, PARTITIONS) && group.committed() >= target
        });
    }

    /// Returns the number of records, and of generations that were checked.
    fn finish(self) -> (u32, usize) {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().unwrap();
        (self.written.load(Ordering::Relaxed), self.generations.lock().unwrap().len())
    }
}

async fn write(client: &Client, stop: &AtomicBool, written: &AtomicU32) {
    let producer = client.producer(ProducerConfig::new());
    while !stop.load(Ordering::Relaxed) {
        let number = written.fetch_add(1, Ordering::Relaxed);
        let value = number.to_string();
        producer
            .send(ProducerRecord::new("t").partition(number % PARTITIONS as u32).value(&value))
            .await
            .unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    producer.flush().await.unwrap();
}

async fn watch(client: &Client, stop: &AtomicBool, generations: &Mutex<BTreeSet<i32>>) {
    let (mut owners, mut commits) = (BTreeMap::new(), BTreeMap::new());
    while !stop.load(Ordering::Relaxed) {
        tokio::time::sleep(Duration::from_millis(20)).await;
        let group = match client.admin().describe_group("g").await {
            Ok(group) => group,
            Err(error) if error.is_retriable() => continue,
            Err(error) => panic!("{error}"),
        };
        for member in &group.members {
            for partition in &member.partitions {
                let owner = owners.entry((group.generation, partition.clone())).or_insert(member.id.clone());
                assert_eq!(
                    *owner, member.id,
                    "{partition} has two owners in generation {}",
                    group.generation
                );
                generations.lock().unwrap().insert(group.generation);
            }
        }
        let now: BTreeMap<_, _> =
            group.partitions.into_iter().map(|one| (one.partition, one.committed)).collect();
        for (partition, before) in std::mem::replace(&mut commits, now) {
            let after = commits.get(&partition).copied().flatten();
            assert!(after >= before, "the commit of {partition} went back from {before:?} to {after:?}");
        }
    }
}

/// A line that a crash has cut short counts for nothing.
fn numbers(output: &str) -> Vec<u32> {
    output
        .split_inclusive('\n')
        .filter_map(|line| line.strip_suffix('\n'))
        .map(|n| n.parse().unwrap())
        .collect()
}

fn cluster_with_topic(brokers: u32) -> Cluster {
    let cluster = Cluster::start(1, brokers);
    cluster.run(&format!("topic create t --partitions {PARTITIONS}")).ok();
    cluster
}

fn member(cluster: &Cluster, name: &str, group: &str, session: &str) -> Process {
    spawn(cluster, name, &format!("consume t --group {group} --from-beginning --session-timeout {session}"))
}

fn kill_coordinator(cluster: &mut Cluster) {
    let coordinator = group_when(cluster, "g", "a coordinator", |_| true).coordinator;
    cluster.kill(&[Node::Broker(coordinator)]);
}

fn restore(cluster: &mut Cluster) {
    cluster.launch_missing();
    cluster.wait_until_healthy();
}

#[test]
fn every_record_is_processed_while_members_and_coordinators_fail() {
    let mut cluster = cluster_with_topic(3);
    let [leaver, crasher, sleeper] =
        ["leaver", "crasher", "sleeper"].map(|name| member(&cluster, name, "g", "3s"));
    let other_group = member(&cluster, "other", "h", "1m");
    group_when(&cluster, "g", "three members", |group| group.is_shared(3, PARTITIONS));
    cluster.wait_until_healthy();
    let witness = Witness::start(&cluster);
    witness.wait_for_progress(&cluster, 3);

    let joiner = member(&cluster, "joiner", "g", "3s");
    crasher.signal(Signal::KILL);
    kill_coordinator(&mut cluster);
    let mut outputs = vec![String::from_utf8(crasher.wait().stdout).unwrap()];
    witness.wait_for_progress(&cluster, 3);
    restore(&mut cluster);

    sleeper.freeze();
    leaver.signal(Signal::TERM);
    kill_coordinator(&mut cluster);
    outputs.push(leaver.wait().text());
    witness.wait_for_progress(&cluster, 1);
    // It wakes with old positions and an old generation.
    sleeper.signal(Signal::CONT);
    witness.wait_for_progress(&cluster, 2);

    let (written, generations) = witness.finish();
    assert!(generations >= 3, "only {generations} generations were seen");
    for group in ["g", "h"] {
        group_when(&cluster, group, "the last commit", |group| group.committed() == u64::from(written));
    }
    outputs.extend([sleeper, joiner].map(|member| member.terminate().text()));
    let all = BTreeSet::from_iter(0..written);
    assert_eq!(outputs.iter().flat_map(|output| numbers(output)).collect::<BTreeSet<_>>(), all);
    let mut others = numbers(&other_group.terminate().text());
    others.sort();
    assert_eq!(others, Vec::from_iter(all), "a group with no fault of its own gets each record once");
}

#[test]
fn a_coordinator_that_dies_or_freezes_causes_no_rebalance_and_no_repeat() {
    let mut cluster = cluster_with_topic(3);
    let members = ["a", "b"].map(|name| member(&cluster, name, "g", "1m"));
    let before = group_when(&cluster, "g", "two members", |group| group.is_shared(2, PARTITIONS));
    cluster.wait_until_healthy();
    let witness = Witness::start(&cluster);
    witness.wait_for_progress(&cluster, 2);
    kill_coordinator(&mut cluster);
    witness.wait_for_progress(&cluster, 2);
    restore(&mut cluster);
    let coordinator = Node::Broker(describe(&cluster, "g").coordinator);
    cluster.freeze(coordinator);
    witness.wait_for_progress(&cluster, 2);
    // For a moment after it wakes, the old coordinator describes the group as it was.
    let (earlier, _) = witness.finish();
    cluster.thaw(coordinator);
    let written = earlier + 10;
    cluster.run_with("produce t", (earlier..written).map(|n| format!("{n}\n")).collect::<String>()).ok();
    let after = group_when(&cluster, "g", "the last commit", |group| group.committed() == u64::from(written));
    assert_eq!(after.generation, before.generation);
    let mut seen: Vec<_> =
        members.into_iter().flat_map(|member| numbers(&member.terminate().text())).collect();
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..written));
}

#[test]
fn members_that_join_and_leave_in_good_order_print_each_record_once() {
    let cluster = cluster_with_topic(1);
    let mut members = vec![member(&cluster, "first", "g", "1m")];
    group_when(&cluster, "g", "a member", |group| group.is_shared(1, PARTITIONS));
    let witness = Witness::start(&cluster);
    let mut seen = Vec::new();
    for round in 0..2 {
        members.extend(["a", "b"].map(|name| member(&cluster, &format!("{name}{round}"), "g", "1m")));
        witness.wait_for_progress(&cluster, members.len());
        seen.extend(numbers(&members.remove(0).terminate().text()));
    }
    let (written, _) = witness.finish();
    group_when(&cluster, "g", "the last commit", |group| group.committed() == u64::from(written));
    seen.extend(members.into_iter().flat_map(|member| numbers(&member.terminate().text())));
    seen.sort();
    assert_eq!(seen, Vec::from_iter(0..written));
}

#[test]
fn a_frozen_member_that_was_replaced_prints_nothing_that_it_no_longer_owns() {
    let cluster = Cluster::start(1, 1);
    cluster.run("topic create t").ok();
    cluster.run_with("produce t", "first\n").ok();
    let sleeper = member(&cluster, "sleeper", "g", "2s");
    group_when(&cluster, "g", "a commit", |group| group.committed() == 1);
    sleeper.freeze();
    let successor = member(&cluster, "successor", "g", "1m");
    // These answer the sleeper's last fetch, and wait in its socket.
    cluster.run_with("produce t", numbered_lines(0..5)).ok();
    wait_until("the successor to take over", || successor.output() == numbered_lines(0..5));
    sleeper.signal(Signal::CONT);
    group_when(&cluster, "g", "the sleeper to join again", |group| group.members.len() == 2);
    assert_eq!(sleeper.terminate().text(), "first\n");
}
