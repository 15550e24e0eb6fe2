//! `raftline user`: create, list, alter and delete users, and set their quotas.

use std::path::PathBuf;

use raftline_metadata::access::mechanism_name;
use raftline_proto::units::format_rate;
use raftline_proto::v1;
use raftline_rpc::tls::read_password;
use serde_json::json;

use super::{acl_forms, call, import, quota};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, or_dash};
use crate::prompt;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a user. It may do nothing until `raftline acl allow` says so
    #[command(group = clap::ArgGroup::new("standing").multiple(true))]
    Create {
        name: String,
        /// A file with its password [default: ask, or read a line of stdin]
        #[arg(long, value_name = "FILE")]
        new_password_file: Option<PathBuf>,
        /// Give it every right, whatever the ACLs say
        #[arg(long, group = "standing")]
        admin: bool,
        /// Put it in this group of users, which an ACL names as Group:NAME
        #[arg(long, value_name = "GROUP", value_parser = acl_forms::group, group = "standing")]
        join: Vec<String>,
        /// Let a token for this name log in as it
        #[arg(long, group = "standing")]
        allow_tokens: bool,
        /// For an administrator or a group's member who logs in with a certificate, or with --allow-tokens a token
        #[arg(long, requires = "standing", conflicts_with = "new_password_file")]
        no_password: bool,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Create the SCRAM users of a Kafka cluster, with the passwords that they have there
    Import(import::Args),
    /// List the users and their quotas
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Change a user's password, which ends its logins, its groups, or whether it is an administrator
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// Ask for a new password, or read a line of stdin
        #[arg(long, group = "change", conflicts_with = "new_password_file")]
        new_password: bool,
        /// A file with the new password
        #[arg(long, value_name = "FILE", group = "change")]
        new_password_file: Option<PathBuf>,
        /// Whether it has every right
        #[arg(long, value_name = "BOOL", group = "change")]
        admin: Option<bool>,
        /// Put it in this group of users
        #[arg(long, value_name = "GROUP", value_parser = acl_forms::group, group = "change")]
        join: Vec<String>,
        /// Take it out of this group of users
        #[arg(long, value_name = "GROUP", value_parser = acl_forms::group, group = "change")]
        leave: Vec<String>,
        /// Whether a token for this name may log in as it
        #[arg(long, value_name = "BOOL", group = "change")]
        allow_tokens: Option<bool>,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Limit the bytes per second that a user may move through each broker
    #[command(group = clap::ArgGroup::new("rates").required(true).multiple(true))]
    Quota {
        #[arg(required_unless_present = "default")]
        name: Option<String>,
        /// Set the quota of every user who has none of its own
        #[arg(long, conflicts_with = "name")]
        default: bool,
        /// For producing, like 10MiB, or none
        #[arg(long, value_name = "SIZE", value_parser = quota::bytes, group = "rates")]
        produce: Option<u64>,
        /// For fetching, like 10MiB, or none
        #[arg(long, value_name = "SIZE", value_parser = quota::bytes, group = "rates")]
        fetch: Option<u64>,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// Delete a user, with its quota and the ACLs that allow it something
    Delete {
        name: String,
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Create { name, new_password_file, admin, join, allow_tokens, no_password, client } => {
            let password = new_password(&name, new_password_file, !no_password)?;
            let request = v1::SetUserRequest {
                name,
                password,
                admin: Some(admin),
                exists: Some(false),
                join,
                allows_tokens: allow_tokens.then_some(true),
                ..Default::default()
            };
            set(&client, request, "created", out).await
        }
        Command::Alter {
            name,
            new_password: ask,
            new_password_file,
            admin,
            join,
            leave,
            allow_tokens,
            client,
        } => {
            let password = new_password(&name, new_password_file, ask)?;
            let request = v1::SetUserRequest {
                name,
                password,
                admin,
                exists: Some(true),
                join,
                leave,
                allows_tokens: allow_tokens,
                ..Default::default()
            };
            set(&client, request, "changed", out).await
        }
        Command::Import(args) => import::run(args, out).await,
        Command::List { client } => list(&client, out).await,
        Command::Quota { name, produce, fetch, client, .. } => {
            let request = v1::SetQuotaRequest {
                user: name.clone(),
                quota: Some(v1::Quota { produce, fetch, ..Default::default() }),
                tenant: None,
            };
            call(&client, request, |mut node, request| async move { node.set_quota(request).await }).await?;
            match name {
                _ if client.json => out.json(&json!({ "name": name })),
                Some(name) => out.line(format!("set the quota of user {name}")),
                None => out.line("set the default quota"),
            }
        }
        Command::Delete { name, client } => {
            let request = v1::DeleteUserRequest { name: name.clone() };
            if !call(&client, request, |mut node, request| async move { node.delete_user(request).await })
                .await?
                .deleted
            {
                return Err(Failure::new(format!("user {name:?} does not exist"))
                    .help("see the users with `raftline user list`"));
            }
            done(&client, &name, "deleted", out)
        }
    }
}

fn new_password(user: &str, file: Option<PathBuf>, ask: bool) -> Result<Option<String>> {
    match file {
        Some(file) => Ok(Some(read_password(&file)?)),
        None => ask.then(|| prompt::new_password(user)).transpose(),
    }
}

async fn set(client: &ClientFlags, request: v1::SetUserRequest, verb: &str, out: &mut Output) -> Result {
    let name = request.name.clone();
    call(client, request, |mut node, request| async move { node.set_user(request).await }).await?;
    done(client, &name, verb, out)
}

fn done(client: &ClientFlags, name: &str, verb: &str, out: &mut Output) -> Result {
    if client.json { out.json(&json!({ "name": name })) } else { out.line(format!("{verb} user {name}")) }
}

async fn list(client: &ClientFlags, out: &mut Output) -> Result {
    let answer =
        call(
            client,
            v1::ListUsersRequest {},
            |mut node, request| async move { node.list_users(request).await },
        )
        .await?;
    let default = answer.default_quota.unwrap_or_default();
    let mechanisms = |user: &v1::User| user.mechanisms().map(mechanism_name).collect::<Vec<_>>();
    if client.json {
        let quota = |quota: v1::Quota| json!({ "produce": quota.produce, "fetch": quota.fetch });
        let users = answer.users.iter().map(|user| {
            let own = quota(user.quota.unwrap_or_default());
            json!({ "name": user.name, "admin": user.admin, "mechanisms": mechanisms(user), "quota": own, "groups": user.groups, "allows_tokens": user.allows_tokens })
        });
        return out.json(&json!({ "users": users.collect::<Vec<_>>(), "default_quota": quota(default) }));
    }
    let rate = |rate: Option<u64>| or_dash(rate.map(format_rate));
    let rows = answer.users.iter().map(|user| {
        let (quota, password) = (user.quota.unwrap_or_default(), mechanisms(user).join(","));
        let (admin, password) = (user.admin.then_some("yes"), Some(password).filter(|list| !list.is_empty()));
        [
            user.name.clone(),
            or_dash(admin),
            or_dash(password),
            rate(quota.produce),
            rate(quota.fetch),
            or_dash(user.allows_tokens.then_some("yes")),
            or_dash(Some(user.groups.join(",")).filter(|list| !list.is_empty())),
        ]
    });
    out.table(["USER", "ADMIN", "PASSWORD", "PRODUCE", "FETCH", "TOKENS", "GROUPS"], rows)?;
    if default.produce.or(default.fetch).is_some() {
        out.line(format!("default quota: produce {}, fetch {}", rate(default.produce), rate(default.fetch)))?;
    }
    Ok(())
}
