//! What a broker remembers of the quorum across restarts: where the controllers are, since those in
//! its flags may all have been replaced, and the latest generation, since controllers of an earlier
//! one may come back.

use std::sync::Arc;

use parking_lot::Mutex;
use prost::Message;
use raftline_metadata::{Generation, Voter};
use raftline_proto::Error;
use raftline_proto::internal::KnownQuorum;
use raftline_storage::{DataDir, whole_file};

use crate::node::blocking;
use crate::node::storage::{Storage, read_hint};

const FILE: &str = "controllers";
const VERSION: u32 = 1;

pub struct Memory {
    storage: Arc<Storage>,
    known: Mutex<KnownQuorum>,
}

/// Blocks.
pub fn recall(dir: &DataDir) -> Result<KnownQuorum, Error> {
    let stored = read_hint(dir, FILE, VERSION, "the broker looks for the quorum at --controllers only")?;
    Ok(stored.and_then(|bytes| KnownQuorum::decode(bytes).ok()).unwrap_or_default())
}

impl Memory {
    pub fn new(storage: &Arc<Storage>) -> Memory {
        Memory { storage: storage.clone(), known: Mutex::new(storage.known_quorum.clone()) }
    }

    pub fn addresses(&self) -> Vec<String> {
        self.known.lock().addresses.clone()
    }

    pub fn generation(&self) -> Generation {
        Generation::from_wire(self.known.lock().generation)
    }

    pub async fn note_voters(&self, voters: &[Voter]) -> Result<(), Error> {
        let addresses = voters.iter().map(|voter| voter.address.clone()).collect();
        self.store(KnownQuorum { addresses, generation: self.generation().to_wire() }).await
    }

    pub async fn note_generation(&self, generation: Generation) -> Result<(), Error> {
        self.store(KnownQuorum { addresses: self.addresses(), generation: generation.to_wire() }).await
    }

    async fn store(&self, next: KnownQuorum) -> Result<(), Error> {
        if *self.known.lock() == next {
            return Ok(());
        }
        let (storage, bytes) = (self.storage.clone(), next.encode_to_vec());
        blocking(move || {
            whole_file::write(&**storage.dir.fs(), &storage.dir.path().join(FILE), VERSION, &bytes)
        })
        .await?;
        *self.known.lock() = next;
        Ok(())
    }
}
