//! Finds the brokers that run, but whose disk or clock is sick.
//!
//! Such a broker gets an [`Ailment`] in the metadata, and [`elections`](super::elections) then moves work off it,
//! but only as far as each partition has healthy replicas. So a wrong guess never stops a partition.
//!
//! A slow disk is judged against the other brokers', so that a slow day for all of them moves nothing. A broker
//! comes back once it has been well for a while, which is twice as long after each relapse.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_metadata::{Ailment, ApplyError, Broker, BrokerState, Feature, Image, Record};
use raftline_proto::time::CLOCK_TOLERANCE_MS;
use raftline_proto::{BrokerId, Now};

use super::draft::Draft;
use super::repair::Sweeps;
use super::round::{Effect, Symptoms};

/// A disk that is this slow, and this many times slower than the median of the others, gives way at once.
const VERY_SLOW: (Duration, u32) = (Duration::from_secs(2), 4);
/// A disk that is this slow counts as ailing once that has lasted for [`SLOW_FOR`].
const SLOW: (Duration, u32) = (Duration::from_millis(500), 10);
const SLOW_FOR: Duration = Duration::from_secs(10);
/// However slow the others are.
const HUNG: Duration = Duration::from_secs(10);
/// One heartbeat that was held up on its way must not pass for a clock that is behind.
const CLOCK_WRONG_FOR: Duration = Duration::from_secs(2);
pub(super) const FIRST_PROBATION: Duration = Duration::from_secs(5);
const LONGEST_PROBATION: Duration = Duration::from_secs(300);

/// What the active controller knows of the brokers' health.
#[derive(Debug, Default)]
pub(super) struct HealthManager {
    brokers: BTreeMap<BrokerId, BrokerHealth>,
    /// The Unix time that most nodes agree on, less this controller's uptime.
    agreed_origin_ms: Option<i64>,
}

#[derive(Debug, Default)]
struct BrokerHealth {
    /// The broker's latest symptoms, and when they arrived.
    symptoms: Option<(Symptoms, Duration)>,
    slow_since: Option<Duration>,
    clock_wrong_since: Option<Duration>,
    well_since: Option<Duration>,
    probation: Duration,
    last_recovery: Duration,
}

impl HealthManager {
    /// Returns whether a round is needed soon.
    pub fn record(&mut self, id: BrokerId, symptoms: Symptoms, now: Now) -> bool {
        let earlier = self.brokers.entry(id).or_default().symptoms.replace((symptoms, now.uptime));
        earlier.is_none_or(|(earlier, at)| {
            earlier.disk_is_full != symptoms.disk_is_full
                || !agree(origin(earlier.wall_unix_ms, at), origin(symptoms.wall_unix_ms, now.uptime))
        }) || symptoms.disk_delay >= SLOW.0
    }

    /// When a broker registers again, or is removed.
    pub fn forget(&mut self, id: BrokerId) {
        self.brokers.remove(&id);
    }

    /// The time by the clocks of most nodes, or else by this controller's.
    pub fn time(&self, now: Now) -> Now {
        let agreed = self.agreed_origin_ms.map(|origin| origin + now.uptime.as_millis() as i64);
        Now { unix_ms: agreed.filter(|agreed| !agree(*agreed, now.unix_ms)).unwrap_or(now.unix_ms), ..now }
    }

    pub fn agreed_origin_ms(&self) -> Option<i64> {
        self.agreed_origin_ms
    }

    /// Symptoms from before `fresh_since` do not count.
    pub fn review(
        &mut self,
        draft: &mut Draft,
        sweeps: &mut Sweeps,
        fresh_since: Duration,
        now: Now,
    ) -> Result<(), ApplyError> {
        let image = draft.image().clone();
        let heard: BTreeMap<_, _> = (self.brokers.iter())
            .filter_map(|(id, health)| Some((*id, health.symptoms.filter(|(_, at)| *at >= fresh_since)?)))
            .collect();
        let origins = heard.values().map(|(symptoms, at)| origin(symptoms.wall_unix_ms, *at)).collect();
        let voters =
            image.brokers().filter(|it| it.state == BrokerState::Active || heard.contains_key(&it.id));
        let agreed = agreed_origin(origins, voters.count(), origin(now.unix_ms, now.uptime));
        // The agreed time moves a little with every heartbeat. Brokers need not hear of such small changes.
        let told = self.agreed_origin_ms;
        if agreed.zip(told).map_or(agreed != told, |(agreed, told)| agreed.abs_diff(told) > 1000) {
            self.agreed_origin_ms = agreed;
            draft.effect(Effect::AgreedTime { origin_ms: agreed });
        }
        if !image.has(Feature::Ailments) {
            return Ok(());
        }
        let mut delays: Vec<_> = heard.values().map(|(symptoms, _)| symptoms.disk_delay).collect();
        delays.sort_unstable();
        for (id, (symptoms, at)) in heard {
            let (Some(broker), Some(health)) = (image.broker(id), self.brokers.get_mut(&id)) else {
                continue;
            };
            // The usual delay matters only for a disk above the median, and the median of the other disks is then at
            // this index.
            let usual = delays.len().checked_sub(2).map(|others| delays[others.div_ceil(2)]);
            let is_off = agreed.is_some_and(|agreed| !agree(agreed, origin(symptoms.wall_unix_ms, at)));
            let ailment = health.diagnose(broker.ailment, symptoms, usual, is_off, now);
            if ailment != broker.ailment {
                set_ailment(draft, sweeps, &image, Broker { ailment, ..broker.clone() })?;
            }
        }
        Ok(())
    }
}

fn set_ailment(
    draft: &mut Draft,
    sweeps: &mut Sweeps,
    before: &Image,
    broker: Broker,
) -> Result<(), ApplyError> {
    if before.is_active(broker.id) && before.is_healthy(broker.id) != broker.ailment.is_none() {
        sweeps.start(broker.id);
    }
    let cause = match broker.ailment {
        Some(ailment) => format!("broker {} gives way ({ailment})", broker.id),
        None => format!("broker {} is healthy again", broker.id),
    };
    draft.push(cause, vec![Record::BrokerSet(broker)])
}

fn origin(unix_ms: i64, uptime: Duration) -> i64 {
    unix_ms.saturating_sub(uptime.as_millis() as i64)
}

fn agree(a: i64, b: i64) -> bool {
    a.abs_diff(b) <= CLOCK_TOLERANCE_MS as u64
}

/// The time that a majority of `voters` brokers agrees on, of which `brokers` have been heard. The controller only
/// breaks ties, since it may share a broker's machine. A lone broker needs the controller on its side.
fn agreed_origin(mut brokers: Vec<i64>, voters: usize, controller: i64) -> Option<i64> {
    brokers.sort_unstable();
    let middles = [brokers.len().saturating_sub(1) / 2, brokers.len() / 2];
    middles.into_iter().filter_map(|middle| brokers.get(middle).copied()).find(|candidate| {
        let (with, is_backed) =
            (brokers.iter().filter(|it| agree(**it, *candidate)).count(), agree(controller, *candidate));
        2 * with + usize::from(is_backed) > voters && with + usize::from(is_backed) >= 2
    })
}

/// How long `holds` has been true, which `since` keeps track of.
fn lasted(since: &mut Option<Duration>, holds: bool, now: Now) -> Option<Duration> {
    *since = holds.then(|| since.unwrap_or(now.uptime));
    since.map(|since| now.since(since))
}

impl BrokerHealth {
    /// The broker's ailment from now on. `has` is its ailment so far, and `usual` the median delay of the other
    /// disks.
    fn diagnose(
        &mut self,
        has: Option<Ailment>,
        symptoms: Symptoms,
        usual: Option<Duration>,
        is_off: bool,
        now: Now,
    ) -> Option<Ailment> {
        let exceeds = |(least, times): (Duration, u32)| {
            symptoms.disk_delay >= least
                && usual.is_some_and(|usual| symptoms.disk_delay >= usual.saturating_mul(times))
        };
        let is_slow =
            lasted(&mut self.slow_since, exceeds(SLOW), now) >= Some(SLOW_FOR) || exceeds(VERY_SLOW);
        let has_wrong_clock = lasted(&mut self.clock_wrong_since, is_off, now) >= Some(CLOCK_WRONG_FOR);
        let found = [
            (symptoms.disk_delay >= HUNG, Ailment::DiskHung),
            (symptoms.disk_is_full, Ailment::DiskFull),
            (is_slow, Ailment::DiskSlow),
            (has_wrong_clock, Ailment::WrongClock),
        ];
        let found = found.into_iter().find(|(holds, _)| *holds).map(|(_, ailment)| ailment);
        let well_for = lasted(&mut self.well_since, found.is_none() && !exceeds(SLOW) && !is_off, now);
        match (has, found) {
            (None, Some(_)) => {
                let has_relapsed = now.since(self.last_recovery) < LONGEST_PROBATION;
                self.probation =
                    if has_relapsed { LONGEST_PROBATION.min(2 * self.probation) } else { Duration::ZERO };
                self.probation = self.probation.max(FIRST_PROBATION);
                found
            }
            (Some(_), None) if well_for >= Some(self.probation.max(FIRST_PROBATION)) => {
                self.last_recovery = now.uptime;
                None
            }
            _ => found.or(has),
        }
    }
}
