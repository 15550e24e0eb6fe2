//! Share groups for workers that have only a stub. This broker keeps nothing between two calls: it tells the
//! coordinator that the worker lives, and asks the partitions' leaders.

mod receive;
mod redrive;

use std::collections::{BTreeMap, BTreeSet};

use raftline_coordinator::group::ShareBeat;
use raftline_metadata::Feature;
use raftline_metadata::access::Operation;
use raftline_proto::internal::{DismissRequest, EnrolRequest, SettleRequest, Settlement};
use raftline_proto::v1::{self, Outcome};
use raftline_proto::{Error, ErrorCode, PartitionId};
use raftline_server::Caller;

use super::{Proxy, invalid};
use crate::metadata::partition_id;
use crate::metadata::permit_group;
use crate::peers::{PATIENCE, leader};
use crate::queues::client;
use crate::queues::wire::offset_to_wire;

/// In one request or response.
const MAX_RECORDS: usize = 10_000;

impl Proxy {
    pub async fn acknowledge(
        &self,
        caller: &Caller,
        v1::AcknowledgeRequest { group, worker, acknowledgements }: v1::AcknowledgeRequest,
    ) -> Result<v1::AcknowledgeResponse, Error> {
        self.admit_worker(caller, &group, &worker)?;
        if acknowledgements.len() > MAX_RECORDS {
            let count = acknowledgements.len();
            let message = format!("the request has {count} acknowledgements, and the limit is {MAX_RECORDS}");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let (mut topics, mut seen, mut settlements) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        for one @ v1::Acknowledgement { topic, partition, offset, outcome, delay_ms } in &acknowledgements {
            if !topics.contains_key(topic) {
                topics.insert(topic, self.topic(caller, Operation::Read, topic)?);
            }
            let (id, at) = (partition_id(&topics[topic], *partition)?, || {
                format!("{topic}/{partition} at offset {offset}")
            });
            if one.outcome() == Outcome::Unspecified {
                return Err(invalid(format!("the acknowledgement of {} has no outcome", at())));
            } else if delay_ms.is_some() && one.outcome() != Outcome::Release {
                return Err(invalid(format!(
                    "the acknowledgement of {} has a delay, which only a release can have",
                    at()
                )));
            } else if !seen.insert((id, offset)) {
                return Err(invalid(format!("the request acknowledges {} twice", at())));
            }
            let record = Some(offset_to_wire(id, *offset));
            settlements.push((id, Settlement { record, outcome: *outcome, delay_ms: *delay_ms }));
        }
        // A worker that renews its locks may not ask for records for a long time.
        let stay = async {
            if acknowledgements.iter().any(|one| one.outcome() == Outcome::Renew) {
                let request =
                    EnrolRequest { group: group.clone(), worker: worker.clone(), ..Default::default() };
                // Its locks are good whether or not it is still a member.
                _ = self.node.queue_admin.groups.enrol(&request).await;
            }
        };
        let (results, ()) = tokio::join!(self.settle(&group, &worker, &settlements), stay);
        let mut refused = Vec::new();
        for (index, error) in (0..).zip(results?).filter_map(|(index, result)| Some((index, result.err()?))) {
            if error.is_retriable() {
                return Err(error);
            }
            refused.push(v1::RefusedAcknowledgement { index, error: Some(error.into()) });
        }
        Ok(v1::AcknowledgeResponse { refused })
    }

    pub async fn leave_queue(&self, caller: &Caller, group: String, worker: String) -> Result<(), Error> {
        self.admit_worker(caller, &group, &worker)?;
        let groups = &self.node.queue_admin.groups;
        let mut ids = match groups.survey(&group).await {
            Err(error) if error.code == ErrorCode::UnknownGroup => return Ok(()),
            survey => Vec::from_iter(survey?.queues.into_keys()),
        };
        // A partition with no leader has no locks.
        let image = self.node.metadata.image()?;
        ids.retain(|id| leader(&image, *id).is_ok());
        let dismiss = |channel, ids: Vec<PartitionId>| {
            let partitions = PartitionId::to_refs(&ids);
            let request = DismissRequest { group: group.clone(), worker: worker.clone(), partitions };
            async move {
                Ok(vec![client(channel).dismiss(request).await.map(drop).map_err(Error::from); ids.len()])
            }
        };
        let dismissed = self.control.scatter(&ids, PATIENCE, |image, id| leader(image, *id), dismiss).await?;
        match groups.enrol(&EnrolRequest { group, worker, leaves: true, ..Default::default() }).await {
            Err(error) if error.code != ErrorCode::UnknownMember => Err(error),
            _ => dismissed.into_iter().filter_map(Result::err).find(Error::is_retriable).map_or(Ok(()), Err),
        }
    }

    fn admit_worker(&self, caller: &Caller, group: &str, worker: &str) -> Result<(), Error> {
        permit_group(&caller.rights(), Operation::Read, group)?;
        self.node.metadata.image()?.require(Feature::Queues)?;
        ShareBeat::check_member_id(worker)
    }

    /// Gives a result for each, in order.
    async fn settle(
        &self,
        group: &str,
        worker: &str,
        settlements: &[(PartitionId, Settlement)],
    ) -> Result<Vec<Result<(), Error>>, Error> {
        let settle = |channel, theirs: Vec<(PartitionId, Settlement)>| async move {
            let settlements = Vec::from_iter(theirs.into_iter().map(|(_, one)| one));
            let (places, request) = (
                0..settlements.len() as u32,
                SettleRequest { group: group.into(), worker: worker.into(), settlements },
            );
            let mut errors = client(channel).settle(request).await?.into_inner().errors;
            Ok(places.map(|at| errors.remove(&at).map_or(Ok(()), |error| Err(error.into()))).collect())
        };
        self.control.scatter(settlements, PATIENCE, |image, (id, _)| leader(image, *id), settle).await
    }
}
