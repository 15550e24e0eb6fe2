//! How a leader copies one partition from its source.
//!
//! The source may be truncated by an unclean election, and written again past the copy's end. So whenever anything may
//! have changed on either side, the cursor fetches the copy's last batch once more, and goes on only if the source still
//! has it. That needs no state but the log, which every replica has.
//!
//! Compaction at the source removes a tombstone some time after it has removed the key's older values. A copy that is
//! further behind than `delete.retention.ms` may hold such a value, and never see the tombstone. Before it copies past a
//! place where records are missing, the cursor therefore asks for an audit of the topic. A transaction's marker goes the
//! same way, some time after its records. No audit could tell afterwards how that transaction ended, so the log goes past
//! such a place only if the source has lately had records of each transaction that is open here.

use std::time::Duration;

use raftline_metadata::Topic;
use raftline_metadata::mirror::{Audit, Mirrored};
use raftline_proto::batch::{Batch, BatchError};
use raftline_proto::internal::CopyProgress;
use raftline_proto::{Error, ErrorCode, Offset};
use raftline_replication::{Copied, Leadership};

use crate::fingerprint::{Fingerprint, Likeness};
use crate::freshness::Freshness;
use crate::reading::Reading;
use crate::sightings::Sightings;
use crate::source::{Layout, Route};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Each attempt fetches the same records again.
const REFUSAL_PAUSE: Duration = Duration::from_millis(400);
/// After this long without an answer, the topic may have been replaced by another with the same leader and epoch.
const SILENCE: Duration = Duration::from_secs(2);
/// A fault that a stale broker or one bad answer could feign counts once it has come this often, over this long.
const CONVICTION: (u32, Duration) = (4, Duration::from_secs(3));

#[derive(Debug)]
pub struct Cursor {
    led: Leadership,
    /// Of the log here.
    end: Offset,
    last: Option<Fingerprint>,
    route: Option<Route>,
    step: Step,
    /// Rises whenever the answer to an earlier question must no longer count.
    round: u64,
    source_start: Offset,
    source_end: Option<Offset>,
    /// These are uptimes.
    began: Duration,
    heard_at: Duration,
    wait_until: Duration,
    /// When the source was last asked while the log had no batch.
    empty_at: Option<Duration>,
    freshness: Freshness,
    sightings: Sightings,
    /// How often a fault has come, and since when.
    suspicion: Option<(u32, Duration)>,
    problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Fetch from the last batch on.
    Check,
    /// Ask where the source starts and ends.
    Measure,
    Copy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub led: Leadership,
    pub route: Route,
    pub ask: Ask,
    round: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ask {
    Fetch(Offset),
    /// The log start offset and the high watermark.
    Bounds,
}

#[derive(Debug)]
pub enum Verdict {
    /// Append this, and report a refusal to [`Cursor::on_refused`].
    Append(Copied),
    /// Ask the controller to set the topic's audit to `Needed`.
    Audit,
    /// Ask the controller to stop the topic, for this reason.
    Fail(String),
    /// Ask the controller for a new copy of the topic, for this reason.
    CopyAfresh(String),
}

impl Cursor {
    /// For a log that ends at `end`, with the batch `last`.
    pub fn new(led: Leadership, end: Offset, last: Option<&Batch>, uptime: Duration) -> Cursor {
        Cursor {
            led,
            end,
            last: last.map(|batch| Fingerprint::of(batch, None)),
            route: None,
            step: Step::Check,
            round: 0,
            source_start: Offset(0),
            source_end: None,
            began: uptime,
            heard_at: uptime,
            wait_until: uptime,
            empty_at: None,
            freshness: Freshness::default(),
            sightings: Sightings::default(),
            suspicion: None,
            problem: String::new(),
        }
    }

    pub fn led(&self) -> Leadership {
        self.led
    }

    /// `None` until the next [`on_layout`](Self::on_layout).
    pub fn route(&self) -> Option<Route> {
        self.route
    }

    /// What to ask the source now, if anything.
    pub fn question(&mut self, uptime: Duration) -> Option<Question> {
        if self.step == Step::Copy && uptime > self.heard_at + SILENCE {
            self.start_over();
        }
        let ask = match (self.step, self.last) {
            (Step::Measure, _) => Ask::Bounds,
            (Step::Check, Some(last)) => Ask::Fetch(last.base_offset().max(self.source_start)),
            _ => Ask::Fetch(self.end.max(self.source_start)),
        };
        Some(Question { led: self.led, route: self.route?, ask, round: self.round })
            .filter(|_| uptime >= self.wait_until)
    }

    pub fn on_layout(&mut self, layout: &Layout, topic: &Topic, state: &Mirrored) -> Option<Verdict> {
        let (source, index) = (layout.topics.get(&*topic.name), self.led.partition.index);
        let is_replaced = source.is_some_and(|source| source.replaces(state.source_topic));
        let route = source.filter(|_| !is_replaced).and_then(|source| source.leader(index));
        if route != self.route {
            self.start_over();
            self.route = route;
        }
        match source {
            _ if is_replaced => {
                return Some(Verdict::Fail(
                    "the source's topic was deleted, and another has its name now".into(),
                ));
            }
            None => self.problem = layout.why_missing(&topic.name),
            Some(_) if route.is_none() => {
                self.problem = format!("partition {index} has no leader at the source")
            }
            Some(_) => {}
        }
        None
    }

    /// The source could not be asked for its layout.
    pub fn on_no_layout(&mut self, error: &Error) {
        if self.route.is_none() {
            self.problem.clone_from(&error.message);
        }
    }

    /// The source has refused a question, or has not answered it.
    pub fn on_error(&mut self, question: Question, error: &Error, uptime: Duration) {
        if !self.has_asked(question) {
            return;
        } else if error.code == ErrorCode::OffsetOutOfRange && self.step != Step::Measure {
            return self.take(Step::Measure);
        }
        self.retry(error.message.clone(), uptime);
    }

    pub fn on_bounds(
        &mut self,
        question: Question,
        start: Offset,
        end: Offset,
        uptime: Duration,
    ) -> Option<Verdict> {
        if !self.has_asked(question) {
            return None;
        } else if end < self.end {
            let (index, own) = (self.led.partition.index, self.end);
            let why = format!(
                "partition {index} was truncated at the source: it ends at {end} there, and at {own} here"
            );
            return self.suspect(why, uptime).map(Verdict::Fail);
        }
        // The source contradicts itself if the start has not moved. It must not be asked again and again at once.
        if start <= self.source_start {
            self.wait_until = uptime + RETRY_PAUSE;
        }
        (self.source_start, self.source_end) = (start, Some(end));
        self.take(Step::Check);
        None
    }

    /// `asked_at` is the uptime at which the question was sent.
    pub fn on_reading(
        &mut self,
        question: Question,
        reading: Result<Reading, BatchError>,
        (topic, state): (&Topic, &Mirrored),
        asked_at: Duration,
        uptime: Duration,
    ) -> Option<Verdict> {
        let (index, from) = (self.led.partition.index, self.end);
        let Ask::Fetch(asked) = Some(question).filter(|question| self.has_asked(*question))?.ask else {
            return None;
        };
        let mut reading = match reading {
            Ok(reading) => reading,
            Err(error) => {
                let why = format!("cannot copy offset {asked} of partition {index}: {error}");
                return self.suspect(why, uptime).map(Verdict::Fail);
            }
        };
        self.heard_at = uptime;
        // A new leader's high watermark may only be behind. It says so when it is asked for its end.
        if reading.end < from {
            self.take(Step::Measure);
            return None;
        }
        let (source_start, source_end) = (reading.start.min(reading.end), reading.end);
        self.source_end = Some(source_end);
        let until = self.reach(&reading, asked, state, uptime)?;
        let likeness = self.compare_last(&reading);
        let known = reading.batches.partition_point(|batch| batch.header().end_offset() <= from);
        self.sightings.note(&Vec::from_iter(reading.batches.drain(..known)), asked_at);
        let overlaps = reading.batches.first().is_some_and(|first| first.header().base_offset < from);
        // A source that was trimmed into a batch may have given that place as its end, while its high watermark was behind.
        if overlaps && from <= source_start {
            let why = format!(
                "the source has deleted all that was copied of partition {index}, up to the middle of a batch"
            );
            self.retry(why.clone(), uptime);
            return Some(Verdict::CopyAfresh(why));
        } else if matches!(likeness, Likeness::Different) || overlaps {
            let why = format!(
                "partition {index} was truncated at the source, which now has other records before offset {from}"
            );
            self.retry(why.clone(), uptime);
            return Some(Verdict::Fail(why));
        }
        self.empty_at = if self.last.is_none() { Some(asked_at) } else { self.empty_at };
        let fresh_at = self.freshness.complete_at().max(self.empty_at);
        let is_fresh =
            self.last.is_none() || fresh_at.is_some_and(|at| uptime < at + topic.settings.delete_retention);
        let may_miss = !is_fresh && has_holes(&reading.batches, from.max(source_start), until);
        let needs_audit = may_miss || matches!(likeness, Likeness::Unknown);
        if needs_audit && state.audit != Audit::Needed {
            self.wait_until = uptime + RETRY_PAUSE;
            self.take(Step::Check);
            return Some(Verdict::Audit);
        }

        self.sightings.expire(topic.settings.delete_retention, uptime);
        let sure_of = may_miss.then(|| self.sightings.producers());
        self.sightings.note(&reading.batches, asked_at);
        let last =
            reading.batches.last().map(|batch| Fingerprint::of(batch, reading.epochs.map(|(_, last)| last)));
        let filler = || Fingerprint::of(&Batch::empty(Offset(until.0 - 1), self.led.epoch), None);
        self.last = last.or_else(|| (until > from).then(filler)).or(self.last);
        // The first answer of a round tells the log of the start, whether it has moved or not.
        let has_news = until > from || source_start > self.source_start || self.step == Step::Check;
        (self.end, self.source_start) = (until, source_start);
        self.freshness.note(asked_at, source_end, until);
        // A check that shows only the last batch again says nothing about a bad one after it.
        if self.suspicion.is_none() || until > from || until >= source_end {
            self.suspicion = None;
            self.problem.clear();
        }
        self.take(Step::Copy);
        has_news.then_some(Verdict::Append(Copied {
            from,
            batches: reading.batches,
            until,
            source_start,
            needs_audit,
            sure_of,
        }))
    }

    /// The log has refused what it was given, so the cursor must be made again from the log, by [`rewind`](Self::rewind).
    pub fn on_refused(&self, error: &Error) -> Option<Verdict> {
        (error.code == ErrorCode::OffsetOutOfRange).then(|| {
            let index = self.led.partition.index;
            Verdict::CopyAfresh(format!(
                "the source may have deleted how transactions of partition {index} ended"
            ))
        })
    }

    /// Goes back to where the log ends, after `refusal`.
    pub fn rewind(&mut self, end: Offset, last: Option<&Batch>, refusal: &Error, uptime: Duration) {
        *self = Cursor {
            began: self.began,
            round: self.round,
            source_end: self.source_end,
            ..Cursor::new(self.led, end, last, uptime)
        };
        self.retry(refusal.message.clone(), uptime + REFUSAL_PAUSE);
    }

    pub fn progress(&self, uptime: Duration) -> CopyProgress {
        let complete_at = self.freshness.complete_at();
        CopyProgress {
            is_checked: self.step == Step::Copy,
            source_start: self.source_start.0,
            source_end: self.source_end.map(|end| end.0),
            behind_ms: uptime.saturating_sub(complete_at.unwrap_or(self.began)).as_millis() as u64,
            was_complete: complete_at.is_some(),
            problem: self.problem.clone(),
        }
    }

    /// How far a reading shows the source's log, or `None` if it shows nothing.
    fn reach(
        &mut self,
        reading: &Reading,
        asked: Offset,
        state: &Mirrored,
        uptime: Duration,
    ) -> Option<Offset> {
        match reading.batches.last() {
            Some(last) => Some(last.header().end_offset().max(self.end)),
            None if asked.max(reading.start) >= reading.end => Some(reading.end),
            // Before KAFKA-17076, compaction could remove the last batches of a log.
            None if reading.had_room && state.has_compacted && self.is_convinced(uptime) => Some(reading.end),
            None => None,
        }
    }

    fn compare_last(&self, reading: &Reading) -> Likeness {
        match self.last {
            _ if self.step != Step::Check || self.end <= reading.start => Likeness::Same,
            Some(last) => last.compare(reading, self.end),
            // The log was rewound to a place where no batch of its own ends.
            None => Likeness::Unknown,
        }
    }

    fn has_asked(&self, question: Question) -> bool {
        (question.led, question.round) == (self.led, self.round)
    }

    fn take(&mut self, step: Step) {
        (self.step, self.round) = (step, self.round + 1);
    }

    fn start_over(&mut self) {
        self.route = None;
        self.take(Step::Check);
    }

    fn retry(&mut self, problem: String, uptime: Duration) {
        (self.problem, self.wait_until) = (problem, uptime + RETRY_PAUSE);
        self.start_over();
    }

    /// Looks for the leader again, and returns the fault once it has lasted.
    fn suspect(&mut self, why: String, uptime: Duration) -> Option<String> {
        self.retry(why.clone(), uptime);
        self.is_convinced(uptime).then_some(why)
    }

    fn is_convinced(&mut self, uptime: Duration) -> bool {
        let (count, since) = self.suspicion.get_or_insert((0, uptime));
        *count += 1;
        *count >= CONVICTION.0 && uptime >= *since + CONVICTION.1
    }
}

/// Whether any offset from `from` to `until` has no record.
fn has_holes(batches: &[Batch], from: Offset, until: Offset) -> bool {
    let first = batches.first().map_or(from, |first| from.min(first.header().base_offset));
    batches.iter().map(|batch| u64::from(batch.header().record_count)).sum::<u64>() < until - first
}
