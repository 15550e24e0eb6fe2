//! Measures what would cap a broker on many cores: the CPU time under each lock, and in each stage that runs on one
//! thread at a time.
//!
//! It reads the thread's CPU clock, so that time during which the thread is not running does not count. That takes a
//! system call, which is why it is off by default.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use raftline_server::Scrape;
use rustix::time::{ClockId, clock_gettime};

pub struct SerialTime(Option<Mutex<BTreeMap<String, Arc<Totals>>>>);

#[derive(Default)]
struct Totals {
    is_lock: bool,
    nanoseconds: AtomicU64,
    longest: AtomicU64,
}

#[derive(Clone)]
pub struct Stage(Option<Arc<Totals>>);

impl SerialTime {
    pub fn new(is_on: bool) -> SerialTime {
        SerialTime(is_on.then(Mutex::default))
    }

    pub fn lock(&self, name: String) -> Stage {
        self.add(name, true)
    }

    pub fn stage(&self, name: String) -> Stage {
        self.add(name, false)
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let Some(stages) = self.0.as_ref().map(Mutex::lock) else { return };
        let time = |nanoseconds: &AtomicU64| Duration::from_nanos(nanoseconds.load(Relaxed));
        let totals = stages.iter().map(|(name, totals)| (name.clone(), time(&totals.nanoseconds)));
        scrape.seconds_by(
            "serial_cpu_seconds",
            "CPU time under a lock or in a serial stage",
            "stage",
            totals,
        );
        let longest =
            stages.values().filter(|it| it.is_lock).map(|it| time(&it.longest)).max().unwrap_or_default();
        scrape.seconds(
            "lock_longest_hold_seconds",
            "The most CPU time that one hold of a lock has taken",
            longest,
        );
    }

    fn add(&self, name: String, is_lock: bool) -> Stage {
        let new = || Arc::new(Totals { is_lock, ..Totals::default() });
        Stage(self.0.as_ref().map(|stages| stages.lock().entry(name).or_insert_with(new).clone()))
    }
}

impl Stage {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = self.0.as_ref().map(|totals| (totals, thread_nanoseconds()));
        let result = work();
        if let Some((totals, started)) = started {
            let took = thread_nanoseconds() - started;
            totals.nanoseconds.fetch_add(took, Relaxed);
            totals.longest.fetch_max(took, Relaxed);
        }
        result
    }

    pub async fn time_polls<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| self.time(|| work.as_mut().poll(context))).await
    }
}

fn thread_nanoseconds() -> u64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
