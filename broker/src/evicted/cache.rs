//! The blocks and lists that were last read from the object store, and the reads that are under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use raftline_archive::{Entry, Node, Nodes, Objects, Pending, Place};
use raftline_proto::Error;
use tokio::sync::Semaphore;

const CACHE_BYTES: u64 = 128 << 20;
/// What a node takes beyond its stored bytes, roughly.
const OVERHEAD_BYTES: u64 = 4 << 10;
const LOADS_AT_ONCE: usize = 24;
/// Readers get a failure for this long, and then try the store again.
const FAILURE_LASTS: Duration = Duration::from_secs(1);
const UNUSED_FOR: Duration = Duration::from_secs(30);

type Load = Shared<BoxFuture<'static, Result<Arc<Node>, Error>>>;

pub struct Cache {
    slots: Mutex<Slots>,
    turns: Semaphore,
}

#[derive(Default)]
struct Slots {
    by_place: BTreeMap<Place, Slot>,
    /// Those that have been loaded, least recently used first.
    order: BTreeMap<(Instant, u64), Place>,
    uses: u64,
    bytes: u64,
}

struct Slot {
    load: Load,
    /// Its key in the order, and whether it has failed. `None` while it loads.
    loaded: Option<((Instant, u64), bool)>,
}

/// The cache, in front of the objects of one catalog.
pub struct Cached(pub Arc<Cache>, pub Objects);

impl Cache {
    pub fn new() -> Arc<Cache> {
        Arc::new(Cache { slots: Mutex::default(), turns: Semaphore::new(LOADS_AT_ONCE) })
    }

    pub fn bytes(&self) -> u64 {
        self.slots.lock().bytes
    }

    /// Whether a read that nobody waits for yet would hold up none that somebody does.
    pub fn is_idle(&self) -> bool {
        self.turns.available_permits() > 0
    }

    pub fn drop_unused(&self) {
        self.slots.lock().trim();
    }
}

impl Slots {
    fn touch(&mut self, place: &Place, has_failed: bool) {
        self.uses += 1;
        let (key, Some(slot)) = ((Instant::now(), self.uses), self.by_place.get_mut(place)) else { return };
        match slot.loaded.replace((key, has_failed)) {
            Some((old, _)) => _ = self.order.remove(&old),
            None => self.bytes += place.len + OVERHEAD_BYTES,
        }
        self.order.insert(key, place.clone());
    }

    fn remove(&mut self, key: (Instant, u64)) {
        let Some(place) = self.order.remove(&key) else { return };
        self.by_place.remove(&place);
        self.bytes -= place.len + OVERHEAD_BYTES;
    }

    /// The last stays, however large it is.
    fn trim(&mut self) {
        while let Some((&key, _)) = self.order.first_key_value()
            && ((self.bytes > CACHE_BYTES && self.order.len() > 1) || key.0.elapsed() >= UNUSED_FOR)
        {
            self.remove(key);
        }
    }
}

impl Nodes for Cached {
    /// The load begins at once, and goes on if the future is dropped.
    fn load<'a>(&'a self, entry: &'a Entry) -> Pending<'a, Arc<Node>> {
        let (place, mut slots) = (&entry.place, self.0.slots.lock());
        match slots.by_place.get(place).and_then(|slot| slot.loaded) {
            Some((key, true)) if key.0.elapsed() >= FAILURE_LASTS => slots.remove(key),
            Some((_, false)) => slots.touch(place, false),
            _ => {}
        }
        let slot = slots.by_place.entry(place.clone()).or_insert_with(|| {
            let (cache, objects, entry) = (self.0.clone(), self.1.clone(), entry.clone());
            let load = raftline_store::spawn(async move {
                let _turn = cache.turns.acquire().await;
                let node = objects.load(&entry).await;
                let mut slots = cache.slots.lock();
                slots.touch(&entry.place, node.is_err());
                slots.trim();
                node
            });
            let load = load.boxed().shared();
            // A reader that does not wait must still find it finished.
            tokio::spawn(load.clone());
            Slot { load, loaded: None }
        });
        Box::pin(slot.load.clone())
    }
}
