//! Deleting a topic's oldest records, at whichever brokers lead its partitions.

use std::time::Duration;

use raftline_metadata::Topic;
use raftline_metadata::access::Operation;
use raftline_proto::internal::TrimLogsRequest;
use raftline_proto::v1::offset_query::Position;
use raftline_proto::v1::trim_topic_request::Before;
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId, ids, v1};
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::with_limits;
use raftline_server::Caller;

use super::{Proxy, invalid};
use crate::metadata::partition_id;
use crate::peers::leader;

/// For finding the offsets, and again for deleting. Each outlasts a failover, and both fit in a client's attempt.
const PATIENCE: Duration = Duration::from_secs(5);

impl Proxy {
    /// Partitions fail one by one, and a repeat finishes what is left.
    pub async fn trim_topic(
        &self,
        caller: &Caller,
        request: v1::TrimTopicRequest,
    ) -> Result<v1::TrimTopicResponse, Error> {
        let topic = self.topic(caller, Operation::Delete, &request.name)?;
        let (ids, before) = check(&topic, &request)?;
        let mut plans = self.plan_trim(&ids, before).await?;
        if !request.validate_only {
            let planned = ids.iter().zip(&plans).filter_map(|(id, plan)| Some((*id, plan.as_ref().ok()?.1)));
            let planned = Vec::from_iter(planned);
            let places =
                planned.iter().map(|(id, start)| format!("partition {} before offset {start}", id.index));
            let action = format!(
                "delete records of topic {:?}: {}",
                topic.name,
                ids::list_some(places, 20, planned.len())
            );
            let starts = caller.rights().change(action, self.trim(topic.id, &planned)).await?;
            for (plan, start) in plans.iter_mut().filter(|plan| plan.is_ok()).zip(starts) {
                *plan = plan.clone().and_then(|(old, _)| Ok((old, start?)));
            }
        }
        let partitions = ids.iter().zip(plans).map(|(id, plan)| {
            let (old_start, new_start) = plan.clone().unwrap_or_default();
            v1::TrimmedPartition {
                partition: id.index,
                old_start,
                new_start,
                error: plan.err().map(Into::into),
            }
        });
        Ok(v1::TrimTopicResponse { partitions: partitions.collect() })
    }

    /// Where each partition starts, and where it is to start. A time never reaches into an open transaction.
    async fn plan_trim(
        &self,
        ids: &[PartitionId],
        before: Before,
    ) -> Result<Vec<Result<(u64, u64), Error>>, Error> {
        let (position, read_uncommitted) = match before {
            Before::Offset(_) => (Position::End(true), true),
            Before::UnixMs(unix_ms) => (Position::UnixMs(unix_ms), false),
        };
        let (starts, found) = tokio::try_join!(
            self.offsets(ids, Position::Start(true), false, PATIENCE),
            self.offsets(ids, position, read_uncommitted, PATIENCE)
        )?;
        let plan = |(start, found): (Result<u64, Error>, Result<u64, Error>)| match (start?, found?, before) {
            (_, end, Before::Offset(offset)) if offset > end => {
                Err(Error::new(ErrorCode::OffsetOutOfRange, format!("it ends at {end}, before {offset}")))
            }
            (start, _, Before::Offset(offset)) | (start, offset, Before::UnixMs(_)) => {
                Ok((start, offset.max(start)))
            }
        };
        Ok(starts.into_iter().zip(found).map(plan).collect())
    }

    async fn trim(
        &self,
        topic: TopicId,
        starts: &[(PartitionId, u64)],
    ) -> Result<Vec<Result<u64, Error>>, Error> {
        let send = |channel, starts: Vec<(PartitionId, u64)>| async move {
            let request = TrimLogsRequest {
                topic_id: topic.to_bytes(),
                starts: starts.iter().map(|(id, start)| (id.index, *start)).collect(),
            };
            let mut done =
                with_limits!(ReplicationClient::new(channel)).trim_logs(request).await?.into_inner().starts;
            let result = |(id, _): &(PartitionId, u64)| match done.remove(&id.index) {
                Some(v1::OffsetResult { offset, error }) => {
                    error.map_or(Ok(offset), |error| Err(error.into()))
                }
                None => Err(Error::new(ErrorCode::Unavailable, "its leader gave no answer for it")),
            };
            Ok(starts.iter().map(result).collect())
        };
        self.control.scatter(starts, PATIENCE, |image, (id, _)| leader(image, *id), send).await
    }
}

fn check(topic: &Topic, request: &v1::TrimTopicRequest) -> Result<(Vec<PartitionId>, Before), Error> {
    let (action, count) = (format!("cannot trim topic {:?}", topic.name), topic.partitions.len());
    let before = request.before.ok_or_else(|| invalid(format!("{action}: give an offset or a time")))?;
    if let Some(meant) = TopicId::from_optional_bytes(&request.topic_id)?.filter(|id| *id != topic.id) {
        return Err(Error::new(
            ErrorCode::UnknownTopic,
            format!("{action}: its id is {}, not {meant}", topic.id),
        ));
    } else if !topic.settings.deletes {
        return Err(Error::new(
            ErrorCode::Refused,
            format!("{action}: its cleanup.policy does not include delete"),
        ));
    }
    let ids = match (request.partition, before) {
        (Some(index), _) => vec![partition_id(topic, index)?],
        (None, Before::Offset(_)) if count > 1 => {
            let message =
                format!("{action} by offset: it has {count} partitions, each with offsets of its own");
            return Err(invalid(message).with_help("name one with --partition, or give a time"));
        }
        (None, _) => topic.partitions_with_ids().map(|(id, _)| id).collect(),
    };
    Ok((ids, before))
}
