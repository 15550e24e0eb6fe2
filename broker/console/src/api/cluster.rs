//! The cluster at a glance: its verdict, quorum and brokers, and its throughput.

use std::time::Duration;

use raftline_metadata::Ailment;
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::level::{Level, node_name};
use raftline_metadata::problems::{Verdict, notes, problems, state};
use raftline_proto::internal::Traffic;
use raftline_proto::v1::{BrokerVitals, CheckHealthRequest, ClusterSummary, QuorumMember, StoreStatus};
use raftline_proto::{ClusterId, Error};
use serde_json::{Value, json};

use super::{Query, ask_brokers, silent};
use raftline_broker::Api;

const TRAFFIC_PATIENCE: Duration = Duration::from_secs(1);

pub async fn overview(api: &Api, query: &Query) -> Result<Value, Error> {
    api.node.metadata.image()?;
    let (health, quorum) = tokio::join!(
        api.node.status.check_health(&query.caller, CheckHealthRequest::default()),
        api.node.status.describe_quorum(&query.caller),
    );
    let (mut health, image) = (health?, api.node.metadata.image()?);
    let cluster = health.cluster.take().unwrap_or_default();
    let problems = problems(&cluster, &health);
    let verdict = Verdict::of(&problems);
    let notes = notes(&cluster, &health);
    let nodes = health.nodes.iter().map(|node| {
        json!({ "name": node_name(node.node.unwrap_or_default()), "release": node.release, "level": node.level })
    });
    let problems = problems
        .iter()
        .chain(&notes)
        .map(|problem| json!({ "what": problem.what, "advice": problem.advice }));
    let controllers: Value = match quorum {
        Ok(quorum) => {
            let voters = quorum.voters.iter().map(|voter| controller(voter, true));
            voters.chain(quorum.learners.iter().map(|learner| controller(learner, false))).collect()
        }
        Err(_) => {
            let known = image.voters().iter().map(|voter| (voter.id.0, voter.address.clone()));
            known
                .map(|(id, address)| controller(&QuorumMember { id, address, ..Default::default() }, true))
                .collect()
        }
    };
    let store = health.store.as_ref().map(|store| {
        let StoreStatus { url, stored_bytes, points, newest_point_age_ms, oldest_point_unix_ms, .. } = store;
        json!({
            "url": url,
            "bytes": stored_bytes,
            "points": points,
            "newest_age_ms": newest_point_age_ms,
            "oldest_unix_ms": oldest_point_unix_ms,
            "overdue": store.is_overdue,
        })
    });
    Ok(json!({
        "store": store,
        "applied_offset": image.offset().0,
        "verdict": verdict.name(),
        "meaning": verdict.meaning(&cluster),
        "problems": problems.collect::<Value>(),
        "controllers": controllers,
        "level": Level::of(&cluster).0,
        "nodes": nodes.collect::<Value>(),
        "cluster": summary(api, &cluster, &health.vitals)?,
    }))
}

fn controller(member: &QuorumMember, votes: bool) -> Value {
    let QuorumMember { id, address, lag, silent_ms, .. } = member;
    json!({ "id": id, "address": address, "votes": votes, "lag": lag, "silent_ms": silent_ms })
}

pub fn summary(api: &Api, cluster: &ClusterSummary, vitals: &[BrokerVitals]) -> Result<Value, Error> {
    let image = api.node.metadata.image()?;
    let brokers = cluster.brokers.iter().map(|broker| {
        let vitals = vitals.iter().find(|vitals| vitals.id == broker.id).map(|vitals| {
            let BrokerVitals { metadata_lag, log_bytes, available_bytes, total_bytes, .. } = vitals;
            json!({
                "metadata_lag": metadata_lag,
                "log_bytes": log_bytes,
                "available_bytes": available_bytes,
                "total_bytes": total_bytes,
            })
        });
        let known = image.broker(raftline_proto::BrokerId(broker.id));
        json!({
            "id": broker.id,
            "state": state(broker),
            "reason": broker.reason,
            "ailment": Ailment::from_wire(broker.ailment()).map(|ailment| ailment.to_string()),
            // On the listener that the browser came through, so that it can follow a link there.
            "address": known.and_then(|known| known.address_on(api.listener.as_deref())).unwrap_or(&broker.address),
            "rack": broker.rack,
            "draining": broker.draining,
            "replicas": broker.replicas,
            "leaders": broker.leaders,
            "vitals": vitals,
        })
    });
    Ok(json!({
        "id": ClusterId::from_bytes(&cluster.cluster_id).ok().map(|id| id.to_string()),
        "offset": cluster.metadata_offset,
        "unix_ms": cluster.metadata_unix_ms,
        "controller": cluster.active_controller,
        "epoch": cluster.controller_epoch,
        "topics": cluster.topics,
        "partitions": cluster.partitions,
        "offline": cluster.offline_partitions,
        "below_minimum": cluster.under_min_isr_partitions,
        "under_replicated": cluster.under_replicated_partitions,
        "moving": cluster.moving_partitions,
        "brokers": brokers.collect::<Value>(),
    }))
}

/// The sum over the brokers for each recent second, newest first, and each broker's last second.
pub async fn traffic(api: &Api, query: &Query) -> Result<Value, Error> {
    query.caller.require(Operation::Describe, Resource::Cluster)?;
    let ask = |mut client: super::MonitorClient<_>, request| async move { client.get_traffic(request).await };
    let answers = ask_brokers(api, TRAFFIC_PATIENCE, ask).await?;
    let (mut sums, mut brokers) = (Vec::<Traffic>::new(), serde_json::Map::new());
    for (id, answer) in &answers {
        let seconds = answer.as_ref().map_or(&[][..], |answer| &answer.seconds);
        brokers.extend(seconds.first().map(|last| (id.to_string(), rates(last))));
        sums.resize(sums.len().max(seconds.len()), Traffic::default());
        for (sum, second) in sums.iter_mut().zip(seconds) {
            sum.produced_records += second.produced_records;
            sum.produced_bytes += second.produced_bytes;
            sum.fetched_bytes += second.fetched_bytes;
        }
    }
    Ok(
        json!({ "seconds": sums.iter().map(rates).collect::<Value>(), "brokers": brokers, "silent": silent(&answers) }),
    )
}

fn rates(traffic: &Traffic) -> Value {
    json!({ "records": traffic.produced_records, "produced": traffic.produced_bytes, "fetched": traffic.fetched_bytes })
}
