//! The settings of a group consumer.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use raftline_proto::TopicPattern;
use raftline_proto::limits::SESSION_TIMEOUTS;

use super::{Committer, Rebalance};
use crate::pacing::FOREVER;
use crate::{Assignor, ConsumerConfig, Error, ErrorKind, Position, RangeAssignor, Result, StickyAssignor};

const LONGEST_REBALANCE_TIMEOUT: Duration = Duration::from_secs(86_400);

/// The settings of a [`GroupConsumer`](crate::GroupConsumer).
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupConfig {
    pub(super) group: String,
    pub(super) topics: BTreeSet<String>,
    pattern: Option<String>,
    pub(super) consumer: ConsumerConfig,
    pub(super) start: Option<Position>,
    pub(super) auto_commit: Option<Duration>,
    pub(super) assignors: Vec<Arc<dyn Assignor>>,
    pub(super) instance_id: Option<String>,
    pub(super) client_id: String,
    pub(super) session_timeout: Duration,
    rebalance_timeout: Duration,
    pub(super) callback: Option<Callback>,
    /// The client's.
    pub(super) rack: Option<String>,
}

type CallbackFn = dyn Fn(&Rebalance, &Committer) + Send + Sync;

#[derive(Clone)]
pub(super) struct Callback(pub Arc<CallbackFn>);

impl GroupConfig {
    /// A member of `group`, whose name is any text of 1 to 32,767 bytes. Give it topics or a pattern.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            topics: BTreeSet::new(),
            pattern: None,
            consumer: ConsumerConfig::new(),
            start: None,
            auto_commit: Some(Duration::from_secs(1)),
            assignors: vec![Arc::new(StickyAssignor), Arc::new(RangeAssignor)],
            instance_id: None,
            client_id: "raftline".into(),
            session_timeout: Duration::from_secs(10),
            rebalance_timeout: Duration::from_secs(300),
            callback: None,
            rack: None,
        }
    }

    /// Subscribes to these topics too, which must exist.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.topics.extend(topics.into_iter().map(Into::into));
        self
    }

    /// Subscribes to every topic, now or later, whose whole name matches this regular expression.
    /// Names that start with `__` never match.
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
    }

    /// The reset policy, the prefetch and the timeout.
    pub fn consumer(self, consumer: ConsumerConfig) -> Self {
        Self { consumer, ..self }
    }

    /// Where to start in a partition for which the group has no commit. By default the
    /// [reset policy](ConsumerConfig::reset) decides.
    pub fn start(self, position: Position) -> Self {
        Self { start: Some(position), ..self }
    }

    /// How often handled records are committed. Default 1 s.
    pub fn auto_commit(self, interval: Duration) -> Self {
        Self { auto_commit: Some(interval.min(FOREVER)), ..self }
    }

    /// Commits only when told to: not by time, nor on a revocation or on closing.
    pub fn manual_commit(self) -> Self {
        Self { auto_commit: None, ..self }
    }

    /// The assignors, in order of preference. The group uses one that all its members have.
    ///
    /// Default: [`StickyAssignor`], then [`RangeAssignor`], so that Kafka clients can join as they come.
    pub fn assignors(self, assignors: impl IntoIterator<Item = Arc<dyn Assignor>>) -> Self {
        Self { assignors: assignors.into_iter().collect(), ..self }
    }

    /// Makes the member static. It does not leave on closing, and a consumer with the same id that starts
    /// within the session timeout gets its partitions with no rebalance. An older one that still runs is
    /// stopped with [`ErrorKind::Fenced`].
    pub fn instance_id(self, id: impl Into<String>) -> Self {
        Self { instance_id: Some(id.into()), ..self }
    }

    /// A label for the member in descriptions of the group. Default `raftline`.
    pub fn client_id(self, id: impl Into<String>) -> Self {
        Self { client_id: id.into(), ..self }
    }

    /// How long the process may be silent before its partitions go to others. Default 10 s.
    /// The cluster's settings bound it, to between 1 s and 30 min unless they are changed.
    pub fn session_timeout(self, timeout: Duration) -> Self {
        Self { session_timeout: timeout, ..self }
    }

    /// How long the application may take to come back when it has partitions to give up. After that it
    /// loses all of them. At least the session timeout and at most a day; default 5 min.
    pub fn rebalance_timeout(self, timeout: Duration) -> Self {
        Self { rebalance_timeout: timeout.min(LONGEST_REBALANCE_TIMEOUT), ..self }
    }

    /// Calls `callback` for each [`Rebalance`], from within the call that reads or closes.
    ///
    /// A commit that it starts is finished before a revoked partition moves. To await something or to
    /// seek, use [`next_event`](crate::GroupConsumer::next_event) instead.
    pub fn on_rebalance(self, callback: impl Fn(&Rebalance, &Committer) + Send + Sync + 'static) -> Self {
        Self { callback: Some(Callback(Arc::new(callback))), ..self }
    }

    pub(super) fn handover_timeout(&self) -> Duration {
        self.rebalance_timeout.max(self.session_timeout)
    }

    pub(super) fn assignor(&self, name: &str) -> Option<&Arc<dyn Assignor>> {
        self.assignors.iter().find(|assignor| assignor.name() == name)
    }

    /// Checks the settings, and compiles the pattern.
    pub(super) fn check(&self) -> Result<Option<TopicPattern>> {
        let invalid = |message: String| Error::new(ErrorKind::InvalidInput, message);
        if self.topics.is_empty() && self.pattern.is_none() {
            return Err(invalid("a group consumer needs topics or a pattern".into()));
        } else if self.assignors.is_empty() {
            return Err(invalid("a group consumer needs an assignor".into()));
        } else if self.instance_id.as_deref() == Some("") {
            return Err(invalid("an instance id cannot be empty".into()));
        } else if !SESSION_TIMEOUTS.contains(&self.session_timeout) {
            return Err(invalid(format!(
                "a session timeout is 1 s to 1 day, not {:?}",
                self.session_timeout
            )));
        }
        self.pattern.as_deref().map(TopicPattern::new).transpose().map_err(Error::from_wire)
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}
