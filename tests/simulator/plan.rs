//! What one seed draws: the size of the cluster, and its own mix and rates of faults.

use std::time::Duration;

use raftline_storage::Options;

use crate::faults::Fault;
use crate::world::ms;

/// No setting survives every loss, so a run keeps to those that its topics promise to survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Losses {
    /// Topics sync, with any number of replicas. Power fails anywhere, and no disk is lost.
    Power,
    /// Topics have three replicas or more, and some do not sync. One broker at a time loses data.
    OneDisk,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub brokers: u32,
    pub storm: Duration,
    pub losses: Losses,
    pub faults: Vec<Fault>,
    pub fault_interval: Duration,
    /// The share of proposals to grow an ISR that meet a fault on their way.
    pub ambushes: f64,
    pub write_interval: Duration,
    pub members: usize,
    /// How often a member freezes, restarts, rejoins or leaves instead of making its next call.
    pub member_whims: f64,
    /// The shares of messages that are lost, and that arrive twice.
    pub loss: f64,
    pub repeats: f64,
    pub network_delay: Duration,
    pub disk_delay: Duration,
    pub session_timeout: Duration,
    pub replica_lag: Duration,
    pub entry_bytes: usize,
    pub has_mirror: bool,
    pub source_betrays: bool,
    pub has_store: bool,
    /// Brokers have racks, followers are read, and self-repair is quick.
    pub has_racks: bool,
    pub has_queues: bool,
    pub storage: Options,
}

impl Plan {
    pub fn draw(rng: &mut fastrand::Rng, has_store: bool, has_racks: bool, has_queues: bool) -> Plan {
        let faults = Fault::ALL.into_iter().filter(|_| rng.bool()).chain([Fault::Crash]).collect();
        let mut one_of = |choices: &[u64]| choices[rng.usize(..choices.len())];
        let plan = Plan {
            brokers: one_of(if has_racks { &[3, 4, 5, 6] } else { &[3, 3, 4, 5] }) as u32,
            storm: ms(one_of(&[8_000, 15_000])),
            losses: if one_of(&[0, 1]) == 0 { Losses::Power } else { Losses::OneDisk },
            faults,
            fault_interval: ms(one_of(&[100, 300, 1000])),
            ambushes: one_of(&[0, 0, 10, 50]) as f64 / 100.0,
            write_interval: ms(one_of(&[10, 30, 200])),
            members: one_of(&[2, 3, 4]) as usize,
            member_whims: one_of(&[1, 5]) as f64 / 100.0,
            loss: one_of(&[0, 1, 10]) as f64 / 100.0,
            repeats: one_of(&[0, 2, 20]) as f64 / 100.0,
            network_delay: ms(one_of(&[5, 200, 1500])),
            disk_delay: ms(one_of(&[5, 100, 1000])),
            session_timeout: ms(one_of(&[600, 3000])),
            replica_lag: ms(one_of(&[400, 2000])),
            entry_bytes: one_of(&[200, 1 << 20]) as usize,
            has_mirror: one_of(&[0, 0, 1]) == 1,
            source_betrays: one_of(&[0, 0, 1]) == 1,
            has_store,
            has_racks,
            has_queues,
            // Small, so that every threshold is crossed within seconds.
            storage: Options {
                journal_file_bytes: 32 << 10,
                bulk_bytes: one_of(&[512, 256 << 10]),
                checkpoint_journal_bytes: one_of(&[8 << 10, 1 << 20]),
                checkpoint_interval: ms(one_of(&[500, 30_000])),
                checkpoint_file_bytes: 4 << 10,
                capture_items: one_of(&[1, 1, 2048]) as usize,
                tail_bytes: one_of(&[0, 1 << 20]),
                max_open_files: one_of(&[2, 256]) as usize,
                disk_reserve: 8 << 20,
                compaction_map_bytes: one_of(&[400, 1 << 20]) as usize,
                scrub_interval: ms(one_of(&[1000, 100_000])),
                aborted_in_memory: if has_store { 2 } else { Options::default().aborted_in_memory },
                may_evict: has_store,
                ..Options::default()
            },
        };
        if has_queues && rng.bool() { plan.milder() } else { plan }
    }

    /// A delivery needs two partitions in a row to be available, which the usual storm seldom allows for long.
    fn milder(mut self) -> Plan {
        self.faults.extend([Fault::Isolation; 3]);
        Plan {
            storm: ms(8_000),
            fault_interval: ms(1500),
            ambushes: 0.0,
            loss: self.loss.min(0.01),
            network_delay: self.network_delay.min(ms(200)),
            disk_delay: self.disk_delay.min(ms(100)),
            session_timeout: ms(600),
            ..self
        }
    }
}
