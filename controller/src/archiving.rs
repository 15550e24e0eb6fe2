//! What the services share with the [archivist's task](crate::archivist): the requests that wait, and the status.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_archive::{Archivist, Catalog, Restore, Store};
use raftline_proto::{Error, ErrorCode, v1};
use raftline_store::Client;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

/// The most time between two rounds.
pub const TICK: Duration = Duration::from_secs(5);
/// Recovery points are overdue after this many intervals, and not before this long.
const OVERDUE_INTERVALS: u32 = 3;
const OVERDUE_AFTER: Duration = Duration::from_secs(15);
const MAX_RESTORES_WAITING: usize = 8;
/// How long a restore that has been decided may take to reach the metadata, before its caller is told why it has not.
const RESTORE_PATIENCE: Duration = Duration::from_secs(60);

type Restored = Result<v1::RestoreClusterResponse, Error>;

/// It lives for one time in office.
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
    problems: [Option<Error>; Work::Verify as usize + 1],
}

/// The kinds of work that can go wrong, in the order in which the status names them.
#[derive(Clone, Copy)]
pub enum Work {
    Round,
    Point,
    Sweep,
    Copy,
    Read,
    /// It is cleared by the next verification that finds nothing.
    Verify,
}

impl Archiving {
    pub fn new(store: &Arc<Client>) -> Archiving {
        let (state, restores, wake) = Default::default();
        Archiving { store: store.clone(), state, restores, wake, began: Instant::now() }
    }

    pub fn status(&self, interval: Duration, unix_ms: i64) -> v1::StoreStatus {
        let state = self.state.borrow();
        let points = state.catalog.as_ref().map_or(&[][..], |catalog| &catalog.head.points);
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
            is_broken: state.lasting_problem().is_some(),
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

    /// The restores whose callers still wait.
    pub fn take_restores(&self) -> Vec<(Restore, oneshot::Sender<Restored>)> {
        self.restores.lock().drain(..).filter(|(_, answer)| !answer.is_closed()).collect()
    }

    /// The number of the last request for a recovery point, and whether a caller waits for one.
    pub fn wanted_point(&self) -> (u64, bool) {
        let state = self.state.borrow();
        (state.wanted, state.waiting > 0 && state.met < state.wanted)
    }

    pub fn on_point(&self, wanted: u64) {
        self.state.send_modify(|state| state.met = wanted);
    }

    /// Returns at `deadline`, or when a request comes.
    pub async fn rest_until(&self, deadline: Instant) {
        _ = timeout_at(deadline, self.wake.notified()).await;
    }

    pub fn publish(&self, archivist: &Archivist) {
        self.state.send_modify(|state| state.catalog = Some(archivist.catalog().clone()));
    }

    pub fn forget_problems(&self) {
        self.state.send_modify(|state| state.problems = Default::default());
    }

    /// Logs a problem when it begins. Its text has the names of objects, which change with each attempt.
    pub fn note(&self, work: Work, problem: Option<Error>) {
        let mut is_new = false;
        self.state.send_modify(|state| {
            is_new = state.problem().is_none();
            state.problems[work as usize].clone_from(&problem);
        });
        if let Some(problem) = problem.filter(|_| is_new) {
            tracing::warn!("object store: {problem}");
        }
    }
}

impl State {
    fn problem(&self) -> Option<String> {
        self.lasting_problem().or(self.problems.iter().flatten().next()).map(|error| error.message.clone())
    }

    fn lasting_problem(&self) -> Option<&Error> {
        self.problems.iter().flatten().find(|error| error.code == ErrorCode::BadObject)
    }
}

/// Counts a caller out when it has its answer or gives up.
struct Waiting<'a>(&'a watch::Sender<State>);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|state| state.waiting -= 1);
    }
}
