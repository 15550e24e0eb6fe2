//! Every partition's place and state, now or at a moment of the past.
//!
//! Most partitions look like many others. So each distinct layout is sent once, and a partition is
//! only the number of its layout: a few bytes each.

use futures::StreamExt;
use indexmap::IndexSet;
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::verdict::Health;
use raftline_metadata::{Image, view};
use raftline_proto::v1::show_metadata_request::At;
use raftline_proto::{Error, v1};
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::{Query, cluster, interruptible};
use raftline_broker::Api;
use raftline_broker::blocking;

/// More would not fit on a screen at one pixel each.
const MAX_PARTITIONS: usize = 500_000;

#[derive(PartialEq, Eq, Hash)]
struct Layout {
    health: &'static str,
    /// Each broker's role, in order of id.
    replicas: SmallVec<[(u32, &'static str); 4]>,
}

#[derive(Default)]
struct Map {
    topics: Vec<(String, usize)>,
    layouts: IndexSet<Layout>,
    partitions: Vec<usize>,
}

pub async fn map(api: &Api, query: &Query) -> Result<Value, Error> {
    let rights = query.caller.rights();
    rights.require(Operation::Describe, Resource::Cluster)?;
    let (cluster, map) = match query.number("at")? {
        Some(offset) => interruptible(api, query, past(api, query, offset)).await?,
        None => {
            let image = api.node.metadata.image()?;
            blocking(move || (view::cluster(&image), present(&image, &rights))).await
        }
    };
    let cluster = cluster::summary(api, &cluster, &[])?;
    Ok(blocking(move || {
        let layout = |layout: &Layout| json!({ "health": layout.health, "replicas": &layout.replicas[..] });
        let mut json =
            json!({ "cluster": cluster, "layouts": map.layouts.iter().map(layout).collect::<Value>() });
        json["is_full"] = (map.partitions.len() == MAX_PARTITIONS).into();
        json["topics"] = json!(map.topics);
        json["partitions"] = map.partitions.into();
        json
    })
    .await)
}

fn present(image: &Image, rights: &Rights) -> Map {
    let mut map = Map::default();
    for topic in image.topics().filter(|topic| rights.sees_topic(&topic.name)) {
        let layouts = topic.partitions.iter().map(|partition| {
            let replicas = partition.replicas.iter().map(|&id| {
                (
                    id.0,
                    role(partition.leader == Some(id), partition.isr.contains(&id), partition.is_adding(id)),
                )
            });
            Layout { health: Health::of(topic, partition).name(), replicas: replicas.collect() }
        });
        map.add(&topic.name, layouts);
    }
    map
}

async fn past(api: &Api, query: &Query, offset: u64) -> Result<(v1::ClusterSummary, Map), Error> {
    let request = v1::ShowMetadataRequest { at: Some(At::Offset(offset)), ..Default::default() };
    let mut messages = api.node.status.show_metadata(&query.caller, request).await?;
    let mut found = (v1::ClusterSummary::default(), Map::default());
    while let Some(message) = messages.next().await.transpose()? {
        found = blocking(move || {
            let (cluster, mut map) = (message.cluster.unwrap_or(found.0), found.1);
            for topic in &message.topics {
                let setting = topic.settings.iter().find(|setting| setting.name == "min.insync.replicas");
                let minimum = setting.and_then(|setting| setting.value.parse().ok()).unwrap_or(1);
                map.add(
                    &topic.name,
                    topic.partitions.iter().map(|partition| recall(partition, minimum, &cluster)),
                );
            }
            (cluster, map)
        })
        .await;
    }
    Ok(found)
}

/// The past does not say which replicas a move added, so any that it awaits on an active broker counts as such.
fn recall(partition: &v1::Partition, minimum: usize, cluster: &v1::ClusterSummary) -> Layout {
    let v1::Partition { leader, replicas, isr, target, .. } = partition;
    let is_active =
        |id| cluster.brokers.iter().any(|it| it.id == id && it.state() == v1::BrokerState::Active);
    let is_joining = |id: u32| target.contains(&id) && !isr.contains(&id) && is_active(id);
    let wanted = replicas.iter().filter(|id| !is_joining(**id)).count();
    Layout {
        health: Health::from_counts(leader.is_some(), isr.len(), minimum, wanted).name(),
        replicas: replicas
            .iter()
            .map(|&id| (id, role(*leader == Some(id), isr.contains(&id), is_joining(id))))
            .collect(),
    }
}

fn role(leads: bool, in_sync: bool, adding: bool) -> &'static str {
    match (leads, in_sync, adding) {
        (true, ..) => "leader",
        (_, true, _) => "follower",
        (.., true) => "joining",
        _ => "behind",
    }
}

impl Map {
    fn add(&mut self, topic: &str, layouts: impl Iterator<Item = Layout>) {
        let before = self.partitions.len();
        for mut layout in layouts.take(MAX_PARTITIONS - before) {
            layout.replicas.sort_unstable();
            self.partitions.push(self.layouts.insert_full(layout).0);
        }
        if self.partitions.len() > before {
            self.topics.push((topic.into(), self.partitions.len() - before));
        }
    }
}
