//! An object store that is slow, goes down, loses its answers, and carries requests out long after they have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use raftline_archive::{Pending, Store};
use raftline_proto::{Error, ErrorCode};

use crate::tasks::{PATIENCE, Port};
use crate::world::World;

pub const URL: &str = "simulated://";

/// What the store holds. The checks read it directly.
#[derive(Clone, Default)]
pub struct Bucket(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    objects: BTreeMap<String, Bytes>,
    /// With the deleted ones.
    ever: BTreeMap<String, u32>,
    read: BTreeSet<String>,
}

/// The store as a node has it.
#[derive(Clone)]
pub struct Remote(pub Port);

impl Bucket {
    /// The objects that `reads` leaves unread.
    pub fn unread_after(&self, reads: impl FnOnce()) -> Vec<String> {
        self.0.lock().read.clear();
        reads();
        let Contents { objects, read, .. } = &*self.0.lock();
        objects.keys().filter(|name| !read.contains(*name)).cloned().collect()
    }
}

fn ready<T: Send + 'static>(outcome: Result<T, Error>) -> Pending<'static, T> {
    Box::pin(std::future::ready(outcome))
}

/// The result of what reads a [`Bucket`] directly, and so never waits.
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    futures::FutureExt::now_or_never(work).unwrap()
}

impl Store for Bucket {
    fn url(&self) -> &str {
        URL
    }

    fn put<'a>(&'a self, name: &'a str, parts: Vec<Bytes>) -> Pending<'a, ()> {
        let (bytes, mut contents) = (Bytes::from(parts.concat()), self.0.lock());
        // A checksum of bytes that end with their own checksum would be the same for all.
        let digest = raftline_proto::batch::crc32c(&bytes[..bytes.len() - 4]);
        assert_eq!(
            *contents.ever.entry(name.into()).or_insert(digest),
            digest,
            "{name} is given to two objects"
        );
        contents.objects.insert(name.into(), bytes);
        ready(Ok(()))
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Pending<'a, Bytes> {
        let mut contents = self.0.lock();
        contents.read.insert(name.into());
        let part = |bytes: &Bytes| {
            range.map_or(bytes.clone(), |range| bytes.slice(range.start as usize..range.end as usize))
        };
        ready(
            contents
                .objects
                .get(name)
                .map(part)
                .ok_or_else(|| Error::new(ErrorCode::BadObject, format!("{name} is missing"))),
        )
    }

    fn list<'a>(&'a self, folder: &'a str) -> Pending<'a, Vec<String>> {
        let contents = self.0.lock();
        let names =
            contents.objects.range(format!("{folder}/")..format!("{folder}0")).map(|(name, _)| name.clone());
        ready(Ok(names.collect()))
    }

    fn delete(&self, names: Vec<String>) -> Pending<'_, ()> {
        names.iter().for_each(|name| _ = self.0.lock().objects.remove(name));
        ready(Ok(()))
    }

    fn open(&self, _: &str) -> Result<Arc<dyn Store>, Error> {
        Ok(Arc::new(self.clone()))
    }
}

impl Remote {
    fn request<T: Send + 'static>(
        &self,
        what: impl FnOnce(&Bucket) -> Result<T, Error> + Send + 'static,
    ) -> Pending<'static, T> {
        self.0.call(2 * PATIENCE, |world, answer| {
            let failure = || Err(Error::new(ErrorCode::StoreFailed, "the store has failed"));
            let is_down = world.storm && world.time < world.archive.down_until;
            let is_unlucky = world.storm && world.chance(world.plan.loss / 3.0);
            let [there, back] = [(); 2].map(|()| world.delay(world.plan.network_delay / 2));
            if is_down || is_unlucky {
                let late = world.span(0..3000);
                if world.rng.bool() {
                    world.after(late, |world| _ = what(&world.archive.bucket));
                }
                return world.after(there, move |_| answer.give(failure()));
            }
            world.after(there, move |world: &mut World| {
                let outcome = what(&world.archive.bucket);
                world.after(back, move |_| answer.give(outcome));
            });
        })
    }
}

impl Store for Remote {
    fn url(&self) -> &str {
        URL
    }

    fn put<'a>(&'a self, name: &'a str, parts: Vec<Bytes>) -> Pending<'a, ()> {
        let name = name.to_owned();
        self.request(move |bucket| at_once(bucket.put(&name, parts)))
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Pending<'a, Bytes> {
        let name = name.to_owned();
        self.request(move |bucket| at_once(bucket.get(&name, range)))
    }

    fn list<'a>(&'a self, folder: &'a str) -> Pending<'a, Vec<String>> {
        let folder = folder.to_owned();
        self.request(move |bucket| at_once(bucket.list(&folder)))
    }

    fn delete(&self, names: Vec<String>) -> Pending<'_, ()> {
        self.request(move |bucket| at_once(bucket.delete(names)))
    }

    fn open(&self, _: &str) -> Result<Arc<dyn Store>, Error> {
        Ok(Arc::new(self.clone()))
    }
}
