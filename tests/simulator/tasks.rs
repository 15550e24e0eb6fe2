//! Runs the archive's futures in step with the world. Whatever one waits for is a step, which answers it or does not.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use raftline_archive::Pending;
use raftline_proto::{ControllerEpoch, Error, ErrorCode, Now};

use crate::broker::Incarnation;
use crate::world::World;

/// Longer than any fault lasts. A call that waits this long has gone to a process that has ended.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// A task ends with its process.
#[derive(Clone, Copy)]
pub enum Owner {
    Broker(Incarnation),
    Controller(ControllerEpoch),
}

#[derive(Default)]
pub struct Tasks {
    running: BTreeMap<u64, (Owner, BoxFuture<'static, ()>)>,
    pub port: Port,
}

/// A task's way into the world.
#[derive(Clone, Default)]
pub struct Port(Arc<Mutex<Mailbox>>);

type Step = Box<dyn FnOnce(&mut World) + Send>;
type Reply<T> = oneshot::Sender<Result<T, Error>>;

#[derive(Default)]
struct Mailbox {
    woken: VecDeque<u64>,
    steps: VecDeque<Step>,
    now: Option<Now>,
}

/// Only the first answer counts.
pub struct Answer<T>(Arc<Mutex<Option<Reply<T>>>>);

struct Wakeup(Port, u64);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.0.lock().woken.push_back(self.1);
    }
}

impl<T> Clone for Answer<T> {
    fn clone(&self) -> Self {
        Answer(self.0.clone())
    }
}

impl<T> Answer<T> {
    pub fn give(&self, answer: Result<T, Error>) {
        self.0.lock().take().map(|sender| sender.send(answer));
    }
}

pub fn unanswered() -> Error {
    Error::new(ErrorCode::Unavailable, "there was no answer")
}

impl Port {
    pub fn now(&self) -> Now {
        self.0.lock().now.unwrap()
    }

    pub fn tell(&self, step: impl FnOnce(&mut World) + Send + 'static) {
        self.0.lock().steps.push_back(Box::new(step));
    }

    /// It fails if the step has not answered after `patience`.
    pub fn call<T: Send + 'static>(
        &self,
        patience: Duration,
        step: impl FnOnce(&mut World, Answer<T>) + Send + 'static,
    ) -> Pending<'static, T> {
        let (sender, receiver) = oneshot::channel();
        let answer = Answer(Arc::new(Mutex::new(Some(sender))));
        self.tell(move |world| {
            step(world, answer.clone());
            if answer.0.lock().is_some() {
                world.after(patience, move |_| answer.give(Err(unanswered())));
            }
        });
        Box::pin(async { receiver.await.unwrap() })
    }

    pub fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        let call = self.call::<()>(time, |_, _| {});
        Box::pin(async { _ = call.await })
    }
}

impl World {
    pub fn spawn(&mut self, owner: Owner, task: impl Future<Output = ()> + Send + 'static) {
        let number = self.serial();
        self.tasks.running.insert(number, (owner, Box::pin(task)));
        self.tasks.port.0.lock().woken.push_back(number);
    }

    /// Polls what has been woken, and takes the steps that it asks for.
    pub fn run_tasks(&mut self) {
        let port = self.tasks.port.clone();
        port.0.lock().now = Some(self.now());
        loop {
            let step = port.0.lock().steps.pop_front();
            if let Some(step) = step {
                step(self);
                continue;
            }
            let Some(number) = port.0.lock().woken.pop_front() else { return };
            let Some((owner, mut task)) = self.tasks.running.remove(&number) else { continue };
            let lives = match owner {
                Owner::Broker(incarnation) => self.process(incarnation).is_some(),
                Owner::Controller(epoch) => self.quorum.runs(epoch),
            };
            let waker = Waker::from(Arc::new(Wakeup(port.clone(), number)));
            if lives && task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
                self.tasks.running.insert(number, (owner, task));
            }
        }
    }
}
