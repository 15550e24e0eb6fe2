//! How long the disk takes over the jobs that acknowledgements wait for.

use std::time::Duration;

use raftline_storage::Lane;

const WATCHED: [Lane; 3] = [Lane::Journal, Lane::Write, Lane::Sync];
/// How long a finished job still counts.
const MEMORY: Duration = Duration::from_secs(2);
/// A gap this long between two readings means that the process stood still, not its disk.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobNumber(u64);

/// All times are uptimes.
#[derive(Debug, Default)]
pub struct DiskPace {
    /// When each running job of a watched lane began.
    running: Vec<(JobNumber, Duration)>,
    last_job: u64,
    /// What the slowest recent job took, and when it ended.
    slowest: (Duration, Duration),
    last_reading: Duration,
}

impl DiskPace {
    /// `None` if the lane is not watched.
    pub fn on_start(&mut self, lane: Lane, now: Duration) -> Option<JobNumber> {
        self.last_job += 1;
        let job = WATCHED.contains(&lane).then_some(JobNumber(self.last_job))?;
        self.running.push((job, now));
        Some(job)
    }

    pub fn on_finish(&mut self, job: Option<JobNumber>, now: Duration) {
        let at = self.running.iter().position(|(other, _)| Some(*other) == job);
        if let Some(took) = at.map(|at| now.saturating_sub(self.running.swap_remove(at).1))
            && took >= self.recent(now)
        {
            self.slowest = (took, now);
        }
    }

    /// How long the slowest recent job has taken, or is taking. To be called several times a second.
    pub fn delay(&mut self, now: Duration) -> Duration {
        if now.saturating_sub(std::mem::replace(&mut self.last_reading, now)) > PAUSE {
            self.slowest = Default::default();
            self.running.iter_mut().for_each(|(_, started)| *started = now);
        }
        self.running
            .iter()
            .map(|(_, started)| now.saturating_sub(*started))
            .fold(self.recent(now), Duration::max)
    }

    fn recent(&self, now: Duration) -> Duration {
        let (took, ended) = self.slowest;
        if now.saturating_sub(ended) < MEMORY { took } else { Duration::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(ms: u64) -> Duration {
        Duration::from_millis(ms)
    }

    #[test]
    fn a_job_counts_while_it_runs_and_for_a_moment_after() {
        let mut pace = DiskPace::default();
        pace.on_start(Lane::Scrub, ms(0));
        let job = pace.on_start(Lane::Journal, ms(200));
        assert_eq!([900, 1700].map(|now| pace.delay(ms(now))), [ms(700), ms(1500)]);
        pace.on_finish(job, ms(1800));
        assert_eq!([2600, 3500, 3900].map(|now| pace.delay(ms(now))), [ms(1600), ms(1600), ms(0)]);
    }

    #[test]
    fn a_frozen_process_does_not_blame_its_disk() {
        let mut pace = DiskPace::default();
        let [_, job] = [Lane::Sync; 2].map(|lane| pace.on_start(lane, ms(0)));
        pace.on_finish(job, ms(30_000));
        assert_eq!([30_001, 30_251].map(|now| pace.delay(ms(now))), [ms(0), ms(250)]);
    }
}
