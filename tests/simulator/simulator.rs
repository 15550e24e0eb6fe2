//! A whole cluster in one thread, under faults that a seed replays exactly.
//!
//! The controller's decisions, the metadata, the replicas, the group coordinator and the storage layer
//! are the production code, on simulated disks. What is modelled is what their shells do: timers,
//! connections, threads, and Raft as a log that changes leader and loses uncommitted entries.
//!
//! A run has a storm, in which clients work while faults strike, and then a calm, in which everything
//! must recover. `ledger` and `commits` check what clients are told as it happens, and `audit` what
//! replicas hold.

mod audit;
mod broker;
mod clients;
mod commits;
mod coordinator;
mod faults;
mod ledger;
mod members;
mod operator;
mod plan;
mod quorum;
mod streams;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use world::World;

const FIXED_SEEDS: Range<u64> = 0..24;
const MAX_FAILURES: usize = 20;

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
    let fails = |&seed: &u64| {
        catch_unwind(|| World::new(seed, traced).run())
            .inspect_err(|_| println!("that was seed {seed}"))
            .is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).take(MAX_FAILURES).collect();
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; set RAFTLINE_SIMULATOR_SEEDS to one of them for its trace"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let run = |seed| World::new(seed, false).run();
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}
