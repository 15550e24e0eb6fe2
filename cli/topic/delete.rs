//! `topic delete`, and what it shows on a terminal before it asks.

use std::time::Duration;

use bytesize::ByteSize;
use futures::{StreamExt, TryStreamExt, stream};
use raftline_client::{
    Admin, DeletedTopic, DeletionOutlook, ErrorKind, GroupSummary, TopicDeletion, TopicUsage,
};
use raftline_proto::units::format_duration;
use raftline_proto::{TopicId, ids};
use serde_json::json;
use tokio::time::timeout;

use super::restore::{find, not_kept};
use crate::connection::ClientFlags;
use crate::failure::Result;
use crate::moment::{local_time, utc_time};
use crate::output::{Output, count};
use crate::prompt;

/// How long the question waits to learn which groups read the topic.
const GROUPS_PATIENCE: Duration = Duration::from_secs(5);
const GROUPS_AT_ONCE: usize = 16;
const NAMED_GROUPS: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Erase it at once, so that it cannot be restored. If no topic has the name, erase the deleted ones that had it
    #[arg(long)]
    purge: bool,
    /// Erase only this deleted topic, and never one that is in use
    #[arg(long, value_name = "ID", requires = "purge")]
    id: Option<TopicId>,
    /// Do not ask on a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let (admin, name) = (args.client.admin().await?, &args.name);
    if args.id.is_some() {
        return purge_deleted(&admin, &args, &find(&admin, name, args.id).await?, out).await;
    }
    let topic = match admin.describe_topic(name).await {
        Err(error) if args.purge && error.kind() == ErrorKind::UnknownTopic => {
            return purge_deleted(&admin, &args, &find(&admin, name, None).await?, out).await;
        }
        topic => topic?,
    };
    if args.asks() {
        let usage = admin.measure_topic(name).await.ok().filter(|usage| usage.id == topic.id);
        // The cluster's refusal says more than a question would.
        if usage.as_ref().is_none_or(|usage| usage.if_deleted != DeletionOutlook::Refused) {
            let size =
                usage.as_ref().and_then(|usage| usage.total).map_or("of unknown size".into(), |total| {
                    format!(
                        "with {} in {}",
                        count(total.end - total.start, "offset"),
                        ByteSize(total.bytes + total.evicted_bytes)
                    )
                });
            let facts = [
                format!("topic {name} has {}, {size}", count(topic.partitions.len() as u64, "partition")),
                readers(&admin, name).await,
                fate(usage.as_ref(), args.purge),
            ];
            prompt::confirm(&facts, &format!("delete topic {name}?"))?;
        }
    }
    // The id is that of the topic that was shown, whatever has happened during the question.
    let kept = admin.delete_topic_with(TopicDeletion::new(name).id(&topic.id).purge(args.purge)).await?;
    let until = kept.and_then(|kept| kept.purge_unix_ms);
    if args.client.json {
        return out.json(&json!({ "name": name, "id": topic.id, "kept_until": until.and_then(utc_time) }));
    }
    out.line(format!("deleted topic {name}"))?;
    if args.purge {
        out.line("it is erased from the disks, and `raftline topic restore` cannot bring it back")?;
        if let earlier @ 1.. = find(&admin, name, None).await.map_or(0, |topics| topics.len() as u64) {
            let earlier = count(earlier, "deleted topic");
            out.line(format!(
                "the disks still hold {earlier} of that name; run this again to erase that too"
            ))?;
        }
    }
    let mut restore = format!("raftline topic restore {name}");
    if let Some(mirror) = &topic.mirror {
        out.line(format!(
            "mirror {mirror} copies it again from the start, if it still selects the source's topic"
        ))?;
        restore += " --as NEW";
    }
    until.map(local_time).into_iter().try_for_each(|until| {
        out.line(format!("`{restore}` brings it back until {until}, unless a disk needs the room"))
    })
}

impl Args {
    fn asks(&self) -> bool {
        !self.yes && prompt::has_a_person()
    }
}

async fn purge_deleted(admin: &Admin, args: &Args, topics: &[DeletedTopic], out: &mut Output) -> Result {
    let (name, which) = (&args.name, count(topics.len() as u64, "deleted topic"));
    if topics.is_empty() {
        return Err(not_kept("purge", name, args.id));
    } else if args.asks() {
        let facts = topics.iter().map(|topic| {
            format!("topic {name} (id {}) was deleted at {}", topic.id, local_time(topic.deleted_unix_ms))
        });
        prompt::confirm(&Vec::from_iter(facts), &format!("erase {which} for good?"))?;
    }
    for topic in topics {
        admin.purge_topic(topic).await?;
    }
    if args.client.json {
        out.json(&json!({ "name": name, "purged": Vec::from_iter(topics.iter().map(|topic| &topic.id)) }))
    } else {
        out.line(format!("purged {which} named {name}"))
    }
}

/// Names the groups that have members, and commits or assignments in the topic.
async fn readers(admin: &Admin, topic: &str) -> String {
    let reads = async |group: GroupSummary| match admin.describe_group(&group.name).await {
        Ok(found) => {
            let of_queue = found.queue_partitions.iter().map(|one| &one.partition);
            let mut read = found.partitions.iter().map(|one| &one.partition).chain(of_queue);
            Ok(read.any(|at| *at.topic == *topic).then_some(group))
        }
        Err(error) if error.kind() == ErrorKind::UnknownGroup => Ok(None),
        Err(error) => Err(error),
    };
    let search = async {
        let live = admin.list_groups().await?.into_iter().filter(|group| group.members > 0);
        stream::iter(live).map(reads).buffered(GROUPS_AT_ONCE).try_collect::<Vec<_>>().await
    };
    let Ok(Ok(found)) = timeout(GROUPS_PATIENCE, search).await else {
        return "which groups read it is unknown: not every coordinator has answered".into();
    };
    let groups = found
        .iter()
        .flatten()
        .map(|group| format!("{} ({})", group.name, count(group.members as u64, "member")));
    match groups.clone().count() {
        0 => "no live group that you may describe reads it".into(),
        count => format!("live groups read it: {}", ids::list_some(groups, NAMED_GROUPS, count)),
    }
}

fn fate(usage: Option<&TopicUsage>, purge: bool) -> String {
    match usage.map(|usage| usage.if_deleted) {
        _ if purge => "--purge erases it at once: it CANNOT be restored".into(),
        Some(DeletionOutlook::Erased) => "this cluster keeps no deleted topics: it CANNOT be restored".into(),
        Some(DeletionOutlook::TooLarge) => {
            "it is too large to keep in the room that the disks have: it CANNOT be restored".into()
        }
        Some(DeletionOutlook::Kept(period)) => format!("it can be restored for {}", format_duration(period)),
        Some(DeletionOutlook::PerhapsKept(period)) => format!(
            "it can be restored for {}, unless it is too large for a broker that has not answered",
            format_duration(period)
        ),
        _ => "whether it could be restored is unknown".into(),
    }
}
