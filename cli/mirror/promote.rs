//! `mirror promote` and `mirror delete`.

use raftline_proto::{Error, v1};
use raftline_rpc::v1::mirrors_client::MirrorsClient;
use serde_json::{Value, json};
use tonic::Response;

use super::status::time;
use super::{call, find};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, count};
use crate::prompt;
use crate::signals::stop_token;

#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Only this topic. May be repeated [default: all, and the mirror takes no new ones]
    #[arg(long, value_name = "TOPIC")]
    topic: Vec<String>,
    /// For a source that is gone: take what has been copied, and abort the transactions that are open
    #[arg(long)]
    force: bool,
    /// Make the checks and say what would happen, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { name, topic, force, dry_run, client }: Args, out: &mut Output) -> Result {
    let nothing = if topic.is_empty() { "nothing more to promote" } else { "promoted that already" };
    let request = v1::PromoteMirrorRequest { name: name.clone(), topics: topic, force, dry_run };
    let promoted = promote(request, &client).await?;
    if client.json {
        return out.json(&promoted_json(&name, dry_run, &promoted));
    }
    let (topics, groups) = (count(promoted.topics.len() as u64, "topic"), count(promoted.groups, "group"));
    out.line(match dry_run {
        _ if promoted.topics.is_empty() => format!("mirror {name} has {nothing}"),
        true => format!("would promote {topics} of mirror {name}, and copy the offsets of {groups}"),
        false => {
            format!("promoted {topics} of mirror {name} for writing, and copied the offsets of {groups}")
        }
    })?;
    for topic in &promoted.topics {
        let lack = match topic.missing {
            _ if force => shortfall(topic),
            Some(offsets @ 1..) => Some(format!("{} to drain first", count(offsets, "offset"))),
            _ => None,
        };
        lack.into_iter().try_for_each(|lack| out.line(format!("  {}: {lack}", topic.name)))?;
    }
    if force {
        show_aborted(&promoted.topics, dry_run, out)?;
    }
    promoted.notes.iter().try_for_each(|note| out.line(format!("note: {note}")))
}

/// A promotion that is cut off may have opened its topics or not.
async fn promote(
    request: v1::PromoteMirrorRequest,
    client: &ClientFlags,
) -> Result<v1::PromoteMirrorResponse> {
    let doubt = format!("the topics may have been promoted: `raftline mirror status {}` tells", request.name);
    let (stop, may_change) = (stop_token()?, !request.dry_run);
    // The broker's own refusals are never retriable.
    let ask = |mut node: MirrorsClient<_>| async move {
        Ok(Response::new(node.promote_mirror(request).await.map_err(Error::from)))
    };
    let (failure, is_cut_off) = match stop.run_until_cancelled(call(client, ask)).await.transpose()? {
        Some(Ok(promoted)) => return Ok(promoted.into_inner()),
        Some(Err(error)) => (Failure::from(error.clone()), error.is_retriable()),
        None => (Failure::new("interrupted"), true),
    };
    Err(if is_cut_off && may_change { failure.help(doubt) } else { failure })
}

pub async fn delete(name: String, yes: bool, client: &ClientFlags, out: &mut Output) -> Result {
    let mirror = find(client, &name).await?;
    let copies = mirror.topics - mirror.promoted_topics;
    if copies > 0 && !yes && prompt::has_a_person() {
        let fact = format!(
            "mirror {name} still copies {}, which would stay as they are and take writes",
            count(copies, "topic")
        );
        prompt::confirm(&[fact], &format!("delete mirror {name}?"))?;
    }
    let request = v1::DeleteMirrorRequest { name: name.clone() };
    let promoted = call(client, |mut node| async move { node.delete_mirror(request).await }).await?;
    if client.json {
        return out.json(&promoted_json(&name, false, &promoted));
    }
    let left = match promoted.topics.len() as u64 {
        0 => String::new(),
        topics => format!(
            "; what it has copied stays, in {} that can now be written or deleted",
            count(topics, "topic")
        ),
    };
    out.line(format!("deleted mirror {name}{left}"))?;
    for topic in &promoted.topics {
        shortfall(topic).into_iter().try_for_each(|lack| out.line(format!("  {}: {lack}", topic.name)))?;
    }
    show_aborted(&promoted.topics, false, out)
}

/// What a forced promotion may lack.
fn shortfall(topic: &v1::PromotedTopic) -> Option<String> {
    Some(match (topic.missing, topic.complete_ms_ago) {
        (Some(0), None) => return None,
        (Some(0), Some(ms)) => format!("may lack what the source has taken in the last {}", time(ms)),
        (Some(offsets), Some(ms)) => {
            format!("lacks at least {}, and was last complete {} ago", count(offsets, "offset"), time(ms))
        }
        (Some(offsets), None) => format!("lacks at least {}", count(offsets, "offset")),
        (None, _) => "may lack records: how far the source had got is unknown".into(),
    })
}

fn show_aborted(topics: &[v1::PromotedTopic], dry_run: bool, out: &mut Output) -> Result {
    let verb = if dry_run { "would abort" } else { "aborted" };
    for (topic, open) in
        topics.iter().flat_map(|topic| topic.aborted.iter().map(move |open| (&topic.name, open)))
    {
        let v1::AbortedByPromotion { partition, producer_id, first_offset } = open;
        out.line(format!("  {topic}/{partition}: {verb} the transaction of producer {producer_id}, from offset {first_offset}"))?;
    }
    Ok(())
}

fn promoted_json(name: &str, dry_run: bool, promoted: &v1::PromoteMirrorResponse) -> Value {
    let topics = promoted.topics.iter().map(|topic| {
        let aborted = topic.aborted.iter();
        let aborted = aborted.map(|it| json!({ "partition": it.partition, "producer_id": it.producer_id, "first_offset": it.first_offset }));
        json!({
            "topic": topic.name,
            "end_offsets": topic.end_offsets,
            "missing": topic.missing.filter(|offsets| *offsets > 0 || topic.complete_ms_ago.is_none()),
            "complete_ms_ago": topic.complete_ms_ago,
            "aborted_transactions": aborted.collect::<Value>(),
        })
    });
    let topics: Value = topics.collect();
    json!({ "name": name, "dry_run": dry_run, "topics": topics, "groups": promoted.groups, "notes": promoted.notes })
}
