//! `raftline acl`: allow, deny, list, check and remove.

use raftline_metadata::access::{
    Acl, CLUSTER_NAME, Operation, ResourceKind, kind_name, operation_name, operations_on,
};
use raftline_proto::v1;
use serde_json::Value;

use super::acl_forms::{operation, to_json, user};
use super::call;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Give a user rights
    #[command(
        after_help = "A producer needs write on its topics. A consumer needs read on its topics and on its group."
    )]
    Allow(Rules),
    /// Keep rights from a user, whatever else allows them
    Deny(Rules),
    /// List the rules, or those for a user or that cover a resource
    List {
        #[arg(value_name = "USER", value_parser = user)]
        name: Option<String>,
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Say whether a user may do something, and by which rule. It exits with 1 if not
    Check(super::acl_check::Args),
    /// Remove the rules that `allow` made with the same arguments
    Remove {
        #[command(flatten)]
        rules: Rules,
        /// Remove those that `deny` made instead
        #[arg(long)]
        deny: bool,
    },
}

#[derive(Debug, clap::Args)]
pub struct Rules {
    /// A user's name, a certificate's subject, Group:NAME for a group of users, or * for every user
    #[arg(value_name = "USER", value_parser = user)]
    name: String,
    #[arg(value_name = "OPERATION,...", required = true, value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set, value_parser = operation())]
    operations: Vec<Operation>,
    #[command(flatten)]
    resources: Resources,
    /// Cover every name that starts with those given
    #[arg(long)]
    prefixed: bool,
    /// Only for connections from this IP address, or from a range like 10.1.0.0/16
    #[arg(long, value_name = "IP", default_value = "*")]
    host: String,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Debug, clap::Args)]
pub struct Resources {
    /// A topic, or * for all
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
}

impl Resources {
    fn all(&self) -> Vec<(ResourceKind, &str)> {
        let named = [
            (ResourceKind::Topic, &self.topic),
            (ResourceKind::Group, &self.group),
            (ResourceKind::TransactionalId, &self.transactional_id),
        ];
        let named =
            named.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((ResourceKind::Cluster, CLUSTER_NAME))).collect()
    }
}

impl Rules {
    /// Each operation on each resource that has it, so that `read,write` does for a topic and a group together.
    fn expand(&self, deny: bool) -> Result<Vec<v1::Acl>> {
        let resources = self.resources.all();
        if resources.is_empty() {
            return Err(Failure::new("the rule names no resource")
                .help("pass --topic, --group, --transactional-id or --cluster"));
        }
        let fits = |kind, operation: &Operation| {
            *operation == Operation::All || operations_on(kind).contains(operation)
        };
        let has_none = resources.iter().find(|(kind, _)| !self.operations.iter().any(|one| fits(*kind, one)));
        let fits_none =
            self.operations.iter().find(|one| !resources.iter().any(|(kind, _)| fits(*kind, one)));
        if let Some((kind, _)) = has_none.or(fits_none.and(resources.first())) {
            let (wrong, right) =
                (operation_name(*fits_none.unwrap_or(&self.operations[0])), operations_on(*kind).iter());
            return Err(Failure::new(format!("a {} has no operation {wrong}", kind_name(*kind))).help(
                format!("it has {}", raftline_proto::ids::list(right.map(|one| operation_name(*one)))),
            ));
        }
        let rules = resources.iter().flat_map(|&(kind, name)| {
            self.operations.iter().filter(move |one| fits(kind, one)).map(move |operation| v1::Acl {
                user: self.name.clone(),
                host: self.host.clone(),
                kind: kind.into(),
                name: name.into(),
                prefixed: self.prefixed && kind != ResourceKind::Cluster,
                operation: (*operation).into(),
                deny,
            })
        });
        Ok(rules.collect())
    }
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    let is_denial = matches!(command, Command::Deny(_));
    match command {
        Command::Allow(rules) | Command::Deny(rules) => {
            let acls = rules.expand(is_denial)?;
            let request = v1::CreateAclsRequest { acls: acls.clone() };
            call(&rules.client, request, |mut node, request| async move { node.create_acls(request).await })
                .await?;
            show(&rules.client, "added: ", &acls, out)
        }
        Command::Check(args) => super::acl_check::run(args, out).await,
        Command::Remove { rules, deny } => {
            let exactly = |acl: v1::Acl| v1::AclFilter {
                user: Some(acl.user),
                host: Some(acl.host),
                kind: acl.kind,
                name: Some(acl.name),
                prefixed: Some(acl.prefixed),
                operation: acl.operation,
                deny: Some(deny),
                covering: false,
            };
            let request =
                v1::DeleteAclsRequest { filters: rules.expand(deny)?.into_iter().map(exactly).collect() };
            let answer =
                call(
                    &rules.client,
                    request,
                    |mut node, request| async move { node.delete_acls(request).await },
                )
                .await?;
            if answer.deleted.is_empty() {
                return Err(
                    Failure::new("there is no such rule").help("see the rules with `raftline acl list`")
                );
            }
            show(&rules.client, "removed: ", &answer.deleted, out)
        }
        Command::List { name, resources, client } => {
            let of_user = v1::AclFilter { user: name, covering: true, ..Default::default() };
            let covering = |(kind, name): (ResourceKind, &str)| v1::AclFilter {
                kind: kind.into(),
                name: Some(name.into()),
                ..of_user.clone()
            };
            let mut filters: Vec<_> = resources.all().into_iter().map(covering).collect();
            filters.extend(filters.is_empty().then_some(of_user));
            let mut acls = Vec::new();
            for filter in filters {
                let request = v1::ListAclsRequest { filter: Some(filter) };
                acls.extend(
                    call(&client, request, |mut node, request| async move { node.list_acls(request).await })
                        .await?
                        .acls,
                );
            }
            if acls.is_empty() && !client.json { out.line("no rules") } else { show(&client, "", &acls, out) }
        }
    }
}

fn show(client: &ClientFlags, label: &str, acls: &[v1::Acl], out: &mut Output) -> Result {
    let acls: std::collections::BTreeSet<_> =
        acls.iter().map(Acl::from_wire).collect::<std::result::Result<_, _>>()?;
    if !client.json {
        return acls.iter().try_for_each(|acl| out.line(format!("{label}{acl}")));
    }
    out.json(&acls.iter().map(to_json).collect::<Value>())
}
