//! How the `acl` commands read users, groups and operations, and print a rule as JSON.

use std::convert::Infallible;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use raftline_metadata::access::{Acl, GROUP_PREFIX, Operation, kind_name, operation_name};
use serde_json::{Value, json};

pub fn operation() -> impl TypedValueParser<Value = Operation> {
    let all = || (Operation::All as i32..).map_while(|code| Operation::try_from(code).ok());
    PossibleValuesParser::new(all().map(operation_name))
        .map(move |name| all().find(|one| operation_name(*one) == name).unwrap_or_default())
}

pub fn to_json(acl: &Acl) -> Value {
    json!({
        "user": &*acl.user,
        "host": acl.host.map(|hosts| hosts.to_string()),
        "kind": kind_name(acl.kind),
        "name": &*acl.name,
        "prefixed": acl.prefixed,
        "operation": operation_name(acl.operation),
        "deny": acl.deny,
    })
}

/// Kafka's tools write `User:NAME`. Taken as a name, a rule that denies would hit nobody.
pub fn user(text: &str) -> Result<String, Infallible> {
    Ok(text.strip_prefix("User:").unwrap_or(text).into())
}

/// With or without what an ACL puts before it.
pub fn group(text: &str) -> Result<String, Infallible> {
    Ok(text.strip_prefix(GROUP_PREFIX).unwrap_or(text).into())
}
