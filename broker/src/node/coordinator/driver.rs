//! The task of each partition of an internal topic: it waits to lead, loads, and then serves.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use raftline_coordinator::{group, transaction};
use raftline_metadata::INTERNAL_PARTITIONS;
use raftline_proto::{Error, ErrorCode};
use raftline_replication::{Isolation, Leadership};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::cores::{Core, LogState};
use super::discovery::leadership;
use super::{Slot, Term};
use crate::node::fetch::{Wanted, Watch};
use crate::node::{Node, blocking};

const LOAD_PIECE_BYTES: usize = 1 << 20;
const RELOAD_PAUSE: Duration = Duration::from_secs(5);

pub async fn run(node: Arc<Node>) {
    let mut tasks = JoinSet::new();
    for index in 0..INTERNAL_PARTITIONS {
        tasks.spawn(coordinate::<group::Coordinator>(node.clone(), index));
        tasks.spawn(coordinate::<transaction::Coordinator>(node.clone(), index));
    }
    let ended = tokio::select! {
        ended = tasks.join_next() => ended,
        () = node.abort_strays() => None,
    };
    if let Some(Err(error)) = ended {
        node.fail(Error::new(ErrorCode::Unspecified, format!("a coordinator has failed: {error}")));
    }
}

async fn coordinate<C: Core>(node: Arc<Node>, index: u32) -> Infallible {
    let (me, topic, slot) = (node.config.id, C::TOPIC, &C::coordinators(&node).slots[index as usize]);
    loop {
        let image = node.image_when(|image| leadership::<C>(image, me, index).is_some()).await;
        let Some(led) = leadership::<C>(&image, me, index) else { continue };
        drop(image);
        let watched = [Wanted { id: led.partition, offset: Default::default(), max_bytes: 0 }];
        let watch = Watch::new(&node, &watched);
        let over = || node.image_when(|image| leadership::<C>(image, me, index) != Some(led));
        match load::<C>(&node, led, &watch.changed).await {
            Ok(core) => {
                let term =
                    Serving::new(slot, Term::new(core, led, node.clock.clone(), watch.changed.clone()));
                let Err(cause) = serve(&node, &term.term, &watch.changed).await;
                tracing::debug!("broker {me} stops coordinating {topic}/{index}: {cause}");
            }
            Err(error) if error.code == ErrorCode::NotLeader => {}
            Err(error) => {
                let message = format!("broker {me} cannot load {topic}/{index}: {error}");
                let error = Error { code: ErrorCode::CoordinatorNotAvailable, message, ..error };
                if !matches!(slot.send_replace(Slot::Failed(error.clone())), Slot::Failed(_)) {
                    tracing::error!("{error}");
                }
                if timeout(RELOAD_PAUSE, over()).await.is_err() {
                    continue;
                }
            }
        }
        slot.send_replace(Slot::Vacant);
        over().await;
    }
}

/// A term's place in its slot, which it gives up however the task ends.
struct Serving<'a, C: Core> {
    slot: &'a watch::Sender<Slot<C>>,
    term: Arc<Term<C>>,
}

impl<'a, C: Core> Serving<'a, C> {
    fn new(slot: &'a watch::Sender<Slot<C>>, term: Term<C>) -> Self {
        let term = Arc::new(term);
        slot.send_replace(Slot::Serving(term.clone()));
        Self { slot, term }
    }
}

impl<C: Core> Drop for Serving<'_, C> {
    fn drop(&mut self) {
        self.slot.send_replace(Slot::Vacant);
        self.term.end();
    }
}

impl Node {
    /// Fails once the leadership is over.
    pub(super) fn progress(&self, led: Leadership) -> Result<LogState, Error> {
        self.read(|replicas| {
            Ok(LogState {
                bounds: replicas.bounds(led)?,
                outcomes: replicas.logs().get(led.partition).outcomes(),
            })
        })
    }
}

async fn load<C: Core>(node: &Node, led: Leadership, changed: &Notify) -> Result<C, Error> {
    let mut loader = loop {
        if let Some(loader) = C::loader(node.progress(led)?) {
            break loader;
        }
        changed.notified().await;
    };
    while let Some(offset) = C::wanted(&loader) {
        let wanted = Wanted { id: led.partition, offset, max_bytes: LOAD_PIECE_BYTES };
        let batches = node.read_one(&wanted, Some(LOAD_PIECE_BYTES), Isolation::Uncommitted).await?.batches;
        loader = blocking(move || C::read_piece(&mut loader, &batches).map(|()| loader)).await?;
    }
    // Epochs only rise, so every read above was made under this one.
    node.progress(led)?;
    Ok(C::finish(loader, led, node.clock.now()))
}

/// Returns when the leadership is over. `changed` is woken by the log and by requests alike.
async fn serve<C: Core>(
    node: &Arc<Node>,
    term: &Arc<Term<C>>,
    changed: &Notify,
) -> Result<Infallible, Error> {
    let mut writes = JoinSet::new();
    loop {
        let log = node.progress(term.led)?;
        let batch = term.with(|core, now| {
            core.catch_up(&log, now);
            // Taken under the lock, the image is no older than any that a request brought.
            Ok::<_, Error>(core.advance(&*node.image()?, term.led, now))
        })??;
        while writes.try_join_next().is_some() {}
        writes.extend(C::writes(node, term));
        if let Some((batch, guard)) = batch {
            node.wait_for_disk().await;
            let outcome = node.with(|replicas, now| replicas.append_under(term.led, batch, guard, now));
            term.with(|core, now| core.appended(outcome, now))?;
            tokio::task::yield_now().await;
        } else {
            _ = timeout(term.idle_time()?, changed.notified()).await;
        }
    }
}
