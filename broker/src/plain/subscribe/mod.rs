//! Subscriptions. Each is a consumer of the client crate, and a task that moves what it reads to the
//! caller. The task ends with the stream, and the consumer with the task.

mod alone;
mod ledger;
mod member;
mod outbox;

use futures::Stream;
use futures::future::Either;
use raftline_client::{ConsumerConfig, ErrorKind, Position};
use raftline_proto::{Error, v1};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub use self::member::Members;

use self::alone::Alone;
use self::outbox::Outbox;
use super::{Plain, from_client, invalid, position};

const PREFETCH_BYTES: usize = 1 << 20;

/// Where a subscription's messages come from.
trait Source: Send + 'static {
    /// Waits for one thing to happen, and adds what follows from it. It must be cancel-safe.
    fn advance(&mut self, outbox: &mut Outbox) -> impl Future<Output = Result<(), Error>> + Send;
}

impl Plain {
    pub async fn subscribe(
        &self,
        request: v1::SubscribeRequest,
    ) -> Result<impl Stream<Item = Result<v1::SubscribeResponse, Error>> + use<>, Error> {
        if request.topics.is_empty() == request.pattern.is_empty() {
            return Err(invalid("a subscription needs either topics or a pattern"));
        }
        let lease = self.subscribing.lease("subscriptions")?;
        let client = lease.get(&self.node).await?;
        let start = position(request.position).unwrap_or(Position::Start);
        let config = ConsumerConfig::new().prefetch(PREFETCH_BYTES);
        let (to, messages) = mpsc::channel(1);
        let pumping = if request.group.is_empty() {
            let source = Alone::start(self.node.clone(), client, config, start, &request).await?;
            Either::Left(pump(source, Outbox::new(String::new(), request.max_records), to))
        } else {
            let source = self.join(client, config, start, &request).await?;
            let outbox = Outbox::new(source.id().to_owned(), request.max_records);
            Either::Right(pump(source, outbox, to))
        };
        tokio::spawn(self.node.closing.clone().run_until_cancelled_owned(async move {
            pumping.await;
            drop(lease);
        }));
        Ok(ReceiverStream::new(messages))
    }
}

async fn pump(
    mut source: impl Source,
    mut outbox: Outbox,
    to: mpsc::Sender<Result<v1::SubscribeResponse, Error>>,
) {
    let error = loop {
        let has_message = !outbox.is_empty();
        // Reading comes first, so a message goes out with all the records that were ready.
        tokio::select! {
            biased;
            outcome = source.advance(&mut outbox) => if let Err(error) = outcome { break error },
            Ok(place) = to.reserve(), if has_message => place.send(Ok(outbox.pop().expect("it is not empty"))),
            () = to.closed() => return,
        }
    };
    // The group must not wait for a caller that is slow to read of the end.
    drop(source);
    while let Some(message) = outbox.pop() {
        _ = to.send(Ok(message)).await;
    }
    _ = to.send(Err(error)).await;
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
