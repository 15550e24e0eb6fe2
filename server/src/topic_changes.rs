//! The quota on partitions that are created and deleted. It is counted at the node where a request comes in.

use std::time::Duration;

use raftline_metadata::Image;
use raftline_metadata::access::{Rate, Tenant};
use raftline_proto::limits::MAX_PARTITIONS_PER_TOPIC;
use raftline_proto::units::format_duration;
use raftline_proto::v1::{AlterTopicRequest, CreateTopicRequest, DeleteTopicRequest};
use raftline_proto::{Error, ErrorCode};

use crate::Caller;

pub trait TopicChange {
    /// How many partitions it would create or delete.
    fn partitions(&self, image: &Image) -> usize;
}

fn partitions_of(image: &Image, topic: &str) -> Option<usize> {
    image.topic_named(topic).map(|topic| topic.partitions.len())
}

impl TopicChange for CreateTopicRequest {
    fn partitions(&self, image: &Image) -> usize {
        match (self.partitions, self.assignments.len()) {
            _ if self.validate_only || partitions_of(image, &self.name).is_some() => 0,
            (Some(count), _) => count as usize,
            (None, 0) => image.settings().partitions() as usize,
            (None, assigned) => assigned,
        }
    }
}

impl TopicChange for AlterTopicRequest {
    fn partitions(&self, image: &Image) -> usize {
        let wanted = self.partitions.filter(|_| !self.validate_only).unwrap_or(0) as usize;
        partitions_of(image, &self.name).map_or(0, |had| wanted.saturating_sub(had))
    }
}

impl TopicChange for DeleteTopicRequest {
    fn partitions(&self, image: &Image) -> usize {
        partitions_of(image, &self.name).unwrap_or(0)
    }
}

impl Caller {
    /// Makes a change unless earlier ones are not paid for yet. One that is refused costs nothing.
    pub async fn within_quota<R: TopicChange, T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: R,
        change: impl FnOnce(R) -> F,
    ) -> Result<T, Error> {
        let gate = &self.link.gate;
        let priced = |(limit, sharers): (u64, Tenant)| {
            (limit, sharers, request.partitions(&gate.image()).min(MAX_PARTITIONS_PER_TOPIC as usize) as u64)
        };
        let Some((limit, sharers, count @ 1..)) = self.quota(Rate::Changes).map(priced) else {
            return change(request).await;
        };
        gate.quotas.take(sharers.clone(), Rate::Changes, limit, count).map_err(|wait| {
            let wait = format_duration(Duration::from_secs(wait.as_secs() + 1));
            let message = format!("the quota on created and deleted partitions is {limit}/s, and is used up: try again in {wait}");
            let action = "create or delete partitions beyond its quota".into();
            self.rights().refuse(action, Error::new(ErrorCode::QuotaExceeded, message))
        })?;
        change(request).await.inspect_err(|error| {
            if !error.is_retriable() {
                gate.quotas.give_back(sharers, Rate::Changes, limit, count);
            }
        })
    }
}
