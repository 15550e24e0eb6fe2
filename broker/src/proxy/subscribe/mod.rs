//! Subscriptions. Each is a consumer of the client crate, and a task that moves what it reads to the
//! caller. The task ends with the stream, and the consumer with the task.

mod alone;
mod ledger;
mod member;
mod outbox;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Either, OptionFuture};
use futures::{FutureExt, Stream};
use prost::Message;
use raftline_client::{Consumer, ConsumerConfig, ErrorKind, Position, internal};
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::{Error, SegmentedBuf, v1};
use raftline_rpc::shared;
use raftline_server::{Caller, Flow, Link};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;

pub use self::member::Members;

use self::alone::Alone;
use self::outbox::Outbox;
use super::{Proxy, from_client, invalid, position};

const PREFETCH_BYTES: usize = 1 << 20;
/// A subscription that cannot send for this long gives back what it has read ahead.
const STALL_TIME: Duration = Duration::from_millis(200);

/// Counts what a subscription reads ahead against the broker's memory for responses.
struct Allowance {
    link: Arc<Link>,
    is_stalled: watch::Sender<bool>,
}

impl std::fmt::Debug for Allowance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the allowance of {}", self.link.peer)
    }
}

impl internal::Allowance for Allowance {
    fn take(&self, bytes: usize) -> BoxFuture<'_, Arc<dyn Send + Sync>> {
        async move {
            _ = self.is_stalled.subscribe().wait_for(|is_stalled| !is_stalled).await;
            Arc::new(self.link.prepare(bytes).await.1) as _
        }
        .boxed()
    }
}

/// Where a subscription's messages come from.
trait Source: Send + 'static {
    /// Waits for one thing to happen, and adds what follows from it. It must be cancel-safe.
    fn advance(&mut self, outbox: &mut Outbox) -> impl Future<Output = Result<(), Error>> + Send;

    fn consumer(&self) -> &Consumer;

    /// Waits until the caller may be sent more records, and gives the most for one message.
    fn room(&self) -> BoxFuture<'static, u64> {
        Box::pin(std::future::ready(u64::MAX))
    }
}

impl Proxy {
    pub async fn subscribe(
        &self,
        caller: &Caller,
        request: v1::SubscribeRequest,
    ) -> Result<impl Stream<Item = Result<SegmentedBuf, Error>> + use<>, Error> {
        if request.topics.is_empty() == request.pattern.is_empty() {
            return Err(invalid("a subscription needs either topics or a pattern"));
        }
        let lease = self.subscribing.lease("subscriptions")?;
        let client = &lease.get(&self.node, caller).await?;
        let start = position(request.position).unwrap_or(Position::Start);
        let is_stalled = watch::Sender::new(false);
        let allowance = Arc::new(Allowance { link: caller.link.clone(), is_stalled: is_stalled.clone() });
        let config = internal::with_allowance(
            ConsumerConfig::new().prefetch(PREFETCH_BYTES).read_uncommitted(request.read_uncommitted),
            allowance,
        );
        let (to, messages) = mpsc::channel(1);
        let pumping = if request.group.is_empty() {
            let source =
                Alone::start(self.node.clone(), caller.clone(), client, config, start, &request).await?;
            Either::Left(pump(
                caller.clone(),
                source,
                Outbox::new(String::new(), request.max_records),
                is_stalled,
                to,
            ))
        } else {
            let source = self.join(caller, client, config, start, &request).await?;
            let outbox = Outbox::new(source.id().to_owned(), request.max_records);
            Either::Right(pump(caller.clone(), source, outbox, is_stalled, to))
        };
        tokio::spawn(self.node.closing.clone().run_until_cancelled_owned(async move {
            pumping.await;
            drop(lease);
        }));
        Ok(ReceiverStream::new(messages))
    }
}

/// Records are taken in only while the caller is within its quota and its pace, and its connection has taken the last.
/// All else goes on meanwhile, or the group would wait too.
async fn pump(
    caller: Caller,
    mut source: impl Source,
    mut outbox: Outbox,
    is_stalled: watch::Sender<bool>,
    to: mpsc::Sender<Result<SegmentedBuf, Error>>,
) {
    let turn = async || {
        caller.pace(Flow::Out, 0).await;
        _ = to.reserve().await;
    };
    let (mut next_turn, mut paused_at) = (Box::pin(turn()), Instant::now());
    let mut next_room = Some(source.room());
    let error = loop {
        let (has_message, is_paused, was_stalled) =
            (!outbox.is_empty(), outbox.is_paused, *is_stalled.borrow());
        let is_waiting = next_room.is_some();
        // Reading comes first, so a message goes out with all the records that were ready.
        tokio::select! {
            biased;
            outcome = source.advance(&mut outbox) => if let Err(error) = outcome { break error },
            () = &mut next_turn, if is_paused => outbox.is_paused = false,
            Some(room) = OptionFuture::from(next_room.as_mut()), if !is_paused => {
                (outbox.room, next_room) = (room, None);
                is_stalled.send_replace(false);
            }
            Ok(place) = to.reserve(), if has_message && !is_paused => {
                let message = outbox.pop().expect("it is not empty");
                if let Err(error) = release(&caller, &message) { break error }
                place.send(Ok(shared::frame(message)));
                (outbox.is_paused, paused_at) = (true, Instant::now());
                next_turn.set(turn());
                next_room = Some(source.room());
            }
            () = sleep_until(paused_at + STALL_TIME), if is_waiting && !was_stalled => {
                is_stalled.send_replace(true);
                internal::drop_prefetched(source.consumer());
            }
            () = to.closed() => return,
        }
    };
    // The group must not wait for a caller that is slow to read of the end.
    drop((source, next_turn, next_room));
    while let Some(message) =
        outbox.pop().filter(|message| !error.is_about_access() && release(&caller, message).is_ok())
    {
        _ = to.send(Ok(shared::frame(message))).await;
    }
    _ = to.send(Err(error)).await;
}

/// Counts a message against the quota. Its records may have been read before a right was revoked.
fn release(caller: &Caller, message: &v1::SubscribeResponse) -> Result<(), Error> {
    if let (Some(v1::subscribe_response::Event::Records(list)), Some(_)) =
        (&message.event, caller.identity.user())
    {
        let rights = caller.rights();
        list.next_offsets
            .iter()
            .try_for_each(|one| rights.require(Operation::Read, Resource::Topic(&one.topic)))?;
        caller.charge(Flow::Out, list.encoded_len());
    }
    Ok(())
}

/// Whether a consumer's error ends the subscription. The consumer goes on after the others.
fn judge(error: raftline_client::Error, by_pattern: bool) -> Result<(), Error> {
    match error.kind() {
        ErrorKind::UnknownTopic if by_pattern => {}
        ErrorKind::CommitRefused => {}
        _ if error.is_retriable() => {}
        _ => return Err(from_client(error)),
    }
    tracing::debug!("a subscription goes on after an error: {error}");
    Ok(())
}
