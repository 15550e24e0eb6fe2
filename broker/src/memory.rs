//! What a broker remembers of the quorum across restarts: where the controllers are, since those in
//! its flags may all have been replaced, and the latest recovery epoch, since controllers of an earlier
//! one may come back. Also its last registration and a recent time, which show if the directory was put
//! back or the clock has jumped.

use std::sync::Arc;

use parking_lot::Mutex;
use raftline_metadata::{Feature, Image, RecoveryEpoch};
use raftline_proto::internal::KnownQuorum;
use raftline_proto::{BrokerEpoch, Error, Now};

use crate::blocking::blocking;
use crate::storage::{Storage, remember};

const TIME_STEP_MS: u64 = 10 * 60_000;

pub struct Memory {
    storage: Arc<Storage>,
    known: Mutex<KnownQuorum>,
    writing: tokio::sync::Mutex<()>,
}

impl Memory {
    pub fn new(storage: &Arc<Storage>) -> Memory {
        Memory {
            storage: storage.clone(),
            known: Mutex::new(storage.known_quorum.clone()),
            writing: Default::default(),
        }
    }

    pub fn addresses(&self) -> Vec<String> {
        self.known.lock().addresses.clone()
    }

    pub fn recovery_epoch(&self) -> RecoveryEpoch {
        RecoveryEpoch::from_wire(self.known.lock().recovery_epoch)
    }

    pub fn is_rebuilt(&self) -> bool {
        self.known.lock().is_rebuilt
    }

    pub fn last_epoch(&self) -> Option<u64> {
        self.known.lock().broker_epoch
    }

    pub async fn note_image(&self, image: &Image) -> Result<(), Error> {
        self.store(|known| {
            known.addresses = image.voters().iter().map(|voter| voter.address.clone()).collect();
            known.may_rebuild = image.has(Feature::Repairs);
        })
        .await
    }

    pub async fn note_registration(
        &self,
        recovery_epoch: RecoveryEpoch,
        epoch: BrokerEpoch,
    ) -> Result<(), Error> {
        self.store(|known| {
            (known.recovery_epoch, known.broker_epoch, known.is_rebuilt) =
                (recovery_epoch.to_wire(), Some(epoch.0), false)
        })
        .await
    }

    /// It writes only now and then, and only a time that is not in doubt.
    pub async fn note_time(&self, now: Now) -> Result<(), Error> {
        let stored = self.known.lock().agreed_unix_ms;
        if now.is_doubted || stored.is_some_and(|stored| stored.abs_diff(now.unix_ms) < TIME_STEP_MS) {
            return Ok(());
        }
        self.store(|known| known.agreed_unix_ms = Some(now.unix_ms)).await
    }

    /// A change that changes nothing waits for no other, which may be stuck on a hung disk.
    async fn store(&self, change: impl Fn(&mut KnownQuorum)) -> Result<(), Error> {
        let changed = || {
            let known = self.known.lock();
            let mut next = known.clone();
            change(&mut next);
            (next != *known).then_some(next)
        };
        if changed().is_none() {
            return Ok(());
        }
        let _turn = self.writing.lock().await;
        let Some(next) = changed() else { return Ok(()) };
        let (storage, stored) = (self.storage.clone(), next.clone());
        blocking(move || remember(&storage.dir, &stored)).await?;
        *self.known.lock() = next;
        Ok(())
    }
}
