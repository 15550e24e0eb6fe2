//! A whole cluster in one thread, under faults that a seed replays exactly.
//!
//! The controller's decisions, the metadata, the replicas, the coordinators and the storage layer
//! are the production code, on simulated disks. What is modelled is what their shells do: timers,
//! connections, threads, and Raft as a log that changes leader and loses uncommitted entries,
//! while the deposed leader goes on deciding.
//!
//! A run has a storm, in which clients work while faults strike, and then a calm, in which everything
//! must recover. `ledger`, `commits`, `ownership` and `fates` check what clients are told as it happens, and
//! `audit` what replicas hold. Some runs mirror a `source`, and `copies` checks what comes of that. Some have
//! an object `store`, and `backups` checks what is in it. Some have racks, in which followers are read, and `self_repair`.
//! Some have `workers` that drain the topics as a queue, and `jobs` checks what becomes of each record.
//! `voters` is a simulation of its own, of the controllers' policy on top of Raft.

mod archivist;
mod audit;
mod backups;
mod broker;
mod clients;
mod commits;
mod consumers;
mod control;
mod coordinator;
mod copiers;
mod copies;
mod fates;
mod faults;
mod jobs;
mod ledger;
mod members;
mod mirror;
mod operator;
mod ownership;
mod plan;
mod promotion;
mod quorum;
mod reads;
mod runtime;
mod self_repair;
mod shares;
mod sickness;
mod source;
mod store;
mod streams;
mod tasks;
mod transactions;
mod transactors;
mod undo;
mod uploads;
mod voters;
mod workers;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::thread;

use world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIXED_SEEDS: Range<u64> = 0..24;

#[test]
fn nothing_acknowledged_is_lost_doubled_or_stuck() {
    for_each_seed(FIXED_SEEDS, |seed, traced| _ = World::new(seed, traced).run());
}

/// In these, the upload fails on a broker that coordinates groups and leads no partition of a recovery point.
#[test]
fn a_recovery_point_has_the_groups_offsets() {
    for seed in [15_678, 20_370] {
        World::new(seed, false).run();
    }
}

/// Its source is truncated, the copy stops, and it is resumed once the object store has all of its records.
#[test]
fn a_copy_that_is_all_in_the_store_still_notices_a_truncated_source() {
    World::new(9861, false).run();
}

/// Its leader has deleted records that the object store has only for a recovery point, and it is then rebuilt.
#[test]
fn a_rebuilt_replica_takes_no_deleted_records_for_evicted() {
    World::new(58_923, false).run();
}

#[test]
fn one_quorum_is_founded_and_it_replaces_its_leader_and_its_disks() {
    for_each_seed(0..100, |seed, _| voters::run(seed));
}

/// `RAFTLINE_SIMULATOR_SEEDS` is a range like `0..100000`, or one seed, which is run with a trace.
fn for_each_seed(fixed: Range<u64>, run: fn(u64, bool)) {
    let wanted = std::env::var("RAFTLINE_SIMULATOR_SEEDS").ok();
    let number = |text: &str| text.parse::<u64>().expect("RAFTLINE_SIMULATOR_SEEDS is SEED or FIRST..END");
    let seeds = wanted.as_deref().map_or(fixed, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    });
    let traced = seeds.end - seeds.start == 1;
    let (cores, failed) = (thread::available_parallelism().map_or(1, usize::from), OnceLock::new());
    let run_share = |core: usize| {
        for seed in seeds.clone().skip(core).step_by(cores).take_while(|_| failed.get().is_none()) {
            if catch_unwind(|| run(seed, traced)).is_err() {
                _ = failed.set(seed);
            }
        }
    };
    thread::scope(|scope| (0..cores).for_each(|core| _ = scope.spawn(move || run_share(core))));
    if let Some(seed) = failed.get() {
        panic!("seed {seed} failed; RAFTLINE_SIMULATOR_SEEDS={seed} prints its trace");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| World::new(seed, false).run();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}
