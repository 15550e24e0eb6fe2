//! What stands between a node's ports and its protocols: TLS, logins, and the limits on what callers take.
//!
//! A node has one [`Gate`]. It accepts connections, each of which has a [`Link`]. A protocol learns from
//! the link who its [`Caller`] is, and asks the caller's rights before it does anything. The rules
//! themselves are in the metadata, which the node passes on with [`Gate::learn`].
//!
//! Other nodes are known by their certificates. No limit applies to them, so clients cannot keep the
//! cluster from working. Work that a node passes on for a user has been limited where it came in.
//!
//! For operators, a node implements [`Monitored`], and puts a [`Front`] before its gRPC services.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod authentication;
mod config;
mod connections;
mod gate;
mod limits;
mod monitoring;

pub use authentication::caller::{Caller, acting_for};
pub use authentication::http::{Front, status_of};
pub use authentication::password;
pub use authentication::sasl::{SASL_MECHANISMS, Sasl};
pub use config::{Config, KeyFiles, Limits, NodeFiles, STRANGER_BYTES};
pub use connections::accept::Speaks;
pub use connections::link::{Busy, Link};
pub use connections::socket::Socket;
pub use gate::{Figures, Gate};
pub use limits::bodies::Received;
pub use limits::budget::{Flow, Hold};
pub use monitoring::hosts::Hosts;
pub use monitoring::log_level;
pub use monitoring::nodes::NodeService;
pub use monitoring::requests::{Protocol, Requests};
pub use monitoring::routes::{Monitored, routes};
pub use monitoring::scrape::{Durations, Scrape};
pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::family::Family;
