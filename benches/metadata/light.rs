//! A broker with no logs and no image. It registers, heartbeats and pulls the metadata as a real one does,
//! over as many connections and at the same pace, and only notes what arrives.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use parking_lot::Mutex;
use raftline_proto::internal::{Caller, HeartbeatRequest, PullMetadataRequest, RegisterRequest};
use raftline_proto::{DirectoryId, Error, ErrorCode, IncarnationId};
use raftline_rpc::internal::control_client::ControlClient;
use raftline_rpc::{Channel, Contacts, Patience, with_limits};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_stream::wrappers::IntervalStream;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

const HEARTBEAT: Duration = Duration::from_millis(250);
const ANSWER_LIMIT: Duration = Duration::from_millis(750);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const MAX_WAIT_MS: u32 = 10_000;
const REGISTER: Patience = Patience::new(Duration::from_secs(10), Duration::from_secs(60));

#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub offset: u64,
    pub last_entry_at: Instant,
    /// The responses that had entries, and the size of those.
    pub messages: u64,
    pub bytes: u64,
    pub controller_epoch: u64,
    pub epoch_since: Instant,
}

/// Dropping it is a crash: its connections and its port close.
pub struct LightBroker {
    seen: Arc<Mutex<Seen>>,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl LightBroker {
    /// Heartbeats stay on the caller's runtime, and so do not wait for the metadata that `pulls` reads.
    pub async fn start(id: u32, controllers: Vec<String>, pulls: Handle) -> Result<LightBroker, Error> {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let contacts = Contacts::new(&raftline_rpc::Dialer::default().of_a_node(), &controllers)?;
        let request = RegisterRequest {
            broker_id: id,
            directory_id: DirectoryId::random().to_bytes(),
            incarnation_id: IncarnationId::random().to_bytes(),
            address: listener.local_addr().expect("it is bound").to_string(),
            release: Some(raftline_metadata::Release::own().to_wire()),
            ..Default::default()
        };
        let register = |channel| {
            let request = request.clone();
            async move { ControlClient::new(channel).register(request).await }
        };
        let response = contacts.call(REGISTER, register).await?;
        let caller = Caller {
            cluster_id: response.cluster_id,
            broker_id: id,
            broker_epoch: response.broker_epoch,
            recovery_epoch: response.recovery_epoch,
        };
        let now = Instant::now();
        let seen = Arc::new(Mutex::new(Seen {
            offset: 0,
            last_entry_at: now,
            messages: 0,
            bytes: 0,
            controller_epoch: 0,
            epoch_since: now,
        }));
        let run = Arc::new(Run { caller, contacts, seen: seen.clone(), active: watch::Sender::default() });
        let pulling = pulls.spawn(run.clone().pull());
        let beating = tokio::spawn(async move {
            // A controller that has no stream from a broker tries its port.
            let accept = async { while listener.accept().await.is_ok() {} };
            tokio::join!(accept, run.heartbeat());
        });
        Ok(LightBroker { seen, _tasks: [pulling, beating].map(AbortOnDropHandle::new) })
    }

    pub fn seen(&self) -> Seen {
        *self.seen.lock()
    }
}

struct Run {
    caller: Caller,
    contacts: Contacts,
    seen: Arc<Mutex<Seen>>,
    active: watch::Sender<Option<String>>,
}

impl Run {
    async fn heartbeat(&self) {
        loop {
            let (address, channel) = self.contacts.current();
            let Err(error) = self.beat(&address, channel).await;
            self.contacts.failed(&address, &error);
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn beat(&self, address: &str, channel: Channel) -> Result<Infallible, Error> {
        let silent = || Error::new(ErrorCode::Unavailable, "no answer");
        let (caller, seen, mut ticks) = (self.caller.clone(), self.seen.clone(), interval(HEARTBEAT));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // The connection owns the requests, and would go on sending them.
        let ended = CancellationToken::new();
        let _end_on_return = ended.clone().drop_guard();
        let requests =
            IntervalStream::new(ticks).take_until(ended.cancelled_owned()).map(move |_| HeartbeatRequest {
                caller: Some(caller.clone()),
                applied_offset: seen.lock().offset,
                release: Some(raftline_metadata::Release::own().to_wire()),
                ..Default::default()
            });
        let mut client = ControlClient::new(channel);
        let mut answers = timeout(ANSWER_LIMIT, client.heartbeat(requests)).await.map_err(|_| silent())??;
        loop {
            let answer = timeout(HEARTBEAT + ANSWER_LIMIT, answers.get_mut().message()).await;
            let epoch = answer.map_err(|_| silent())??.ok_or_else(silent)?.controller_epoch;
            let mut seen = self.seen.lock();
            if seen.controller_epoch != epoch {
                (seen.controller_epoch, seen.epoch_since) = (epoch, Instant::now());
                self.active.send_replace(Some(address.to_owned()));
            }
        }
    }

    async fn pull(self: Arc<Run>) {
        let mut active = self.active.subscribe();
        loop {
            let address = active.borrow_and_update().clone();
            let pulls = async {
                if let Some(address) = address {
                    _ = self.pull_from(&address).await;
                }
                sleep(HEARTBEAT).await;
            };
            tokio::select! { () = pulls => {}, _ = active.changed() => {} }
        }
    }

    async fn pull_from(&self, address: &str) -> Result<Infallible, Error> {
        let mut client =
            with_limits!(ControlClient::new(raftline_rpc::Dialer::default().of_a_node().channel(address)?));
        loop {
            let (caller, applied_offset) = (Some(self.caller.clone()), self.seen.lock().offset);
            let request = PullMetadataRequest { caller, applied_offset, max_wait_ms: MAX_WAIT_MS };
            let response = client.pull_metadata(request).await?.into_inner();
            assert!(!response.snapshot_needed, "the benchmark ran ahead of broker {}", self.caller.broker_id);
            if let Some(last) = response.entries.last() {
                let mut seen = self.seen.lock();
                (seen.offset, seen.last_entry_at) = (last.offset, Instant::now());
                seen.messages += 1;
                seen.bytes += response.entries.iter().map(|one| one.entry.len() as u64).sum::<u64>();
            }
        }
    }
}
