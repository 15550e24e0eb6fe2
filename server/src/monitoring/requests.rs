//! The count and the time of requests, by protocol and method.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::RwLock;

use crate::{Counter, Durations, Family, Scrape};

/// More than either protocol has. Whatever callers send, they cannot add series without end.
const MAX_METHODS: usize = 256;
const UNKNOWN: &str = "unknown";

#[derive(Clone, Copy)]
pub enum Protocol {
    Grpc,
    Kafka,
}

type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Requests {
    totals: Family<Labels, Counter>,
    durations: Family<Labels, Durations>,
    /// For each protocol, the members of those families by method, so that counting allocates nothing.
    methods: [RwLock<HashMap<String, Method>>; 2],
}

struct Method {
    succeeded: Counter,
    failed: Counter,
    durations: Durations,
}

impl Requests {
    /// `method` is `None` for one that the node does not serve.
    pub fn count(&self, protocol: Protocol, method: Option<&str>, started: Instant, succeeded: bool) {
        let count = |method: &Method| {
            if succeeded { &method.succeeded } else { &method.failed }.inc();
            method.durations.observe(started.elapsed());
        };
        let (methods, name) = (&self.methods[protocol as usize], method.unwrap_or(UNKNOWN));
        if methods.read().get(name).map(count).is_none() {
            let mut methods = methods.write();
            let name = if methods.len() < MAX_METHODS { name } else { UNKNOWN };
            count(methods.entry(name.into()).or_insert_with(|| self.add(protocol, name)));
        }
    }

    fn add(&self, protocol: Protocol, method: &str) -> Method {
        let protocol = match protocol {
            Protocol::Grpc => "grpc",
            Protocol::Kafka => "kafka",
        };
        let labels = vec![("protocol", protocol.to_owned()), ("method", method.to_owned())];
        let total = |outcome: &str| {
            self.totals.get_or_create_owned(&[&labels[..], &[("outcome", outcome.into())]].concat())
        };
        Method {
            succeeded: total("ok"),
            failed: total("error"),
            durations: self.durations.get_or_create_owned(&labels),
        }
    }

    pub fn report(&self, scrape: &mut Scrape) {
        scrape.add("requests", "Requests answered", &self.totals);
        scrape.add(
            "request_duration_seconds",
            "Time from a request to the start of its answer",
            &self.durations,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn methods_past_the_limit_share_one_series() {
        let requests = Requests::default();
        for nth in 0..MAX_METHODS + 10 {
            requests.count(Protocol::Grpc, Some(&nth.to_string()), Instant::now(), false);
        }
        let mut scrape = Scrape::new();
        requests.report(&mut scrape);
        let text = scrape.encode();
        assert_eq!(text.matches("raftline_request_duration_seconds_count").count(), MAX_METHODS + 1);
        assert!(
            text.contains(r#"raftline_requests_total{protocol="grpc",method="unknown",outcome="error"} 10"#)
        );
    }
}
