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

pub mod allocator;
mod audit;
mod authentication;
mod bodies;
mod caller;
mod certificates;
mod config;
mod gate;
mod http_status;
mod limits;
mod monitoring;
mod name_rules;
mod open_files;
mod tokens;
mod topic_changes;
mod wall_clock;

pub use authentication::http::Front;
pub use authentication::password;
pub use authentication::sasl::Sasl;
pub use bodies::Received;
pub use caller::{Caller, acting_for};
pub use config::{Config, KeyFiles, Limits, NodeFiles, Oidc, STRANGER_BYTES};
pub use gate::accept::Speaks;
pub use gate::hold::Hold;
pub use gate::link::{Busy, Link};
pub use gate::socket::Socket;
pub use gate::{Figures, Gate, Home};
pub use http_status::status_of;
pub use limits::pool::Flow;
pub use limits::usage::Usage;
pub use monitoring::hosts::Hosts;
pub use monitoring::log_level;
pub use monitoring::nodes::NodeService;
pub use monitoring::requests::{Protocol, Requests};
pub use monitoring::routes::{Monitored, routes};
pub use monitoring::scrape::{Durations, Scrape};
pub use name_rules::NameRules;
pub use open_files::OpenFiles;
pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::family::Family;
