//! The task of each partition of `__consumer_offsets`: it waits to lead, loads, and then serves.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::OFFSETS_TOPIC;
use raftline_metadata::access::Rights;
use raftline_proto::limits::MAX_BATCH_BYTES;
use raftline_proto::{Error, ErrorCode};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::discovery::leadership;
use super::{Slot, Term};
use crate::group::{Coordinator, Loader, PARTITIONS};
use crate::node::fetch::{Wanted, Watch};
use crate::node::{Node, blocking};
use crate::replica::Leadership;

const LOAD_PIECE_BYTES: usize = 1 << 20;
const RELOAD_PAUSE: Duration = Duration::from_secs(5);

pub async fn run(node: Arc<Node>) {
    let mut tasks: JoinSet<_> = (0..PARTITIONS).map(|index| coordinate(node.clone(), index)).collect();
    if let Some(Err(error)) = tasks.join_next().await {
        node.fail(Error::new(ErrorCode::Unspecified, format!("a group coordinator has failed: {error}")));
    }
}

async fn coordinate(node: Arc<Node>, index: u32) -> Infallible {
    let (me, slot) = (node.config.id, &node.coordinators.slots[index as usize]);
    loop {
        let image = node.image_when(|image| leadership(image, me, index).is_some()).await;
        let Some(led) = leadership(&image, me, index) else { continue };
        drop(image);
        let watched = [Wanted { id: led.partition, offset: Default::default(), max_bytes: 0 }];
        let watch = Watch::new(&node, &watched);
        let over = || node.image_when(|image| leadership(image, me, index) != Some(led));
        match load(&node, led, &watch.changed).await {
            Ok(core) => {
                let term = Serving::new(slot, Term::new(core, node.clock, watch.changed.clone()));
                let Err(cause) = serve(&node, led, &term.term, &watch.changed).await;
                tracing::debug!("broker {me} stops coordinating {OFFSETS_TOPIC}/{index}: {cause}");
            }
            Err(error) if error.code == ErrorCode::NotLeader => {}
            Err(error) => {
                let message =
                    format!("broker {me} cannot load the groups of {OFFSETS_TOPIC}/{index}: {error}");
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
struct Serving<'a> {
    slot: &'a watch::Sender<Slot>,
    term: Arc<Term>,
}

impl<'a> Serving<'a> {
    fn new(slot: &'a watch::Sender<Slot>, term: Term) -> Self {
        let term = Arc::new(term);
        slot.send_replace(Slot::Serving(term.clone()));
        Self { slot, term }
    }
}

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.slot.send_replace(Slot::Vacant);
        self.term.end();
    }
}

async fn load(node: &Node, led: Leadership, changed: &Notify) -> Result<Coordinator, Error> {
    let mut loader = loop {
        if let Some(loader) = Loader::of(node.with(|replicas, _| replicas.bounds(led))?) {
            break loader;
        }
        changed.notified().await;
    };
    while let Some(offset) = loader.wanted() {
        let wanted = Wanted { id: led.partition, offset, max_bytes: LOAD_PIECE_BYTES };
        let batches = node.read_all(&Rights::ALL, &[wanted], LOAD_PIECE_BYTES).await.remove(0)?.batches;
        loader = blocking(move || loader.read_piece(&batches).map(|()| loader)).await?;
    }
    // Epochs only rise, so every read above was made under this one.
    node.with(|replicas, _| replicas.bounds(led))?;
    Ok(loader.finish(led.partition.topic, led.epoch, node.clock.now()))
}

/// Returns when the leadership is over. `changed` is woken by the log and by requests alike.
async fn serve(node: &Node, led: Leadership, term: &Term, changed: &Notify) -> Result<Infallible, Error> {
    loop {
        let high_watermark = node.with(|replicas, _| replicas.bounds(led))?.high_watermark;
        let batch = term.with(|core, now| {
            // Taken under the lock, the image is no older than any that a request brought.
            let image = node.image()?;
            core.on_committed(high_watermark, now);
            core.tick(&image, now);
            let limit = image
                .topic(led.partition.topic)
                .map_or(MAX_BATCH_BYTES, |topic| topic.settings.max_batch_bytes);
            Ok::<_, Error>(core.poll_write(limit, now))
        })??;
        if let Some(batch) = batch {
            node.wait_for_disk().await;
            let outcome = node.with(|replicas, now| replicas.append_under(led, batch, now));
            term.with(|core, now| core.on_append(outcome, now))?;
            tokio::task::yield_now().await;
        } else {
            _ = timeout(term.idle_time()?, changed.notified()).await;
        }
    }
}
