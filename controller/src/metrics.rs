//! What a controller counts as it happens.

use std::sync::Arc;
use std::time::Duration;

use raftline_decide::self_repair::Goal;
use raftline_metadata::{Entry, Image, Record};
use raftline_server::{Counter, Durations, Family, Requests, Scrape};

/// Clones share their counts.
#[derive(Clone, Default)]
pub struct Metrics {
    pub requests: Arc<Requests>,
    pub controller_elections: Counter,
    partition_elections: Counter,
    commit_durations: Durations,
    self_repair_moves: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    /// `before` is the image that the entry was decided on.
    pub fn on_commit(&self, before: &Image, entry: &Entry, took: Duration) {
        self.commit_durations.observe(took);
        for record in entry.changes.iter().flat_map(|change| &change.records) {
            if let Record::PartitionsSet { topic, partitions } = record
                && let Some(topic) = before.topic(*topic)
            {
                let elected = partitions.iter().filter(|(index, new)| {
                    new.leader.is_some()
                        && topic.partition(*index).is_some_and(|old| old.leader != new.leader)
                });
                self.partition_elections.inc_by(elected.count() as u64);
            }
        }
    }

    pub fn on_self_repair(&self, goal: Goal, partitions: usize) {
        self.self_repair_moves.get_or_create(&[("goal", goal.name())]).inc_by(partitions as u64);
    }

    pub fn report(&self, scrape: &mut Scrape) {
        Goal::ALL.into_iter().for_each(|goal| self.on_self_repair(goal, 0));
        scrape.add("self_repair_moves", "Moves that self-repair has started", &self.self_repair_moves);
        self.requests.report(scrape);
        scrape.add(
            "controller_elections",
            "Times that this controller has become active",
            &self.controller_elections,
        );
        scrape.add(
            "partition_elections",
            "New leaders that this controller has elected",
            &self.partition_elections,
        );
        scrape.add(
            "metadata_commit_duration_seconds",
            "Time for a majority to sync an entry",
            &self.commit_durations,
        );
    }
}
