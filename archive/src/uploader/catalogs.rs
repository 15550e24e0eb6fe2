//! The catalogs that a broker knows.

use std::sync::Arc;

use parking_lot::Mutex;
use raftline_proto::{ClusterId, Error};

use crate::catalog::Catalog;
use crate::round::Round;
use crate::store::Store;

/// Takes a catalog, and whether it counts. It is called under a lock, so that it sees them in order.
type Listener = Box<dyn Fn(&Arc<Catalog>, bool) + Send + Sync>;

pub struct Catalogs {
    pub store: Arc<dyn Store>,
    known: Mutex<Known>,
    listener: Listener,
}

#[derive(Default)]
struct Known {
    confirmed: Option<Arc<Catalog>>,
    /// It may never come to count. It is good to read by all the same, and needs no controller.
    newest: Option<Arc<Catalog>>,
}

impl Catalogs {
    pub fn new(store: Arc<dyn Store>, listener: Listener) -> Catalogs {
        Catalogs { store, known: Mutex::default(), listener }
    }

    pub fn newest(&self) -> Option<Arc<Catalog>> {
        self.known.lock().newest.clone()
    }

    pub(super) fn confirmed(&self) -> Option<Arc<Catalog>> {
        self.known.lock().confirmed.clone()
    }

    /// Looks for a newer catalog in the store. A store with none counts as having an empty one.
    pub async fn refresh(&self, cluster: Option<ClusterId>) -> Result<Arc<Catalog>, Error> {
        let round = Catalog::newest(&*self.store, cluster).await?;
        if let Some(known) = self.newest().filter(|known| Some(known.head.round) >= round) {
            return Ok(known);
        }
        let catalog = Arc::new(match round {
            Some(round) => Catalog::load(&*self.store, round).await?,
            None => Catalog::default(),
        });
        self.adopt(&catalog, false);
        Ok(catalog)
    }

    /// The archivist has said that this catalog counts.
    pub(super) async fn learn(&self, round: Round) -> Result<(), Error> {
        if self.confirmed().is_none_or(|known| known.head.round < round) {
            let catalog = match self.newest().filter(|known| known.head.round == round) {
                Some(known) => known,
                None => Arc::new(Catalog::load(&*self.store, round).await?),
            };
            self.adopt(&catalog, true);
        }
        Ok(())
    }

    fn adopt(&self, catalog: &Arc<Catalog>, counts: bool) {
        let is_news =
            |known: &Option<Arc<Catalog>>| known.as_ref().is_none_or(|it| it.head.round < catalog.head.round);
        let Known { confirmed, newest } = &mut *self.known.lock();
        if counts && is_news(confirmed) {
            *confirmed = Some(catalog.clone());
            (self.listener)(catalog, true);
        } else if confirmed.is_none() && is_news(newest) {
            (self.listener)(catalog, false);
        }
        if is_news(newest) {
            *newest = Some(catalog.clone());
        }
    }
}
