//! Changing the settings of the whole cluster.
//!
//! A changed default reaches every topic that does not set its own, so it must pass the same rules as a
//! change to each of those topics.

use raftline_metadata::{Feature, Record};

use super::draft::Draft;
use super::round::{AlterSettings, CommandOutcome, Failure, Reply};
use super::topics::revise_claims;

const CAUSE: &str = "the cluster's settings were changed";

pub(super) fn alter(draft: &mut Draft, request: &AlterSettings) -> Result<CommandOutcome, Failure> {
    let image = draft.image().clone();
    let next = image.settings().with(&request.set, &request.reset)?;
    if next == *image.settings() && request.set.is_empty() {
        return Ok(CommandOutcome::Done(Reply::Settings(next)));
    }
    image.require(Feature::ClusterSettings)?;
    let changed: Vec<_> = (image.stored_topics())
        .map(|topic| (topic, next.of_topic(&topic.name, topic.settings.overrides().clone())))
        .filter(|(topic, settings)| !settings.inherited().eq(topic.settings.inherited()))
        .collect();
    for (topic, settings) in &changed {
        let name = &topic.name;
        let action = format!("cannot change the defaults of topic {name:?}");
        settings.check().map_err(|error| {
            let help = match topic.deleted {
                Some(_) => "that topic is deleted: restore or purge it first".into(),
                None => format!(
                    "give that topic a value of its own first, with `raftline topic alter {name} --set`"
                ),
            };
            error.context(action).with_help(help)
        })?;
    }
    if !request.validate_only && next != *image.settings() {
        for (topic, settings) in &changed {
            if !revise_claims(draft, CAUSE, topic, settings)? {
                return Ok(CommandOutcome::Again);
            }
        }
        draft.push(CAUSE.into(), vec![Record::ClusterSettingsSet(next.values().clone())])?;
    }
    Ok(CommandOutcome::Done(Reply::Settings(next)))
}
