//! `raftline group redrive`: sends a queue's dead letters back.

use raftline_client::{Redrive, Redriven};
use serde_json::json;

use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::{Output, count};

#[derive(Debug, clap::Args)]
pub struct Args {
    group: String,
    /// Count the letters, and send none back
    #[arg(long)]
    dry_run: bool,
    /// If a record has left its topic, append its letter's copy to the partition. Every group that reads the topic gets it
    #[arg(long)]
    republish: bool,
    /// Pass over the letters whose records are gone [default: stop at the first]
    #[arg(long)]
    skip_missing: bool,
    #[command(flatten)]
    client: ClientFlags,
}

pub async fn run(args: Args, out: &mut Output) -> Result {
    let admin = args.client.admin().await?;
    let redrive =
        Redrive::new().dry_run(args.dry_run).republish(args.republish).skip_missing(args.skip_missing);
    let mut total = admin.redrive(&args.group, redrive).await?;
    let mut failure = None;
    // A dry run moves nothing on, so a second call would count the same letters.
    while total.has_more && total.blocked_by.is_none() && !args.dry_run && failure.is_none() {
        match admin.redrive(&args.group, redrive).await {
            Ok(more) => {
                total.sent_back += more.sent_back;
                total.republished += more.republished;
                total.missing += more.missing;
                (total.has_more, total.blocked_by) = (more.has_more, more.blocked_by);
            }
            Err(error) => failure = Some(Failure::from(error)),
        }
    }
    let blocked = total.blocked_by.as_ref().map(|cause| {
        let verb = if args.dry_run { "would stop" } else { "stopped" };
        Failure::new(format!("the redrive {verb} early: {cause}")).help(
            "run it again to go on: with --republish or --skip-missing if a record is gone, or else once the workers have caught up",
        )
    });
    let shown = show(&args, &total, out).and_then(|()| out.flush());
    failure.or(blocked).map_or(shown, Err)
}

fn show(Args { group, dry_run, client, .. }: &Args, total: &Redriven, out: &mut Output) -> Result {
    if client.json {
        return out.json(&json!({
            "name": group,
            "dry_run": dry_run,
            "dead_letter_topic": total.dead_letter_topic,
            "sent_back": total.sent_back,
            "republished": total.republished,
            "missing": total.missing,
            "has_more": total.has_more,
            "blocked_by": total.blocked_by,
        }));
    }
    let [sent, republished, skipped] = if *dry_run {
        ["would send", "would republish", "would skip"]
    } else {
        ["sent", "republished", "skipped"]
    };
    let letters = |number| count(number, "dead letter");
    out.line(format!(
        "{sent} {} in {} back to queue {group}",
        letters(total.sent_back),
        total.dead_letter_topic
    ))?;
    for (verb, number) in [(republished, total.republished), (skipped, total.missing)] {
        if number > 0 {
            out.line(format!("{verb} {} whose record is gone", letters(number)))?;
        }
    }
    if *dry_run && total.has_more && total.blocked_by.is_none() {
        out.line("there are more, which it had no time to count")?;
    }
    Ok(())
}
