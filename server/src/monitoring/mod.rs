//! What brokers and controllers have in common for operators: probes, metrics and the log level.
//!
//! Metrics belong to a node and not to its process, which may hold a whole cluster. Only what is counted or
//! timed costs anything as it happens: gauges are worked out when someone asks.

pub mod hosts;
pub mod log_level;
pub mod nodes;
pub mod requests;
pub mod routes;
pub mod scrape;
