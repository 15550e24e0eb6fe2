//! The share partitions that are open on this broker, and their tasks.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use raftline_proto::{Error, ErrorCode, PartitionId, PartitionMap};
use raftline_replication::{Leadership, missing_topic};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::keeper::Keeper;
use super::slot::Slot;

const MAX_OPEN: usize = 100_000;

#[derive(Default)]
struct Table {
    by_group: HashMap<Arc<str>, PartitionMap<Arc<Slot>>>,
    count: usize,
}

pub struct Slots {
    pub keeper: Keeper,
    table: Mutex<Table>,
    opened: mpsc::UnboundedSender<Arc<Slot>>,
    to_run: Mutex<Option<mpsc::UnboundedReceiver<Arc<Slot>>>>,
}

impl Slots {
    pub fn new(keeper: Keeper) -> Arc<Slots> {
        let (opened, to_run) = mpsc::unbounded_channel();
        Arc::new(Slots { keeper, table: Mutex::default(), opened, to_run: Mutex::new(Some(to_run)) })
    }

    pub fn leadership(&self, id: PartitionId) -> Result<Leadership, Error> {
        let (me, image) = (self.keeper.metadata.own_id(), self.keeper.metadata.latest());
        let topic = image.topic(id.topic).ok_or_else(|| missing_topic(&image, id.topic))?;
        let led = topic.partition(id.index).filter(|partition| partition.leader == Some(me));
        led.map(|partition| Leadership { partition: id, epoch: partition.leader_epoch }).ok_or_else(|| {
            Error::new(
                ErrorCode::NotLeader,
                format!("broker {me} does not lead {}", image.partition_name(id)),
            )
        })
    }

    pub fn find(&self, group: &str, id: PartitionId) -> Option<Arc<Slot>> {
        self.table.lock().by_group.get(group)?.get(&id).filter(|slot| !slot.is_closed()).cloned()
    }

    /// The slot may still be opening.
    pub fn open(&self, group: &str, id: PartitionId) -> Result<Arc<Slot>, Error> {
        let (led, table) = (self.leadership(id)?, &mut *self.table.lock());
        let known = table.by_group.get_key_value(group);
        let old = known.and_then(|(_, slots)| slots.get(&id));
        if let Some(slot) = old.filter(|slot| slot.led.epoch >= led.epoch && !slot.is_closed()) {
            return Ok(slot.clone());
        } else if old.is_none() && table.count == MAX_OPEN {
            let message =
                format!("this broker serves {MAX_OPEN} partitions of share groups, which is its limit");
            return Err(Error::new(ErrorCode::LimitExceeded, message));
        }
        let slot = Arc::new(Slot::new(known.map_or_else(|| group.into(), |(name, _)| name.clone()), led));
        let replaced = table.by_group.entry(slot.group.clone()).or_default().insert(id, slot.clone());
        table.count += usize::from(replaced.is_none());
        if self.opened.send(slot.clone()).is_err() {
            slot.close(Error::new(ErrorCode::Unavailable, "the broker is stopping"));
        }
        Ok(slot)
    }

    /// Returns only if a task panics.
    pub async fn run(self: &Arc<Self>) -> Error {
        let (mut opened, mut tasks) = (self.to_run.lock().take().expect("it runs once"), JoinSet::new());
        loop {
            tokio::select! {
                Some(slot) = opened.recv() => drop(tasks.spawn(self.clone().keep(slot))),
                Some(ended) = tasks.join_next() => if let Err(error) = ended {
                    return Error::new(ErrorCode::Unspecified, format!("a share partition has failed: {error}"));
                },
            }
        }
    }

    async fn keep(self: Arc<Self>, slot: Arc<Slot>) {
        let Err(cause) = self.keeper.keep(&slot).await;
        let (id, group) = (slot.led.partition, &slot.group);
        tracing::debug!(
            "group {group:?} closes in {}: {cause}",
            self.keeper.metadata.latest().partition_name(id)
        );
        slot.close(cause);
        let table = &mut *self.table.lock();
        let Some(slots) = table.by_group.get_mut(group) else { return };
        if slots.get(&id).is_some_and(|current| Arc::ptr_eq(current, &slot)) {
            slots.swap_remove(&id);
            table.count -= 1;
        }
        if slots.is_empty() {
            table.by_group.remove(group);
        }
    }
}
