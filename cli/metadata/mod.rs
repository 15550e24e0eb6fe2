//! `raftline metadata`: the cluster as it is or was, the log of its changes, and their causes.

mod diff;
mod log;
mod show;
pub mod source;
mod why;

use clap::builder::RangedI64ValueParser;
use raftline_controller::history::MAX_LIMIT;
use raftline_proto::v1::{self, MetadataEvent};
use serde_json::{Value, json};

pub use self::source::PATIENCE;
use crate::failure::Result;
use crate::moment::Moment;
use crate::output::Output;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the brokers and the partitions, as they are or as they were
    Show(show::Args),
    /// List the changes, each with its time and its cause
    Log(log::Args),
    /// Show what differs between two moments
    Diff(diff::Args),
    /// Tell what happened to a partition, a topic or a broker, how it stands, and what to do
    Why(why::Args),
}

pub async fn run(command: Command, out: &mut Output) -> Result {
    match command {
        Command::Show(args) => show::run(args, out).await,
        Command::Log(args) => log::run(args, out).await,
        Command::Diff(args) => diff::run(args, out).await,
        Command::Why(args) => why::run(args, out).await,
    }
}

fn limit() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_LIMIT))
}

fn wire(moment: Moment) -> v1::Moment {
    let at = match moment {
        Moment::Offset(offset) => v1::moment::At::Offset(offset),
        Moment::UnixMs(time) => v1::moment::At::UnixMs(time),
    };
    v1::Moment { at: Some(at) }
}

/// An event's text leaves out what it is about.
fn subject(event: &MetadataEvent) -> String {
    match (&event.topic, event.partition, event.broker) {
        (Some(topic), Some(partition), _) => format!("{topic}/{partition}"),
        (Some(topic), None, _) => format!("topic {topic}"),
        (None, _, Some(broker)) => format!("broker {broker}"),
        (None, _, None) => event.kind.clone(),
    }
}

fn events_json(events: &[MetadataEvent]) -> Value {
    let each = |MetadataEvent { kind, broker, topic, partition, text }: &MetadataEvent| json!({ "kind": kind, "broker": broker, "topic": topic, "partition": partition, "text": text });
    events.iter().map(each).collect()
}
