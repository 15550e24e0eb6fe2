//! What an image knows of groups: their settings, and where their dead letters go.

use std::sync::{Arc, LazyLock};

use imbl::ordmap::DiffItem;
use raftline_proto::{Error, ErrorCode};

use crate::settings::cluster_table::DEAD_LETTER_PREFIX;
use crate::settings::{GroupSettings, TAKES_DEAD_LETTERS};
use crate::{Image, Record, Topic, Values};

/// Every node holds the settings in memory, so both of these are limited.
pub const MAX_GROUPS_WITH_SETTINGS: usize = 20_000;
pub const MAX_GROUP_NAME_BYTES: usize = 1024;

static DEFAULTS: LazyLock<GroupSettings> = LazyLock::new(GroupSettings::default);

/// Checks the name of a group that is to have settings.
pub fn check_group_name(group: &str) -> Result<(), Error> {
    if (1..=MAX_GROUP_NAME_BYTES).contains(&group.len()) {
        return Ok(());
    }
    let message = format!(
        "the name of a group with settings has 1 to {MAX_GROUP_NAME_BYTES} bytes, not {}",
        group.len()
    );
    Err(Error::new(ErrorCode::InvalidRequest, message))
}

impl Image {
    /// The defaults, for a group that has none.
    pub fn group_settings(&self, group: &str) -> &GroupSettings {
        self.groups.get(group).map_or(&DEFAULTS, Arc::as_ref)
    }

    /// In order of name.
    pub fn groups_with_settings(&self) -> impl ExactSizeIterator<Item = (&str, &GroupSettings)> {
        self.groups.iter().map(|(name, settings)| (&**name, &**settings))
    }

    /// `None` if the group names no topic. An error says why the topic that it names cannot be used.
    pub fn dead_letter_topic(&self, group: &str) -> Result<Option<&Topic>, Error> {
        let Some(name) = &self.group_settings(group).dead_letter_topic else { return Ok(None) };
        let missing = || {
            Error::new(ErrorCode::UnknownTopic, format!("the dead-letter topic {name:?} does not exist"))
                .with_help(format!("run `raftline topic create {name} --set {TAKES_DEAD_LETTERS}=true`, or if it was deleted, \
                     `raftline topic restore {name}`"))
        };
        self.check_dead_letter_topic(name)?.ok_or_else(missing).map(Some)
    }

    /// Whether a group may name this topic for its dead letters. `None` if it may, and the topic does not exist.
    pub fn check_dead_letter_topic(&self, name: &str) -> Result<Option<&Topic>, Error> {
        let (prefix, topic) = (self.settings().dead_letter_prefix(), self.topic_named(name));
        let (problem, help): (String, String) = match topic {
            _ if name.starts_with("__") => {
                ("names that start with __ are for internal topics".into(), "choose another topic".into())
            }
            _ if !name.starts_with(prefix) => (
                format!("its name must start with {prefix:?}"),
                format!("choose such a name, or change the cluster's {}", DEAD_LETTER_PREFIX.name),
            ),
            Some(topic) if topic.mirrored.as_ref().is_some_and(|state| !state.is_promoted()) => {
                ("it is a mirror's read-only copy".into(), "promote it, or choose another topic".into())
            }
            Some(topic) if topic.settings.compacts => (
                "it is compacted, which would lose some".into(),
                "choose a topic with cleanup.policy=delete".into(),
            ),
            Some(topic) if !topic.settings.takes_dead_letters => (
                format!("it does not have {TAKES_DEAD_LETTERS}=true"),
                format!("run `raftline topic alter {name} --set {TAKES_DEAD_LETTERS}=true`"),
            ),
            _ => return Ok(topic),
        };
        let message = format!("topic {name:?} cannot take dead letters: {problem}");
        Err(Error::new(ErrorCode::InvalidSetting, message).with_help(help))
    }

    pub(crate) fn set_group_settings(&mut self, group: &str, values: &Values) {
        if values.is_empty() {
            self.groups.remove(group);
        } else {
            self.groups.insert(group.into(), Arc::new(GroupSettings::new(values.clone())));
        }
    }

    /// The records that give the groups of `old` the settings that they have here.
    pub(crate) fn group_changes_since<'a>(&'a self, old: &'a Image) -> impl Iterator<Item = Record> {
        old.groups.diff(&self.groups).map(|change| {
            let (DiffItem::Add(name, _)
            | DiffItem::Update { new: (name, _), .. }
            | DiffItem::Remove(name, _)) = change;
            Record::GroupSettingsSet {
                group: name.to_string(),
                settings: self.group_settings(name).values().clone(),
            }
        })
    }
}
