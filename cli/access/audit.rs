//! `raftline audit`: prints the audit trail.

use raftline_client::{ConsumerConfig, ErrorKind, Position, Reset};
use raftline_metadata::AUDIT_TOPIC;
use serde_json::Value;

use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::moment::{local_time, parse_time, utc_time};
use crate::output::{self, Output};
use crate::signals;

const RECORDS_PER_FLUSH: usize = 4096;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Start at this time, like "2026-03-01 14:02" or 2h
    #[arg(long, value_name = "MOMENT", value_parser = parse_time, default_value = "1d")]
    since: i64,
    /// Only the events of this user
    #[arg(long, value_name = "USER")]
    by: Option<String>,
    /// Only events of these kinds
    #[arg(long, value_delimiter = ',', value_parser = ["login", "refusal", "change"])]
    kind: Vec<String>,
    /// Keep printing events as they come
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let stop = signals::stop_token()?;
    output::cancel_when_closed(stop.clone());
    stop.run_until_cancelled(print_all(&args, out)).await.unwrap_or(Ok(()))
}

async fn print_all(args: &Args, out: &mut Output) -> Result {
    let mut consumer = args.client.connect().await?.consumer(ConsumerConfig::new().reset(Reset::Start));
    consumer.assign_topic(AUDIT_TOPIC, Position::Time(args.since)).await.map_err(|error| {
        match error.kind() {
            ErrorKind::UnknownTopic => Failure::new("this cluster has no audit trail yet").help(
                "one with logins keeps it from its first event, at level 2 and unless audit.enable is false",
            ),
            ErrorKind::PermissionDenied => Failure::new(error.message()).help(format!(
                "an administrator can grant it with `raftline acl allow USER read --topic {AUDIT_TOPIC}`"
            )),
            _ => error.into(),
        }
    })?;
    if !args.follow {
        consumer.stop_at_end().await?;
    }
    loop {
        let records = consumer.recv_many(RECORDS_PER_FLUSH).await?;
        if records.is_empty() {
            return Ok(());
        }
        for record in records {
            let event = serde_json::from_slice(record.value.as_deref().unwrap_or_default())
                .ok()
                .filter(Value::is_object);
            let Some(mut event) = event else {
                warn(&format!("the record at offset {} is no event: no node wrote it", record.offset));
                continue;
            };
            let is_wanted = args.by.as_ref().is_none_or(|user| event["user"] == **user)
                && (args.kind.is_empty() || args.kind.iter().any(|kind| event["kind"] == **kind));
            if is_wanted && args.client.json {
                event["time"] = event["unix_ms"].as_i64().and_then(utc_time).into();
                out.json(&event)?;
            } else if is_wanted {
                out.line(line(&event))?;
            }
        }
        out.flush()?;
    }
}

fn line(event: &Value) -> String {
    let text = |field: &str| event[field].as_str().unwrap_or("-");
    let user = event["user"].as_str().map_or("-".into(), |user| format!("{user:?}"));
    let time = local_time(event["unix_ms"].as_i64().unwrap_or_default());
    let mut line = format!(
        "{time}  {:7}  {user} from {} at {}: {}",
        text("outcome"),
        text("address"),
        text("node"),
        text("action")
    );
    line.extend(event["cause"].as_str().map(|cause| format!(" ({cause})")));
    line.extend(event["count"].as_u64().filter(|count| *count > 1).map(|count| format!(", {count} times")));
    line
}
