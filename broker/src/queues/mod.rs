//! The shell around the [share partitions](raftline_coordinator::queue) that this broker leads. The workers of every
//! protocol enter here.
//!
//! A share partition is opened when a worker first asks for its records, and dropped once it is idle. Meanwhile it has a
//! `Slot`, whose lock requests enter directly, and a task that stores its changes, writes its dead letters and keeps its
//! time. A slot's lock is never held together with a shard's.

mod admin;
mod coordinator;
mod gauge;
mod keeper;
mod letters;
mod receive;
mod slot;
mod slots;
pub mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use raftline_coordinator::group::{ShareBeat, limits};
use raftline_coordinator::queue::{Ack, Acquired};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::{Feature, Image};
use raftline_proto::batch::Batch;
use raftline_proto::{Error, PartitionId};
use raftline_server::{Caller, Hold};

pub use self::admin::QueueAdmin;
pub(crate) use self::coordinator::{RemoteGroups, client};
pub(crate) use self::keeper::Keeper;
use self::receive::Receipt;
use self::slot::{Slot, for_clients};
use self::slots::Slots;
use crate::confirm::Confirmer;
pub use crate::coordinator::Alteration;
use crate::metadata::permit;

/// What a worker asks for.
pub struct Wish {
    /// They are served in this order.
    pub partitions: Vec<PartitionId>,
    /// With 0 it waits until there are records, and takes none.
    pub max_records: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    /// Otherwise it may get up to twice `max_records`, to finish a batch.
    pub is_strict: bool,
}

#[derive(Default)]
pub struct Delivered {
    /// They may have other records too.
    pub batches: Vec<Batch>,
    pub acquired: Vec<Acquired>,
}

pub struct Exchanged {
    /// One for each partition with acknowledgements, in order.
    pub acknowledged: Vec<Result<(), Error>>,
    /// Only the partitions that have records or an error.
    pub delivered: Vec<(PartitionId, Result<Delivered, Error>)>,
    pub lock: Duration,
    /// For the batches. It must be kept until they are sent.
    pub hold: Hold,
}

pub struct Queues {
    slots: Arc<Slots>,
    confirmer: Confirmer,
}

impl Queues {
    pub(crate) fn new(keeper: Keeper, confirmer: &Confirmer) -> Queues {
        Queues { slots: Slots::new(keeper), confirmer: confirmer.clone() }
    }

    /// Returns only if a share partition's task panics.
    pub(crate) async fn run(&self) -> Error {
        self.slots.run().await
    }

    /// Takes a worker's acknowledgements, waits until they are stored, and then waits for records. A partition's
    /// acknowledgements count all or none.
    pub async fn exchange(
        &self,
        caller: &Caller,
        group: &str,
        worker: &str,
        acks: Vec<(PartitionId, Vec<Ack>)>,
        wish: Option<Wish>,
    ) -> Result<Exchanged, Error> {
        let (image, rights) = (self.admit(group, worker)?, caller.rights());
        rights.require(Operation::Read, Resource::Group(group))?;
        // It arrives first, so that storing the acknowledgements also shows that the state is current.
        let receipt = wish.map(|wish| Receipt::begin(self, caller, group, worker, wish));
        let applied = acks.iter().map(|(id, acks)| {
            permit(&image, &rights, Operation::Read, id.topic)?;
            self.acknowledge(group, worker, *id, acks)
        });
        let stored = Vec::from_iter(applied).into_iter().map(|applied| async {
            let (slot, serial) = applied?;
            slot.wait_until_stored(serial).await
        });
        let acknowledged = join_all(stored).await;
        let (delivered, hold) = match receipt {
            Some(receipt) => receipt.finish().await?,
            None => Default::default(),
        };
        let lock = self.slots.keeper.metadata.latest().group_settings(group).lock;
        Ok(Exchanged { acknowledged, delivered, lock, hold })
    }

    /// For another broker: takes acknowledgements that each count or fail by themselves. A refusal also waits until
    /// all is stored, since its cause may be an earlier try of the same call that is not stored yet.
    pub async fn settle(
        &self,
        group: &str,
        worker: &str,
        acks: &BTreeMap<PartitionId, Vec<Ack>>,
    ) -> Result<Vec<Vec<Result<(), Error>>>, Error> {
        self.admit(group, worker)?;
        let settle = async |id: PartitionId, acks: &[Ack]| {
            self.slots.leadership(id)?;
            let Some(slot) = self.slots.find(group, id) else { return Ok(None) };
            let applied = self.slots.keeper.enter(&slot, |core, now| {
                let results = acks.chunks(1).map(|ack| core.acknowledge(worker, ack, now).map(drop));
                (Vec::from_iter(results), core.latest_serial())
            });
            let Some((results, serial)) = applied.map_err(for_clients)? else { return Ok(None) };
            slot.wait_until_stored(serial).await.map(|()| Some(results))
        };
        let all = join_all(Vec::from_iter(acks.iter().map(|(id, acks)| settle(*id, acks)))).await;
        let results = all.into_iter().zip(acks.values()).map(|(results, acks)| match results {
            Ok(Some(results)) => results,
            Ok(None) => acks.iter().map(|ack| Err(Ack::not_held(ack.offsets.start))).collect(),
            Err(error) => vec![Err(error); acks.len()],
        });
        Ok(results.collect())
    }

    /// Releases what a worker holds in these partitions.
    pub fn dismiss(&self, group: &str, worker: &str, partitions: &[PartitionId]) {
        for slot in partitions.iter().filter_map(|id| self.slots.find(group, *id)) {
            // A slot that is closed, or not open yet, has no locks.
            _ = self.slots.keeper.enter(&slot, |core, now| core.dismiss(worker, now));
        }
    }

    /// For another broker: has dead records delivered again, and waits until that is stored.
    pub async fn requeue(
        &self,
        group: &str,
        id: PartitionId,
        offsets: &[u64],
        republished: u64,
    ) -> Result<(), Error> {
        let slot = self.slots.open(group, id)?;
        slot.wait_until_stored(0).await?;
        let serial = self
            .slots
            .keeper
            .enter(&slot, |core, _| core.requeue(offsets).inspect(|_| core.on_republished(republished)))?;
        slot.wait_until_stored(serial.expect("the slot has opened")?).await
    }

    fn admit(&self, group: &str, worker: &str) -> Result<Arc<Image>, Error> {
        let image = self.slots.keeper.metadata.image()?;
        image.require(Feature::Queues)?;
        limits::check_name(group)?;
        ShareBeat::check_member_id(worker).map(|()| image)
    }

    fn acknowledge(
        &self,
        group: &str,
        worker: &str,
        id: PartitionId,
        acks: &[Ack],
    ) -> Result<(Arc<Slot>, u64), Error> {
        Ack::check_order(acks)?;
        self.slots.leadership(id)?;
        let not_held = || Ack::not_held(acks.first().map_or(0, |ack| ack.offsets.start));
        let slot = self.slots.find(group, id).ok_or_else(not_held)?;
        let serial = self
            .slots
            .keeper
            .enter(&slot, |core, now| core.acknowledge(worker, acks, now))
            .map_err(for_clients)?;
        Ok((slot, serial.ok_or_else(not_held)??))
    }
}
