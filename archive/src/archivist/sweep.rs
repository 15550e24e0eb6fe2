//! Deleting what no catalog that is kept can name: expired records, deleted topics, and the leftovers of failed rounds.

use std::collections::BTreeSet;

use raftline_proto::Error;

use super::Archivist;
use super::point::object_names;
use crate::catalog::Catalog;
use crate::manifest::Place;
use crate::round::{CATALOGS, DATA, IMPORTED, Round};
use crate::store::Pending;

impl Archivist {
    /// It may run beside later rounds, and even under a later archivist. Returns the number of objects that it deleted.
    pub fn sweep(&self) -> Pending<'static, u64> {
        let (objects, catalog, cluster) = (self.objects(), self.catalog.clone(), self.cluster_id());
        Box::pin(async move {
            let (store, head) = (&*objects.store, &catalog.head);
            // A restore from this cluster's own store needs its point until it has copied it.
            if head.mounts.iter().any(|mount| mount.url == store.url()) {
                return Ok::<_, Error>(0);
            }
            Catalog::newest(store, Some(cluster?)).await?;
            let oldest = match head.points.first().filter(|first| first.round != head.round) {
                Some(first) => &Catalog::load(store, first.round).await?,
                None => &*catalog,
            };
            let mut named = object_names(&objects, oldest, None).await?;
            named.extend(oldest.head.image.iter().chain(&oldest.head.offsets).map(Place::name));
            let points = BTreeSet::from_iter(head.points.iter().map(|point| point.round));
            let mut deleted = 0;
            // Catalogs go first, so that none is left without its objects.
            for folder in [CATALOGS, DATA, IMPORTED] {
                let mut garbage = store.list(folder).await?;
                garbage.retain(|name| match Round::of(name).filter(|round| round.tag == head.round.tag) {
                    Some(round) if folder == CATALOGS => round < head.round && !points.contains(&round),
                    Some(round) => round <= oldest.head.round && !named.contains(name),
                    None => false,
                });
                deleted += garbage.len() as u64;
                if !garbage.is_empty() {
                    store.delete(garbage).await?;
                }
            }
            Ok(deleted)
        })
    }
}
