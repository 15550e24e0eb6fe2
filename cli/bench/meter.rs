//! What a benchmark counts and times, shown live on a terminal and as a report at the end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish};
use parking_lot::Mutex;
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

use crate::failure::Result;
use crate::output::{Output, count};

const REDRAW: Duration = Duration::from_millis(250);
const SIGNIFICANT_DIGITS: u8 = 3;
const LONGEST_MICROS: u64 = 24 * 3600 * 1_000_000;

pub struct Meter {
    verb: &'static str,
    tally: Mutex<Tally>,
}

struct Tally {
    started: Instant,
    records: u64,
    bytes: u64,
    micros: Histogram<u64>,
}

/// Draws until it is dropped, and then clears its line.
pub struct ProgressLine {
    bar: ProgressBar,
    _drawing: AbortOnDropHandle<()>,
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl Meter {
    pub fn start(verb: &'static str) -> (Arc<Meter>, ProgressLine) {
        let micros =
            Histogram::new_with_max(LONGEST_MICROS, SIGNIFICANT_DIGITS).expect("the bounds are valid");
        let tally = Mutex::new(Tally { started: Instant::now(), records: 0, bytes: 0, micros });
        let meter = Arc::new(Meter { verb, tally });
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        let drawing = AbortOnDropHandle::new(tokio::spawn(meter.clone().draw(bar.clone())));
        (meter, ProgressLine { bar, _drawing: drawing })
    }

    async fn draw(self: Arc<Self>, bar: ProgressBar) {
        while !bar.is_hidden() {
            tokio::time::sleep(REDRAW).await;
            let report = self.report(Some(""));
            let p99 = report.latency_ms.as_ref().map(|latency| format!(", p99 {:.2} ms", latency.p99));
            bar.set_message(report.summary() + &p99.unwrap_or_default());
        }
    }

    /// Leaves the set-up so far out of the time.
    pub fn restart(&self) {
        self.tally.lock().started = Instant::now();
    }

    pub fn elapsed(&self) -> Duration {
        self.tally.lock().started.elapsed()
    }

    pub fn records(&self) -> u64 {
        self.tally.lock().records
    }

    pub fn count(&self, records: u64, bytes: usize) {
        let mut tally = self.tally.lock();
        tally.records += records;
        tally.bytes += bytes as u64;
    }

    pub fn time_since(&self, due: Duration) {
        let mut tally = self.tally.lock();
        let waited = tally.started.elapsed().saturating_sub(due);
        tally.micros.saturating_record(waited.as_micros() as u64);
    }

    /// `timed` says what the latency is that of.
    pub fn report(&self, timed: Option<&'static str>) -> Report {
        let Tally { started, records, bytes, micros } = &*self.tally.lock();
        let seconds = started.elapsed().as_secs_f64().max(f64::EPSILON);
        let at = |quantile| micros.value_at_quantile(quantile) as f64 / 1000.0;
        Report {
            verb: self.verb,
            records: *records,
            bytes: *bytes,
            seconds,
            records_per_s: *records as f64 / seconds,
            mb_per_s: *bytes as f64 / 1e6 / seconds,
            latency_ms: timed.filter(|_| !micros.is_empty()).map(|of| Latency {
                of,
                samples: micros.len(),
                p50: at(0.5),
                p90: at(0.9),
                p99: at(0.99),
                p999: at(0.999),
                max: at(1.0),
            }),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    verb: &'static str,
    records: u64,
    bytes: u64,
    seconds: f64,
    records_per_s: f64,
    mb_per_s: f64,
    latency_ms: Option<Latency>,
}

#[derive(Debug, Serialize)]
struct Latency {
    of: &'static str,
    samples: u64,
    p50: f64,
    p90: f64,
    p99: f64,
    p999: f64,
    max: f64,
}

impl Report {
    fn summary(&self) -> String {
        let Report { verb, seconds, records_per_s, mb_per_s, .. } = self;
        let records = count(self.records, "record");
        format!("{records} {verb} in {seconds:.1} s: {records_per_s:.0} a second, {mb_per_s:.1} MB/s")
    }

    pub fn print(&self, json: bool, out: &mut Output) -> Result {
        if json {
            return out.json(self);
        }
        out.line(self.summary())?;
        let Some(Latency { of, p50, p90, p99, p999, max, .. }) = self.latency_ms else { return Ok(()) };
        let [p50, p90, p99, p999, max] = [p50, p90, p99, p999, max].map(|ms| format!("{ms:.2} ms"));
        out.table(["LATENCY", "P50", "P90", "P99", "P99.9", "MAX"], [[of.into(), p50, p90, p99, p999, max]])
    }
}
