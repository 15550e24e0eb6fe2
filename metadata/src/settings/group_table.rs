//! The settings that a group can have.

use std::sync::LazyLock;

use raftline_proto::{Error, ErrorCode};

use super::cluster_table::SESSION;
use super::ignored::ignored;
use super::kind::{DAY_MS, HOUR_MS, MINUTE_MS};
use super::{Accepts, Ignored, Kind, QueueStart};
use crate::check_topic_name;

#[derive(Clone, Copy, Debug)]
pub struct GroupSetting {
    pub name: &'static str,
    pub form: GroupForm,
    pub doc: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub enum GroupForm {
    Typed {
        kind: Kind,
        default: i64,
    },
    /// A [`QueueStart`].
    Start,
    /// A topic's name, or nothing.
    Topic,
    Ignored(&'static Ignored),
}

const fn typed(name: &'static str, kind: Kind, default: i64, doc: &'static str) -> GroupSetting {
    GroupSetting { name, form: GroupForm::Typed { kind, default }, doc }
}

const HEARTBEAT: Kind = Kind::Time { min: 100, max: HOUR_MS };

pub(super) const CONSUMER_HEARTBEAT: GroupSetting = typed(
    "consumer.heartbeat.interval.ms",
    HEARTBEAT,
    5000,
    "How often a member of a KIP-848 consumer group sends a heartbeat. If this is not set, the members of a small \
     group send them more often.",
);
pub(super) const CONSUMER_SESSION: GroupSetting = typed(
    "consumer.session.timeout.ms",
    SESSION,
    45_000,
    "How long a member of a KIP-848 consumer group may be silent before it is removed. If this is not set, the \
     coordinator's `--consumer-session-timeout` applies.",
);
pub const COPY_DEAD_LETTERS: GroupSetting = typed(
    "errors.deadletterqueue.copy.record.enable",
    Kind::BOOLEAN,
    0,
    "With `true` a dead letter has the key and value of the record that failed. With `false` it only says where \
     that record is.",
);
pub const DEAD_LETTER_TOPIC: GroupSetting = GroupSetting {
    name: "errors.deadletterqueue.topic.name",
    form: GroupForm::Topic,
    doc: "The topic that gets a dead letter for each record that is rejected or uses up its deliveries. With none, \
          such a record is only counted.",
};
pub(super) const START: GroupSetting = GroupSetting {
    name: "share.auto.offset.reset",
    form: GroupForm::Start,
    doc: "Where a share group begins in a partition that it has never read: `earliest`, `latest`, or a while ago in \
          ISO 8601, like `by_duration:PT2H`.",
};
pub(super) const DELIVERY_LIMIT: GroupSetting = typed(
    "share.delivery.count.limit",
    Kind::Count { min: 2, max: 10_000 },
    5,
    "How many times a record is delivered before it is dead, from 2 to 10,000.",
);
pub(super) const SHARE_HEARTBEAT: GroupSetting = typed(
    "share.heartbeat.interval.ms",
    HEARTBEAT,
    5000,
    "How often a member of a share group sends a heartbeat. If this is not set, the members of a small group send \
     them more often.",
);
pub(super) const ISOLATION: GroupSetting = typed(
    "share.isolation.level",
    Kind::Choice(&["read_uncommitted", "read_committed"]),
    0,
    "With `read_committed` the records of a transaction are delivered once it commits, and never if it aborts.",
);
pub(super) const MAX_LOCKS: GroupSetting = typed(
    "share.partition.max.record.locks",
    Kind::Count { min: 100, max: 100_000 },
    2000,
    "How many records of one partition the members may hold together, from 100 to 100,000.",
);
pub(super) const LOCK: GroupSetting = typed(
    "share.record.lock.duration.ms",
    Kind::Time { min: 1000, max: HOUR_MS },
    30_000,
    "How long a member holds a record, from 1 second to 1 hour. A record that is not acknowledged by then is \
     delivered again.",
);
pub(super) const RENEW: GroupSetting = typed(
    "share.renew.acknowledge.enable",
    Kind::BOOLEAN,
    1,
    "Whether a member may renew its lock on a record.",
);
pub(super) const MAX_BACKOFF: GroupSetting = typed(
    "share.retry.backoff.max.ms",
    Kind::Time { min: 0, max: 7 * DAY_MS },
    10 * MINUTE_MS,
    "The longest that the back-off grows, up to 7 days. Kafka does not have this setting.",
);
pub(super) const BACKOFF: GroupSetting = typed(
    "share.retry.backoff.ms",
    Kind::Time { min: 0, max: 7 * DAY_MS },
    0,
    "How long a record waits after its first failed delivery. With 0 it is delivered again at once. Kafka does not \
     have this setting.",
);
pub(super) const BACKOFF_MULTIPLIER: GroupSetting = typed(
    "share.retry.backoff.multiplier",
    Kind::Count { min: 1, max: 100 },
    2,
    "What the back-off is multiplied by after each further failure, from 1 to 100. Kafka does not have this setting.",
);
pub(super) const SHARE_SESSION: GroupSetting = typed(
    "share.session.timeout.ms",
    SESSION,
    45_000,
    "How long a member of a share group may be silent before it is removed.",
);

const ASSIGNS_AT_ONCE: &str = "The coordinator computes each assignment itself, as soon as it is needed.";
const NO_STREAMS: &str = "There are no streams groups (KIP-1071): Kafka Streams uses a classic group.";

static IGNORED: &[Ignored] = &[
    ignored("consumer.assignment.interval.ms", "1000", Accepts::Number, ASSIGNS_AT_ONCE),
    ignored("consumer.assignor.offload.enable", "true", Accepts::Boolean, ASSIGNS_AT_ONCE),
    ignored("share.assignment.interval.ms", "1000", Accepts::Number, ASSIGNS_AT_ONCE),
    ignored("share.assignor.offload.enable", "true", Accepts::Boolean, ASSIGNS_AT_ONCE),
    ignored("streams.acceptable.recovery.lag", "10000", Accepts::Number, NO_STREAMS),
    ignored("streams.assignment.interval.ms", "1000", Accepts::Number, NO_STREAMS),
    ignored("streams.assignor.name", "", Accepts::Text, NO_STREAMS),
    ignored("streams.assignor.offload.enable", "true", Accepts::Boolean, NO_STREAMS),
    ignored("streams.heartbeat.interval.ms", "5000", Accepts::Number, NO_STREAMS),
    ignored("streams.initial.rebalance.delay.ms", "3000", Accepts::Number, NO_STREAMS),
    ignored("streams.num.standby.replicas", "0", Accepts::Number, NO_STREAMS),
    ignored("streams.num.warmup.replicas", "2", Accepts::Number, NO_STREAMS),
    ignored("streams.rack.aware.assignment.tags", "", Accepts::Text, NO_STREAMS),
    ignored("streams.session.timeout.ms", "45000", Accepts::Number, NO_STREAMS),
    ignored("streams.task.offset.interval.ms", "60000", Accepts::Number, NO_STREAMS),
];

/// In order of name.
pub static GROUP_TABLE: LazyLock<Vec<GroupSetting>> = LazyLock::new(|| {
    let mut all = vec![
        CONSUMER_HEARTBEAT,
        CONSUMER_SESSION,
        COPY_DEAD_LETTERS,
        DEAD_LETTER_TOPIC,
        START,
        DELIVERY_LIMIT,
        SHARE_HEARTBEAT,
        ISOLATION,
        MAX_LOCKS,
        LOCK,
        RENEW,
        MAX_BACKOFF,
        BACKOFF,
        BACKOFF_MULTIPLIER,
        SHARE_SESSION,
    ];
    let kept =
        |it: &'static Ignored| GroupSetting { name: it.name, form: GroupForm::Ignored(it), doc: it.doc };
    all.extend(IGNORED.iter().map(kept));
    all.sort_by_key(|setting| setting.name);
    all
});

impl GroupSetting {
    pub fn named(name: &str) -> Result<&'static GroupSetting, Error> {
        GROUP_TABLE.iter().find(|setting| setting.name == name).ok_or_else(|| {
            Error::new(ErrorCode::InvalidSetting, format!("{name:?} is not a group setting"))
                .with_help("`raftline group config GROUP list` shows the settings")
        })
    }

    pub fn has_effect(&self) -> bool {
        !matches!(self.form, GroupForm::Ignored(_))
    }

    /// The default as it would be stored.
    pub fn built_in(&self) -> String {
        match self.form {
            GroupForm::Typed { kind, default } => kind.canonical(default),
            GroupForm::Start => "latest".into(),
            GroupForm::Topic => String::new(),
            GroupForm::Ignored(ignored) => ignored.default.into(),
        }
    }

    /// A stored value with its unit.
    pub fn display(&self, stored: &str) -> String {
        match self.form {
            GroupForm::Typed { kind, .. } => kind.stored(stored).map_or(stored.into(), |it| kind.display(it)),
            _ if stored.is_empty() => "(none)".into(),
            _ => stored.into(),
        }
    }

    /// Checks what a user gives, and returns it as it is stored.
    pub fn judge(&self, text: &str) -> Result<String, Error> {
        let bad = |problem| {
            Error::new(ErrorCode::InvalidSetting, format!("bad value for {}: {problem}", self.name))
        };
        let text = text.trim();
        match self.form {
            GroupForm::Typed { kind, .. } => return kind.judge(self.name, text),
            GroupForm::Ignored(ignored) => return ignored.check(self.name, text),
            GroupForm::Start => _ = QueueStart::parse(text).map_err(bad)?,
            GroupForm::Topic if text.is_empty() => {}
            GroupForm::Topic => {
                check_topic_name(text).map_err(|it| Error { help: it.help, ..bad(it.message) })?
            }
        }
        Ok(text.into())
    }
}
