//! Controllers in this process, on loopback, and as much of a broker as it takes to talk to them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use raftline_controller::{Config, run_on};
use raftline_metadata::{Delta, Entry, Image, SnapshotReader, Voter};
use raftline_proto::{
    ControllerId, DirectoryId, Error, IncarnationId, MetadataOffset, TopicId, internal as wire, v1,
};
use raftline_rpc::internal::control_client::ControlClient;
use raftline_rpc::v1::cluster_client::ClusterClient;
use raftline_rpc::v1::topics_client::TopicsClient;
use raftline_rpc::{Channel, Contacts, Patience};
use raftline_storage::{Fs, SimFs};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

const DEADLINE: Duration = Duration::from_secs(60);
const PATIENT: Patience = Patience::new(Duration::from_secs(10), DEADLINE);

pub async fn eventually<T>(mut test: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match test().await {
                Some(found) => return found,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    };
    tokio::time::timeout(DEADLINE, poll).await.expect("the condition came true")
}

/// A port that stays ours, and refuses connections while nothing listens on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn new() -> Port {
        Port(Port::bind("127.0.0.1:0"))
    }

    fn bind(address: &str) -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        socket
    }

    pub fn address(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    pub fn listen(&self) -> TcpListener {
        Port::bind(&self.address()).listen(128).unwrap()
    }
}

pub struct Controller {
    pub config: Config,
    pub disk: SimFs,
    port: Port,
    running: Option<(CancellationToken, JoinHandle<Result<(), Error>>)>,
}

impl Controller {
    pub fn start(&mut self) {
        self.start_on(self.disk.shared());
    }

    pub fn start_on(&mut self, disk: Arc<dyn Fs>) {
        let stop = CancellationToken::new();
        let run = run_on(disk, self.config.clone(), self.port.listen(), stop.clone());
        self.running = Some((stop, tokio::spawn(run)));
    }

    /// Starts it on a runtime of its own, so that it can be killed.
    pub fn start_as_process(&mut self, disk: Arc<dyn Fs>) -> Process {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let _inside = runtime.enter();
        self.start_on(disk);
        Process(Some(runtime))
    }

    pub async fn stop(&mut self) {
        self.running.as_ref().unwrap().0.cancel();
        self.exit().await.unwrap();
    }

    pub async fn exit(&mut self) -> Result<(), Error> {
        tokio::time::timeout(DEADLINE, self.running.take().unwrap().1).await.unwrap().unwrap()
    }

    /// Routes its calls to the others through relays, which hold each answer for `delay`.
    pub async fn relay_calls(&mut self, delay: Duration) -> Arc<Relays> {
        let relays = Arc::new(Relays { delay, ..Default::default() });
        for voter in &mut self.config.quorum {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let target = std::mem::replace(&mut voter.address, listener.local_addr().unwrap().to_string());
            let relays = relays.clone();
            tokio::spawn(async move {
                while let Ok((near, _)) = listener.accept().await {
                    let Ok(far) = TcpStream::connect(&target).await else { continue };
                    near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
                    tokio::spawn(relay(near, far, relays.clone()));
                }
            });
        }
        relays
    }

    pub fn channel(&self) -> Channel {
        raftline_rpc::Dialer::default().channel(&self.port.address()).unwrap()
    }
}

/// Dropping it ends every task of a controller and closes its connections, as `kill -9` would.
pub struct Process(Option<Runtime>);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

/// The relays that carry one controller's calls.
#[derive(Default)]
pub struct Relays {
    delay: Duration,
    deaf: CancellationToken,
    answers: AtomicUsize,
}

impl Relays {
    /// From now on the calls still arrive, but their answers are lost.
    pub fn deafen(&self) {
        self.deaf.cancel();
    }

    /// How many answers, or parts of one, have been passed on.
    pub fn answers(&self) -> usize {
        self.answers.load(Ordering::Relaxed)
    }
}

async fn relay(mut near: TcpStream, mut far: TcpStream, relays: Arc<Relays>) {
    let Relays { delay, deaf, answers: passed_on } = &*relays;
    let ((mut calls, mut caller), (mut answers, mut callee)) = (near.split(), far.split());
    let (held, mut due) = mpsc::unbounded_channel();
    let hold = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = answers.read(&mut buffer).await {
            _ = held.send((tokio::time::Instant::now() + *delay, buffer[..len].to_vec()));
        }
    };
    let pass_on = async {
        while let Some((at, bytes)) = due.recv().await {
            tokio::time::sleep_until(at).await;
            _ = caller.write_all(&bytes).await;
            passed_on.fetch_add(1, Ordering::Relaxed);
        }
    };
    _ = tokio::join!(tokio::io::copy(&mut calls, &mut callee), deaf.run_until_cancelled(hold), pass_on);
}

pub struct Quorum {
    controllers: Vec<Controller>,
    contacts: Arc<Contacts>,
}

impl Quorum {
    /// Controllers 1 to `size`, none of them started.
    pub fn blank(size: u32) -> Quorum {
        let ports: Vec<_> = (0..size).map(|_| Port::new()).collect();
        let addresses: Vec<_> = ports.iter().map(Port::address).collect();
        let voters: Vec<_> =
            (1..).zip(&addresses).map(|(id, a)| Voter { id: ControllerId(id), address: a.clone() }).collect();
        let controllers = ports.into_iter().zip(&voters).map(|(port, voter)| {
            // The brokers here heartbeat only when told to.
            let session_timeout = Duration::from_secs(3600);
            let config = Config { session_timeout, ..Config::new(voter.id, "/data", voters.clone()) };
            Controller { config, disk: SimFs::new(voter.id.0.into()), port, running: None }
        });
        Quorum {
            controllers: controllers.collect(),
            contacts: Arc::new(Contacts::new(&raftline_rpc::Dialer::default(), &addresses).unwrap()),
        }
    }

    pub fn start(size: u32) -> Quorum {
        let mut quorum = Quorum::blank(size);
        quorum.all().for_each(Controller::start);
        quorum
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Controller> {
        self.controllers.iter_mut()
    }

    pub fn node(&mut self, id: u32) -> &mut Controller {
        &mut self.controllers[id as usize - 1]
    }

    pub async fn status(&self) -> v1::DescribeQuorumResponse {
        let call =
            async |channel| ClusterClient::new(channel).describe_quorum(v1::DescribeQuorumRequest {}).await;
        self.contacts.call(PATIENT, call).await.unwrap()
    }

    /// The status, once controller `id` has every committed entry.
    pub async fn caught_up(&self, id: u32) -> v1::DescribeQuorumResponse {
        eventually(async || {
            Some(self.status().await).filter(|status| status.voters[id as usize - 1].lag == Some(0))
        })
        .await
    }

    pub async fn create(&self, name: &str) {
        let request = v1::CreateTopicRequest {
            name: name.into(),
            topic_id: TopicId::random().to_bytes(),
            ..Default::default()
        };
        let call = async |channel| TopicsClient::new(channel).create_topic(request.clone()).await;
        self.contacts.call(PATIENT, call).await.unwrap();
    }

    pub async fn show(&self, offset: Option<u64>) -> (v1::ClusterSummary, Vec<String>) {
        let request = v1::ShowMetadataRequest {
            topic: String::new(),
            at: offset.map(v1::show_metadata_request::At::Offset),
        };
        let call = async |channel| ClusterClient::new(channel).show_metadata(request.clone()).await;
        let mut stream = self.contacts.call(PATIENT, call).await.unwrap();
        let (summary, mut names) = (stream.message().await.unwrap().unwrap().cluster.unwrap(), Vec::new());
        while let Some(message) = stream.message().await.unwrap() {
            names.extend(message.topics.into_iter().map(|topic| topic.name));
        }
        (summary, names)
    }

    pub async fn log(&self, follow: bool) -> Streaming<v1::ReadMetadataLogResponse> {
        let request = v1::ReadMetadataLogRequest { follow, ..Default::default() };
        let call = async |channel| ClusterClient::new(channel).read_metadata_log(request.clone()).await;
        self.contacts.call(PATIENT, call).await.unwrap()
    }

    /// Registers a broker, and returns once it is active. It keeps pulling.
    pub async fn broker(&self, id: u32) -> Broker {
        let port = Port::new();
        let request = wire::RegisterRequest {
            broker_id: id,
            directory_id: DirectoryId::random().to_bytes(),
            incarnation_id: IncarnationId::random().to_bytes(),
            address: port.address(),
            release: Some(raftline_metadata::Release::own().to_wire()),
            ..Default::default()
        };
        let call = async |channel| ControlClient::new(channel).register(request.clone()).await;
        let wire::RegisterResponse { cluster_id, broker_epoch, .. } =
            self.contacts.call(PATIENT, call).await.unwrap();
        let caller = wire::Caller { cluster_id, broker_id: id, broker_epoch, recovery_epoch: None };
        let link = Link { caller, contacts: self.contacts.clone() };
        let (images, image) = tokio::sync::watch::channel(Image::default());
        let puller = link.clone();
        let pulling = tokio::spawn(async move {
            loop {
                let image = images.borrow().clone();
                images.send_replace(puller.pull(image).await.0);
            }
        });
        let broker = Broker { link, image, _listener: port.listen(), _port: port, pulling };
        let is_active = || broker.image().is_active(raftline_proto::BrokerId(id));
        eventually(async || {
            broker.heartbeat(false).await.1.message().await.ok()?;
            is_active().then_some(())
        })
        .await;
        broker
    }
}

#[derive(Clone)]
pub struct Link {
    caller: wire::Caller,
    contacts: Arc<Contacts>,
}

impl Link {
    /// Polls once. Returns the new image, and whether it took a snapshot.
    pub async fn pull(&self, mut image: Image) -> (Image, bool) {
        let caller = Some(self.caller.clone());
        let request = wire::PullMetadataRequest {
            caller: caller.clone(),
            applied_offset: image.offset().0,
            max_wait_ms: 5000,
        };
        let call = async |channel| ControlClient::new(channel).pull_metadata(request.clone()).await;
        let response = self.contacts.call(PATIENT, call).await.unwrap();
        for wire::CommittedEntry { offset, entry } in response.entries {
            assert!(
                image
                    .apply(MetadataOffset(offset), &Entry::decode(entry).unwrap(), &mut Delta::default())
                    .unwrap()
            );
        }
        if response.snapshot_needed {
            let request = wire::FetchSnapshotRequest { caller };
            let call = async |channel| ControlClient::new(channel).fetch_snapshot(request.clone()).await;
            let mut chunks = self.contacts.call(PATIENT, call).await.unwrap();
            let mut reader = SnapshotReader::default();
            while let Ok(Some(message)) = chunks.message().await {
                reader.push(message.chunk).unwrap();
            }
            image = reader.finish().unwrap_or(image);
        }
        (image, response.snapshot_needed)
    }
}

/// Dropping it closes its port, as a crash would.
pub struct Broker {
    pub link: Link,
    image: tokio::sync::watch::Receiver<Image>,
    pulling: JoinHandle<()>,
    _listener: TcpListener,
    _port: Port,
}

impl Broker {
    pub fn image(&self) -> Image {
        self.image.borrow().clone()
    }

    /// Opens a stream with one heartbeat. It stays open while the sender lives.
    pub async fn heartbeat(
        &self,
        stopping: bool,
    ) -> (mpsc::Sender<wire::HeartbeatRequest>, Streaming<wire::HeartbeatResponse>) {
        let caller = Some(self.link.caller.clone());
        let first = wire::HeartbeatRequest {
            caller,
            applied_offset: self.image().offset().0,
            stopping,
            release: Some(raftline_metadata::Release::own().to_wire()),
            ..Default::default()
        };
        let call = async |channel| {
            let (sender, requests) = mpsc::channel(1);
            sender.try_send(first.clone()).unwrap();
            let responses = ControlClient::new(channel).heartbeat(ReceiverStream::new(requests)).await?;
            Ok(responses.map(|responses| (sender, responses)))
        };
        self.link.contacts.call(PATIENT, call).await.unwrap()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.pulling.abort();
    }
}
