//! The Kafka protocol, spoken directly. Real clients are in `tests/clients`.

mod admin;
mod bad_input;
mod consumers;
mod docs;
mod groups;
mod records;
mod routing;
pub mod samples;
mod shares;
mod topic_ids;
mod transactions;
mod versions;
