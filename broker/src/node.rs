//! One running broker: its parts, each of which owns its state and holds only the parts that it needs.

use std::sync::Arc;

use raftline_proto::{Error, ErrorCode};
use raftline_server::Gate;
use raftline_storage::Logs;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::archive::{Archive, NodeHost};
use crate::clock::Clock;
use crate::config::Config;
use crate::confirm::Confirmer;
use crate::controller_link::ControllerLink;
use crate::coordinator::{Coordinators, Groups, Markers, RemoteTransactions, Transactions};
use crate::deleted::DeletedTopics;
use crate::evicted::Evicted;
use crate::faults::Faults;
use crate::fetch::Reads;
use crate::leader_stream::LeaderStreams;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::partitions::Partitions;
use crate::peers::Peers;
use crate::produce::Writes;
use crate::producer_ids::ProducerIds;
use crate::queues::{Keeper, QueueAdmin, Queues, RemoteGroups};
use crate::replicas::{SharedReplicas, StreamOrder};
use crate::scan::{Places, Scanner};
use crate::status::Status;

pub struct Node {
    pub config: Config,
    pub gate: Arc<Gate>,
    /// Ends every stream and long poll.
    pub closing: CancellationToken,
    pub faults: Faults,
    pub clock: Clock,
    pub metrics: Arc<Metrics>,
    pub metadata: Arc<Metadata>,
    pub controller: Arc<ControllerLink>,
    pub admin: Admin,
    pub status: Status,
    pub partitions: Partitions,
    pub deleted: Arc<DeletedTopics>,
    pub confirmer: Confirmer,
    pub reads: Arc<Reads>,
    pub writes: Writes,
    pub scanner: Scanner,
    pub(crate) searches: Places,
    pub leader_streams: LeaderStreams,
    pub producer_ids: Arc<ProducerIds>,
    pub groups: Arc<Groups>,
    pub queues: Queues,
    pub queue_admin: QueueAdmin,
    pub transactions: Arc<Transactions>,
    pub remote_transactions: Arc<RemoteTransactions>,
    pub markers: Arc<Markers>,
    pub archive: Option<Arc<Archive>>,
    pub(crate) replicas: Arc<SharedReplicas>,
}

impl Node {
    /// Waits until a long call must end: because `lapse` gives an error, or because the broker closes.
    pub fn interruption<F: Future<Output = Error>>(&self, lapse: F) -> impl Future<Output = Error> + use<F> {
        let (id, closing) = (self.config.id, self.closing.clone());
        async move {
            let stopping = || Error::new(ErrorCode::Unavailable, format!("broker {id} is stopping"));
            closing.run_until_cancelled(lapse).await.unwrap_or_else(stopping)
        }
    }

    pub(crate) fn new(
        config: Config,
        gate: Arc<Gate>,
        logs: Logs,
        clock: Clock,
        store: Option<Arc<raftline_store::Client>>,
    ) -> Result<(Arc<Node>, mpsc::UnboundedReceiver<StreamOrder>), Error> {
        let (closing, metrics) = (CancellationToken::new(), Arc::new(Metrics::new(config.time_locks)));
        let faults = Faults::default();
        let metadata = Arc::new(Metadata::new(config.id, config.advertise.clone()));
        let controller = Arc::new(ControllerLink::new(gate.dialer(), &config.controllers)?);
        let (replicas, orders) = SharedReplicas::new(&config, logs, &clock, &metrics, &faults);
        let admin = Admin::new(&controller, &metadata);
        let confirmer = Confirmer::new(&replicas, &metadata, &controller);
        let evicted = store.clone().map(|store| Arc::new(Evicted::new(store, &replicas, &metadata)));
        let reads = Arc::new(Reads::new(
            &replicas,
            &metadata,
            &confirmer,
            &metrics,
            &closing,
            evicted.clone(),
            config.rack.clone(),
        ));
        let producer_ids = Arc::new(ProducerIds::new(&metadata));
        // Verification calls can wait on marker writes, so each kind has its own connections.
        let peers = || Peers::new(&metadata, gate.dialer());
        let markers = Arc::new(Markers::new(&replicas, &metadata, &metrics, peers()));
        let coordinators = Coordinators::new(&replicas, &metadata, &reads, &admin, &clock, markers.clone());
        let transactions = Arc::new(Transactions::new(coordinators, &metadata, &producer_ids));
        let remote_transactions = Arc::new(RemoteTransactions::new(&transactions, &metadata, peers()));
        let coordinators = Coordinators::new(&replicas, &metadata, &reads, &admin, &clock, ());
        let groups = Arc::new(Groups::new(
            coordinators,
            &replicas,
            &metadata,
            &confirmer,
            &remote_transactions,
            &metrics,
        ));
        let remote_groups = Arc::new(RemoteGroups::new(&groups, &metadata, peers()));
        let keeper = Keeper {
            replicas: replicas.clone(),
            metadata: metadata.clone(),
            reads: reads.clone(),
            metrics: metrics.clone(),
            groups: remote_groups.clone(),
            producing: peers(),
            closing: closing.clone(),
        };
        let host = NodeHost {
            metadata: metadata.clone(),
            replicas: replicas.clone(),
            reads: reads.clone(),
            transactions: transactions.clone(),
            groups: groups.clone(),
            started: tokio::time::Instant::now(),
        };
        let node = Node {
            groups,
            queues: Queues::new(keeper, &confirmer),
            queue_admin: QueueAdmin::new(&remote_groups, &metadata, &clock, peers()),
            writes: Writes::new(&replicas, &metadata, &reads, &remote_transactions, &clock),
            scanner: Scanner::new(&reads, &replicas, &metrics),
            searches: Places::default(),
            status: Status::new(&controller, &metadata),
            partitions: Partitions::new(&replicas),
            deleted: Arc::new(DeletedTopics::new(&replicas, &metadata, config.disk_reserve)),
            leader_streams: LeaderStreams::new(&replicas, &metadata, &metrics),
            faults,
            config,
            gate,
            closing,
            clock,
            metrics,
            metadata,
            controller,
            admin,
            confirmer,
            reads,
            producer_ids,
            transactions,
            remote_transactions,
            markers,
            archive: store.zip(evicted).map(|(store, evicted)| Archive::new(store, evicted, host)),
            replicas,
        };
        Ok((Arc::new(node), orders))
    }
}
