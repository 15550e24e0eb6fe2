//! `raftline cluster backup` and `cluster restore`.

use std::time::Duration;

use bytesize::ByteSize;
use raftline_proto::units::{format_duration, parse_duration};
use raftline_proto::{Error, TopicId, ids, v1};
use raftline_rpc::v1::backups_client::BackupsClient;
use raftline_rpc::{Channel, Patience, with_limits};
use raftline_store::Location;
use serde_json::{Value, json};
use tonic::{Response, Status};

use super::Operator;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::moment::{local_time, parse_time, utc_time};
use crate::output::{Output, count};

/// The controller ends each of these calls itself, and says why.
const UNHURRIED: Patience = Patience::new(Duration::from_secs(7 * 86_400), Duration::from_secs(7 * 86_400));
const NAMED: usize = 10;

#[derive(Debug, clap::Args)]
pub struct BackupArgs {
    /// Make no recovery point. Read and check every object that the newest one needs
    #[arg(long)]
    verify: bool,
    /// Give up a store that is lost, and the records that only it had. The cluster then takes the store that its nodes have, or none
    #[arg(long, conflicts_with_all = ["verify", "timeout"])]
    forget_store: bool,
    /// Give up after this long, and say what the recovery point was waiting for
    #[arg(long, value_name = "TIME", value_parser = parse_duration, default_value = "10m", conflicts_with = "verify")]
    timeout: Duration,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Debug, clap::Args)]
pub struct RestoreArgs {
    /// What the old cluster had as --object-store. The nodes read it with their own credentials, and change nothing there
    #[arg(long, value_name = "URL")]
    from: String,
    /// Take the last recovery point up to this time, like "2026-03-01 14:02" or 2h [default: the newest]
    #[arg(long, value_name = "MOMENT", value_parser = parse_time)]
    at: Option<i64>,
    /// Restore only this topic and its groups' offsets [default: all topics, with the settings, users and ACLs]
    #[arg(long, value_name = "TOPIC", value_delimiter = ',')]
    topic: Vec<String>,
    /// Say what would be restored, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

async fn call<T, F>(client: &ClientFlags, call: impl Fn(BackupsClient<Channel>) -> F) -> Result<T>
where
    F: Future<Output = std::result::Result<Response<T>, Status>>,
{
    // This fails soon if no node or no quorum is there.
    let operator = Operator::new(client)?;
    let health = operator
        .call(|mut stub| async move { stub.check_health(v1::CheckHealthRequest::default()).await })
        .await?;
    health.cluster.and_then(|cluster| cluster.active_controller).ok_or_else(Error::no_quorum)?;
    let patience = Patience { unreachable: crate::metadata::PATIENCE.total, ..UNHURRIED };
    Ok(operator.0.call(patience, |node| call(with_limits!(BackupsClient::new(node)))).await?)
}

pub async fn back_up(
    BackupArgs { verify: verifies, forget_store, timeout, client }: BackupArgs,
    out: &mut Output,
) -> Result {
    if verifies {
        return verify(&client, out).await;
    } else if forget_store {
        call(&client, |mut stub| async move { stub.forget_store(v1::ForgetStoreRequest {}).await }).await?;
        return match client.json {
            true => out.json(&json!({ "forgotten": true })),
            false => out.line("the cluster no longer relies on the object store that it had"),
        };
    }
    let request = v1::BackUpRequest { timeout_ms: (timeout.as_millis() as u64).max(1) };
    let store =
        call(&client, |mut stub| async move { stub.back_up(request).await }).await?.store.unwrap_or_default();
    if client.json {
        return out.json(&store_json(&store));
    }
    let (time, size) = (local_time(store.newest_point_unix_ms()), ByteSize(store.stored_bytes()));
    out.line(format!("{} has a recovery point of {time}, with {size} of records", store.url))
}

async fn verify(client: &ClientFlags, out: &mut Output) -> Result {
    let found =
        call(client, |mut stub| async move { stub.verify_backup(v1::VerifyBackupRequest {}).await }).await?;
    let v1::VerifyBackupResponse { point_unix_ms, objects, bytes, faults } = found;
    if client.json {
        out.json(&json!({ "point": utc_time(point_unix_ms), "objects": objects, "bytes": bytes, "faults": faults }))?;
    } else if faults.is_empty() {
        let read = format!("{} in {}", ByteSize(bytes), count(objects, "object"));
        out.line(format!("the recovery point of {} is whole: read {read}", local_time(point_unix_ms)))?;
    } else {
        faults.iter().try_for_each(|fault| out.line(fault))?;
    }
    out.flush()?;
    match faults.is_empty() {
        true => Ok(()),
        false => {
            Err(Failure::new(format!("the recovery point of {} is not whole", local_time(point_unix_ms)))
                .help("put those objects back, or give their records up with `raftline topic trim`; then make a point, and verify again"))
        }
    }
}

pub async fn restore(
    RestoreArgs { from, at, topic, dry_run, client }: RestoreArgs,
    out: &mut Output,
) -> Result {
    let url = from.parse::<Location>()?.to_string();
    let request_id = TopicId::random().to_bytes();
    let request = v1::RestoreClusterRequest { url, at_unix_ms: at, topics: topic, dry_run, request_id };
    let request = &request;
    let done = call(&client, |mut stub| async move { stub.restore_cluster(request.clone()).await }).await?;
    if client.json {
        out.json(&restore_json(&done, dry_run))?;
        out.flush()?;
        return require_whole(&done.missing_objects);
    }
    let (point, oldest) = (local_time(done.point_unix_ms), local_time(done.oldest_point_unix_ms));
    out.line(format!("recovery point of {point}; the oldest is of {oldest}"))?;
    let row = |topic: &v1::RestoredTopic| {
        let [partitions, replicas, offsets, aborted] =
            [topic.partitions.into(), topic.replicas.into(), topic.offsets, topic.aborted_transactions]
                .map(|it: u64| it.to_string());
        [
            topic.name.clone(),
            partitions,
            replicas,
            offsets,
            ByteSize(topic.bytes).to_string().replace(' ', ""),
            aborted,
        ]
    };
    out.table(
        ["TOPIC", "PARTITIONS", "REPLICAS", "OFFSETS", "SIZE", "OPEN-TRANSACTIONS"],
        done.topics.iter().map(row),
    )?;
    let mut parts = vec![
        count(done.topics.len() as u64, "topic"),
        format!("the offsets of {}", count(done.groups, "group")),
    ];
    if request.topics.is_empty() {
        parts.extend([count(done.users, "user"), count(done.acls, "ACL")]);
    }
    out.line(match dry_run {
        true => format!("would restore {}; nothing was changed", ids::list(parts)),
        false => format!(
            "restored {}; leave {} as it is until `raftline cluster status` no longer names it",
            ids::list(parts),
            request.url
        ),
    })?;
    out.flush()?;
    let thinner = Vec::from_iter(
        done.topics.iter().filter(|it| it.replicas < it.former_replicas).map(|it| it.name.clone()),
    );
    for (what, names) in [
        ("this cluster has too few brokers for all replicas of", &thinner),
        ("not in the backup, because of remote.storage.enable=false:", &done.unstored_topics),
        ("these users keep the passwords that they have in this cluster:", &done.kept_users),
    ] {
        if !names.is_empty() {
            warn(&format!("{what} {}", ids::list_some(names, NAMED, names.len())));
        }
    }
    require_whole(&done.missing_objects)
}

fn require_whole(missing: &[String]) -> Result {
    if missing.is_empty() {
        return Ok(());
    }
    let names = ids::list_some(missing, NAMED, missing.len());
    Err(Failure::new(format!("the recovery point lacks objects: {names}")).help(
        "put them back, or try another point with --at; a restore without them cannot serve their records",
    ))
}

fn restore_json(done: &v1::RestoreClusterResponse, dry_run: bool) -> Value {
    let topics = done.topics.iter().map(|topic| {
        json!({
            "topic": topic.name,
            "partitions": topic.partitions,
            "replicas": topic.replicas,
            "former_replicas": topic.former_replicas,
            "offsets": topic.offsets,
            "bytes": topic.bytes,
            "aborted_transactions": topic.aborted_transactions,
        })
    });
    json!({
        "dry_run": dry_run,
        "point": utc_time(done.point_unix_ms),
        "oldest_point": utc_time(done.oldest_point_unix_ms),
        "topics": topics.collect::<Value>(),
        "groups": done.groups,
        "users": done.users,
        "acls": done.acls,
        "unstored_topics": done.unstored_topics,
        "kept_users": done.kept_users,
        "missing_objects": done.missing_objects,
    })
}

/// The line of `cluster status`.
pub fn store_line(store: &v1::StoreStatus) -> String {
    let size = store.stored_bytes.map_or("size unknown".into(), |bytes| ByteSize(bytes).to_string());
    let points = store.newest_point_age_ms.map_or("no recovery point is known".into(), |age| {
        let age = format_duration(Duration::from_secs(age.div_ceil(1000).max(1)));
        format!("{}, the newest {age} old", count(store.points, "recovery point"))
    });
    format!("object store {}: {size}; {points}", store.url)
}

pub fn store_json(store: &v1::StoreStatus) -> Value {
    json!({
        "url": store.url,
        "stored_bytes": store.stored_bytes,
        "points": store.points,
        "newest_point": store.newest_point_unix_ms.map(utc_time),
        "oldest_point": store.oldest_point_unix_ms.map(utc_time),
        "newest_point_age_ms": store.newest_point_age_ms,
        "overdue": store.is_overdue,
        "broken": store.is_broken,
        "problem": Some(&store.problem).filter(|problem| !problem.is_empty()),
        "depends_on": store.depends_on,
    })
}
