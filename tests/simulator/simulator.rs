//! A whole cluster in one thread, under faults that a seed replays exactly.
//!
//! The controller's decisions, the metadata, the replicas, the coordinators and the storage layer
//! are the production code, on simulated disks. What is modelled is what their shells do: timers,
//! connections, threads, and Raft as a log that changes leader and loses uncommitted entries.
//!
//! A run has a storm, in which clients work while faults strike, and then a calm, in which everything
//! must recover. `ledger`, `commits`, `ownership` and `fates` check what clients are told as it happens, and
//! `audit` what replicas hold.

mod audit;
mod broker;
mod clients;
mod commits;
mod consumers;
mod control;
mod coordinator;
mod fates;
mod faults;
mod ledger;
mod members;
mod operator;
mod ownership;
mod plan;
mod quorum;
mod sickness;
mod streams;
mod transactions;
mod transactors;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::thread;

use world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FIXED_SEEDS: Range<u64> = 0..24;

/// `RAFTLINE_SIMULATOR_SEEDS` is a range like `0..100000`, or one seed, which is run with a trace.
#[test]
fn nothing_acknowledged_is_lost_doubled_or_stuck() {
    let wanted = std::env::var("RAFTLINE_SIMULATOR_SEEDS").ok();
    let number = |text: &str| text.parse::<u64>().expect("RAFTLINE_SIMULATOR_SEEDS is SEED or FIRST..END");
    let seeds = wanted.as_deref().map_or(FIXED_SEEDS, |text| match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(text)..number(text) + 1,
    });
    let traced = seeds.end - seeds.start == 1;
    let (cores, failed) = (thread::available_parallelism().map_or(1, usize::from), OnceLock::new());
    let run_share = |core: usize| {
        for seed in seeds.clone().skip(core).step_by(cores).take_while(|_| failed.get().is_none()) {
            if catch_unwind(|| World::new(seed, traced).run()).is_err() {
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
