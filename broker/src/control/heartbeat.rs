//! The heartbeat stream, which also finds the active controller and asks for leave to stop.
//!
//! It has a thread and connections of its own. The node's workers may all be waiting for the core while
//! that takes in a large change. A broker fenced for that would get another large change, without end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::Release;
use raftline_proto::internal::{ClusterTime, HeartbeatRequest};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::Channel;
use raftline_rpc::internal::control_client::ControlClient;
use tokio::runtime::{self, Handle};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use super::is_fatal;
use crate::node::Node;

const INTERVAL: Duration = Duration::from_millis(250);
/// A controller that leaves a heartbeat unanswered for this long may be frozen or cut off.
const ANSWER_LIMIT: Duration = Duration::from_millis(750);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// Longer than a controller failover. After it the loss is logged, and a stopping broker gives up.
const QUORUM_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq, Eq)]
pub enum Ended {
    HandedOver,
    NoQuorum,
}

struct Session {
    last_answer: Instant,
    /// The address and epoch of the controller that the other calls go to.
    active: Option<(String, u64)>,
    reported_lost: bool,
    /// A channel belongs to the runtime in which it is made, and those of other calls belong here.
    workers: Handle,
}

pub async fn run(node: &Arc<Node>, stop: &CancellationToken) -> Result<Ended, Error> {
    let (node, stop, workers) = (node.clone(), stop.clone(), Handle::current());
    let (mut sender, ended) = oneshot::channel();
    let work = move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start);
        let outcome = runtime.and_then(|runtime| {
            let outcome = runtime.block_on(async {
                tokio::select! {
                    outcome = follow_controller(&node, &stop, workers) => outcome,
                    () = sender.closed() => Ok(Ended::NoQuorum),
                }
            });
            // A name lookup that hangs must not hold up a stop.
            runtime.shutdown_background();
            outcome
        });
        _ = sender.send(outcome);
    };
    std::thread::Builder::new().name("heartbeat".into()).spawn(work).map_err(cannot_start)?;
    ended.await.map_err(cannot_start)?
}

fn cannot_start(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Unspecified, format!("cannot run the heartbeat's thread: {cause}"))
}

async fn follow_controller(node: &Node, stop: &CancellationToken, workers: Handle) -> Result<Ended, Error> {
    let mut session = Session { last_answer: Instant::now(), active: None, reported_lost: false, workers };
    let contacts = &node.controller.contacts;
    let mut channels = HashMap::new();
    loop {
        let (address, _) = contacts.current();
        if !channels.contains_key(&address) {
            channels.insert(address.clone(), node.gate.dialer().channel(&address)?);
        }
        let channel = channels[&address].clone();
        let error = match beat(node, &address, channel, stop, &mut session).await {
            Ok(()) => return Ok(Ended::HandedOver),
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => error,
        };
        session.among_workers(|| contacts.failed(&address, &error));
        let lost = session.last_answer.elapsed() > QUORUM_GRACE;
        if lost && !std::mem::replace(&mut session.reported_lost, true) {
            let id = node.config.id;
            tracing::warn!(
                "broker {id} finds no active controller, and serves with the metadata it has ({address}: {error})"
            );
        }
        if lost && stop.is_cancelled() {
            return Ok(Ended::NoQuorum);
        }
        sleep(if lost { 4 * RETRY_PAUSE } else { RETRY_PAUSE }).await;
    }
}

/// Beats on one stream until it fails, or the broker may stop.
async fn beat(
    node: &Node,
    address: &str,
    channel: Channel,
    stop: &CancellationToken,
    session: &mut Session,
) -> Result<(), Error> {
    let silent = || Error::new(ErrorCode::Unavailable, "no answer");
    let (requests, outbound) = mpsc::channel(4);
    let send = || {
        let request = request(node, stop)?;
        let stopping = request.stopping;
        // A full queue means that the controller is not reading, which the answer limit catches.
        _ = requests.try_send(request);
        Ok::<_, Error>(stopping)
    };
    let mut images = node.metadata.subscribe();
    let mut said_stopping = send()?;
    let mut client = ControlClient::new(channel);
    let call = client.heartbeat(ReceiverStream::new(outbound));
    let mut responses = timeout(ANSWER_LIMIT, call).await.map_err(|_| silent())??.into_inner();
    let mut next_beat = Instant::now() + INTERVAL;
    let mut unanswered_since = Some(Instant::now());
    loop {
        // A fenced broker is active again as soon as the controller hears that it has caught up.
        let is_active = images.borrow().is_active(node.config.id);
        tokio::select! {
            biased;
            response = responses.message() => {
                let response = response?.ok_or_else(|| Error::new(ErrorCode::Unavailable, "the stream ended"))?;
                // An answer that has lain in a buffer while this process stood still tells an old time.
                if unanswered_since.take().is_some_and(|asked| asked.elapsed() < ANSWER_LIMIT) {
                    note_time(node, response.time);
                }
                session.on_answer(node, address, response.controller_epoch)?;
                if response.may_stop && said_stopping {
                    return Ok(());
                }
                continue;
            }
            () = sleep_until(next_beat) => {}
            () = stop.cancelled(), if !said_stopping => {}
            _ = images.changed(), if !is_active => {}
        }
        if unanswered_since.get_or_insert_with(Instant::now).elapsed() >= ANSWER_LIMIT {
            return Err(silent());
        }
        said_stopping = send()?;
        next_beat = Instant::now() + INTERVAL;
    }
}

fn request(node: &Node, stop: &CancellationToken) -> Result<HeartbeatRequest, Error> {
    let disk = node.replicas.disk_usage();
    Ok(HeartbeatRequest {
        caller: Some(node.metadata.caller()?),
        applied_offset: node.metadata.latest().offset().0,
        stopping: stop.is_cancelled(),
        log_bytes: disk.log_bytes,
        available_bytes: disk.available_bytes,
        total_bytes: disk.total_bytes,
        release: Some(Release::own().to_wire()),
        condition: Some(node.replicas.condition()),
        evictions: node.deleted.evictions(),
    })
}

fn note_time(node: &Node, time: Option<ClusterTime>) {
    // A controller of release 0.1.0 compares no clocks, so only a jump of this broker's own is noticed.
    if let Some(unix_ms) = time.map_or(Some(node.clock.own().unix_ms), |time| time.unix_ms) {
        let steady = node.metadata.latest().settings().steady_clock_period();
        node.clock.on_agreed(unix_ms, steady);
    }
}

impl Session {
    fn among_workers<R>(&self, make_channel: impl FnOnce() -> R) -> R {
        let _entered = self.workers.enter();
        make_channel()
    }

    fn on_answer(&mut self, node: &Node, address: &str, epoch: u64) -> Result<(), Error> {
        self.last_answer = Instant::now();
        node.metrics.on_heartbeat_answered();
        node.controller.on_heartbeat_answered();
        let was_lost = std::mem::take(&mut self.reported_lost);
        if was_lost {
            tracing::info!("broker {} has found the active controller at {address}", node.config.id);
        }
        if was_lost
            || self.active.as_ref().is_none_or(|active| (active.0.as_str(), active.1) != (address, epoch))
        {
            self.active = Some((address.to_owned(), epoch));
            self.among_workers(|| node.controller.found(address))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use futures::FutureExt;
    use raftline_proto::{BrokerEpoch, BrokerId, ClusterId, MetadataOffset};

    use super::*;
    use crate::config::Config;
    use crate::metadata::Registration;
    use crate::storage::Storage;

    #[tokio::test]
    async fn heartbeats_go_out_while_the_core_and_every_worker_are_busy() {
        let folder = tempfile::tempdir().unwrap();
        let controller = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = controller.local_addr().unwrap().to_string();
        let config = Config::new(BrokerId(1), folder.path().into(), address.clone(), vec![address]);
        let (_storage, logs, clock) = Storage::open(&config).unwrap();
        let gate = raftline_server::Gate::new(&Default::default()).unwrap();
        let (node, _) = Node::new(config, gate, logs, clock, None).unwrap();
        node.metadata.set_registration(Registration {
            cluster: ClusterId::random(),
            epoch: BrokerEpoch(1),
            offset: MetadataOffset(1),
            recovery_epoch: Default::default(),
        });
        let (accepted, connection) = std::sync::mpsc::channel();
        std::thread::spawn(move || accepted.send(controller.accept()));

        let stop = CancellationToken::new();
        let mut beating = std::pin::pin!(run(&node, &stop));
        // This is the runtime's only thread.
        node.replicas.read_shard(0, |_| {
            assert!(beating.as_mut().now_or_never().is_none());
            connection.recv_timeout(Duration::from_secs(120)).unwrap().unwrap();
        });
    }
}
