//! One answer to `/metrics`, put together afresh each time, so that no series outlives its subject.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};
use raftline_metadata::{Image, Level};

use crate::Family;
use crate::{Flow, Gate};

/// In seconds: from a round trip on loopback to a long poll.
const BUCKETS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0];

/// A histogram of times. Clones share it.
#[derive(Clone, Debug)]
pub struct Durations(Histogram);

impl Default for Durations {
    fn default() -> Self {
        Self(Histogram::new(BUCKETS))
    }
}

impl Durations {
    pub fn observe(&self, duration: Duration) {
        self.0.observe(duration.as_secs_f64());
    }
}

impl TypedMetric for Durations {
    const TYPE: MetricType = MetricType::Histogram;
}

impl EncodeMetric for Durations {
    fn encode(&self, encoder: MetricEncoder) -> fmt::Result {
        self.0.encode(encoder)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

/// Names are given without `raftline_`, and those of counters without `_total`.
pub struct Scrape(Registry);

impl Scrape {
    pub(crate) fn new() -> Scrape {
        Scrape(Registry::with_prefix("raftline"))
    }

    /// Adds a metric that the node keeps.
    pub fn add(&mut self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.0.register(name, help, metric.clone());
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    pub fn seconds(&mut self, name: &str, help: &str, value: Duration) {
        self.0.register(name, help, ConstGauge::new(value.as_secs_f64()));
    }

    /// Adds a counter of time, with a series for each value of one label.
    pub fn seconds_by(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        values: impl IntoIterator<Item = (String, Duration)>,
    ) {
        let family = Family::<[(&str, String); 1], Counter<f64, AtomicU64>>::default();
        for (value, time) in values {
            family.get_or_create(&[(label, value)]).inc_by(time.as_secs_f64());
        }
        self.0.register(name, help, family);
    }

    /// Adds `LABEL_bytes_in` and `LABEL_bytes_out`, with a series for each row.
    pub fn usage(&mut self, label: &'static str, rows: &[(String, [u64; 2])]) {
        for (flow, way, verb) in [(Flow::In, "in", "produced"), (Flow::Out, "out", "fetched")] {
            let family = Family::<[(&str, String); 1], Counter>::default();
            for (name, bytes) in rows {
                family.get_or_create(&[(label, name.clone())]).inc_by(bytes[flow as usize]);
            }
            self.0.register(format!("{label}_bytes_{way}"), format!("Bytes {verb}, by {label}"), family);
        }
    }

    /// Adds a gauge with a series for each of `values`, which give the values of `labels` too.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        values: impl IntoIterator<Item = ([String; N], u64)>,
    ) {
        let family = Family::<Vec<(&str, String)>, Gauge<u64, AtomicU64>>::default();
        for (names, value) in values {
            family.get_or_create(&labels.into_iter().zip(names).collect()).set(value);
        }
        self.0.register(name, help, family);
    }

    /// Says which node this is, and what it knows.
    pub fn introduce(&mut self, role: &str, id: u32, image: &Image) {
        let identity = [role.into(), id.to_string(), env!("CARGO_PKG_VERSION").into()];
        self.gauges("node_info", "Which node this is", ["role", "id", "version"], [(identity, 1)]);
        self.gauge("node_newest_level", "The highest level that this node speaks", Level::NEWEST.0.into());
        if image.cluster_id().is_some() {
            self.gauge("cluster_level", "The cluster's level, as known here", image.level().0.into());
        }
        self.gauge("metadata_offset", "The last metadata entry applied", image.offset().0);
        let epoch = image.controller().map_or(0, |(_, epoch)| epoch.0);
        self.gauge("controller_epoch", "The epoch of the latest active controller known here", epoch);
    }

    pub(crate) fn add_gate(&mut self, gate: &Gate) {
        let figures = gate.figures();
        self.gauge("connections", "Open connections of clients", figures.connections);
        self.gauge("in_flight_bytes", "Memory held by requests and responses", figures.in_flight_bytes);
        let dropped = ConstCounter::new(figures.dropped_connections);
        self.0.register("dropped_connections", "Connections refused or closed at a limit", dropped);
        self.0.register(
            "failed_logins",
            "Passwords, tokens and certificates that were refused",
            ConstCounter::new(figures.failed_logins),
        );
        let audit = gate.audit.figures();
        self.counter("refusals", "Requests that lacked a right or a login", audit.refusals);
        self.counter("audit_events", "Events that the audit trail was told of", audit.events);
        self.counter("audit_folded_events", "Those that are only in a count", audit.folded);
        self.counter("audit_lost_events", "Those that found too many waiting", audit.lost);
        self.gauge("audit_waiting_entries", "Entries that are yet to be stored", audit.waiting);
        self.gauge(
            "allows_plaintext",
            "Whether it runs with --allow-plaintext",
            gate.allows_plaintext.into(),
        );
        if let Some(tokens) = &gate.tokens {
            let age = tokens.age_of_keys();
            self.gauge("oidc_has_keys", "Whether it has the identity provider's keys", age.is_some().into());
            age.inspect(|age| {
                self.seconds("oidc_keys_age_seconds", "Since the provider last gave them", *age)
            });
        }
        if let Some(expiry) = figures.certificate_expiry {
            self.gauge(
                "certificate_expiry_timestamp_seconds",
                "When the first of its certificates expires",
                expiry,
            );
        }
    }

    pub(crate) fn encode(&self) -> String {
        let mut encoded = String::new();
        text::encode(&mut encoded, &self.0).expect("a string takes any text");
        encoded
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_break_out_of_its_label() {
        let mut scrape = Scrape::new();
        scrape.gauges("group_members", "Members", ["group"], [(["a\"} 1\nb\\".to_owned()], 2)]);
        assert!(scrape.encode().contains(r#"raftline_group_members{group="a\"} 1\nb\\"} 2"#));
    }
}
