//! One loaded coordinator, with the calls that wait for its answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use raftline_coordinator::runtime::StateMachine;
use raftline_proto::{Error, ErrorCode, Now};
use raftline_replication::{Leadership, Ticket};
use tokio::sync::{Notify, oneshot};
use tokio::time::timeout;

use crate::clock::Clock;

/// How long a change may wait for its replicas: longer than it takes to fence a frozen one.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

/// One kind of coordinator, as the shell sees it.
pub trait Core: StateMachine {
    const TOPIC: &str;
    /// What this kind of coordinator manages, for messages.
    const SUBJECT: &str;
    /// Where its effects go.
    type Waiting: Default + Send;
    /// What its [`side_tasks`](Self::side_tasks) need.
    type Helper: Send + Sync;

    /// Passes its effects on, and says whether they have left work for side tasks.
    fn deliver(&mut self, waiting: &mut Self::Waiting) -> bool;

    /// Work that runs beside the task, and ends with the term.
    fn side_tasks(_helper: &Self::Helper, _term: &Arc<Term<Self>>) -> Vec<BoxFuture<'static, ()>> {
        Vec::new()
    }
}

pub struct Term<C: Core> {
    pub led: Leadership,
    /// Empty once the leadership is over.
    state: Mutex<Option<State<C>>>,
    clock: Clock,
    /// Wakes the partition's task.
    nudge: Arc<Notify>,
}

struct State<C: Core> {
    core: C,
    waiting: C::Waiting,
    last_ticket: u64,
    /// When the task will next look without being woken.
    deadline: Option<Duration>,
}

pub type Callers<T> = HashMap<Ticket, oneshot::Sender<Result<T, Error>>>;

pub struct Pending<T>(oneshot::Receiver<Result<T, Error>>);

impl<T> Pending<T> {
    pub async fn answer(self) -> Result<T, Error> {
        self.0.await.unwrap_or_else(|_| Err(moved()))
    }
}

impl<C: Core> Term<C> {
    pub fn new(core: C, led: Leadership, clock: Clock, nudge: Arc<Notify>) -> Self {
        let state = State { core, waiting: Default::default(), last_ticket: 0, deadline: None };
        Self { led, state: Mutex::new(Some(state)), clock, nudge }
    }

    /// Fails every call that waits, and all later ones.
    pub fn end(&self) {
        let _dropped_outside_the_lock = self.state.lock().take();
    }

    pub fn with<R>(&self, enter: impl FnOnce(&mut C, Now) -> R) -> Result<R, Error> {
        self.with_state(|state, now| enter(&mut state.core, now))
    }

    pub fn with_waiting<R>(&self, enter: impl FnOnce(&mut C::Waiting) -> R) -> Result<R, Error> {
        self.with_state(|state, _| enter(&mut state.waiting))
    }

    /// Makes a call whose answer comes as an effect.
    pub fn ask<R, T>(
        &self,
        callers: fn(&mut C::Waiting) -> &mut Callers<T>,
        call: impl FnOnce(&mut C, Ticket, Now) -> Result<R, Error>,
    ) -> Result<(R, Pending<T>), Error> {
        self.with_state(|state, now| {
            state.last_ticket += 1;
            let ticket = Ticket(state.last_ticket);
            let accepted = call(&mut state.core, ticket, now)?;
            let (answer, pending) = oneshot::channel();
            callers(&mut state.waiting).insert(ticket, answer);
            Ok((accepted, Pending(pending)))
        })?
    }

    /// How long the task may sleep. It is woken if that turns out to be too long.
    pub fn idle_time(&self) -> Result<Duration, Error> {
        self.with_state(|state, now| {
            state.deadline = state.core.next_deadline();
            state.deadline.map_or(Duration::MAX, |at| at.saturating_sub(now.uptime))
        })
    }

    fn with_state<R>(&self, enter: impl FnOnce(&mut State<C>, Now) -> R) -> Result<R, Error> {
        let mut state = self.state.lock();
        let (state, now) = (state.as_mut().ok_or_else(moved)?, self.clock.now());
        let result = enter(state, now);
        let has_work = state.core.deliver(&mut state.waiting) || state.core.has_write(now);
        let is_sooner = |at| state.deadline.is_none_or(|planned| at < planned);
        if has_work || state.core.next_deadline().is_some_and(is_sooner) {
            self.nudge.notify_one();
        }
        Ok(result)
    }
}

pub(super) fn send<T>(callers: &mut Callers<T>, ticket: Ticket, answer: Result<T, Error>) {
    if let Some(caller) = callers.remove(&ticket) {
        // The caller may have gone. What it asked for stands all the same.
        _ = caller.send(answer);
    }
}

fn moved() -> Error {
    Error::new(ErrorCode::NotCoordinator, "the coordinator has moved to another broker")
}

pub(super) async fn replicated<T>((accepted, done): (T, Pending<()>)) -> Result<T, Error> {
    in_time(done).await.map(|()| accepted)
}

pub(super) async fn in_time<T>(pending: Pending<T>) -> Result<T, Error> {
    let late = |_| {
        let seconds = WRITE_PATIENCE.as_secs();
        let message = format!("the coordinator could not replicate the change within {seconds} s");
        Error::new(ErrorCode::TimedOut, message)
    };
    timeout(WRITE_PATIENCE, pending.answer()).await.map_err(late)?
}
