//! Consumer groups and queues, with their lag. Neither answer needs the quorum.

use std::cmp::Reverse;
use std::time::Duration;

use raftline_metadata::{OFFSETS_TOPIC, view};
use raftline_proto::Error;
use raftline_proto::v1::{GroupState, GroupType};
use serde_json::{Value, json};

use super::{Query, ask_brokers, queues, settings, silent};
use raftline_broker::Api;
use raftline_broker::{lag, queue_figures};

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
        let queue = (group.r#type == type_name(GroupType::Share)).then(|| {
            let figures = queue_figures::sum(group.queues.values().copied().chain(group.unlisted_queues));
            queues::summary(&figures, total.exact().is_some())
        });
        json!({
            "name": group.name,
            "type": group.r#type,
            "state": group.state,
            "members": group.members,
            "lag": { "exact": total.exact(), "at_least": total.at_least() },
            "topics": group.topics.keys().collect::<Vec<_>>(),
            "queue": queue,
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
    let now_ms = api.node.clock.now().unix_ms;
    let queue = (group.r#type() == GroupType::Share).then(|| {
        let figures = group.queue_partitions.iter().map(|it| queue_figures::of_partition(it, now_ms));
        queues::summary(&queue_figures::sum(figures), total.exact.is_some())
    });
    group
        .queue_partitions
        .sort_by_key(|it| Reverse((!it.problem.is_empty(), it.waiting.is_none(), it.waiting)));
    let queue_partitions = group.queue_partitions.iter().take(MAX_ROWS).map(|it| queues::row(it, now_ms));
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
        "total_partitions": group.partitions.len() + group.queue_partitions.len(),
        "partitions": partitions.collect::<Value>(),
        "queue": queue,
        "queue_partitions": queue_partitions.collect::<Value>(),
        "settings": shown_settings(api, query, queue.is_some())?,
    }))
}

/// Of a queue, all. Of another group, only those that are set, since most are for queues.
fn shown_settings(api: &Api, query: &Query, is_queue: bool) -> Result<Value, Error> {
    let (name, image) = (query.text("group"), api.node.metadata.image()?);
    let mut all = view::group_settings(image.group_settings(name));
    let is_allowed = query.caller.rights().sees_group_settings(name);
    all.retain(|it| is_allowed && (!it.is_default || (is_queue && !it.name.starts_with("consumer."))));
    Ok(all.iter().map(settings::row).collect())
}

fn type_name(kind: GroupType) -> &'static str {
    match kind {
        GroupType::Consumer => "consumer",
        GroupType::Share => "share",
        GroupType::Classic | GroupType::Unspecified => "classic",
    }
}
