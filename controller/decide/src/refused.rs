//! The topics whose creation was refused a short while ago.
//!
//! A tool that asks for a topic with its own settings often goes on to produce if that fails. A topic that is then
//! created automatically has the default retention, and may delete at once what the tool writes.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::units::format_duration;
use raftline_proto::{Error, ErrorCode, Now};

use super::round::CreateTopic;

const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);
/// Beyond this many, further names are not remembered.
const MAX_NAMES: usize = 100_000;
const MAX_CAUSE_BYTES: usize = 300;

/// By name, when and why.
#[derive(Debug, Default)]
pub(super) struct RefusedTopics {
    names: BTreeMap<String, (Duration, String)>,
    last_cleared: Duration,
}

impl RefusedTopics {
    pub fn check(&self, request: &CreateTopic, now: Now) -> Result<(), Error> {
        match self.names.get(&request.name) {
            Some((at, cause)) if request.is_automatic && now.since(*at) < REMEMBERED_FOR => {
                let message = format!(
                    "topic {:?} is not created automatically after this refusal: {cause}",
                    request.name
                );
                Err(Error::new(ErrorCode::UnknownTopic, message))
            }
            _ => Ok(()),
        }
    }

    /// `refusal` is `None` if the topic was created.
    pub fn note(&mut self, request: &CreateTopic, refusal: Option<&Error>, now: Now) {
        if request.is_automatic || request.validate_only {
            return;
        }
        let Some(error) = refusal else { return drop(self.names.remove(&request.name)) };
        if error.is_retriable() || [ErrorCode::TopicExists, ErrorCode::InvalidTopicName].contains(&error.code)
        {
            return;
        }
        if now.since(self.last_cleared) >= REMEMBERED_FOR / 60 {
            self.names.retain(|_, (at, _)| now.since(*at) < REMEMBERED_FOR);
            self.last_cleared = now.uptime;
        }
        let cause = &error.message[..error.message.floor_char_boundary(MAX_CAUSE_BYTES)];
        if self.names.get(&request.name).is_none_or(|(_, earlier)| earlier != cause) {
            let (name, span) = (&request.name, format_duration(REMEMBERED_FOR));
            tracing::warn!(
                "topic {name:?} was refused, and for {span} no client creates it automatically: {cause:?}"
            );
        }
        if self.names.len() < MAX_NAMES {
            self.names.insert(request.name.clone(), (now.uptime, cause.to_owned()));
        }
    }
}
