//! The shell around self-repair: it weighs the brokers' logs, asks for a review, and starts its moves.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use raftline_decide::self_repair::{Review, SelfRepair, Tolerances, Weighing};
use raftline_decide::{Command, Operation};
use raftline_metadata::{Broker, Image};
use raftline_proto::internal::WeighLogsRequest;
use raftline_rpc::internal::replication_client::ReplicationClient;
use raftline_rpc::with_limits;
use tokio::time::{Instant, sleep, timeout};

use crate::active::ActiveController;
use crate::blocking;
use crate::metrics::Metrics;
use crate::raft::Ask;

/// A broker that takes longer is left out of the review.
const WEIGH_WAIT: Duration = Duration::from_secs(5);
const WEIGHED_AT_ONCE: usize = 64;
/// The pause between the end of one batch and the next review.
const NEXT_BATCH: Duration = Duration::from_secs(1);
/// The least time between two looks at a changing image.
const GLANCE: Duration = Duration::from_millis(50);

pub async fn run(active: Arc<ActiveController>, metrics: Metrics) -> Infallible {
    let mut core = SelfRepair::new(Tolerances::default(), active.clock.now());
    let (mut reviewed, mut has_moves) = (Instant::now(), false);
    loop {
        let image = active.publisher.image();
        core.observe(&image, active.clock.now());
        let Some(mut pause) = SelfRepair::interval(&image) else {
            *active.last_review.lock() = Arc::default();
            active.publisher.moves_past(image.offset()).await;
            sleep(GLANCE).await;
            continue;
        };
        if has_moves && image.moving().next().is_none() {
            pause = pause.min(NEXT_BATCH);
        }
        if let Some(left) = pause.checked_sub(reviewed.elapsed()) {
            _ = timeout(left, active.publisher.moves_past(image.offset())).await;
            sleep(GLANCE).await;
            continue;
        }
        let (weighings, heard) =
            tokio::join!(weigh_all(&active, &image), active.announcements(Ask::Responsive));
        let (image, now) = (active.publisher.image(), active.clock.now());
        has_moves = image.moving().next().is_some();
        let mut review: Review;
        (core, review) = blocking(move || {
            let review = core.review(&image, &weighings, &heard.nodes(&image), now);
            (core, review)
        })
        .await;
        if let Some((goal, plan)) = review.moves.take() {
            let (count, cause) = (plan.moves.len(), plan.moves.first().map(|first| first.cause.clone()));
            match active.submit(Command::Operate(Operation::Repair(plan))).await {
                Ok(_) => {
                    cause.inspect(|cause| tracing::info!("{cause}; partitions to move: {count}"));
                    metrics.on_self_repair(goal, count);
                    has_moves = true;
                }
                Err(error) => review.hindrance = Some(error.message),
            }
        }
        *active.last_review.lock() = Arc::new(review);
        reviewed = Instant::now();
    }
}

async fn weigh_all(active: &ActiveController, image: &Image) -> Vec<Weighing> {
    let brokers = image.brokers().filter(|broker| image.is_active(broker.id));
    let calls = Vec::from_iter(brokers.map(|broker| weigh(active, image, broker)));
    let answers: Vec<_> = stream::iter(calls).buffer_unordered(WEIGHED_AT_ONCE).collect().await;
    answers.into_iter().flatten().collect()
}

async fn weigh(active: &ActiveController, image: &Image, broker: &Broker) -> Option<Weighing> {
    let request = WeighLogsRequest { cluster_id: image.cluster_id()?.to_bytes(), broker_id: broker.id.0 };
    let mut client =
        with_limits!(ReplicationClient::new(active.publisher.dialer().channel(&broker.address).ok()?));
    Some(Weighing(broker.id, timeout(WEIGH_WAIT, client.weigh_logs(request)).await.ok()?.ok()?.into_inner()))
}
