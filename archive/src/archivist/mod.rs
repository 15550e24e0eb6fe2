//! The active controller's side: it leads the rounds, and stores their catalogs.

mod point;
mod restore;
mod round;
mod sweep;

use std::sync::Arc;

use raftline_metadata::{Image, ImportedTopic, OFFSETS_TOPIC, StoreMark, TRANSACTIONS_TOPIC};
use raftline_proto::{BrokerId, ClusterId, Error, ErrorCode, Now, TopicId};

pub use self::point::{RecoveryPoint, Verified};
pub use self::restore::Restore;
pub use self::round::Outcome;
use crate::catalog::Catalog;
use crate::limits::Limits;
use crate::messages::{Reply, Request};
use crate::objects::Objects;
use crate::round::Round;
use crate::store::{Pending, Store};

/// What an archivist needs of its controller.
pub trait Cluster: Send + Sync {
    /// By the clocks of most nodes.
    fn now(&self) -> Now;
    /// An image with all that was committed before the call. It fails unless this controller is still the active one.
    fn current_image(&self) -> Pending<'_, Image>;
    /// It gives up when the broker is fenced, or is too slow for the step.
    fn ask(&self, broker: BrokerId, request: Request) -> Pending<'_, Reply>;
    /// The topics of the transaction coordinators and of the group coordinators.
    fn coordinator_topics(&self) -> [&'static str; 2] {
        [TRANSACTIONS_TOPIC, OFFSETS_TOPIC]
    }
    fn note_store(&self, mark: StoreMark) -> Pending<'_, ()>;
    fn new_topic_id(&self) -> TopicId;
    /// Says why a topic cannot be created, if it cannot.
    fn check_topic(&self, topic: ImportedTopic) -> Pending<'_, ()>;
    /// These two are harmless to repeat.
    fn import_topic(&self, topic: ImportedTopic, user: Option<String>) -> Pending<'_, ()>;
    fn import_rules(&self, old: Image, user: Option<String>) -> Pending<'_, ()>;
}

/// It lives for one controller's time in office, and does one thing at a time.
pub struct Archivist {
    store: Arc<dyn Store>,
    cluster: Arc<dyn Cluster>,
    limits: Limits,
    /// The last that was begun.
    round: Round,
    /// The last that counts.
    catalog: Arc<Catalog>,
}

impl Archivist {
    /// Goes on from the newest catalog in the store. `attempt` must rise with each call by one active controller.
    pub async fn take_office(
        store: Arc<dyn Store>,
        cluster: Arc<dyn Cluster>,
        limits: Limits,
        attempt: u64,
    ) -> Result<Archivist, Error> {
        let image = cluster.current_image().await?;
        let id = image.cluster_id().ok_or_else(Error::no_quorum)?;
        let mut catalog = match Catalog::newest(&*store, Some(id)).await? {
            Some(round) => Catalog::load(&*store, round).await?,
            None => Catalog::default(),
        };
        let round = Round { office: image.offset().0, number: attempt, tag: Round::tag_of(id) };
        if catalog.head.round >= round {
            let message = format!("{} has a catalog that is newer than this cluster's metadata", store.url());
            let help =
                "if the controllers were started from a copy of their data, give them a prefix of their own";
            return Err(Error::new(ErrorCode::BadObject, message).with_help(help));
        } else if let Some(mark) = image.store().filter(|mark| catalog.head.round.office < mark.office) {
            let message =
                format!("{} lacks the catalog that this cluster has stored in {}", store.url(), mark.url);
            return Err(Error::new(ErrorCode::BadObject, message));
        }
        let mark = StoreMark { url: store.url().into(), office: round.office };
        catalog.head.cluster_id = id.to_bytes();
        let mut archivist = Archivist { store, cluster, limits, round, catalog: Arc::default() };
        archivist.store_catalog(catalog).await?;
        archivist.cluster.note_store(mark).await?;
        Ok(archivist)
    }

    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    fn begin_round(&mut self) -> Catalog {
        self.round.number += 1;
        Catalog::clone(&self.catalog)
    }

    /// It fails if the store has lost the last catalog, since it has then lost the objects that both name.
    async fn commit(&mut self, catalog: Catalog) -> Result<(), Error> {
        self.store.get(&self.catalog.head.round.catalog_name(), Some(0..1)).await?;
        self.store_catalog(catalog).await
    }

    /// After an error the catalog may be in the store all the same. Only a later archivist would go on from it.
    async fn store_catalog(&mut self, mut catalog: Catalog) -> Result<(), Error> {
        catalog.head.round = self.round;
        self.store.put(&self.round.catalog_name(), vec![catalog.encode()]).await?;
        self.cluster.current_image().await?;
        self.catalog = Arc::new(catalog);
        Ok(())
    }

    fn objects(&self) -> Objects {
        Objects { store: self.store.clone(), mounts: self.catalog.head.mounts.clone() }
    }

    fn cluster_id(&self) -> Result<ClusterId, Error> {
        ClusterId::from_bytes(&self.catalog.head.cluster_id)
    }
}
