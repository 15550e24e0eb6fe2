//! Moves, elections and the retirement of brokers. Plans are made here, off the decision task.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use raftline_decide::plan::{Forced, Plan, Retarget};
use raftline_decide::{Appointment, Command, LogEnd, Operation, Reply, plan};
use raftline_metadata::access::Operation::{Alter, AlterConfigs, Describe};
use raftline_metadata::access::Rights;
use raftline_metadata::{Feature, Image, health, ids_to_wire};
use raftline_proto::limits::MAX_PARTITIONS_PER_REQUEST;
use raftline_proto::v1::start_moves_request::Goal;
use raftline_proto::{BrokerEpoch, BrokerId, Error, ErrorCode, PartitionId, v1};
use raftline_rpc::Dialer;
use raftline_rpc::v1::operations_server::Operations;
use raftline_server::Caller;
use tonic::{Request, Response, Result};

use super::{Services, actions};
use crate::active::ActiveController;
use crate::fault::fatal;
use crate::raft::Ask;
use crate::{blocking, effects};

const LOG_ENDS_WAIT: Duration = Duration::from_secs(5);
const LISTED_ADVICE: usize = 1000;

#[tonic::async_trait]
impl Operations for Services {
    async fn check_health(
        &self,
        request: Request<v1::CheckHealthRequest>,
    ) -> Result<Response<v1::CheckHealthResponse>> {
        let (active, caller, request) = self.admit(request, Describe)?;
        active.confirm().await?;
        let image = active.publisher.image();
        let vitals = active.vitals(&image);
        let mut store = active.store_status();
        if let Some(store) = store.as_mut().filter(|it| {
            !it.problem.is_empty() && caller.rights().unwitnessed().require_every_topic().is_err()
        }) {
            store.problem =
                "the cause may name a topic, so only a user who may describe all of them is told".into();
        }
        let nodes = active.announcements(Ask::Responsive).await.nodes(&image);
        let self_repair = self_repair_status(&active, &image, &caller.rights());
        let health =
            blocking(move || health::check(&image, request.without_broker.map(BrokerId), &caller.rights()))
                .await?;
        Ok(Response::new(v1::CheckHealthResponse { vitals, nodes, store, self_repair, ..health }))
    }

    async fn start_moves(
        &self,
        request: Request<v1::StartMovesRequest>,
    ) -> Result<Response<v1::StartMovesResponse>> {
        let (active, caller, v1::StartMovesRequest { goal, dry_run, limit }) = self.admit(request, Alter)?;
        let goal = goal.ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "the request names no goal"))?;
        let action = (!dry_run).then(|| actions::of_goal(&goal));
        Ok(Response::new(
            caller.rights().change(action, start_moves(&active, &caller, goal, dry_run, limit)).await?,
        ))
    }

    async fn list_moves(
        &self,
        request: Request<v1::ListMovesRequest>,
    ) -> Result<Response<v1::ListMovesResponse>> {
        let (active, caller, request) = self.admit(request, Describe)?;
        active.confirm().await?;
        let image = active.publisher.image();
        let moves = blocking(move || health::moves(&image, &request, &caller.rights())).await?;
        // Whoever hears that the moves have ended may ask any broker next.
        if moves.total == 0 {
            active.brokers_catch_up().await;
        }
        Ok(Response::new(moves))
    }

    async fn set_throttle(
        &self,
        request: Request<v1::SetThrottleRequest>,
    ) -> Result<Response<v1::SetThrottleResponse>> {
        let (active, caller, request) = self.admit(request, AlterConfigs)?;
        let rate = request.bytes_per_second.map_or("its default".into(), raftline_proto::units::format_rate);
        let change = operate(&active, &caller, Operation::SetThrottle(request.bytes_per_second));
        caller.rights().change(format!("set the throttle of moves to {rate}"), change).await?;
        active.brokers_catch_up().await;
        Ok(Response::new(v1::SetThrottleResponse {}))
    }

    async fn remove_broker(
        &self,
        request: Request<v1::RemoveBrokerRequest>,
    ) -> Result<Response<v1::RemoveBrokerResponse>> {
        let (active, caller, v1::RemoveBrokerRequest { id, dry_run }) = self.admit(request, Alter)?;
        let change = operate(&active, &caller, Operation::RemoveBroker { broker: BrokerId(id), dry_run });
        caller.rights().change((!dry_run).then(|| format!("remove broker {id}")), change).await?;
        active.brokers_catch_up().await;
        Ok(Response::new(v1::RemoveBrokerResponse {}))
    }

    async fn elect_leaders(
        &self,
        request: Request<v1::ElectLeadersRequest>,
    ) -> Result<Response<v1::ElectLeadersResponse>> {
        let (active, caller, v1::ElectLeadersRequest { partitions, force, dry_run }) =
            self.admit(request, Alter)?;
        active.confirm().await?;
        let image = active.publisher.image();
        let action = actions::selecting(
            if force { "force elections" } else { "elect the preferred leaders" },
            &partitions,
        );
        let planned_on = image.clone();
        let wanted = blocking(move || plan::elections(&planned_on, &partitions, force)).await?;
        let ends = if force {
            active.during(log_ends(active.publisher.dialer(), &image, &wanted)).await?
        } else {
            BTreeMap::new()
        };
        let planned_on = image.clone();
        let outcomes: Vec<_> = blocking(move || {
            wanted.into_iter().map(|id| (id, elect(&planned_on, id, force, &ends))).collect()
        })
        .await;
        if !dry_run {
            let appointments = outcomes.iter().filter_map(|(_, outcome)| Some(outcome.as_ref().ok()?.0));
            caller
                .rights()
                .change(action, operate(&active, &caller, Operation::Elect(appointments.collect())))
                .await?;
            active.brokers_catch_up().await;
        }
        let after = (!dry_run).then(|| active.publisher.image());
        let elections = blocking(move || {
            outcomes.into_iter().map(|(id, outcome)| report(&image, after.as_ref(), id, outcome)).collect()
        });
        Ok(Response::new(v1::ElectLeadersResponse { elections: elections.await }))
    }

    async fn upgrade_cluster(
        &self,
        request: Request<v1::UpgradeClusterRequest>,
    ) -> Result<Response<v1::UpgradeClusterResponse>> {
        let (active, caller, v1::UpgradeClusterRequest { dry_run }) = self.admit(request, Alter)?;
        // So that no controller joins between the question and the decision.
        let _membership = active.changing_quorum.lock().await;
        let heard = active.announcements(Ask::All).await;
        let Reply::Upgraded { from, to } = self.change(&caller, Command::Upgrade { heard, dry_run }).await?
        else {
            return Err(fatal("an upgrade got the wrong kind of reply").into());
        };
        Ok(Response::new(v1::UpgradeClusterResponse { from_level: from.0, to_level: to.0 }))
    }
}

async fn start_moves(
    active: &ActiveController,
    caller: &Caller,
    goal: Goal,
    dry_run: bool,
    limit: u32,
) -> Result<v1::StartMovesResponse, Error> {
    active.confirm().await?;
    let make_plan = || {
        let (image, goal) = (active.publisher.image(), goal.clone());
        blocking(move || make_plan(&image, &goal, MAX_PARTITIONS_PER_REQUEST.min(limit as usize)))
    };
    let (mut plan, mut told, partitions) = make_plan().await?;
    if dry_run {
        return Ok(told);
    }
    if !partitions.is_empty() {
        let is_pinned = !matches!(goal, Goal::Unpin(_));
        operate(active, caller, Operation::Pin { partitions, is_pinned }).await?;
    }
    if let Goal::Drain(id) = goal {
        operate(active, caller, Operation::SetDraining { broker: BrokerId(id), draining: true }).await?;
        // Up to that entry it could still be given replicas.
        (plan, told, _) = make_plan().await?;
    }
    if let Goal::ReplicaCount(wanted) = &goal {
        operate(active, caller, Operation::StopGrowth(wanted.topic.clone())).await?;
    }
    operate(active, caller, Operation::Move(plan)).await?;
    // This comes last, so that a repeated request still finds the moves to cancel.
    if let Goal::UndoDrain(id) = goal {
        operate(active, caller, Operation::SetDraining { broker: BrokerId(id), draining: false }).await?;
    }
    active.brokers_catch_up().await;
    Ok(told)
}

async fn operate(active: &ActiveController, caller: &Caller, operation: Operation) -> Result<(), Error> {
    active.submit(Command::Operate(operation).by(caller.identity.user())).await.map(drop)
}

fn self_repair_status(
    active: &ActiveController,
    image: &Image,
    rights: &Rights,
) -> Option<v1::SelfRepairStatus> {
    let review = image.has(Feature::SelfRepair).then(|| active.last_review.lock().clone())?;
    let advised = review.advised.moves.iter().filter_map(|Retarget { partition, from, to, cause }| {
        let topic =
            image.topic(partition.topic).filter(|topic| rights.sees_topic(&topic.name))?.name.to_string();
        let (from, to, cause) = (ids_to_wire(from), ids_to_wire(to), cause.to_string());
        Some(v1::PlannedMove { topic, partition: partition.index, from, to, cause })
    });
    Some(v1::SelfRepairStatus {
        mode: image.settings().repair_mode().name().into(),
        hindrance: review.hindrance.clone().unwrap_or_default(),
        stranded_partitions: review.stranded as u64,
        advised_partitions: review.advised.moves.len() as u64,
        advised: advised.take(LISTED_ADVICE).collect(),
    })
}

/// Also returns the partitions to pin, or for that goal, to unpin.
fn make_plan(
    image: &Image,
    goal: &Goal,
    limit: usize,
) -> Result<(Plan, v1::StartMovesResponse, Vec<PartitionId>), Error> {
    let (plan, refused) = match goal {
        Goal::Unpin(wanted) => {
            image.require(Feature::SelfRepair)?;
            let pinned = plan::pinned(image, &wanted.partitions)?;
            let told = v1::StartMovesResponse { partitions: pinned.len() as u64, ..Default::default() };
            return Ok((Plan::default(), told, pinned));
        }
        Goal::Rebalance(_) => (plan::rebalance(image), Vec::new()),
        Goal::Drain(id) => (plan::drain(image, BrokerId(*id))?, Vec::new()),
        Goal::UndoDrain(id) => (plan::undo_drain(image, BrokerId(*id))?, Vec::new()),
        Goal::ReplicaCount(wanted) => {
            (plan::replica_count(image, &wanted.topic, wanted.replicas as usize)?, Vec::new())
        }
        Goal::Assignments(wanted) => plan::assign(image, wanted)?,
        Goal::Cancel(wanted) => (plan::cancel(image, &wanted.partitions)?, Vec::new()),
    };
    let chosen =
        if let Goal::Assignments(wanted) = goal { plan::chosen(image, wanted, &refused) } else { Vec::new() };
    let told = v1::StartMovesResponse { refused, ..plan.describe(image, limit) };
    Ok((plan, told, chosen))
}

type LogEnds = BTreeMap<(PartitionId, BrokerId), (BrokerEpoch, LogEnd)>;

/// Every candidate must answer: the one that does not may have the longest log.
async fn log_ends(dialer: &Dialer, image: &Image, partitions: &[PartitionId]) -> Result<LogEnds, Error> {
    let mut questions = BTreeMap::<BrokerId, Vec<_>>::new();
    for &id in partitions {
        for broker in plan::forced_candidates(image, id).unwrap_or_default() {
            questions.entry(broker).or_default().push(id);
        }
    }
    let answers = questions.into_iter().filter_map(|(id, asked)| Some((image.broker(id)?, asked))).map(
        async |(broker, asked)| {
            let answer = effects::log_ends(dialer, image, broker.id, &broker.address, &asked);
            let Ok(Ok((epoch, ends))) = tokio::time::timeout(LOG_ENDS_WAIT, answer).await else {
                let message =
                    format!("cannot force an election: broker {} does not say where its logs end", broker.id);
                return Err(
                    Error::new(ErrorCode::Refused, message).with_help("try again, or stop that broker")
                );
            };
            let broker = broker.id;
            Ok(asked.into_iter().zip(ends).map(|(id, end)| ((id, broker), (epoch, end))).collect::<Vec<_>>())
        },
    );
    Ok(try_join_all(answers.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
}

type Outcome = Result<(Appointment, v1::Election), Error>;

fn elect(image: &Image, id: PartitionId, force: bool, ends: &LogEnds) -> Outcome {
    if !force {
        return Ok((plan::preferred_election(image, id)?, v1::Election::default()));
    }
    let answer = |broker| ends.get(&(id, broker)).map(|&(epoch, end)| (broker, epoch, end));
    let ends: Vec<_> = plan::forced_candidates(image, id)?.into_iter().filter_map(answer).collect();
    let Forced { appointment, end, loss } = plan::forced_election(image, id, &ends)?;
    Ok((appointment, v1::Election { end_offset: end.0 as i64, loss, ..Default::default() }))
}

fn report(before: &Image, after: Option<&Image>, id: PartitionId, outcome: Outcome) -> v1::Election {
    let election = outcome.and_then(|(Appointment { leader, .. }, election)| {
        let leads = |image: &Image| image.partition(id).is_some_and(|(_, now)| now.leader == Some(leader));
        if after.is_none_or(leads) {
            return Ok(v1::Election { leader: leader.0, ..election });
        }
        let message = format!("{} changed during its election", before.partition_name(id));
        Err(Error::new(ErrorCode::NoCandidate, message)
            .with_help("look at it again with `raftline topic describe`"))
    });
    v1::Election {
        topic: before.topic(id.topic).map(|topic| topic.name.to_string()).unwrap_or_default(),
        partition: id.index,
        ..election.unwrap_or_else(|error| v1::Election { error: Some(error.into()), ..Default::default() })
    }
}
