//! Subscribing by pattern.
//!
//! Matching looks at every topic, so it is done outside the coordinator, and a heartbeat brings the
//! result along. It is done for each member, since each may be another user.

use raftline_metadata::access::Rights;
use raftline_metadata::{Catalog, Image};
use raftline_proto::TopicPattern;
use raftline_proto::{Error, ErrorCode};

use crate::group::limits::MAX_PATTERN_BYTES;
use crate::group::state::consumer::Topics;

/// The topics that a pattern stands for.
#[derive(Clone, Debug)]
pub struct Matches {
    pub(super) pattern: String,
    pub(super) catalog: Catalog,
    pub(super) topics: Topics,
}

impl Matches {
    /// `rights` are the member's in `image`.
    pub fn find(pattern: String, image: &Image, rights: &Rights) -> Result<Self, Error> {
        let compiled = compile_pattern(&pattern)?;
        let names = image.topics().map(|topic| &topic.name);
        let topics = names
            .filter(|name| compiled.matches_even_if_internal(name) && rights.sees_topic(name))
            .cloned()
            .collect();
        Ok(Self { pattern, catalog: image.catalog(), topics })
    }
}

/// Compiles a regular expression that a Kafka client has sent. It can take long, so it belongs off the
/// async runtime.
pub fn compile_pattern(pattern: &str) -> Result<TopicPattern, Error> {
    if pattern.len() > MAX_PATTERN_BYTES {
        let message =
            format!("a pattern may have {MAX_PATTERN_BYTES} bytes, and this one has {}", pattern.len());
        return Err(Error::new(ErrorCode::InvalidPattern, message));
    }
    TopicPattern::new(pattern).map_err(|error| Error { code: ErrorCode::InvalidPattern, ..error })
}
