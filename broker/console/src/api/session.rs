//! What every user who has logged in may know: which broker this is, and what the console can show them.

use raftline_broker::Api;
use raftline_metadata::access::{Operation, Resource};
use serde_json::{Value, json};

use super::Query;

pub fn describe(api: &Api, query: &Query) -> Value {
    json!({
        "broker": api.node.config.id.0,
        "version": env!("CARGO_PKG_VERSION"),
        "sees_cluster": query.caller.rights().allows(Operation::Describe, Resource::Cluster),
    })
}
