//! `mirror list` and `mirror status`.

use std::time::Duration;

use raftline_metadata::mirror::view::{self, state_name};
use raftline_proto::units::format_duration;
use raftline_proto::v1;
use serde_json::{Value, json};

use super::call;
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::output::{Output, count};

const UNKNOWN: &str = "unknown";

/// An empty text is `null`.
pub fn text_json(text: &str) -> Value {
    json!(Some(text).filter(|text| !text.is_empty()))
}

/// To the second, once it is longer than a few.
pub fn time(ms: u64) -> String {
    format_duration(Duration::from_millis(if ms > 5000 { ms / 1000 * 1000 } else { ms }))
}

pub fn mirror_json(mirror: &v1::Mirror) -> Value {
    let spec = mirror.spec.clone().unwrap_or_default();
    json!({
        "name": mirror.name,
        "state": state_name(mirror.state()),
        "from": spec.from,
        "source_cluster_id": mirror.source_cluster_id,
        "patterns": spec.topics,
        "exclude": spec.exclude,
        "client_config": text_json(&spec.client_config),
        "copies": { "groups": !spec.no_groups, "acls": spec.acls, "quotas": spec.quotas },
        "throttle": spec.throttle,
        "reverse": spec.reverse,
        "topic_count": mirror.topics,
        "promoted_topics": mirror.promoted_topics,
        "failed_topics": mirror.failed_topics,
    })
}

pub fn list(mirrors: &[v1::Mirror], client: &ClientFlags, out: &mut Output) -> Result {
    if client.json {
        return out.json(&json!({ "mirrors": mirrors.iter().map(mirror_json).collect::<Value>() }));
    } else if mirrors.is_empty() {
        return out.line("no mirrors; `raftline mirror check --from HOST:PORT` says what one would copy");
    }
    let row = |mirror: &v1::Mirror| {
        let [topics, promoted, failed] =
            [mirror.topics, mirror.promoted_topics, mirror.failed_topics].map(|n| n.to_string());
        let from = mirror.spec.as_ref().map(|spec| spec.from.join(",")).unwrap_or_default();
        [mirror.name.clone(), state_name(mirror.state()).into(), topics, promoted, failed, from]
    };
    out.table(["MIRROR", "STATE", "TOPICS", "PROMOTED", "FAILED", "FROM"], mirrors.iter().map(row))
}

pub async fn run(name: String, client: &ClientFlags, out: &mut Output) -> Result {
    let request = v1::DescribeMirrorRequest { name };
    let status = call(client, |mut node| async move { node.describe_mirror(request).await }).await?;
    let mirror = status.mirror.clone().unwrap_or_default();
    if client.json {
        return out.json(&status_json(&mirror, &status));
    }
    let spec = mirror.spec.clone().unwrap_or_default();
    let (name, is_promoted) = (&mirror.name, mirror.state() == v1::MirrorState::Promoted);
    out.line(match mirror.failed_topics {
        0 => format!("mirror {name}: {}", state_name(mirror.state())),
        failed => format!("mirror {name}: {failed} of {} failed", count(mirror.topics, "topic")),
    })?;
    out.line(format!("  {} {}", if is_promoted { "copied" } else { "copies" }, view::spec(&spec)))?;
    if is_promoted {
        out.line(format!(
            "  copies nothing more; once the source is idle for good, run `raftline mirror delete {name}`"
        ))?;
    } else if let Some(age) = status.groups_age_ms {
        out.line(format!("  has the offsets of {} as of {} ago", count(status.groups, "group"), time(age)))?;
    }
    let source = (!status.source_problem.is_empty()).then(|| {
        let what = if is_promoted {
            "cannot tell whether the source is still written"
        } else {
            "cannot read the source"
        };
        format!("{what}: {}", status.source_problem)
    });
    source.iter().chain(&status.problems).try_for_each(|problem| out.line(format!("  {problem}")))?;
    out.end_line()?;
    let row = |topic: &v1::MirroredTopic| {
        [
            topic.name.clone(),
            state_name(topic.state()).into(),
            topic.partitions.to_string(),
            topic.lag.map_or(UNKNOWN.into(), |lag| lag.to_string()),
            topic.lag_ms.map_or(UNKNOWN.into(), |ms| time(ms).replace(' ', "")),
            topic.problem.clone(),
        ]
    };
    out.table(["TOPIC", "STATE", "PARTITIONS", "LAG", "BEHIND", "NOTE"], status.topics.iter().map(row))
}

/// What is unknown is `null`.
fn status_json(mirror: &v1::Mirror, status: &v1::DescribeMirrorResponse) -> Value {
    let topics = status.topics.iter().map(|topic| {
        json!({
            "topic": topic.name,
            "state": state_name(topic.state()),
            "partitions": topic.partitions,
            "lag": topic.lag,
            "lag_ms": topic.lag_ms,
            "problem": text_json(&topic.problem),
        })
    });
    let mut json = mirror_json(mirror);
    json["source_problem"] = text_json(&status.source_problem);
    json["problems"] = json!(status.problems);
    json["groups"] = json!(status.groups);
    json["groups_age_ms"] = json!(status.groups_age_ms);
    json["topics"] = topics.collect();
    json
}
