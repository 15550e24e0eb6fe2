//! What a broker counts as it happens. All of it is for a batch or a disk job, never for a record.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use raftline_proto::internal::Traffic;
use raftline_proto::{ErrorCode, TopicId};
use raftline_server::{Counter, Durations, Family, Flow, Requests, Scrape, Usage};
use raftline_storage::Lane;
use tokio::time::MissedTickBehavior;

use crate::serial_time::SerialTime;

/// How far back the console's chart goes.
const TRAFFIC_SECONDS: usize = 120;
/// Longer than a failover of the controllers.
const CONTROLLERS_LOST_AFTER: Duration = Duration::from_secs(2);

pub struct Metrics {
    pub requests: Arc<Requests>,
    pub serial_time: SerialTime,
    pub topic_usage: Usage<TopicId>,
    pub searched_bytes: Counter,
    fetched_bytes: Counter,
    replicated_bytes: Counter,
    rack_bytes: Family<[(&'static str, &'static str); 2], Counter>,
    /// The series of `rack_bytes`: fetched and then replicated, within the rack and then across.
    rack_series: [[Counter; 2]; 2],
    produced_records: Counter,
    produced_bytes: Counter,
    produce_errors: Family<[(&'static str, String); 1], Counter>,
    produce_durations: Durations,
    transactions: Family<[(&'static str, &'static str); 1], Counter>,
    sync_durations: Family<[(&'static str, &'static str); 1], Durations>,
    controller_heard: Mutex<Instant>,
    /// Newest first.
    traffic: Mutex<VecDeque<Traffic>>,
}

/// Between this broker and a consumer or a leader, if both have a rack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Distance {
    SameRack,
    OtherRack,
}

/// A batch that waits for its answer.
#[derive(Clone, Copy)]
pub struct Arrival {
    /// By the broker's uptime.
    pub at: Duration,
    pub topic: TopicId,
    pub records: u64,
    pub bytes: u64,
}

impl Metrics {
    pub(crate) fn new(time_locks: bool) -> Metrics {
        let rack_bytes = Family::default();
        let series = |flow, rack| rack_bytes.get_or_create_owned(&[("flow", flow), ("rack", rack)]);
        let metrics = Metrics {
            rack_series: ["fetch", "replication"]
                .map(|flow| ["same", "other"].map(|rack| series(flow, rack))),
            rack_bytes,
            requests: Arc::default(),
            serial_time: SerialTime::new(time_locks),
            topic_usage: Usage::default(),
            searched_bytes: Counter::default(),
            fetched_bytes: Counter::default(),
            replicated_bytes: Counter::default(),
            produced_records: Counter::default(),
            produced_bytes: Counter::default(),
            produce_errors: Family::default(),
            produce_durations: Durations::default(),
            transactions: Family::default(),
            sync_durations: Family::default(),
            controller_heard: Mutex::new(Instant::now()),
            traffic: Mutex::default(),
        };
        // A series that first appears with a value shows no increase, and so would raise no alert.
        for code in [ErrorCode::NotLeader, ErrorCode::NotEnoughReplicas, ErrorCode::DiskFull] {
            metrics.produce_errors(code);
        }
        _ = [true, false].map(|commits| metrics.transactions(commits));
        metrics
    }

    fn transactions(&self, commits: bool) -> Counter {
        self.transactions.get_or_create_owned(&[("outcome", if commits { "committed" } else { "aborted" })])
    }

    pub fn on_transaction_ended(&self, commits: bool) {
        self.transactions(commits).inc();
    }

    fn produce_errors(&self, code: ErrorCode) -> Counter {
        let name = code.as_str_name().trim_start_matches("ERROR_CODE_").to_ascii_lowercase();
        self.produce_errors.get_or_create_owned(&[("code", name)])
    }

    pub fn on_acknowledged(&self, arrivals: &[Arrival], uptime: Duration) {
        self.produced_records.inc_by(arrivals.iter().map(|one| one.records).sum());
        self.produced_bytes.inc_by(arrivals.iter().map(|one| one.bytes).sum());
        arrivals.iter().for_each(|one| self.produce_durations.observe(uptime.saturating_sub(one.at)));
        for run in arrivals.chunk_by(|one, next| one.topic == next.topic) {
            self.topic_usage.add(&run[0].topic, Flow::In, run.iter().map(|one| one.bytes).sum());
        }
    }

    pub fn on_fetched(&self, topic: TopicId, bytes: usize, distance: Option<Distance>) {
        self.fetched_bytes.inc_by(bytes as u64);
        self.topic_usage.add(&topic, Flow::Out, bytes as u64);
        distance.map(|distance| self.rack_series[0][distance as usize].inc_by(bytes as u64));
    }

    pub fn on_replicated(&self, bytes: usize, distance: Option<Distance>) {
        self.replicated_bytes.inc_by(bytes as u64);
        distance.map(|distance| self.rack_series[1][distance as usize].inc_by(bytes as u64));
    }

    pub fn on_refused(&self, code: ErrorCode) {
        self.produce_errors(code).inc();
    }

    /// Runs a job of `lane`, and times it if it syncs.
    pub fn time_job<T>(&self, lane: Lane, run: impl FnOnce() -> T) -> T {
        let target = match lane {
            Lane::Journal => "journal",
            Lane::Sync => "segments",
            Lane::Checkpoint => "checkpoint",
            Lane::Write | Lane::Capture | Lane::Upkeep | Lane::Compaction | Lane::Scrub => return run(),
        };
        let started = Instant::now();
        let done = run();
        self.sync_durations.get_or_create(&[("target", target)]).observe(started.elapsed());
        done
    }

    pub fn on_heartbeat_answered(&self) {
        *self.controller_heard.lock() = Instant::now();
    }

    pub fn controller_silence(&self) -> Duration {
        self.controller_heard.lock().elapsed()
    }

    pub fn has_lost_controllers(&self) -> bool {
        self.controller_silence() >= CONTROLLERS_LOST_AFTER
    }

    /// Each of the last seconds, newest first.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.traffic.lock().iter().copied().collect()
    }

    pub fn report(&self, scrape: &mut Scrape) {
        self.requests.report(scrape);
        self.serial_time.report(scrape);
        scrape.add("produced_records", "Records acknowledged to producers", &self.produced_records);
        scrape.add("produced_bytes", "Bytes of batches acknowledged to producers", &self.produced_bytes);
        scrape.add("produce_errors", "Batches that failed", &self.produce_errors);
        scrape.add("produce_duration_seconds", "Time until a batch is acknowledged", &self.produce_durations);
        scrape.add("transactions", "Transactions coordinated here that have ended", &self.transactions);
        scrape.add("fetched_bytes", "Bytes of batches read, other than by followers", &self.fetched_bytes);
        scrape.add("searched_bytes", "Bytes of batches read for searches", &self.searched_bytes);
        scrape.add("replicated_bytes", "Bytes of batches copied from leaders", &self.replicated_bytes);
        scrape.add(
            "rack_bytes",
            "Bytes of batches sent within this broker's rack, and between racks",
            &self.rack_bytes,
        );
        scrape.add("sync_duration_seconds", "Time to make writes durable", &self.sync_durations);
        let silence = self.controller_silence();
        scrape.seconds("broker_controller_silence_seconds", "Time since a heartbeat was answered", silence);
    }

    /// Keeps the recent past, so that a console has something to draw as soon as it opens.
    pub(crate) async fn sample_traffic(self: Arc<Self>) {
        let Metrics { produced_records, produced_bytes, fetched_bytes, traffic, .. } = &*self;
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        let (mut since, mut before) = (Instant::now(), [0; 3]);
        loop {
            ticks.tick().await;
            let totals = [produced_records, produced_bytes, fetched_bytes].map(Counter::get);
            let seconds = std::mem::replace(&mut since, Instant::now()).elapsed().as_secs_f64();
            let rate = |index: usize| ((totals[index] - before[index]) as f64 / seconds).round() as u64;
            let mut traffic = traffic.lock();
            traffic.push_front(Traffic {
                produced_records: rate(0),
                produced_bytes: rate(1),
                fetched_bytes: rate(2),
            });
            traffic.truncate(TRAFFIC_SECONDS);
            before = totals;
        }
    }
}
