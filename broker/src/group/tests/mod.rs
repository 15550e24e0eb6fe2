//! Scenarios for one coordinator, and a seeded run of many.

mod instances;
mod log;
mod membership;
mod offsets;
mod random;
mod rig;
