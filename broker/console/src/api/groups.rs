//! Consumer groups and their lag. Neither answer needs the quorum.

use std::cmp::Reverse;
use std::time::Duration;

use raftline_metadata::OFFSETS_TOPIC;
use raftline_proto::Error;
use raftline_proto::v1::{GroupState, GroupType};
use serde_json::{Value, json};

use super::{Query, ask_brokers, silent};
use raftline_broker::Api;
use raftline_broker::lag;

/// Longer than a coordinator waits for the leaders.
const PATIENCE: Duration = Duration::from_secs(4);
const MAX_ROWS: usize = 1000;

pub async fn list(api: &Api, query: &Query) -> Result<Value, Error> {
    let ask =
        |mut client: super::MonitorClient<_>, request| async move { client.get_group_lags(request).await };
    let answers = ask_brokers(api, PATIENCE, ask).await?;
    let (silent, mut total, mut groups) = (silent(&answers), 0, Vec::new());
    for answer in answers.into_iter().filter_map(|(_, answer)| answer) {
        let answer = lag::seen_with(&query.caller.rights(), answer);
        total += answer.total;
        groups.extend(answer.groups);
    }
    lag::most_lag_first(&mut groups);
    let groups = groups.iter().take(lag::MAX_GROUPS).map(|group| {
        let total = lag::total(group);
        json!({
            "name": group.name,
            "type": group.r#type,
            "state": group.state,
            "members": group.members,
            "lag": { "exact": total.exact(), "at_least": total.at_least() },
            "topics": group.topics.keys().collect::<Vec<_>>(),
        })
    });
    let image = api.node.metadata.image()?;
    let uncoordinated =
        image.topic_named(OFFSETS_TOPIC).is_some_and(|it| it.partitions.iter().any(|p| p.leader.is_none()));
    Ok(
        json!({ "total": total, "groups": groups.collect::<Value>(), "silent": silent, "uncoordinated": uncoordinated }),
    )
}

pub async fn describe(api: &Api, query: &Query) -> Result<Value, Error> {
    let mut group = api.proxy.describe_group(&query.caller, query.text("group")).await?;
    group.partitions.sort_by_key(|partition| Reverse((partition.end_offset.is_none(), partition.lag)));
    let total = group.lag.unwrap_or_default();
    let members = group.members.iter().take(MAX_ROWS).map(|member| {
        json!({
            "id": member.member_id,
            "type": type_name(member.r#type()),
            "instance": member.instance_id,
            "client": member.client_id,
            "host": member.host,
        })
    });
    let partitions = group.partitions.iter().take(MAX_ROWS).map(|progress| {
        json!({
            "topic": progress.topic,
            "partition": progress.partition,
            "member": progress.member_id,
            "committed": progress.committed,
            "end": progress.end_offset,
            "lag": progress.lag,
            "held_at": progress.held_at,
        })
    });
    Ok(json!({
        "type": type_name(group.r#type()),
        "state": match group.state() {
            GroupState::Empty => "empty",
            GroupState::Stable => "stable",
            _ => "rebalancing",
        },
        "coordinator": group.coordinator,
        "generation": group.generation,
        "assignor": group.assignor,
        "lag": { "exact": total.exact, "at_least": total.at_least },
        "total_members": group.members.len(),
        "members": members.collect::<Value>(),
        "total_partitions": group.partitions.len(),
        "partitions": partitions.collect::<Value>(),
    }))
}

fn type_name(kind: GroupType) -> &'static str {
    if kind == GroupType::Consumer { "consumer" } else { "classic" }
}
