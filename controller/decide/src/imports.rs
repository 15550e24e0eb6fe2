//! The archivist's commands: noting its store, and bringing in the metadata of a recovery point. Each is harmless to repeat.

use raftline_metadata::{Feature, Image, ImportedTopic, Partition, Record, StoreMark, Values};
use raftline_proto::{Error, ErrorCode, Now};

use super::arrivals::Arrivals;
use super::draft::Draft;
use super::round::{AlterSettings, CommandOutcome, CreateTopic, Failure, Reply};
use super::topics::TopicManager;
use super::{groups, settings};

const CAUSE: &str = "the cluster was restored from an object store";
/// These say how many brokers a cluster has, and how it is backed up. The new cluster may differ in both.
const OWN_SETTINGS: [&str; 4] =
    ["backup.interval.ms", "backup.retention.ms", "default.replication.factor", "min.insync.replicas"];
const RULES_PER_CHANGE: usize = 1000;

pub(super) fn store(draft: &mut Draft, mark: Option<StoreMark>) -> Result<CommandOutcome, Failure> {
    draft.image().require(Feature::Archive)?;
    if draft.image().store() != mark.as_ref() {
        let cause = match mark {
            Some(_) => "the active controller stored its first catalog",
            None => "the object store was given up",
        };
        draft.push(cause.into(), vec![Record::StoreSet(mark)])?;
    }
    Ok(CommandOutcome::Done(Reply::Done))
}

/// Creates the topic with its mark in one entry, so that no leader takes a write before it has the old records.
pub(super) fn topic(
    draft: &mut Draft,
    request: &ImportedTopic,
    validate_only: bool,
    topics: &mut TopicManager,
    arrivals: &Arrivals,
    now: Now,
) -> Result<CommandOutcome, Failure> {
    let (id, image) = (request.id, draft.image());
    image.require(Feature::Archive)?;
    if image.stored_topic(id).is_some() || image.was_purged(id) {
        return Ok(CommandOutcome::Done(Reply::Done));
    }
    let creation = CreateTopic {
        name: request.name.clone(),
        id,
        partitions: Some(request.handovers.len() as u32),
        replicas: Some(request.replicas as u32),
        settings: request.settings.clone(),
        assignments: Vec::new(),
        validate_only,
        is_automatic: false,
    };
    let outcome = topics.create(draft, &creation, arrivals, now)?;
    let Some(topic) = draft.image().topic(id).cloned() else { return Ok(outcome) };
    draft.push(CAUSE.into(), vec![Record::TopicImported(id, request.handovers.clone())])?;
    let mut slice = draft.slice();
    for (id, new) in topic.partitions_with_ids() {
        let leader_epoch = new.leader_epoch.max(request.last_epoch.next());
        slice.set(CAUSE, id, Partition { leader_epoch, ..new.clone() });
    }
    draft.push_slice(slice)?;
    Ok(outcome)
}

/// Adds the settings, users, quotas and ACLs that this cluster does not have. A group that has settings here keeps them.
pub(super) fn rules(draft: &mut Draft, old: &Image) -> Result<CommandOutcome, Failure> {
    let image = draft.image().clone();
    let groups = (old.groups_with_settings())
        .filter(|(group, _)| image.group_settings(group).values().is_empty())
        .map(|(group, it)| Record::GroupSettingsSet { group: group.into(), settings: it.values().clone() })
        .take(groups::room(&image));
    let mut additions =
        image.access().additions_from(old.access()).map(Record::Access).chain(groups).peekable();
    while additions.peek().is_some() {
        if draft.room() == 0 {
            return Ok(CommandOutcome::Again);
        }
        draft.push(CAUSE.into(), additions.by_ref().take(RULES_PER_CHANGE).collect())?;
    }
    // A new default could delete the records of a topic that is here already. The restored topics bring their own.
    let has_topics = image.stored_topics().any(|topic| !topic.is_internal());
    let mut set: Values = old.settings().values().clone();
    set.retain(|name, _| {
        !has_topics && !OWN_SETTINGS.contains(&name.as_str()) && !image.settings().values().contains_key(name)
    });
    match settings::alter(draft, &AlterSettings { set, ..AlterSettings::default() }) {
        // They do not fit the ones that this cluster was given.
        Err(Failure::Refused(Error { code: ErrorCode::InvalidSetting, .. })) => {
            Ok(CommandOutcome::Done(Reply::Done))
        }
        outcome => outcome,
    }
}
