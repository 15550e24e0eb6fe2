//! Takes a node's log lines without ever blocking it. A thread of its own writes them to stderr.
//!
//! While stderr is a full pipe or a hung file, lines beyond the queue's limit are dropped, and counted in the log
//! once it moves again.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_QUEUED_BYTES: usize = 4 << 20;
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { lines: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

/// Each write is a whole line.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.lines.len() < MAX_QUEUED_BYTES {
            queue.lines.extend_from_slice(line);
            CHANGED.notify_all();
        } else {
            queue.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() -> io::Result<()> {
    let drain = || {
        let mut queue = QUEUE.lock();
        loop {
            CHANGED.wait_while(&mut queue, |queue| queue.lines.is_empty());
            let (lines, dropped) = (std::mem::take(&mut queue.lines), std::mem::take(&mut queue.dropped));
            queue.is_writing = true;
            MutexGuard::unlocked(&mut queue, || {
                // Line by line, since a pipe keeps only short writes apart from other processes'. With stderr gone
                // there is nobody left to tell.
                lines
                    .split_inclusive(|byte| *byte == b'\n')
                    .for_each(|line| _ = io::stderr().write_all(line));
                if dropped > 0 {
                    tracing::warn!(
                        "{dropped} lines of this log were dropped, because stderr did not take them"
                    );
                }
            });
            queue.is_writing = false;
            CHANGED.notify_all();
        }
    };
    std::thread::Builder::new().name("log".into()).spawn(drain).map(drop)
}

/// Before the process exits. Returns whether stderr has taken every line.
pub fn flush() -> bool {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
    !CHANGED.wait_while_until(&mut QUEUE.lock(), is_busy, Instant::now() + FLUSH_LIMIT).timed_out()
}
