//! A controller over HTTP: when it is ready, and the gauges that a scrape works out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use parking_lot::Mutex;
use raftline_metadata::access::Rights;
use raftline_metadata::{Ailment, health, view};
use raftline_proto::v1::{BrokerState, DescribeQuorumRequest, DescribeQuorumResponse};
use raftline_proto::{ControllerId, DirectoryId};
use raftline_rpc::Channel;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_server::{Front, Gate, Hosts, Monitored, Scrape};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Services;
use crate::active::ActiveController;
use crate::metadata_publisher::MetadataPublisher;
use crate::{Config, blocking};

/// A voter that has answered the leader within this time is up.
const UP_WITHIN: Duration = Duration::from_secs(2);
const USUAL_LAG: u64 = 100;
/// Leaves room in the one second that a probe usually gets.
const ASK_LIMIT: Duration = Duration::from_millis(800);
/// Far longer than an election, or than it takes a new name to resolve. After it there is taken to be no
/// quorum to catch up with, and holding the next controller back would keep one from ever forming.
const ALONE_AFTER: Duration = Duration::from_secs(30);

struct Controller {
    config: Config,
    directory: DirectoryId,
    services: Services,
    publisher: MetadataPublisher,
    stop: CancellationToken,
    started: Instant,
    /// When a probe last found an active controller.
    quorum_seen: Mutex<Instant>,
    /// By address, so that not every probe connects anew.
    channels: Mutex<BTreeMap<String, Channel>>,
}

pub fn front(
    config: &Config,
    services: &Services,
    publisher: &MetadataPublisher,
    stop: &CancellationToken,
) -> Front {
    let own = config.quorum.iter().filter(|voter| voter.id == config.id).map(|voter| &voter.address);
    let controller = Controller {
        config: config.clone(),
        directory: services.node.directory(),
        services: services.clone(),
        publisher: publisher.clone(),
        stop: stop.clone(),
        started: Instant::now(),
        quorum_seen: Mutex::new(Instant::now()),
        channels: Mutex::default(),
    };
    Front {
        pages: raftline_server::routes(controller),
        hosts: Arc::new(Hosts::new(own)),
        requests: services.metrics.requests.clone(),
    }
}

impl Monitored for Controller {
    fn gate(&self) -> &Gate {
        &self.services.gate
    }

    fn ready(&self) -> Result<(), String> {
        if self.stop.is_cancelled() {
            Err(format!("controller {} is stopping", self.config.id))
        } else if self.services.node.has_hung_disk() {
            Err(format!("the disk of controller {} is hung", self.config.id))
        } else {
            Ok(())
        }
    }

    /// Only the leader can tell: a node that it cannot reach yet does not know what it lacks.
    async fn in_sync(&self, has_caught_up: bool) -> Result<(), String> {
        let uptime = self.started.elapsed();
        let quorum = self.ask_leader().await;
        let mut seen = self.quorum_seen.lock();
        if quorum.is_some() {
            *seen = Instant::now();
        }
        standing(self.config.id, self.directory, quorum.as_ref(), uptime, seen.elapsed(), has_caught_up)
    }

    async fn measure(&self, mut scrape: Scrape, _partitions: bool, _: Rights) -> Scrape {
        scrape.introduce("controller", self.config.id.0, &self.publisher.image());
        self.services.metrics.report(&mut scrape);
        self.services.store.iter().for_each(|store| store.report(&mut scrape));
        let active = self.services.active().ok();
        scrape.gauge("controller_active", "Whether this is the active controller", active.is_some().into());
        blocking(move || {
            active.inspect(|active| report_cluster(&mut scrape, active));
            scrape
        })
        .await
    }
}

impl Controller {
    async fn ask_leader(&self) -> Option<DescribeQuorumResponse> {
        if let Ok(active) = self.services.active() {
            return Some(active.node.describe(active.epoch));
        }
        let image = self.publisher.image();
        let others =
            self.config.quorum.iter().chain(image.voters()).filter(|voter| voter.id != self.config.id);
        let addresses: BTreeSet<_> = others.map(|voter| voter.address.clone()).collect();
        self.channels.lock().retain(|address, _| addresses.contains(address));
        let ask = |address: String| async move {
            let known = self.channels.lock().get(&address).cloned();
            let channel = known.or_else(|| self.publisher.dialer().channel(&address).ok())?;
            self.channels.lock().insert(address, channel.clone());
            let mut client = ClusterClient::new(channel);
            Some(
                timeout(ASK_LIMIT, client.describe_quorum(DescribeQuorumRequest {}))
                    .await
                    .ok()?
                    .ok()?
                    .into_inner(),
            )
        };
        join_all(addresses.into_iter().map(ask)).await.into_iter().flatten().max_by_key(|quorum| quorum.epoch)
    }
}

/// `quorum` is the active controller's answer, and `alone` the time for which there has been none.
fn standing(
    id: ControllerId,
    directory: DirectoryId,
    quorum: Option<&DescribeQuorumResponse>,
    uptime: Duration,
    alone: Duration,
    has_caught_up: bool,
) -> Result<(), String> {
    let Some(quorum) = quorum else {
        return if alone >= ALONE_AFTER {
            Ok(())
        } else {
            Err(format!("controller {id} finds no active controller"))
        };
    };
    let me =
        quorum.voters.iter().find(|voter| voter.id == id.0 && voter.directory_id == directory.to_bytes());
    let me = me.ok_or_else(|| format!("controller {id} is not a voter"))?;
    // What the leader heard from an earlier run does not show that it can reach this one.
    let is_heard = me.silent_ms.is_some_and(|ms| Duration::from_millis(ms) < UP_WITHIN.min(uptime));
    match me.lag.filter(|_| is_heard) {
        // A voter is often an entry behind.
        Some(lag) if lag == 0 || (has_caught_up && lag <= USUAL_LAG) => Ok(()),
        Some(lag) => Err(format!("controller {id} lacks {lag} of the committed entries")),
        None => Err(format!("the active controller, {}, has not reached controller {id}", quorum.leader)),
    }
}

fn report_cluster(scrape: &mut Scrape, active: &ActiveController) {
    let image = active.publisher.image();
    let cluster = view::cluster(&image);
    let states = [
        ("active", BrokerState::Active),
        ("stopping", BrokerState::Stopping),
        ("fenced", BrokerState::Fenced),
    ];
    let brokers = states.map(|(name, state)| {
        ([name.to_owned()], cluster.brokers.iter().filter(|broker| broker.state() == state).count() as u64)
    });
    scrape.gauges("cluster_brokers", "Brokers in each state", ["state"], brokers);
    let ailing = Ailment::all().map(|ailment| {
        let count = image.brokers().filter(|broker| broker.ailment == Some(ailment)).count();
        ([ailment.name().to_owned()], count as u64)
    });
    scrape.gauges("cluster_ailing_brokers", "Brokers that give way to the others", ["ailment"], ailing);
    for (name, help, value) in [
        (
            "cluster_stalled_partitions",
            "Partitions that need a hung or full disk",
            cluster.stalled_partitions,
        ),
        ("cluster_topics", "Topics", cluster.topics),
        ("cluster_partitions", "Partitions", cluster.partitions),
        ("cluster_deleted_topics", "Deleted topics that can be restored", image.restorable().len() as u64),
        ("cluster_deleted_partitions", "The partitions of those", image.restorable_partition_count() as u64),
        ("cluster_offline_partitions", "Partitions with no leader", cluster.offline_partitions),
        (
            "cluster_under_min_isr_partitions",
            "Partitions that cannot commit",
            cluster.under_min_isr_partitions,
        ),
        (
            "cluster_under_replicated_partitions",
            "Partitions that lack a replica",
            cluster.under_replicated_partitions,
        ),
        ("cluster_moving_partitions", "Partitions whose replicas are being moved", cluster.moving_partitions),
    ] {
        scrape.gauge(name, help, value);
    }
    if let Some(store) = active.store_status() {
        if let Some(age) = store.newest_point_age_ms {
            scrape.seconds(
                "backup_age_seconds",
                "The age of the newest recovery point",
                Duration::from_millis(age),
            );
        }
        if let Some(bytes) = store.stored_bytes {
            scrape.gauge("backup_bytes", "The size of the topics' records in the object store", bytes);
        }
        scrape.gauge("backup_overdue", "Whether recovery points have stopped", store.is_overdue.into());
        scrape.gauge(
            "backup_failing",
            "Whether the last use of the object store went wrong",
            (!store.problem.is_empty()).into(),
        );
    }
    let review = active.last_review.lock().clone();
    let (stranded, advised) = (review.stranded as u64, review.advised.moves.len() as u64);
    scrape.gauge(
        "self_repair_stranded_partitions",
        "Partitions whose lost replicas are not being rebuilt",
        stranded,
    );
    scrape.gauge("self_repair_advised_partitions", "Partitions that a higher mode would move next", advised);
    let topics = image.has_several_racks().then(|| image.topics()).into_iter().flatten();
    let dependent = topics
        .flat_map(|topic| topic.partitions.iter().filter(|it| !image.vital_racks(topic, it).is_empty()));
    scrape.gauge(
        "cluster_rack_dependent_partitions",
        "Partitions that the loss of one rack would stop",
        dependent.count() as u64,
    );
    let few = health::few_replicas(&image, &Rights::ALL).map_or(0, |few| few.topics);
    scrape.gauge(
        "cluster_topics_below_default_replicas",
        "Topics with fewer replicas than a new one would get",
        few,
    );
    let lags = active.vitals(&image).into_iter().map(|vitals| ([vitals.id.to_string()], vitals.metadata_lag));
    scrape.gauges("broker_metadata_lag", "Metadata offsets that a broker has yet to apply", ["broker"], lags);

    let DescribeQuorumResponse { voters, learners, .. } = active.node.describe(active.epoch);
    let up =
        voters.iter().filter(|voter| voter.silent_ms.is_some_and(|ms| Duration::from_millis(ms) < UP_WITHIN));
    scrape.gauge("quorum_voters", "Controllers with a vote", voters.len() as u64);
    scrape.gauge("quorum_voters_up", "Voters that answer", up.count() as u64);
    let lags =
        learners.iter().chain(&voters).filter_map(|member| Some(([member.id.to_string()], member.lag?)));
    scrape.gauges("quorum_member_lag", "Committed entries that a controller lacks", ["controller"], lags);
}

#[cfg(test)]
mod tests {
    use raftline_proto::v1::QuorumMember;

    use super::*;

    const ID: ControllerId = ControllerId(2);
    const DIRECTORY: DirectoryId = DirectoryId([7; 16]);
    const SECOND: Duration = Duration::from_secs(1);

    fn judged(directory: DirectoryId, lag: u64, silent_ms: u64) -> Result<(), String> {
        let (directory_id, lag, silent_ms) = (directory.to_bytes(), Some(lag), Some(silent_ms));
        let voters = vec![QuorumMember { id: ID.0, directory_id, lag, silent_ms, ..Default::default() }];
        standing(
            ID,
            DIRECTORY,
            Some(&DescribeQuorumResponse { voters, ..Default::default() }),
            SECOND,
            Duration::ZERO,
            false,
        )
    }

    #[test]
    fn a_controller_is_in_sync_once_the_leader_has_heard_that_this_run_lacks_nothing() {
        assert_eq!(judged(DIRECTORY, 0, 50), Ok(()));
        assert!(judged(DIRECTORY, 3, 50).unwrap_err().contains("lacks 3"));
        assert!(judged(DIRECTORY, 0, 1500).unwrap_err().contains("has not reached"));
        assert!(judged(DirectoryId([8; 16]), 0, 50).unwrap_err().contains("not a voter"));
    }

    #[test]
    fn a_controller_with_no_quorum_to_join_does_not_hold_up_a_cold_start() {
        assert!(standing(ID, DIRECTORY, None, SECOND, SECOND, false).is_err());
        assert_eq!(standing(ID, DIRECTORY, None, ALONE_AFTER, ALONE_AFTER, false), Ok(()));
    }
}
