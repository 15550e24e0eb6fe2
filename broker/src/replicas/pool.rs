//! Threads for work that blocks. A task never waits for one: the disk may hang under any other task.
//!
//! The caller bounds how many tasks there are. The thread that fell idle last is woken first, so that few stay warm and
//! the rest end.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub struct Pool<T> {
    run: Box<dyn Fn(T) + Send + Sync>,
    state: Mutex<State<T>>,
    fell_quiet: Condvar,
}

struct State<T> {
    queue: VecDeque<T>,
    idle: Vec<Thread>,
    busy: usize,
    is_stopped: bool,
}

impl<T: Send + 'static> Pool<T> {
    pub fn new(run: impl Fn(T) + Send + Sync + 'static) -> Arc<Pool<T>> {
        let state = State { queue: VecDeque::new(), idle: Vec::new(), busy: 0, is_stopped: false };
        Arc::new(Pool { run: Box::new(run), state: Mutex::new(state), fell_quiet: Condvar::new() })
    }

    /// Fails if no thread can be started and none is busy, which would take the task next.
    pub fn submit(self: &Arc<Self>, task: T) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.is_stopped {
            return Ok(());
        }
        state.queue.push_back(task);
        let (idle, is_any_busy) = (state.idle.pop(), state.busy > 0);
        drop(state);
        if let Some(thread) = idle {
            thread.unpark();
            return Ok(());
        }
        let pool = self.clone();
        match thread::Builder::new().name("disk".into()).spawn(move || pool.work()) {
            Err(error) if !is_any_busy => Err(error),
            _ => Ok(()),
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().is_stopped
    }

    /// Drops the tasks that have not begun, and blocks until the others are done.
    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.queue.clear();
        state.idle.drain(..).for_each(|thread| thread.unpark());
        self.fell_quiet.wait_while(&mut state, |state| state.busy > 0);
    }

    fn work(&self) {
        let (me, mut state) = (thread::current(), self.state.lock());
        while !state.is_stopped {
            if let Some(task) = state.queue.pop_front() {
                state.busy += 1;
                MutexGuard::unlocked(&mut state, || (self.run)(task));
                state.busy -= 1;
                continue;
            }
            state.idle.push(me.clone());
            let since = Instant::now();
            MutexGuard::unlocked(&mut state, || thread::park_timeout(KEEP_ALIVE));
            // Whoever takes a thread off the list has queued a task for it.
            if let Some(at) = state.idle.iter().rposition(|other| other.id() == me.id()) {
                state.idle.remove(at);
                if since.elapsed() >= KEEP_ALIVE {
                    return;
                }
            }
        }
        self.fell_quiet.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn no_task_waits_for_a_blocked_one_and_a_stop_waits_for_all() {
        let shared = Arc::new((Barrier::new(21), AtomicUsize::new(0)));
        let theirs = shared.clone();
        let pool = Pool::new(move |amount| {
            theirs.0.wait();
            theirs.1.fetch_add(amount, Ordering::Relaxed);
        });
        for _ in 0..3 {
            (0..20).for_each(|_| pool.submit(1).unwrap());
            shared.0.wait();
        }
        pool.stop();
        pool.submit(100).unwrap();
        assert_eq!(shared.1.load(Ordering::Relaxed), 60);
    }
}
