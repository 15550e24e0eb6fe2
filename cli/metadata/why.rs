//! `raftline metadata why`: the story of one partition, topic or broker, and then a verdict.

use raftline_proto::v1::{ExplainMetadataRequest, Step};
use serde_json::{Value, json};

use super::source::{Flags, Source};
use super::{limit, wire};
use crate::failure::Result;
use crate::moment::{Moment, local_time, utc_time};
use crate::offline::TopicOrPartition;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A partition, like orders/3, or a whole topic
    #[arg(value_name = "TOPIC[/PARTITION]", value_parser = TopicOrPartition::parse, required_unless_present = "broker")]
    subject: Option<TopicOrPartition>,
    /// Explain this broker instead
    #[arg(long, value_name = "ID", conflicts_with = "subject")]
    broker: Option<u32>,
    /// Explain the past: an offset, a time like "2026-03-01 14:02" or RFC 3339, or how long ago, like 10m
    #[arg(long, value_name = "OFFSET_OR_TIME", value_parser = Moment::parse)]
    at: Option<Moment>,
    /// Tell only the newest N steps [default: 50]
    #[arg(long, short = 'n', value_name = "N", value_parser = limit())]
    limit: Option<u32>,
    #[command(flatten)]
    source: Flags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let (topic, partition) =
        args.subject.map(|subject| (subject.topic, subject.partition)).unwrap_or_default();
    let request = ExplainMetadataRequest {
        topic,
        partition,
        broker: args.broker,
        at: args.at.map(wire),
        limit: args.limit,
    };
    let source = Source::new(&args.source)?;
    let answer = source.explain(&request).await?;
    let verdict = answer.verdict.unwrap_or_default();
    if args.source.client.json {
        let step = |Step { offset, unix_ms, text, cause }: &Step| json!({ "offset": offset, "time": utc_time(*unix_ms), "text": text, "cause": cause });
        return out.json(&json!({
            "offset": answer.metadata_offset,
            "time": utc_time(answer.metadata_unix_ms),
            "steps": answer.steps.iter().map(step).collect::<Value>(),
            "notes": answer.notes,
            "state": verdict.state,
            "findings": verdict.findings,
            "waiting_for": verdict.waiting_for,
            "advice": verdict.advice,
        }));
    }
    answer.notes.iter().rev().try_for_each(|note| out.line(format!("({note})")))?;
    print_steps(out, &answer.steps)?;
    if !answer.steps.is_empty() {
        out.end_line()?;
    }
    // Files may be older than the cluster's present.
    if args.at.is_some() || matches!(source, Source::Offline(_)) {
        out.line(format!(
            "As of offset {} ({}):",
            answer.metadata_offset,
            local_time(answer.metadata_unix_ms)
        ))?;
    }
    verdict.findings.iter().try_for_each(|finding| out.line(finding))?;
    if !verdict.advice.is_empty() {
        out.end_line()?;
        out.line("What to do:")?;
    }
    verdict.advice.iter().try_for_each(|advice| out.line(format!("  {advice}")))
}

/// The date is a heading, and the steps of one change share a line.
fn print_steps(out: &mut Output, steps: &[Step]) -> Result {
    let width = steps.last().map_or(0, |step| step.offset.to_string().len());
    let mut day = String::new();
    for change in steps.chunk_by(|a, b| (a.offset, &a.cause) == (b.offset, &b.cause)) {
        let Step { offset, unix_ms, cause, .. } = &change[0];
        let moment = local_time(*unix_ms);
        let (date, time) = moment.split_once(' ').unwrap_or(("", &moment));
        if date != day {
            day = date.into();
            out.line(date)?;
        }
        let texts: Vec<_> = change.iter().map(|step| step.text.as_str()).collect();
        out.line(format!("  {offset:>width$}  {time}  {}: {cause}", texts.join("; ")))?;
    }
    Ok(())
}
