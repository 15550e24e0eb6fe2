//! Scenarios for one coordinator, and a seeded run of many.

mod consumer_rig;
mod consumers;
mod instances;
mod log;
mod membership;
mod migration;
mod mirror;
mod offsets;
mod random;
mod random_consumers;
mod rig;
mod shares;
