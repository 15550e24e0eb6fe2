//! The task of one share partition: it opens the partition, and then keeps its time, stores its changes and writes its
//! dead letters, each without waiting for the others.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Fuse, FusedFuture};
use raftline_coordinator::queue::{Doomed, LogView, Rules, SharePartition};
use raftline_proto::internal::QueueChange;
use raftline_proto::{Error, Now};
use raftline_replication::{Isolation, Position};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::coordinator::RemoteGroups;
use super::slot::Slot;
use crate::fetch::Reads;
use crate::metadata::Metadata;
use crate::metrics::Metrics;
use crate::peers::Peers;
use crate::replicas::SharedReplicas;

const STORE_PAUSE: Duration = Duration::from_millis(100);
const LETTERS_AT_ONCE: u64 = 1000;
const LETTER_PAUSE: Duration = Duration::from_secs(1);

/// The parts of the broker that a share partition needs.
pub struct Keeper {
    pub replicas: Arc<SharedReplicas>,
    pub metadata: Arc<Metadata>,
    pub reads: Arc<Reads>,
    pub metrics: Arc<Metrics>,
    pub groups: Arc<RemoteGroups>,
    /// For dead letters.
    pub producing: Peers,
    pub closing: CancellationToken,
}

impl Keeper {
    /// Brings the core up to date, and enters it. `None` while the slot opens.
    pub(super) fn enter<R>(
        &self,
        slot: &Slot,
        enter: impl FnOnce(&mut SharePartition, Now) -> R,
    ) -> Result<Option<R>, Error> {
        let (log, rules) = (self.log_of(slot)?, self.rules_of(slot));
        slot.change(|core| {
            let now = self.replicas.now();
            core.advance(log, rules, now);
            enter(core, now)
        })
    }

    fn log_of(&self, slot: &Slot) -> Result<LogView, Error> {
        self.replicas.read(slot.led.partition, |replicas| LogView::of(replicas, slot.led))
    }

    fn rules_of(&self, slot: &Slot) -> Rules {
        Rules::of(self.metadata.latest().group_settings(&slot.group))
    }

    /// Returns why the slot must close.
    pub(super) async fn keep(&self, slot: &Slot) -> Result<Infallible, Error> {
        let watch = self.replicas.watch(vec![slot.led.partition]);
        let mut opening = Box::pin(self.open(slot));
        loop {
            self.log_of(slot)?;
            tokio::select! {
                core = &mut opening => break slot.open(core?),
                () = watch.changed.notified() => {}
            }
        }
        drop(opening);
        let mut storing = Fuse::<BoxFuture<Result<(), Error>>>::terminated();
        let mut writing = Fuse::<BoxFuture<Vec<Doomed>>>::terminated();
        loop {
            self.enter(slot, |core, _| {
                if let Some(change) = core.poll_change() {
                    storing = self.store(slot, change).boxed().fuse();
                }
                if writing.is_terminated() && core.has_doomed() {
                    writing = self.bury(slot, core.doomed(LETTERS_AT_ONCE)).boxed().fuse();
                }
            })?;
            slot.close_if_idle()?;
            let rest = slot.plan_sleep().saturating_sub(self.replicas.now().uptime);
            tokio::select! {
                biased;
                stored = &mut storing => {
                    stored?;
                    slot.change(SharePartition::on_stored)?;
                    slot.settled.notify_waiters();
                }
                written = &mut writing => {
                    slot.change(|core| core.on_letters_written(&written))?;
                }
                () = slot.nudge.notified() => {}
                () = watch.changed.notified() => {}
                () = sleep(rest) => {}
            }
        }
    }

    async fn open(&self, slot: &Slot) -> Result<SharePartition, Error> {
        let (id, stored) = (slot.led.partition, self.groups.open(&slot.group, slot.led).await?);
        let until = if let Some(end) = stored.head.and_then(|head| head.end) {
            let unchanged =
                || self.replicas.read(id, |replicas| LogView::unchanged_until(replicas, slot.led, &stored));
            // A deposed leader's log may be shorter too, and must not take the group back.
            if unchanged()? < end {
                self.reads.find_offsets(&[(id, Position::End)], Isolation::Uncommitted).await.remove(0)?;
            }
            unchanged()?
        } else {
            let position = match stored.begin_unix_ms {
                None => Position::End,
                Some(0) => Position::Start,
                Some(unix_ms) => Position::Time(unix_ms),
            };
            self.reads.find_offsets(&[(id, position)], Isolation::Uncommitted).await.remove(0)?.offset.0
        };
        Ok(SharePartition::open(&stored, until, self.log_of(slot)?, self.rules_of(slot), self.replicas.now()))
    }

    async fn store(&self, slot: &Slot, change: QueueChange) -> Result<(), Error> {
        loop {
            let outcome = self.groups.store(&slot.group, slot.led.partition, &change).await;
            slot.problems.lock().storing = outcome.clone().err();
            match outcome {
                Err(error) if error.is_retriable() => sleep(STORE_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// Returns the records whose letters are written, which after a failure are none.
    async fn bury(&self, slot: &Slot, doomed: Vec<Doomed>) -> Vec<Doomed> {
        let outcome = self.write_letters(slot, doomed).await;
        let earlier = std::mem::replace(&mut slot.problems.lock().letters, outcome.as_ref().err().cloned());
        let error = match outcome {
            Ok(written) => return written,
            Err(error) => error,
        };
        if earlier.is_none_or(|earlier| earlier.code != error.code) {
            let name = self.metadata.latest().partition_name(slot.led.partition);
            tracing::warn!("the dead letters of group {:?} in {name} wait: {error}", slot.group);
        }
        sleep(LETTER_PAUSE).await;
        Vec::new()
    }
}
