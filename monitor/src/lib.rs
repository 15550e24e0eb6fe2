//! What brokers and controllers have in common for operators: probes, metrics, the log level, and HTTP beside gRPC.
//!
//! A node implements [`Monitored`], and puts a [`Front`] before its gRPC services. Metrics belong to a
//! node and not to its process, which may hold a whole cluster. Only what is counted or timed costs
//! anything as it happens: gauges are worked out when someone asks.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod front;
mod hosts;
pub mod log_level;
mod nodes;
mod requests;
mod routes;
mod scrape;

pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::family::Family;

pub use front::{Front, status_of};
pub use hosts::Hosts;
pub use nodes::NodeService;
pub use requests::{Protocol, Requests};
pub use routes::{Monitored, routes};
pub use scrape::{Durations, Scrape};
