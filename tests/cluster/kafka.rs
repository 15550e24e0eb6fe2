//! The Kafka protocol, spoken directly. Real clients are in `tests/clients`.

mod bad_input;
mod docs;
mod groups;
mod records;
mod routing;
pub mod samples;
mod versions;
pub mod wire;
