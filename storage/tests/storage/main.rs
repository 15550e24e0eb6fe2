//! Storage through its public interface, mostly on a simulated disk that loses power.

mod compaction;
mod data_dir;
mod entry_log;
mod eviction;
mod faults;
mod inspect;
mod logs;
mod model;
mod owner;
mod power_cut;
mod producers;
mod repair;
mod rig;
mod scrub;
mod shards;
