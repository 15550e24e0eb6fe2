//! What every user who has logged in may know: which broker this is, and what the console can show them.

use raftline_broker::Api;
use raftline_metadata::AUDIT_TOPIC;
use raftline_metadata::access::{Operation, Resource};
use serde_json::{Value, json};

use super::Query;

pub fn describe(api: &Api, query: &Query) -> Value {
    json!({
        "broker": api.node.config.id.0,
        "version": env!("CARGO_PKG_VERSION"),
        "user": query.caller.identity.user().map(|name| &**name),
        "has_token": query.caller.time_left().is_some(),
        "sees_audit": api.node.gate.authenticates() && query.caller.rights().allows(Operation::Read, Resource::Topic(AUDIT_TOPIC)),
        "sees_cluster": query.caller.rights().allows(Operation::Describe, Resource::Cluster),
    })
}
