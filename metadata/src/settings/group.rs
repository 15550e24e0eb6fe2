//! The settings of one group, of any type.
//!
//! They belong to the group's name and are kept in the metadata, so a partition's leader reads them as cheaply as the
//! coordinator does. They can be set before the group exists, and they outlive it.

use std::time::Duration;

use raftline_proto::{Error, ErrorCode};

use super::group_table::*;
use super::{QueueStart, Values, edited};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupSettings {
    values: Values,
    pub lock: Duration,
    pub delivery_limit: u16,
    pub max_locks: u64,
    pub renews: bool,
    pub reads_committed: bool,
    /// `None` unless it is set, like the other options.
    pub start: Option<QueueStart>,
    pub share_session_timeout: Duration,
    pub share_heartbeat_interval: Option<Duration>,
    pub consumer_session_timeout: Option<Duration>,
    pub consumer_heartbeat_interval: Option<Duration>,
    /// After the first failed delivery. Zero is off.
    pub backoff: Duration,
    pub backoff_multiplier: u32,
    pub max_backoff: Duration,
    /// [`Image::dead_letter_topic`](crate::Image::dead_letter_topic) says whether it can be used.
    pub dead_letter_topic: Option<String>,
    pub copies_dead_letters: bool,
}

impl Default for GroupSettings {
    fn default() -> Self {
        GroupSettings::new(Values::new())
    }
}

fn number(values: &Values, setting: &GroupSetting) -> i64 {
    let GroupForm::Typed { kind, default } = setting.form else { return 0 };
    values.get(setting.name).and_then(|text| kind.stored(text)).unwrap_or(default)
}

fn time(values: &Values, setting: &GroupSetting) -> Duration {
    Duration::from_millis(number(values, setting) as u64)
}

impl GroupSettings {
    /// From stored values, which are not checked. [`with`](Self::with) takes a user's.
    pub fn new(values: Values) -> GroupSettings {
        let chosen_time = |it: &GroupSetting| values.contains_key(it.name).then(|| time(&values, it));
        GroupSettings {
            lock: time(&values, &LOCK),
            delivery_limit: number(&values, &DELIVERY_LIMIT).try_into().unwrap_or(u16::MAX),
            max_locks: number(&values, &MAX_LOCKS) as u64,
            renews: number(&values, &RENEW) == 1,
            reads_committed: number(&values, &ISOLATION) == 1,
            start: values.get(START.name).and_then(|text| QueueStart::parse(text).ok()),
            share_session_timeout: time(&values, &SHARE_SESSION),
            share_heartbeat_interval: chosen_time(&SHARE_HEARTBEAT),
            consumer_session_timeout: chosen_time(&CONSUMER_SESSION),
            consumer_heartbeat_interval: chosen_time(&CONSUMER_HEARTBEAT),
            backoff: time(&values, &BACKOFF),
            backoff_multiplier: number(&values, &BACKOFF_MULTIPLIER) as u32,
            max_backoff: time(&values, &MAX_BACKOFF),
            dead_letter_topic: values.get(DEAD_LETTER_TOPIC.name).filter(|name| !name.is_empty()).cloned(),
            copies_dead_letters: number(&values, &COPY_DEAD_LETTERS) == 1,
            values,
        }
    }

    /// These settings with some set, and some back at their defaults.
    pub fn with(&self, set: &Values, reset: &[String]) -> Result<GroupSettings, Error> {
        let check_name = |name: &str| GroupSetting::named(name).map(drop);
        let judge = |name: &str, text: &str| GroupSetting::named(name)?.judge(text);
        let values = edited(&self.values, set, reset, check_name, judge)?;
        let misfit = |problem| {
            Err(Error::new(ErrorCode::InvalidSetting, problem)
                .with_help("choose values that fit each other; one command can change both"))
        };
        for (beat, session) in [(SHARE_HEARTBEAT, SHARE_SESSION), (CONSUMER_HEARTBEAT, CONSUMER_SESSION)] {
            if values.contains_key(beat.name) && time(&values, &beat) >= time(&values, &session) {
                return misfit(format!("{} must be less than {}", beat.name, session.name));
            }
        }
        if values.contains_key(MAX_BACKOFF.name) && time(&values, &BACKOFF) > time(&values, &MAX_BACKOFF) {
            return misfit(format!("{} must be at least {}", MAX_BACKOFF.name, BACKOFF.name));
        }
        Ok(GroupSettings::new(values))
    }

    /// The settings that were set, in canonical form.
    pub fn values(&self) -> &Values {
        &self.values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(pairs: &[(&str, &str)]) -> Result<GroupSettings, Error> {
        let set = pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        GroupSettings::default().with(&set, &[])
    }

    #[test]
    fn the_defaults_are_kafkas_and_back_off_is_off() {
        let it = GroupSettings::default();
        assert_eq!((it.lock.as_secs(), it.delivery_limit, it.max_locks), (30, 5, 2000));
        assert_eq!((it.renews, it.reads_committed, it.copies_dead_letters), (true, false, false));
        assert_eq!((it.start, it.share_heartbeat_interval, it.backoff), (None, None, Duration::ZERO));
    }

    #[test]
    fn values_are_typed_and_a_reset_brings_back_the_default() {
        let pairs = [(LOCK.name, "2m"), (START.name, "earliest"), (ISOLATION.name, "READ_COMMITTED")];
        let it = with(&pairs).unwrap();
        assert_eq!(
            (it.lock.as_secs(), it.start, it.reads_committed),
            (120, Some(QueueStart::Earliest), true)
        );
        assert_eq!(it.values()[LOCK.name], "120000");
        assert_eq!(it.with(&Values::new(), &pairs.map(|it| it.0.into())).unwrap(), GroupSettings::default());
        assert_eq!(with(&[(DEAD_LETTER_TOPIC.name, " ")]).unwrap().dead_letter_topic, None);
    }

    #[test]
    fn a_bad_setting_names_the_cause() {
        for (name, value, cause) in [
            ("retention.ms", "1", "is not a group setting"),
            (LOCK.name, "999", "999 is less than 1s"),
            (DELIVERY_LIMIT.name, "1", "1 is less than 2"),
            (MAX_BACKOFF.name, "8d", "8d is more than 7d"),
            (DEAD_LETTER_TOPIC.name, "dlq/x", "it contains '/'"),
            (SHARE_HEARTBEAT.name, "45s", "must be less than share.session.timeout.ms"),
            ("streams.num.standby.replicas", "some", "is not a whole number"),
            ("streams.assignor.name", "a\nb", "printable"),
        ] {
            let message = with(&[(name, value)]).unwrap_err().message;
            assert!(message.contains(name) && message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_longest_back_off_that_is_set_is_not_below_the_first() {
        let message = with(&[(BACKOFF.name, "3s"), (MAX_BACKOFF.name, "1s")]).unwrap_err().message;
        assert_eq!(message, "share.retry.backoff.max.ms must be at least share.retry.backoff.ms");
        assert!(with(&[(BACKOFF.name, "3s"), (MAX_BACKOFF.name, "3s")]).is_ok());
        assert!(with(&[(BACKOFF.name, "1h")]).is_ok());
    }

    #[test]
    fn a_kafka_setting_with_no_use_here_is_kept() {
        assert_eq!(
            with(&[("streams.assignor.name", "Sticky")]).unwrap().values()["streams.assignor.name"],
            "Sticky"
        );
    }

    #[test]
    fn the_manual_has_every_setting_as_the_table_does() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/group-settings.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let (honoured, ignored): (Vec<_>, Vec<_>) = GROUP_TABLE.iter().partition(|it| it.has_effect());
        let row =
            |it: &GroupSetting| format!("| `{}` | `{}` | {} |", it.name, it.display(&it.built_in()), it.doc);
        let rows: Vec<_> = manual.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(rows, honoured.into_iter().map(row).collect::<Vec<_>>());
        for GroupSetting { name, .. } in ignored {
            assert!(manual.contains(&format!("`{name}`")), "docs/group-settings.md lacks {name}");
        }
    }
}
