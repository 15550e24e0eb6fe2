//! A subscription with no group, which reads every partition of its topics.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use raftline_client::{Client, Consumer, ConsumerConfig, ErrorKind, Position, Reset};
use raftline_proto::{Error, MetadataOffset, TopicId, TopicPattern, v1};
use raftline_server::Caller;
use tokio::time::{Instant, sleep_until};

use super::{Outbox, Source, judge};
use crate::node::Node;
use crate::proxy::{from_client, invalid};

/// How often a pattern is held against the topics, if the metadata has changed.
const SCAN_PERIOD: Duration = Duration::from_secs(1);

pub struct Alone {
    node: Arc<Node>,
    caller: Caller,
    consumer: Consumer,
    pattern: Option<TopicPattern>,
    /// By id, so that a topic which is deleted and created again counts as new.
    matched: BTreeSet<TopicId>,
    scanned: Option<MetadataOffset>,
    next_scan: Instant,
}

impl Alone {
    pub async fn start(
        node: Arc<Node>,
        caller: Caller,
        client: &Client,
        config: ConsumerConfig,
        start: Position,
        request: &v1::SubscribeRequest,
    ) -> Result<Self, Error> {
        let mut alone = Self {
            node,
            caller,
            consumer: client.consumer(config.reset(Reset::Fail)),
            pattern: (!request.pattern.is_empty())
                .then(|| TopicPattern::new(&request.pattern))
                .transpose()?,
            matched: BTreeSet::new(),
            scanned: None,
            next_scan: Instant::now(),
        };
        for topic in BTreeSet::from_iter(&request.topics) {
            alone.consumer.assign_topic(topic, start).await.map_err(from_client)?;
        }
        alone.scan(start).await?.map_err(from_client)?;
        let assignment = alone.consumer.assignment();
        for v1::PartitionOffset { topic, partition, offset } in &request.resume {
            if assignment.contains_key(topic) {
                alone
                    .consumer
                    .assign(topic, *partition, Position::Offset(*offset))
                    .await
                    .map_err(from_client)?;
            } else if alone.pattern.is_none() {
                return Err(invalid(format!(
                    "`resume` names topic {topic:?}, which is not among the topics"
                )));
            }
        }
        Ok(alone)
    }

    /// Starts on the topics that newly match. If it fails or is cancelled, the next scan goes on.
    async fn scan(&mut self, start: Position) -> Result<raftline_client::Result<()>, Error> {
        let image = self.node.metadata.image()?;
        if let Some(pattern) = self.pattern.as_ref().filter(|_| self.scanned != Some(image.offset())) {
            self.matched.retain(|&id| image.topic(id).is_some());
            let rights = self.caller.rights();
            for topic in image.topics() {
                if !self.matched.contains(&topic.id)
                    && pattern.matches(&topic.name)
                    && rights.sees_topic(&topic.name)
                {
                    if let Err(error) = self.consumer.assign_topic(&topic.name, start).await {
                        return Ok(Err(error));
                    }
                    self.matched.insert(topic.id);
                }
            }
            self.scanned = Some(image.offset());
        }
        Ok(Ok(()))
    }
}

impl Source for Alone {
    fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    async fn advance(&mut self, outbox: &mut Outbox) -> Result<(), Error> {
        let by_pattern = self.pattern.is_some();
        let outcome = if by_pattern && Instant::now() >= self.next_scan {
            let outcome = self.scan(Position::Start).await?;
            self.next_scan = Instant::now() + SCAN_PERIOD;
            outcome
        } else {
            tokio::select! {
                biased;
                record = self.consumer.recv(), if outbox.wants_records() => {
                    record.map(|record| record.into_iter().for_each(|record| outbox.push_record(record)))
                }
                () = sleep_until(self.next_scan), if by_pattern => Ok(()),
                else => std::future::pending().await,
            }
        };
        // The consumer has let go of a deleted topic, which may be restored before a scan finds it gone.
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic) {
            let (image, read) = (self.node.metadata.image()?, self.consumer.assignment());
            self.matched.retain(|&id| image.topic(id).is_some_and(|topic| read.contains_key(&*topic.name)));
            self.scanned = None;
        }
        outcome.or_else(|error| judge(error, by_pattern))
    }
}
