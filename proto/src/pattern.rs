//! Subscribing to topics by pattern, which means the same in the client and in a broker.

use regex_lite::Regex;

use crate::{Error, ErrorCode};

/// A regular expression that must match a topic's whole name.
#[derive(Clone, Debug)]
pub struct TopicPattern(Regex);

impl TopicPattern {
    pub fn new(pattern: &str) -> Result<Self, Error> {
        // On its own first, or a stray bracket would pair up with the ones added here.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        whole.map(Self).map_err(|error| {
            Error::new(ErrorCode::InvalidRequest, format!("{pattern:?} is not a regular expression: {error}"))
        })
    }

    /// Names that start with `__` never match.
    pub fn matches(&self, topic: &str) -> bool {
        !topic.starts_with("__") && self.matches_even_if_internal(topic)
    }

    /// What a pattern means to Kafka's clients, when the coordinator matches it for them.
    pub fn matches_even_if_internal(&self, topic: &str) -> bool {
        self.0.is_match(topic)
    }
}
