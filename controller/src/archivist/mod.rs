//! The shell around the archivist: when it runs a round, sweeps and copies.

mod cluster;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use raftline_archive::{Archivist, Catalog, Limits, Round};
use raftline_metadata::Feature;
use raftline_proto::{Error, ErrorCode};
use tokio::time::{Instant, sleep};

use self::cluster::Office;
use crate::active::ActiveController;
use crate::archiving::{Archiving, TICK, Work};

/// The least time between two rounds, and the pause before another attempt at something that a caller waits for.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);

type Chore<T> = BoxFuture<'static, Result<T, Error>>;

/// Work beside the rounds.
struct Chores {
    next_sweep: Option<Instant>,
    sweep: Option<Chore<u64>>,
    /// With the catalog that it goes by.
    copy: Option<(Chore<Round>, Arc<Catalog>)>,
}

/// It needs a task of its own, so that no decision waits while it encodes a large catalog.
pub async fn run(active: Arc<ActiveController>) -> Infallible {
    let Some(shared) = &active.archiving else { return std::future::pending().await };
    let office = Office::new(&active);
    let mut archivist = take_office(shared, &office).await;
    let (mut next_point, mut chores) = (Instant::now(), Chores { next_sweep: None, sweep: None, copy: None });
    loop {
        if active.publisher.image().store().is_none() {
            (chores.sweep, chores.copy) = (None, None);
            shared.forget_problems();
            archivist = take_office(shared, &office).await;
        }
        let (began, settings) = (Instant::now(), active.publisher.image().settings().clone());
        let tick = TICK.min(settings.backup_interval());
        for (restore, answer) in shared.take_restores() {
            let report = archivist.restore(restore).await;
            shared.publish(&archivist);
            _ = answer.send(report);
        }
        let applied = archivist.apply_imports().await;
        shared.publish(&archivist);
        let (wanted, is_urgent) = shared.wanted_point();
        next_point = next_point.min(began + settings.backup_interval());
        let wants_point = is_urgent || began >= next_point;
        let outcome =
            archivist.run_round(wants_point, if is_urgent { Duration::ZERO } else { tick * 4 / 5 }).await;
        shared.publish(&archivist);
        let (has_point, is_behind) =
            outcome.as_ref().map_or((false, false), |it| (it.has_point, it.is_behind));
        let problem = outcome.map_or_else(Some, |outcome| {
            shared.note(Work::Read, outcome.bad_object.map(|what| Error::new(ErrorCode::BadObject, what)));
            outcome.problem.map(|what| Error::new(ErrorCode::StoreFailed, what))
        });
        let must_hurry = applied.is_err() || is_behind || (is_urgent && !has_point);
        shared.note(Work::Round, applied.err().map(failed("finish the restore")).or(problem.clone()));
        if wants_point {
            shared.note(Work::Point, problem.filter(|_| !has_point));
        }
        if has_point {
            next_point = began + settings.backup_interval();
            shared.on_point(wanted);
        }
        do_chores(shared, &mut archivist, &mut chores, SWEEP_INTERVAL.min(settings.backup_retention() / 2))
            .await;
        let next = if must_hurry {
            Instant::now() + RETRY_PAUSE
        } else {
            (began + tick).min(next_point.max(began + tick / 2))
        };
        shared.rest_until(next).await;
    }
}

fn failed(to: &str) -> impl Fn(Error) -> Error {
    move |error| Error::new(error.code, format!("cannot {to}: {error}"))
}

async fn take_office(shared: &Archiving, office: &Arc<Office>) -> Archivist {
    let active = &office.active;
    for attempt in 0.. {
        // The office is named by an offset from after this controller's election was recorded.
        let image = active.publisher.image();
        let taken = match image.require(Feature::Archive) {
            _ if image.controller().is_none_or(|(_, epoch)| epoch != active.epoch) => {
                active.publisher.moves_past(image.offset()).await;
                continue;
            }
            Ok(()) => {
                Archivist::take_office(shared.store.clone(), office.clone(), Limits::default(), attempt).await
            }
            Err(error) => Err(error),
        };
        match taken {
            Ok(archivist) => return archivist,
            Err(Error { code, message, help: Some(help), .. }) => {
                shared.note(Work::Round, Some(Error::new(code, format!("{message}; {help}"))))
            }
            Err(error) => shared.note(Work::Round, Some(error)),
        }
        sleep(TICK.min(RETRY_PAUSE * (1 + attempt.min(100) as u32))).await;
    }
    unreachable!("the attempts have no end")
}

async fn do_chores(
    shared: &Archiving,
    archivist: &mut Archivist,
    chores: &mut Chores,
    sweep_interval: Duration,
) {
    if let Some(swept) = chores.sweep.as_mut().and_then(|sweep| sweep.now_or_never()) {
        shared.note(Work::Sweep, swept.err().map(failed("delete expired objects")));
        chores.sweep = None;
    }
    let due = chores.next_sweep.map_or(Instant::now(), |due| due.min(Instant::now() + sweep_interval));
    chores.next_sweep = Some(due);
    if chores.sweep.is_none() && due <= Instant::now() {
        chores.next_sweep = Some(Instant::now() + sweep_interval);
        chores.sweep = Some(raftline_store::spawn(archivist.sweep()).boxed());
    }
    if let Some(copied) = chores.copy.as_mut().and_then(|(copy, _)| copy.now_or_never())
        && let Some((_, catalog)) = chores.copy.take()
    {
        let copied = async { archivist.on_copied(copied?, &catalog).await }.await;
        shared.note(Work::Copy, copied.err().map(failed("copy the restored objects")));
        shared.publish(archivist);
    }
    if chores.copy.is_none() {
        chores.copy = archivist
            .copy_import()
            .map(|it| (raftline_store::spawn(it).boxed(), archivist.catalog().clone()));
    }
}
