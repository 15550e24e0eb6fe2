//! `raftline quota`: set and list the quotas of users, client ids and addresses.

use raftline_metadata::access::{Quota, Rate, Tenant};
use raftline_proto::units::parse_size;
use raftline_proto::v1;
use serde_json::{Value, json};

use super::call;
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, or_dash};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Limit what a user, a client id, both together or an address may do at each node
    #[command(group = clap::ArgGroup::new("tenant").required(true).multiple(true))]
    #[command(group = clap::ArgGroup::new("rates").required(true).multiple(true))]
    Set {
        /// A user, or * for each that has no quota of its own
        #[arg(long, value_name = "NAME", group = "tenant")]
        for_user: Option<String>,
        /// A client id, or * for each that has no quota of its own
        #[arg(long, value_name = "ID", group = "tenant")]
        for_client: Option<String>,
        /// An IP address, or * for each that has no quota of its own
        #[arg(long, value_name = "IP", group = "tenant", conflicts_with_all = ["for_user", "for_client"])]
        for_address: Option<String>,
        /// Bytes per second for producing, like 10MiB, or none
        #[arg(long, value_name = "SIZE", value_parser = bytes, group = "rates")]
        produce: Option<u64>,
        /// Bytes per second for fetching, like 10MiB, or none
        #[arg(long, value_name = "SIZE", value_parser = bytes, group = "rates")]
        fetch: Option<u64>,
        /// Partitions that are created or deleted per second, or none
        #[arg(long, value_name = "N", value_parser = count, group = "rates")]
        changes: Option<u64>,
        /// New connections per second from an address, or none
        #[arg(long, value_name = "N", value_parser = count, group = "rates")]
        connections: Option<u64>,
        #[command(flatten)]
        client: ClientFlags,
    },
    /// List the quotas
    List {
        #[command(flatten)]
        client: ClientFlags,
    },
}

pub(super) fn bytes(text: &str) -> std::result::Result<u64, String> {
    rate(text, parse_size)
}

fn count(text: &str) -> std::result::Result<u64, String> {
    rate(text, |text| text.parse().map_err(|_| "write a whole number, or none".into()))
}

/// Zero removes the quota, so it must not be taken for "nothing at all".
fn rate(text: &str, parse: fn(&str) -> std::result::Result<u64, String>) -> std::result::Result<u64, String> {
    if text == "none" {
        return Ok(0);
    }
    let rate = Some(parse(text.trim_end_matches("/s"))?).filter(|rate| *rate > 0);
    rate.ok_or_else(|| "write none to lift the quota; to stop a user, use `raftline acl deny`".into())
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Set { for_user, for_client, for_address, produce, fetch, changes, connections, client } => {
            let named = v1::Tenant { user: for_user, client_id: for_client, address: for_address };
            let tenant = Tenant::from_wire(named)?;
            let request = tenant.request(Quota { produce, fetch, changes, connections });
            call(&client, request, |mut node, request| async move { node.set_quota(request).await }).await?;
            match client.json {
                true => out.json(&tenant_json(&tenant.to_wire())),
                false => out.line(format!("set the quota of {tenant}")),
            }
        }
        Command::List { client } => {
            let ask = |mut node: raftline_rpc::v1::access_client::AccessClient<_>, request| async move {
                node.list_quotas(request).await
            };
            let all = call(&client, v1::ListQuotasRequest {}, ask).await?.quotas;
            let all = all.into_iter().map(|it| (it.tenant.unwrap_or_default(), it.quota.unwrap_or_default()));
            if client.json {
                return out.json(&all.map(|(tenant, quota)| quota_json(&tenant, quota)).collect::<Value>());
            } else if all.len() == 0 {
                return out.line("no quotas");
            }
            let rows = all.map(|(v1::Tenant { user, client_id, address }, quota)| {
                let [produce, fetch, changes, connections] =
                    Rate::ALL.map(|rate| rate.of(quota).map(|it| rate.format(it)));
                [user, client_id, address, produce, fetch, changes, connections].map(or_dash)
            });
            out.table(["USER", "CLIENT", "ADDRESS", "PRODUCE", "FETCH", "CHANGES", "CONNECTIONS"], rows)
        }
    }
}

fn tenant_json(tenant: &v1::Tenant) -> Value {
    json!({ "user": tenant.user, "client_id": tenant.client_id, "address": tenant.address })
}

fn quota_json(tenant: &v1::Tenant, quota: Quota) -> Value {
    let mut value = tenant_json(tenant);
    Rate::ALL.into_iter().for_each(|rate| value[rate.name()] = rate.of(quota).into());
    value
}
