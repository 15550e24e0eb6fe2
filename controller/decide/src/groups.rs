//! Changing the settings of a group. The controller knows nothing else about groups, so the group need not exist.

use raftline_metadata::groups::{MAX_GROUPS_WITH_SETTINGS, check_group_name};
use raftline_metadata::settings::TAKES_DEAD_LETTERS;
use raftline_metadata::settings::group_table::DEAD_LETTER_TOPIC;
use raftline_metadata::{Feature, Image, Record, Values};
use raftline_proto::{ErrorCode, Now, TopicId};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::round::{AlterSettings, CommandOutcome, CreateTopic, Failure, Reply, refuse};
use super::topics::TopicManager;

/// It does not name the group: the history shows a cause to users who may not see the change.
const CAUSE: &str = "a group's settings were changed";

#[derive(Clone, Debug)]
pub struct AlterGroup {
    pub group: String,
    pub change: AlterSettings,
    /// For the dead-letter topic, if this creates it.
    pub topic_id: TopicId,
}

pub(super) fn alter(
    draft: &mut Draft,
    request: &AlterGroup,
    topics: &mut TopicManager,
    arrivals: &Arrivals,
    now: Now,
) -> Result<CommandOutcome, Failure> {
    let AlterGroup { group, change: AlterSettings { set, reset, validate_only }, topic_id } = request;
    let image = draft.image().clone();
    check_group_name(group)?;
    let old = image.group_settings(group);
    let next = old.with(set, reset)?;
    if !set.is_empty() {
        image.require(Feature::Queues)?;
    }
    if old.values().is_empty() && !next.values().is_empty() && room(&image) == 0 {
        let message = format!(
            "cannot give group {group:?} settings: {MAX_GROUPS_WITH_SETTINGS} groups have some, which is the limit"
        );
        return refuse(
            ErrorCode::LimitExceeded,
            message,
            "reset the settings of groups that are no longer used",
        );
    }
    // A topic that has become unfit since it was named does not stand in the way of other changes.
    if let Some(name) = next.dead_letter_topic.as_ref().filter(|_| set.contains_key(DEAD_LETTER_TOPIC.name))
        && image.check_dead_letter_topic(name)?.is_none()
        && image.settings().creates_dead_letter_topics()
    {
        topics.create(draft, &dead_letter_topic(name, *topic_id, *validate_only), arrivals, now)?;
    }
    if !validate_only && next != *old {
        let record = Record::GroupSettingsSet { group: group.clone(), settings: next.values().clone() };
        draft.push(CAUSE.into(), vec![record])?;
    }
    Ok(CommandOutcome::Done(Reply::GroupSettings(Box::new(next))))
}

/// How many more groups can have settings.
pub(super) fn room(image: &Image) -> usize {
    MAX_GROUPS_WITH_SETTINGS.saturating_sub(image.groups_with_settings().len())
}

fn dead_letter_topic(name: &str, id: TopicId, validate_only: bool) -> CreateTopic {
    // The cluster's default policy may be to compact.
    let settings = [(TAKES_DEAD_LETTERS, "true"), ("cleanup.policy", "delete")];
    CreateTopic {
        name: name.into(),
        id,
        partitions: None,
        replicas: None,
        settings: Values::from(settings.map(|(name, value)| (name.into(), value.into()))),
        assignments: Vec::new(),
        validate_only,
        is_automatic: false,
    }
}
