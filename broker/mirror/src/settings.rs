//! Which of a source topic's settings its copy gets. The defaults differ, so the values in force are what counts.

use std::collections::BTreeMap;

use raftline_metadata::mirror::LOCAL_SETTINGS;
use raftline_metadata::settings::{Definition, Ignored};
use raftline_metadata::{Image, Values};
use raftline_proto::limits::MAX_BATCH_BYTES;

use crate::source::SourceSetting;

/// A change of this cluster's defaults must not make a copy delete other records than its source does.
const ALWAYS_SET: [&str; 3] = ["cleanup.policy", "retention.bytes", "retention.ms"];
const MINIMUM: &str = "min.insync.replicas";
const TIERED: &str = "remote.storage.enable";
const OLD_TIME_LIMIT: &str = "message.timestamp.difference.max.ms";
const LIMIT_AHEAD: &str = "message.timestamp.after.max.ms";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Translation {
    /// What the copy must have of its own, apart from the [`LOCAL_SETTINGS`].
    pub values: Values,
    /// The source's `min.insync.replicas`, if it asks for more than this cluster would.
    pub minimum: Option<(String, String)>,
    /// By name, why a setting does not carry over.
    pub ignored: BTreeMap<String, String>,
}

/// For a copy with this many replicas.
pub fn translate(image: &Image, topic: &str, replicas: usize, source: &[SourceSetting]) -> Translation {
    let (defaults, mut result) = (image.settings().of_topic(topic, Values::new()), Translation::default());
    let value_of = |name: &str| source.iter().find(|setting| setting.name == name);
    // Before Kafka 3.6 one setting limits both directions, and our default for the future would be a new limit.
    let ahead = value_of(OLD_TIME_LIMIT)
        .filter(|_| value_of(LIMIT_AHEAD).is_none())
        .map(|old| SourceSetting { name: LIMIT_AHEAD.into(), ..old.clone() });
    for SourceSetting { name, value, is_own } in source.iter().chain(&ahead) {
        let mut ignore = |why: &str| _ = result.ignored.insert(name.clone(), format!("{value}: {why}"));
        let definition = match (Definition::named(name), Ignored::named(name)) {
            (Ok(definition), _) => definition,
            // Each release of Kafka has its own default for the format.
            (_, Some(ignored))
                if *is_own || (value != ignored.default && name != "message.format.version") =>
            {
                // The rest of its documentation is about setting it.
                let why = ignored.doc.split_inclusive(". ").next().unwrap_or_default().trim_end();
                ignore(&format!("It would have no effect here. {why}"));
                continue;
            }
            (_, None) if *is_own => {
                ignore("There is no such setting here.");
                continue;
            }
            _ => continue,
        };
        let (theirs, stored) = match (definition.kind.parse(name, value), definition.kind.judge(name, value))
        {
            (Ok(number), Ok(stored)) => (number, stored),
            _ => {
                ignore("The setting cannot have that value here.");
                continue;
            }
        };
        let ours = defaults.value(definition, replicas);
        if name == MINIMUM && theirs > ours {
            result.minimum = Some((name.clone(), stored));
        } else if !LOCAL_SETTINGS.contains(&name.as_str()) {
            if name == "max.message.bytes" && theirs > MAX_BATCH_BYTES as i64 {
                ignore(
                    "The copy has the most that a batch may have here, 32 MiB. A larger one stops the copy.",
                );
                result.values.insert(name.clone(), MAX_BATCH_BYTES.to_string());
            } else if *is_own || theirs != ours || ALWAYS_SET.contains(&name.as_str()) {
                result.values.insert(name.clone(), stored);
            }
        } else if name == TIERED {
            if theirs == 1 {
                ignore("The copy goes to this cluster's object store, if it has one.");
            }
        } else if theirs != ours {
            ignore(&format!("The copy has this cluster's value, {}.", definition.kind.display(ours)));
        }
    }
    result
}
