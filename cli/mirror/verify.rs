//! `mirror verify`. It fails unless every topic was compared, and is equal as far as it has been copied.

use raftline_proto::{Error, v1};
use serde_json::{Value, json};

use super::call;
use super::status::text_json;
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// Only this topic. May be repeated
    #[arg(long, value_name = "TOPIC")]
    topic: Vec<String>,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { name, topic, client }: Args, out: &mut Output) -> Result {
    let request = v1::VerifyMirrorRequest { name: name.clone(), topics: topic };
    let (mut stream, mut topics) =
        (call(&client, |mut node| async move { node.verify_mirror(request).await }).await?, Vec::new());
    while let Some(topic) = stream.message().await.map_err(Error::from)? {
        if !client.json {
            out.line(format!("{}: {}", topic.name, flaw(&topic).unwrap_or_else(|| summary(&topic))))?;
            out.flush()?;
        }
        topics.push(topic);
    }
    let first = topics.iter().find_map(|topic| Some(format!("topic {} {}", topic.name, flaw(topic)?)));
    if client.json {
        out.json(&json!({ "name": name, "equal": first.is_none(), "topics": topics.iter().map(topic_json).collect::<Value>() }))?;
    } else if topics.is_empty() {
        out.line(format!("mirror {name} has no topics to compare"))?;
    }
    first.map_or(Ok(()), |first| Err(Failure::new(first)))
}

fn flaw(topic: &v1::VerifiedTopic) -> Option<String> {
    let difference = topic.difference.as_ref().map(|v1::MirrorDifference { partition, offset, what }| {
        format!("differs at offset {offset} of partition {partition}: {what}")
    });
    difference.or_else(|| (!topic.problem.is_empty()).then(|| format!("was not compared: {}", topic.problem)))
}

fn summary(topic: &v1::VerifiedTopic) -> String {
    let extras = [
        (topic.compacted_records, "record", "compacted away on one side"),
        (topic.uncopied, "offset", "only at the source"),
    ];
    let extras = extras
        .into_iter()
        .filter(|(number, ..)| *number > 0)
        .map(|(n, noun, what)| format!("; {} {what}", count(n, noun)));
    format!("equal, in {}{}", count(topic.records, "record"), extras.collect::<String>())
}

fn topic_json(topic: &v1::VerifiedTopic) -> Value {
    let difference = topic
        .difference
        .as_ref()
        .map(|it| json!({ "partition": it.partition, "offset": it.offset, "what": it.what }));
    json!({
        "topic": topic.name,
        "equal": flaw(topic).is_none(),
        "batches": topic.batches,
        "records": topic.records,
        "compacted_records": topic.compacted_records,
        "uncopied": topic.uncopied,
        "difference": difference,
        "problem": text_json(&topic.problem),
    })
}
