//! `topic trim`: deletes the records before a moment.

use raftline_client::{Trim, TrimmedPartition};
use serde_json::{Value, json};

use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::moment::Moment;
use crate::output::{Output, count};
use crate::prompt;

#[derive(Debug, clap::Args)]
pub struct Args {
    name: String,
    /// The first record to keep: an offset, a time, or how long ago, like 7d
    #[arg(long, value_name = "MOMENT", value_parser = Moment::parse)]
    before: Moment,
    /// Trim this partition only. An offset needs it, if the topic has several
    #[arg(long, value_name = "N")]
    partition: Option<u32>,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
    /// Do not ask on a terminal
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(Args { name, before, partition, dry_run, yes, client }: Args, out: &mut Output) -> Result {
    let admin = client.admin().await?;
    // The id is that of the topic that is shown, whatever happens during the question.
    let trim = Trim::before(before.into()).id(admin.describe_topic(&name).await?.id);
    let trim = partition.into_iter().fold(trim, Trim::partition);
    if !dry_run && !yes && prompt::has_a_person() {
        let plan = admin.trim_topic(&name, trim.clone().dry_run(true)).await?;
        check(&name, &plan)?;
        let facts = [format!("this deletes {} of topic {name}, which CANNOT be restored", summary(&plan))];
        prompt::confirm(&facts, &format!("trim topic {name}?"))?;
    }
    let trimmed = admin.trim_topic(&name, trim.dry_run(dry_run)).await?;
    if client.json {
        let partitions = trimmed.iter().map(|one| {
            let deleted = one.deleted.as_ref();
            json!({
                "partition": one.partition,
                "old_start_offset": deleted.ok().map(|range| range.start),
                "start_offset": deleted.ok().map(|range| range.end),
                "error": deleted.err().map(|error| error.message()),
            })
        });
        out.json(&json!({ "name": name, "dry_run": dry_run, "partitions": partitions.collect::<Value>() }))?;
    } else if trimmed.iter().any(|one| one.deleted.is_ok()) {
        let rows = trimmed.iter().map(|one| match &one.deleted {
            Ok(range) => [one.partition.into(), range.start, range.end].map(|number| number.to_string()),
            Err(_) => [one.partition.to_string(), "unknown".into(), "unknown".into()],
        });
        out.table(["PARTITION", "OLD-START", "START"], rows)?;
        out.line(format!("{} {}", if dry_run { "would delete" } else { "deleted" }, summary(&trimmed)))?;
    }
    check(&name, &trimmed)
}

/// It counts offsets: compaction and the markers of transactions make records fewer.
fn summary(trimmed: &[TrimmedPartition]) -> String {
    let ranges = || trimmed.iter().flat_map(|one| &one.deleted).filter(|range| !range.is_empty());
    let offsets: u64 = ranges().map(|range| range.end - range.start).sum();
    format!("{} in {}", count(offsets, "offset"), count(ranges().count() as u64, "partition"))
}

fn check(name: &str, trimmed: &[TrimmedPartition]) -> Result {
    let mut failures = trimmed.iter().filter_map(|one| Some((one.partition, one.deleted.clone().err()?)));
    let Some((partition, error)) = failures.next() else { return Ok(()) };
    let others = match failures.count() as u64 {
        0 => String::new(),
        others => format!(" and {}", count(others, "other partition")),
    };
    Err(Failure::from(error).at(format!("cannot trim {name}/{partition}{others}")))
}
