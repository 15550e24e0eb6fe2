//! A mock cluster. Its nodes share one copy of the topics, as if replication were instant. Each runs on
//! a thread of its own, so that it can be frozen or killed along with its connections.

mod services;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, mpsc};

use parking_lot::{Mutex, MutexGuard};
use raftline_client::Client;
use raftline_proto::batch::Batch;
use raftline_proto::{ClusterId, Error, TopicId};
use raftline_rpc::v1::cluster_server::ClusterServer;
use raftline_rpc::v1::direct_server::DirectServer;
use raftline_rpc::v1::topics_server::TopicsServer;
use raftline_rpc::with_limits;
use tokio::net::TcpSocket;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot};

use self::services::Service;

pub const MAX_BATCH_BYTES: usize = 64 << 10;

pub struct Mock {
    shared: Arc<Shared>,
    nodes: Vec<Option<UnboundedSender<Freeze>>>,
    /// Bound but not listening, so that nothing else takes the port of a node that was killed.
    _ports: Vec<TcpSocket>,
}

struct Shared {
    state: Mutex<State>,
    appended: Notify,
}

pub struct State {
    pub cluster: ClusterId,
    pub addresses: Vec<String>,
    pub topics: BTreeMap<String, Topic>,
    /// The next changes to topics take effect, and then fail with these.
    pub admin_faults: VecDeque<Error>,
    /// The next batches are refused with these.
    pub produce_faults: VecDeque<Error>,
    brokers: usize,
    /// Counts metadata offsets and producer ids.
    counter: u64,
}

pub struct Topic {
    pub id: TopicId,
    pub partitions: Vec<Partition>,
}

#[derive(Clone, Default)]
pub struct Partition {
    pub leader: usize,
    pub batches: Vec<Batch>,
}

struct Freeze {
    frozen: oneshot::Sender<()>,
    thaw: mpsc::Receiver<()>,
}

impl Mock {
    /// Nodes are numbered from 0, brokers first. The last node is the active controller.
    pub fn start(brokers: usize, controllers: usize) -> Self {
        let (ports, listeners): (_, Vec<_>) = (0..brokers + controllers).map(|_| listen()).unzip();
        let state = State {
            cluster: ClusterId::random(),
            addresses: listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect(),
            topics: BTreeMap::new(),
            admin_faults: VecDeque::new(),
            produce_faults: VecDeque::new(),
            brokers,
            counter: 0,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), appended: Notify::new() });
        let start = |(node, listener)| {
            Some(spawn(Service { node, shared: shared.clone() }, listener, node < brokers))
        };
        Self { nodes: listeners.into_iter().enumerate().map(start).collect(), shared, _ports: ports }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    pub fn address(&self, node: usize) -> String {
        self.state().addresses[node].clone()
    }

    /// A client that is told of node 0 alone.
    pub async fn client(&self) -> Client {
        Client::connect(self.address(0)).await.unwrap()
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node] = None;
    }

    /// The node does nothing at all until the result is dropped.
    pub async fn freeze(&self, node: usize) -> mpsc::Sender<()> {
        let ((frozen, is_frozen), (guard, thaw)) = (oneshot::channel(), mpsc::channel());
        self.nodes[node].as_ref().unwrap().send(Freeze { frozen, thaw }).unwrap();
        is_frozen.await.unwrap();
        guard
    }

    pub fn move_leaders(&self, from: usize, to: usize) {
        let mut state = self.state();
        let partitions = state.topics.values_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|partition| partition.leader == from).for_each(|partition| partition.leader = to);
    }
}

fn listen() -> (TcpSocket, std::net::TcpListener) {
    let bind = |address| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address).unwrap();
        socket
    };
    let port = bind(([127, 0, 0, 1], 0).into());
    let listener = bind(port.local_addr().unwrap()).listen(128).unwrap();
    (port, listener.into_std().unwrap())
}

fn spawn(service: Service, listener: std::net::TcpListener, is_broker: bool) -> UnboundedSender<Freeze> {
    let (commands, mut freezes) = unbounded_channel();
    let node = async move {
        let server = raftline_rpc::server()
            .add_service(ClusterServer::new(service.clone()))
            .add_optional_service(is_broker.then(|| TopicsServer::new(service.clone())))
            .add_optional_service(is_broker.then(|| with_limits!(DirectServer::new(service))));
        let connections = raftline_rpc::incoming(tokio::net::TcpListener::from_std(listener).unwrap());
        tokio::spawn(server.serve_with_incoming(connections));
        while let Some(Freeze { frozen, thaw }) = freezes.recv().await {
            frozen.send(()).unwrap();
            thaw.recv().unwrap_err();
        }
    };
    std::thread::spawn(|| {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(node)
    });
    commands
}
