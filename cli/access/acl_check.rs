//! `raftline acl check`.

use raftline_metadata::access::{Acl, Operation, ResourceKind, kind_name, operation_name};
use raftline_proto::v1;
use serde_json::json;

use super::{acl_forms, call};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(value_name = "USER", value_parser = acl_forms::user)]
    name: String,
    #[arg(value_parser = acl_forms::operation())]
    operation: Operation,
    /// topic:NAME, group:NAME, transactional-id:ID or cluster
    #[arg(value_parser = resource)]
    resource: (ResourceKind, String),
    /// The IP address that it connects from [default: one that no rule names]
    #[arg(long, value_name = "IP")]
    host: Option<String>,
    /// The groups of users that its token names. Those that are kept here count anyway
    #[arg(long, value_name = "GROUP", value_parser = acl_forms::group)]
    member_of: Vec<String>,
    #[command(flatten)]
    client: ClientFlags,
}

fn resource(text: &str) -> std::result::Result<(ResourceKind, String), String> {
    let (kind, name) = text.split_once(':').unwrap_or((text, ""));
    [ResourceKind::Topic, ResourceKind::Group, ResourceKind::TransactionalId, ResourceKind::Cluster]
        .into_iter()
        .find(|one| {
            kind_name(*one).eq_ignore_ascii_case(kind) && name.is_empty() == (*one == ResourceKind::Cluster)
        })
        .map(|kind| (kind, name.into()))
        .ok_or_else(|| "write topic:NAME, group:NAME, transactional-id:ID or cluster".into())
}

pub async fn run(
    Args { name: user, operation, resource: (kind, name), host, member_of, client }: Args,
    out: &mut Output,
) -> Result {
    let request = v1::CheckAccessRequest {
        user: user.clone(),
        groups: member_of,
        host: host.unwrap_or_default(),
        kind: kind.into(),
        name,
        operation: operation.into(),
    };
    let answer =
        call(&client, request, |mut node, request| async move { node.check_access(request).await }).await?;
    if client.json {
        let rule = answer.acl.as_ref().map(Acl::from_wire).transpose()?;
        out.json(&json!({ "allowed": answer.allowed, "reason": answer.reason, "rule": rule.as_ref().map(acl_forms::to_json) }))?;
    } else {
        out.line(format!("{}: {}", if answer.allowed { "allowed" } else { "denied" }, answer.reason))?;
    }
    out.flush()?;
    answer
        .allowed
        .then_some(())
        .ok_or_else(|| Failure::new(format!("user {user:?} lacks the right {}", operation_name(operation))))
}
