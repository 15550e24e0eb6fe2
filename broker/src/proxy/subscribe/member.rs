//! A subscription in a group, and its commits.
//!
//! Only the broker that runs a member knows which partitions it owns and in which generation. So a
//! subscription's id names that broker, and any other passes a commit on to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use raftline_client::{
    Client, Committer, ConsumerConfig, GroupConfig, GroupConsumer, GroupEvent, Position, Rebalance,
    TopicPartition,
};
use raftline_metadata::{BrokerState, Image};
use raftline_proto::v1::{self, subscribe_response::Event};
use raftline_proto::{BrokerId, Error, ErrorCode, IncarnationId};
use raftline_rpc::Channel;
use raftline_rpc::v1::records_client::RecordsClient;
use raftline_server::{Caller, acting_for};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::ledger::Ledger;
use super::{Outbox, Source, judge};
use crate::peers::PATIENCE;
use crate::proxy::{Proxy, from_client, invalid};

/// The default for a caller that has never committed, and may never do so.
const SHORT_REVOKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The default for any other, and the limit. It is within the member's rebalance timeout.
const LONG_REVOKE_TIMEOUT: Duration = Duration::from_secs(240);

/// The members that this broker runs, by subscription id.
#[derive(Clone, Default)]
pub struct Members(Arc<Mutex<BTreeMap<String, Arc<Desk>>>>);

/// What a member shares with the calls that commit for it.
struct Desk {
    /// The commits have this user's rights, so nobody else may make them.
    user: Option<Arc<str>>,
    /// Held while a commit is started, so that commits take effect in the order of their checks.
    ledger: Mutex<Ledger>,
    committer: Committer,
    committed: Notify,
    /// The times in the ledger count from here.
    started: Instant,
}

impl Desk {
    fn revoke_deadline(&self, timeout: Option<Duration>) -> Instant {
        let default =
            if self.ledger.lock().has_committed() { LONG_REVOKE_TIMEOUT } else { SHORT_REVOKE_TIMEOUT };
        Instant::now() + timeout.unwrap_or(default)
    }

    /// Waits until the caller may be sent more, and returns how many records.
    async fn room(self: Arc<Self>) -> u64 {
        loop {
            let committed = self.committed.notified();
            let room = self.ledger.lock().room(self.started.elapsed());
            match room {
                Ok(room) => return room,
                Err(again) => _ = timeout_at(self.started + again, committed).await,
            }
        }
    }
}

pub struct Member {
    id: String,
    members: Members,
    desk: Arc<Desk>,
    consumer: GroupConsumer,
    by_pattern: bool,
    revoke_timeout: Option<Duration>,
    /// Partitions that wait for their last commit. They move when the consumer is next read.
    revoking: Option<Revocation>,
}

struct Revocation {
    partitions: Vec<TopicPartition>,
    /// It starts again with each commit, since the caller is then still working towards these partitions' last records.
    deadline: Instant,
    outstanding: u64,
}

impl Proxy {
    pub(super) async fn join(
        &self,
        caller: &Caller,
        client: &Client,
        consumer: ConsumerConfig,
        start: Position,
        request: &v1::SubscribeRequest,
    ) -> Result<Member, Error> {
        let revoke_timeout = request.revoke_timeout_ms.map(|ms| Duration::from_millis(ms.into()));
        if let Some(timeout) = revoke_timeout.filter(|timeout| *timeout > LONG_REVOKE_TIMEOUT) {
            let (given, limit) = (timeout.as_millis(), LONG_REVOKE_TIMEOUT.as_millis());
            return Err(invalid(format!("revoke_timeout_ms is {given}, and the limit is {limit}")));
        } else if !request.resume.is_empty() {
            return Err(invalid("a group goes on from its commits, so it takes no `resume`"));
        }
        let mut config =
            GroupConfig::new(&request.group).topics(&request.topics).consumer(consumer).start(start);
        if !request.pattern.is_empty() {
            config = config.pattern(&request.pattern);
        }
        if !request.client_id.is_empty() {
            config = config.client_id(&request.client_id);
        }
        if request.session_timeout_ms != 0 {
            config = config.session_timeout(Duration::from_millis(request.session_timeout_ms.into()));
        }
        let consumer = client.group_consumer(config.manual_commit()).await.map_err(from_client)?;
        let id = format!("{}.{}", self.node.config.id, IncarnationId::random());
        let desk = Arc::new(Desk {
            user: caller.identity.user().cloned(),
            ledger: Mutex::default(),
            committer: consumer.committer(),
            committed: Notify::new(),
            started: Instant::now(),
        });
        self.members.0.lock().insert(id.clone(), desk.clone());
        Ok(Member {
            id,
            members: self.members.clone(),
            desk,
            consumer,
            by_pattern: !request.pattern.is_empty(),
            revoke_timeout,
            revoking: None,
        })
    }

    pub async fn commit(&self, caller: &Caller, request: v1::CommitRequest) -> Result<(), Error> {
        let id = &request.subscription;
        let host = id.split_once('.').and_then(|(broker, _)| broker.parse().ok()).map(BrokerId);
        let host =
            host.ok_or_else(|| invalid(format!("{id:?} is not the id of a subscription in a group")))?;
        if host != self.node.config.id {
            let target = |image: &Image| match image.broker(host) {
                // Another broker at its old address would pass the commit on for ever.
                Some(broker)
                    if broker.state != BrokerState::Fenced
                        && broker.address != self.node.config.advertise =>
                {
                    Ok(host)
                }
                _ => Err(ended(&format!("broker {host}, which ran it, is down"))),
            };
            let request = &request;
            let send = |channel: Channel| async move {
                Ok(RecordsClient::new(channel.acting_for(acting_for(&caller.identity)))
                    .commit(request.clone())
                    .await?)
            };
            return self.control.call(PATIENCE, target, send).await.map(drop);
        }
        let desk = self.members.0.lock().get(id).cloned().ok_or_else(|| ended("its stream is closed"))?;
        if desk.user.as_ref() != caller.identity.user() {
            return Err(Error::new(ErrorCode::GroupDenied, "the subscription is another user's"));
        }
        let offsets = request
            .offsets
            .into_iter()
            .map(|one| (TopicPartition::new(one.topic, one.partition), one.offset));
        let offsets: Vec<_> = offsets.collect();
        let stored = {
            let mut ledger = desk.ledger.lock();
            desk.committer.commit(ledger.commit(&offsets, desk.started.elapsed())?)
        };
        // The consumer finishes a commit that has been started before it lets a partition go.
        desk.committed.notify_waiters();
        stored.await.map_err(from_client)
    }
}

fn ended(why: &str) -> Error {
    Error::new(ErrorCode::UnknownMember, format!("cannot commit for a subscription that has ended: {why}"))
        .with_help("subscribe again; the group goes on from its last commit")
}

impl Member {
    pub fn id(&self) -> &str {
        &self.id
    }

    fn on_gone(&self, partitions: &[TopicPartition], outbox: &mut Outbox) -> Result<(), Error> {
        self.desk.ledger.lock().on_gone(partitions);
        outbox.push_change(Event::Revoked, partitions)
    }
}

impl Source for Member {
    fn consumer(&self) -> &raftline_client::Consumer {
        raftline_client::internal::reader(&self.consumer)
    }

    fn room(&self) -> BoxFuture<'static, u64> {
        Box::pin(self.desk.clone().room())
    }

    async fn advance(&mut self, outbox: &mut Outbox) -> Result<(), Error> {
        while let Some(Revocation { partitions, deadline, outstanding }) = &mut self.revoking {
            let committed = self.desk.committed.notified();
            let (is_done, left) = {
                let ledger = self.desk.ledger.lock();
                (ledger.is_all_committed(partitions), ledger.outstanding())
            };
            if std::mem::replace(outstanding, left) > left {
                *deadline = self.desk.revoke_deadline(self.revoke_timeout);
            }
            if is_done || timeout_at(*deadline, committed).await.is_err() {
                let gone = std::mem::take(partitions);
                self.revoking = None;
                return self.on_gone(&gone, outbox);
            }
        }
        // One record at a time, because their size is known only once they are decompressed.
        match self.consumer.next_event(usize::from(outbox.wants_records())).await {
            Ok(Some(GroupEvent::Records(records))) => {
                for record in records {
                    self.desk.ledger.lock().on_sent(
                        record.topic_partition(),
                        record.offset,
                        self.desk.started.elapsed(),
                    );
                    outbox.push_record(record);
                }
                Ok(())
            }
            Ok(Some(GroupEvent::Rebalance(Rebalance::Assigned(new)))) => {
                outbox.push_change(Event::Assigned, &new)
            }
            Ok(Some(GroupEvent::Rebalance(Rebalance::Lost(lost)))) => self.on_gone(&lost, outbox),
            Ok(Some(GroupEvent::Rebalance(Rebalance::Revoked(going)))) => {
                let deadline = self.desk.revoke_deadline(self.revoke_timeout);
                let outstanding = self.desk.ledger.lock().outstanding();
                let revocation =
                    self.revoking.insert(Revocation { partitions: going, deadline, outstanding });
                outbox.push_change(Event::Revoking, &revocation.partitions)
            }
            Ok(_) => Ok(()),
            Err(error) if self.consumer.has_failed() => Err(from_client(error)),
            Err(error) => judge(error, self.by_pattern),
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.members.0.lock().remove(&self.id);
    }
}
