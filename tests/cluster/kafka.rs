//! The Kafka protocol, spoken directly. Real clients are in `tests/clients`.

mod bad_input;
mod docs;
mod groups;
mod records;
mod routing;
mod samples;
mod versions;
mod wire;
