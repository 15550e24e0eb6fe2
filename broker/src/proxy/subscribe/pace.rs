//! How far a subscription in a group may run ahead of its caller's commits. No I/O and no clock.
//!
//! A stub buffers megabytes, and `revoking` reaches the caller only behind them. So a caller gets about as much as it
//! commits in [`HORIZON`], in several messages, and a partition can move soon and with nothing handled twice.
//!
//! A caller may also commit seldom, or never. It is then not held up for long: the window follows the size of its
//! commits, and grows while none comes. Amounts are in offsets.

use std::time::Duration;

const HORIZON: Duration = Duration::from_secs(2);
const FIRST_WINDOW: u64 = 4;
const MESSAGES_PER_WINDOW: u64 = 4;
/// Until the first commit, a single record may take the caller seconds. So a window this small has a message for each
/// record, and grows slowly.
const SMALL_WINDOW: u64 = 128;
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// A caller that commits each message and then falls silent has slowed down, and has no use for more.
const PATIENCE_WITH_PROMPT: Duration = Duration::from_secs(30);

pub struct Pace {
    window: u64,
    /// The most records in one message.
    message: u64,
    /// How long the window may be full, with no commit, before it grows.
    patience: Duration,
    /// When the caller last committed, was last given more room, or was sent something with nothing outstanding.
    since: Duration,
    busy_since: Duration,
    /// What was outstanding when the window last grew, if it has since the last commit.
    outgrown: Option<u64>,
    has_committed: bool,
}

impl Default for Pace {
    fn default() -> Pace {
        let (since, busy_since) = Default::default();
        Pace {
            window: FIRST_WINDOW,
            message: 1,
            patience: LEAST_PATIENCE,
            since,
            busy_since,
            outgrown: None,
            has_committed: false,
        }
    }
}

impl Pace {
    pub fn has_committed(&self) -> bool {
        self.has_committed
    }

    /// The caller had nothing left to handle, and now has.
    pub fn on_work(&mut self, now: Duration) {
        (self.since, self.busy_since) = (now, now);
    }

    /// A commit has covered `amount` of the `outstanding` offsets.
    pub fn on_commit(&mut self, amount: u64, outstanding: u64, now: Duration) {
        let gap = now.saturating_sub(self.busy_since).max(Duration::from_micros(100));
        let fitting = ((amount as f64 * HORIZON.div_duration_f64(gap)) as u64).max(amount.saturating_mul(2));
        // Only a caller with a backlog shows how much it can handle.
        let has_waited = self.outgrown.take().is_some_and(|outgrown| amount >= outgrown);
        let has_backlog = !has_waited && amount < outstanding && outstanding >= self.window / 2;
        let usual = LEAST_PATIENCE.max(4 * gap);
        (self.window, self.patience) = match has_backlog {
            true if amount <= outstanding / 3 => {
                (fitting.min(amount.saturating_mul(MESSAGES_PER_WINDOW)), usual.max(PATIENCE_WITH_PROMPT))
            }
            true => (fitting, usual),
            // Its next commit may wait for its next message.
            false if amount > self.message => (fitting.max(self.window), LEAST_PATIENCE),
            false => (fitting.max(self.window), usual),
        };
        // One quick record says little about the next thousand.
        self.message = (fitting / MESSAGES_PER_WINDOW).clamp(1, amount.max(self.message).saturating_mul(2));
        self.has_committed = true;
        self.on_work(now);
    }

    /// The most records for the next message, or else the time at which to ask again if no commit has come.
    pub fn room(&mut self, outstanding: u64, now: Duration) -> Result<u64, Duration> {
        if outstanding >= self.window {
            if now < self.since + self.patience {
                return Err(self.since + self.patience);
            }
            let growth = if outstanding < SMALL_WINDOW { 2 } else { 8 };
            (self.window, self.outgrown, self.since) =
                (outstanding.saturating_mul(growth), Some(outstanding), now);
            self.message = self.message.max(self.window / SMALL_WINDOW);
        }
        Ok(self.message)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[derive(Debug, Default)]
    struct Run {
        handled: u64,
        /// The most work that was outstanding, and the most in one message.
        backlog: Duration,
        message: Duration,
    }

    /// Runs a caller for five minutes, with records to spare. `each_record` is told the time, and `commits` what the
    /// caller has handled since its last commit, and for how long. The stream is served every 100 ms while it works.
    fn run(each_record: impl Fn(Duration) -> Duration, commits: fn(u64, Duration) -> bool) -> Run {
        let (mut pace, mut buffer, mut now) = (Pace::default(), VecDeque::new(), Duration::ZERO);
        let (mut run, mut sent, mut committed, mut last_commit) = (Run::default(), 0, 0, now);
        let mut in_hand: Option<(u64, Duration)> = None;
        while now < Duration::from_secs(300) {
            while buffer.len() < 1000 {
                let Ok(room) = pace.room(sent - committed, now) else { break };
                sent += *buffer.push_back_mut(room.min(600));
            }
            let time = |records: u64| each_record(now) * records as u32;
            run.backlog = run.backlog.max(time(sent - run.handled));
            in_hand = in_hand.or_else(|| buffer.pop_front().map(|message| (message, now + time(message))));
            run.message = run.message.max(time(in_hand.map_or(0, |(message, _)| message)));
            now = in_hand.map_or(Duration::MAX, |(_, done)| done).min(now + Duration::from_millis(100));
            if let Some((message, _)) = in_hand.take_if(|(_, done)| *done == now) {
                run.handled += message;
                if commits(run.handled - committed, now - last_commit) {
                    pace.on_commit(run.handled - committed, sent - committed, now);
                    (committed, last_commit) = (run.handled, now);
                }
            }
        }
        run
    }

    #[test]
    fn a_caller_that_commits_each_message_never_waits_and_has_little_work_in_hand() {
        for (millis, backlog) in [(1, 3), (5, 3), (50, 3), (500, 3), (1001, 9), (3000, 48)] {
            let each = Duration::from_millis(millis);
            let run = run(|_| each, |_, _| true);
            assert!(run.handled >= 298_000 / millis, "{millis} ms: {run:?}");
            assert!(
                run.backlog.as_secs() <= backlog && run.message <= each.max(HORIZON),
                "{millis} ms: {run:?}"
            );
        }
    }

    #[test]
    fn a_slow_caller_that_commits_by_time_is_not_buried() {
        let run = run(|_| Duration::from_millis(200), |_, since| since >= Duration::from_secs(5));
        assert!(run.handled >= 1475 && run.backlog.as_secs() <= 30, "{run:?}");
    }

    #[test]
    fn a_caller_that_slows_down_is_sent_no_more_for_it() {
        let each = |now: Duration| Duration::from_micros(if now < HORIZON { 200 } else { 30_000 });
        let run = run(each, |_, _| true);
        assert!(run.backlog <= Duration::from_millis(30) * 5 * 600, "{run:?}");
    }

    #[test]
    fn a_caller_that_commits_seldom_or_never_is_held_up_only_at_first() {
        let habits: [fn(u64, Duration) -> bool; 4] = [
            |_, _| false,
            |_, since| since >= Duration::from_secs(5),
            |handled, _| handled >= 100,
            |handled, _| handled >= 10_000,
        ];
        for commits in habits {
            let run = run(|_| Duration::from_millis(1), commits);
            assert!(run.handled >= 290_000, "{run:?}");
        }
    }
}
