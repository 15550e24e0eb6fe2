//! What the commands that move replicas share: the plan, the throttle and the wait. Also
//! `raftline cluster moves`.
//!
//! The controllers carry the moves out. Waiting only watches, so it may be interrupted at any time.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::units::{UNLIMITED_RATE, format_rate, parse_size};
use raftline_proto::v1::start_moves_request::Goal;
use raftline_proto::{Error, v1};
use serde_json::{Value, json};

use super::{Operator, selector};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result, warn};
use crate::output::{Output, count, id_list};

const ALL: u32 = MAX_PARTITIONS_PER_REQUEST as u32;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct MoveFlags {
    /// Show the plan, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Return once the moves have started
    #[arg(long)]
    no_wait: bool,
    /// Bytes per second that each broker may send to new replicas, `unlimited` or `default` (64MiB).
    /// It holds for every move, until it is set again
    #[arg(long, value_name = "RATE", value_parser = throttle)]
    throttle: Option<v1::SetThrottleRequest>,
}

impl MoveFlags {
    /// Whether a flag is given that means nothing without moves.
    pub fn controls_moves(&self) -> bool {
        self.no_wait || self.throttle.is_some()
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only the moves of these topics or partitions
    #[arg(value_name = "TOPIC[/PARTITION]", value_parser = selector)]
    partitions: Vec<v1::Selector>,
    /// Send them back to the replicas that they had
    #[arg(long)]
    cancel: bool,
    /// Wait until they have ended
    #[arg(long, conflicts_with = "cancel")]
    wait: bool,
    #[command(flatten)]
    flags: MoveFlags,
    #[command(flatten)]
    client: ClientFlags,
}

fn throttle(text: &str) -> std::result::Result<v1::SetThrottleRequest, String> {
    let bytes_per_second = match text {
        "default" => None,
        "unlimited" => Some(UNLIMITED_RATE),
        _ => Some(parse_size(text.trim_end_matches("/s"))?),
    };
    Ok(v1::SetThrottleRequest { bytes_per_second })
}

pub(super) struct Outcome {
    plan: v1::StartMovesResponse,
    /// The goal has been reached.
    pub done: bool,
}

/// Starts the moves that reach `goal`, and by default waits for them.
pub async fn run(goal: Goal, flags: &MoveFlags, client: &ClientFlags, out: &mut Output) -> Result {
    let outcome = carry_out(&Operator::new(client)?, &goal, flags, client, out).await?;
    if client.json {
        return out.json(&outcome.json(flags));
    }
    out.line(match goal {
        _ if flags.dry_run => "nothing was changed".into(),
        _ if !outcome.done => "the moves go on; `raftline cluster moves` shows them".into(),
        Goal::Rebalance(_) => "the active brokers are balanced".into(),
        Goal::Drain(id) => format!("broker {id} is empty, and gets no new replicas"),
        Goal::UndoDrain(id) => {
            format!("broker {id} takes replicas again; `raftline cluster rebalance` gives it some")
        }
        Goal::ReplicaCount(it) => format!("topic {} has {}", it.topic, count(it.replicas, "replica")),
        Goal::Assignments(_) | Goal::Cancel(_) | Goal::Unpin(_) => "done".into(),
    })
}

/// Shows the plan, unless JSON is wanted.
pub(super) async fn carry_out(
    operator: &Operator,
    goal: &Goal,
    flags: &MoveFlags,
    client: &ClientFlags,
    out: &mut Output,
) -> Result<Outcome> {
    if let Some(rate) = flags.throttle.filter(|_| !flags.dry_run) {
        // A goal that is refused leaves the throttle alone too.
        operator.start(goal, true, 0).await?;
        operator.set_throttle(rate).await?;
    }
    let plan =
        operator.start(goal, flags.dry_run, if flags.dry_run || client.json { ALL } else { 0 }).await?;
    if !client.json {
        show_plan(out, &plan, flags.dry_run)?;
        out.flush()?;
    }
    let watched = watched(goal);
    if flags.dry_run || (flags.no_wait && operator.moves(&watched).await?.total > 0) {
        return Ok(Outcome { plan, done: false });
    }
    operator.wait(&watched).await?;
    let left = operator.start(goal, true, 0).await?.partitions;
    // Topics that came or went meanwhile are no failure of a rebalance.
    match (goal, count(left, "partition")) {
        _ if left == 0 => {}
        (Goal::Rebalance(_), left) => warn(&format!("another rebalance would move {left}")),
        (_, left) => {
            let message =
                format!("the moves have ended, but {left} went elsewhere: someone changed the target");
            return Err(
                Failure::new(message).help("`raftline metadata log` says how; run this again to insist")
            );
        }
    }
    Ok(Outcome { plan, done: left == 0 })
}

/// The moves that stand between the cluster and `goal`.
fn watched(goal: &Goal) -> v1::ListMovesRequest {
    let one = |it: &v1::Assignment| v1::Selector { topic: it.topic.clone(), partition: Some(it.partition) };
    let mut request = v1::ListMovesRequest { limit: 1, ..Default::default() };
    match goal {
        Goal::Rebalance(_) | Goal::Unpin(_) => {}
        Goal::Drain(id) => request.leaving = Some(*id),
        Goal::UndoDrain(_) => request.only_cancelled = true,
        Goal::ReplicaCount(it) => {
            request.partitions.push(v1::Selector { topic: it.topic.clone(), partition: None })
        }
        Goal::Assignments(it) => request.partitions.extend(it.partitions.iter().map(one)),
        Goal::Cancel(it) => (request.partitions, request.only_cancelled) = (it.partitions.clone(), true),
    }
    request
}

fn show_plan(out: &mut Output, plan: &v1::StartMovesResponse, dry_run: bool) -> Result {
    if plan.partitions == 0 {
        return out.line("no partition needs a new target");
    }
    if dry_run {
        let row = |it: &v1::PlannedMove| {
            [format!("{}/{}", it.topic, it.partition), id_list(&it.from), id_list(&it.to)]
        };
        out.table(["PARTITION", "FROM", "TO"], plan.moves.iter().map(row))?;
        out.end_line()?;
    }
    let change = |before: u64, after: u64| {
        if before == after { before.to_string() } else { format!("{before} -> {after}") }
    };
    let shares = plan.brokers.iter().map(|it| {
        [
            it.id.to_string(),
            change(it.replicas_before, it.replicas_after),
            change(it.leaders_before, it.leaders_after),
        ]
    });
    out.table(["BROKER", "REPLICAS", "LEADS"], shares)?;
    out.end_line()?;
    let verb = if dry_run { "would move" } else { "moving" };
    out.line(format!(
        "{verb} {}, with {} to copy",
        count(plan.partitions, "partition"),
        count(plan.copies, "replica")
    ))
}

impl Outcome {
    pub fn json(&self, flags: &MoveFlags) -> Value {
        let moves = self.plan.moves.iter();
        let moves = moves
            .map(|it| json!({ "topic": it.topic, "partition": it.partition, "from": it.from, "to": it.to }));
        let brokers = self.plan.brokers.iter().map(|it| {
            json!({
                "id": it.id,
                "replicas_before": it.replicas_before,
                "replicas_after": it.replicas_after,
                "leaders_before": it.leaders_before,
                "leaders_after": it.leaders_after,
            })
        });
        json!({
            "dry_run": flags.dry_run,
            "done": self.done,
            "partitions": self.plan.partitions,
            "copies": self.plan.copies,
            "brokers": brokers.collect::<Value>(),
            "moves": moves.collect::<Value>(),
        })
    }
}

pub async fn list(Args { partitions, cancel, wait, flags, client }: Args, out: &mut Output) -> Result {
    if cancel {
        return run(Goal::Cancel(v1::Cancellation { partitions }), &flags, &client, out).await;
    } else if flags.dry_run || flags.no_wait {
        return Err(Failure::new("--dry-run and --no-wait apply only to --cancel"));
    }
    let operator = Operator::new(&client)?;
    let request = v1::ListMovesRequest { partitions, limit: 1, ..Default::default() };
    if let Some(rate) = flags.throttle {
        operator.set_throttle(rate).await?;
    }
    if wait {
        operator.wait(&request).await?;
    }
    let listing = operator.moves(&v1::ListMovesRequest { limit: ALL, ..request }).await?;
    if client.json {
        let moves = listing.moves.iter().map(move_json).collect::<Value>();
        return out.json(&json!({ "total": listing.total, "throttle": listing.throttle, "moves": moves }));
    }
    out.line(format!(
        "{} moving; the throttle is {}",
        count(listing.total, "partition"),
        format_rate(listing.throttle)
    ))?;
    if listing.moves.is_empty() {
        return Ok(());
    }
    let row = |it: &v1::Move| {
        let state = if it.blocked.is_empty() { "copying".into() } else { format!("blocked: {}", it.blocked) };
        let [origin, target, awaited] = [&it.origin, &it.target, &it.waiting_for].map(|ids| id_list(ids));
        [format!("{}/{}", it.topic, it.partition), origin, target, awaited, state, it.cause.clone()]
    };
    out.end_line()?;
    out.table(["PARTITION", "FROM", "TO", "WAITS-FOR", "STATE", "CAUSE"], listing.moves.iter().map(row))
}

fn move_json(it: &v1::Move) -> Value {
    json!({
        "topic": it.topic,
        "partition": it.partition,
        "from": it.origin,
        "to": it.target,
        "waiting_for": it.waiting_for,
        "blocked": (!it.blocked.is_empty()).then_some(&it.blocked),
        "cause": it.cause,
    })
}

impl Operator {
    pub(super) async fn start(
        &self,
        goal: &Goal,
        dry_run: bool,
        limit: u32,
    ) -> Result<v1::StartMovesResponse> {
        let request = &v1::StartMovesRequest { goal: Some(goal.clone()), dry_run, limit };
        let mut plan = self.call(|mut stub| async move { stub.start_moves(request.clone()).await }).await?;
        plan.refused
            .pop()
            .and_then(|refused| refused.error)
            .map_or(Ok(plan), |error| Err(Error::from(error).into()))
    }

    async fn set_throttle(&self, rate: v1::SetThrottleRequest) -> Result {
        self.call(|mut stub| async move { stub.set_throttle(rate).await }).await?;
        Ok(())
    }

    async fn moves(&self, request: &v1::ListMovesRequest) -> Result<v1::ListMovesResponse> {
        Ok(self.call(|mut stub| async move { stub.list_moves(request.clone()).await }).await?)
    }

    /// Returns when no such move is left. The bar is drawn only if stderr is a terminal.
    async fn wait(&self, request: &v1::ListMovesRequest) -> Result {
        let style = ProgressStyle::with_template("{bar:40} {pos}/{len} partitions moved in {elapsed}{msg}");
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        bar.set_style(style.expect("the template is well-formed"));
        let (mut pause, mut most, mut reported) = (FIRST_PAUSE, 0, String::new());
        loop {
            let listing = self.moves(request).await;
            let listing =
                listing.map_err(|failure| failure.help("the moves go on; see `raftline cluster moves`"))?;
            let Some(first) = listing.moves.first() else { return Ok(()) };
            most = listing.total.max(most);
            bar.set_length(most);
            bar.set_position(most - listing.total);
            bar.set_message(format!(", throttle {}", format_rate(listing.throttle)));
            if !first.blocked.is_empty() && first.blocked != reported {
                reported.clone_from(&first.blocked);
                bar.suspend(|| {
                    warn(&format!("the move of {}/{} waits: {reported}", first.topic, first.partition))
                });
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
