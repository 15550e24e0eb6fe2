//! The shell around the archivist: when it runs a round, sweeps and copies, and what the status says of that.

mod cluster;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use raftline_archive::{Archivist, Catalog, Limits, Restore, Round, Store};
use raftline_metadata::Feature;
use raftline_proto::{Error, ErrorCode, v1};
use raftline_store::Client;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::cluster::Office;
use crate::active::ActiveController;

/// The most time between two rounds.
const TICK: Duration = Duration::from_secs(5);
/// The least, and the pause before another attempt at something that a caller waits for.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);
/// Recovery points are overdue after this many intervals, and not before this long.
const OVERDUE_INTERVALS: u32 = 3;
const OVERDUE_AFTER: Duration = Duration::from_secs(15);
const MAX_RESTORES_WAITING: usize = 8;
/// How long a restore that has been decided may take to reach the metadata, before its caller is told why it has not.
const RESTORE_PATIENCE: Duration = Duration::from_secs(60);

type Chore<T> = BoxFuture<'static, Result<T, Error>>;
type Restored = Result<v1::RestoreClusterResponse, Error>;

/// What the services share with the archivist's task, for one time in office.
pub struct Archiving {
    pub store: Arc<Client>,
    state: watch::Sender<State>,
    restores: Mutex<Vec<(Restore, oneshot::Sender<Restored>)>>,
    wake: Notify,
    began: Instant,
}

#[derive(Default)]
struct State {
    catalog: Option<Arc<Catalog>>,
    /// The requests for a recovery point are numbered. These are the last, and the last that has been met.
    wanted: u64,
    met: u64,
    /// How many callers still wait.
    waiting: usize,
    /// Of the rounds, the recovery points, the sweeps and the copying, in that order.
    problems: [Option<String>; 4],
}

/// Work beside the rounds.
struct Chores {
    next_sweep: Option<Instant>,
    sweep: Option<Chore<u64>>,
    /// With the catalog that it goes by.
    copy: Option<(Chore<Round>, Arc<Catalog>)>,
}

impl Archiving {
    pub fn new(store: &Arc<Client>) -> Archiving {
        let (state, restores, wake) = Default::default();
        Archiving { store: store.clone(), state, restores, wake, began: Instant::now() }
    }

    pub fn status(&self, active: &ActiveController) -> v1::StoreStatus {
        let (state, interval) = (self.state.borrow(), active.publisher.image().settings().backup_interval());
        let points = state.catalog.as_ref().map_or(&[][..], |catalog| &catalog.head.points);
        let unix_ms = active.agreed_unix_ms().unwrap_or(active.clock.now().unix_ms);
        let age = points.last().map(|newest| unix_ms.saturating_sub(newest.unix_ms).max(0) as u64);
        // After a start or a failover the cluster gets the time to make one.
        let waited = age.map_or(Duration::MAX, Duration::from_millis).min(self.began.elapsed());
        let mut depends_on =
            Vec::from_iter(state.catalog.iter().flat_map(|it| &it.head.mounts).map(|it| it.url.clone()));
        depends_on.dedup();
        v1::StoreStatus {
            url: self.store.url().into(),
            newest_point_unix_ms: points.last().map(|point| point.unix_ms),
            oldest_point_unix_ms: points.first().map(|point| point.unix_ms),
            newest_point_age_ms: age,
            points: points.len() as u64,
            stored_bytes: state
                .catalog
                .as_ref()
                .map(|it| it.manifests.values().map(|manifest| manifest.bytes()).sum()),
            is_overdue: waited > OVERDUE_AFTER.max(interval * OVERDUE_INTERVALS),
            problem: state.problem().unwrap_or_default(),
            depends_on,
        }
    }

    /// Returns once there is a recovery point from after the call.
    pub async fn back_up(&self, patience: Duration) -> Result<(), Error> {
        let mut number = 0;
        self.state.send_modify(|state| {
            (state.wanted, state.waiting, number) = (state.wanted + 1, state.waiting + 1, state.wanted + 1)
        });
        let _leaves = Waiting(&self.state);
        self.wake.notify_one();
        self.wait(patience, "no recovery point was made", |state| state.met >= number).await
    }

    /// Returns once the topics exist.
    pub async fn restore(&self, restore: Restore) -> Restored {
        let (answer, decided) = oneshot::channel();
        let is_dry_run = restore.request.dry_run;
        self.wait(TICK, "this cluster cannot use its own object store", |state| state.catalog.is_some())
            .await?;
        match &mut *self.restores.lock() {
            waiting if waiting.len() < MAX_RESTORES_WAITING => waiting.push((restore, answer)),
            _ => {
                return Err(Error::new(
                    ErrorCode::LimitExceeded,
                    format!("{MAX_RESTORES_WAITING} restores are waiting"),
                ));
            }
        }
        self.wake.notify_one();
        let report = decided.await.map_err(|_| Error::no_quorum())??;
        let is_applied =
            |state: &State| state.catalog.iter().flat_map(|it| &it.head.imports).all(|it| it.is_applied);
        if !is_dry_run {
            self.wait(RESTORE_PATIENCE, "the restore has begun and goes on, but is held up", is_applied)
                .await?;
        }
        Ok(report)
    }

    async fn wait(
        &self,
        patience: Duration,
        otherwise: &str,
        holds: impl Fn(&State) -> bool,
    ) -> Result<(), Error> {
        if timeout(patience, self.state.subscribe().wait_for(holds)).await.is_ok() {
            return Ok(());
        }
        let cause = self.state.borrow().problem().unwrap_or("the object store has not answered yet".into());
        Err(Error::new(ErrorCode::StoreFailed, format!("{otherwise}: {cause}")))
    }

    pub async fn run(&self, active: &Arc<ActiveController>) -> Infallible {
        let office = Office::new(active);
        let mut archivist = self.take_office(&office).await;
        let (mut next_point, mut chores) =
            (Instant::now(), Chores { next_sweep: None, sweep: None, copy: None });
        loop {
            let (began, settings) = (Instant::now(), active.publisher.image().settings().clone());
            let tick = TICK.min(settings.backup_interval());
            let restores = std::mem::take(&mut *self.restores.lock());
            for (restore, answer) in restores.into_iter().filter(|(_, answer)| !answer.is_closed()) {
                let report = archivist.restore(restore).await;
                self.publish(&archivist);
                _ = answer.send(report);
            }
            let applied = archivist.apply_imports().await;
            self.publish(&archivist);
            let (wanted, is_urgent) = {
                let state = self.state.borrow();
                (state.wanted, state.waiting > 0 && state.met < state.wanted)
            };
            next_point = next_point.min(began + settings.backup_interval());
            let wants_point = is_urgent || began >= next_point;
            let outcome =
                archivist.run_round(wants_point, if is_urgent { Duration::ZERO } else { tick * 4 / 5 }).await;
            self.publish(&archivist);
            let (has_point, is_behind) =
                outcome.as_ref().map_or((false, false), |it| (it.has_point, it.is_behind));
            let problem = outcome.map_or_else(|error| Some(error.message), |outcome| outcome.problem);
            let must_hurry = applied.is_err() || is_behind || (is_urgent && !has_point);
            self.note(
                0,
                applied.err().map(|error| format!("cannot finish the restore: {error}")).or(problem.clone()),
            );
            if wants_point {
                self.note(1, problem.filter(|_| !has_point));
            }
            if has_point {
                next_point = began + settings.backup_interval();
                self.state.send_modify(|state| state.met = wanted);
            }
            self.do_chores(&mut archivist, &mut chores, SWEEP_INTERVAL.min(settings.backup_retention() / 2))
                .await;
            let next = if must_hurry {
                Instant::now() + RETRY_PAUSE
            } else {
                (began + tick).min(next_point.max(began + tick / 2))
            };
            _ = timeout_at(next, self.wake.notified()).await;
        }
    }

    async fn take_office(&self, office: &Arc<Office>) -> Archivist {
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
                    Archivist::take_office(self.store.clone(), office.clone(), Limits::default(), attempt)
                        .await
                }
                Err(error) => Err(error),
            };
            match taken {
                Ok(archivist) => return archivist,
                Err(Error { message, help: Some(help), .. }) => {
                    self.note(0, Some(format!("{message}; {help}")))
                }
                Err(error) => self.note(0, Some(error.message)),
            }
            sleep(TICK.min(RETRY_PAUSE * (1 + attempt.min(100) as u32))).await;
        }
        unreachable!("the attempts have no end")
    }

    async fn do_chores(&self, archivist: &mut Archivist, chores: &mut Chores, sweep_interval: Duration) {
        if let Some(swept) = chores.sweep.as_mut().and_then(|sweep| sweep.now_or_never()) {
            self.note(2, swept.err().map(|error| format!("cannot delete expired objects: {error}")));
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
            self.note(3, copied.err().map(|error| format!("cannot copy the restored objects: {error}")));
            self.publish(archivist);
        }
        if chores.copy.is_none() {
            chores.copy = archivist
                .copy_import()
                .map(|it| (raftline_store::spawn(it).boxed(), archivist.catalog().clone()));
        }
    }

    fn publish(&self, archivist: &Archivist) {
        self.state.send_modify(|state| state.catalog = Some(archivist.catalog().clone()));
    }

    /// Logs a problem when it begins. Its text has the names of objects, which change with each attempt.
    fn note(&self, kind: usize, problem: Option<String>) {
        let mut is_new = false;
        self.state.send_modify(|state| {
            is_new = state.problem().is_none();
            state.problems[kind].clone_from(&problem);
        });
        if let Some(problem) = problem.filter(|_| is_new) {
            tracing::warn!("object store: {problem}");
        }
    }
}

impl State {
    fn problem(&self) -> Option<String> {
        self.problems.iter().flatten().next().cloned()
    }
}

/// Counts a caller out when it has its answer or gives up.
struct Waiting<'a>(&'a watch::Sender<State>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.waiting -= 1);
    }
}
