//! The entry point of the crate.

use std::sync::Arc;

use raftline_rpc::{Contacts, Dialer};
use tonic::codegen::http::HeaderValue;

use crate::cluster::Cluster;
use crate::{
    Admin, ClientConfig, Consumer, ConsumerConfig, Error, GroupConfig, GroupConsumer, Producer,
    ProducerConfig, Query, QueueConfig, QueueConsumer, Result, Search, TransactionConfig,
    TransactionalProducer,
};

/// A handle on one cluster. Clones are cheap, and share connections and routes.
#[derive(Clone, Debug)]
pub struct Client {
    cluster: Arc<Cluster>,
    contacts: Arc<Contacts>,
}

impl Client {
    /// Connects through any of 1 to 64 addresses, written `HOST:PORT,HOST:PORT`.
    ///
    /// One broker is enough: the client learns the others from it. Controllers will do for
    /// [`Admin::cluster_status`] and [`Admin::quorum_status`]. If no node answers within 2 s, the error
    /// names each address and its cause.
    pub async fn connect(bootstrap: impl AsRef<str>) -> Result<Client> {
        Client::connect_with(&ClientConfig::new().bootstrap(bootstrap.as_ref())).await
    }

    /// As [`connect`](Self::connect), with TLS or credentials. Wrong ones make it fail.
    pub async fn connect_with(config: &ClientConfig) -> Result<Client> {
        Client::dial(&config.dialer()?, &config.addresses(), config.rack.clone()).await
    }

    pub(crate) async fn dial(dialer: &Dialer, addresses: &[String], rack: Option<String>) -> Result<Client> {
        let contacts = Contacts::new(dialer, addresses).map_err(Error::from_wire)?;
        dialer.log_in().await.map_err(Error::from_wire)?;
        let cluster = Cluster::new(dialer.clone(), addresses, rack);
        cluster.live_node().await.map_err(Error::from_wire)?;
        Ok(Client { cluster: Arc::new(cluster), contacts: Arc::new(contacts) })
    }

    pub(crate) fn acting_for(&self, user: HeaderValue) -> Result<Client> {
        let (cluster, contacts) = self.cluster.acting_for(user).map_err(Error::from_wire)?;
        Ok(Client { cluster: Arc::new(cluster), contacts: Arc::new(contacts) })
    }

    /// Starts a producer, which runs as a task on the current Tokio runtime.
    pub fn producer(&self, config: ProducerConfig) -> Producer {
        Producer::plain(self.cluster.clone(), config)
    }

    /// Starts a producer that writes in transactions. It fences earlier ones of the same id, and returns once
    /// what they have left open is aborted.
    pub async fn transactional_producer(&self, config: TransactionConfig) -> Result<TransactionalProducer> {
        TransactionalProducer::start(self.cluster.clone(), config).await
    }

    /// Starts a consumer with no partitions yet, which runs as a task on the current Tokio runtime.
    pub fn consumer(&self, config: ConsumerConfig) -> Consumer {
        Consumer::start(self.cluster.clone(), config)
    }

    /// Starts a member of a consumer group, which runs as tasks on the current Tokio runtime.
    ///
    /// It checks the settings and the topics, and then joins in the background.
    pub async fn group_consumer(&self, config: GroupConfig) -> Result<GroupConsumer> {
        GroupConsumer::start(self.cluster.clone(), config).await
    }

    /// Starts a worker of a queue, which is a share group (KIP-932).
    ///
    /// It checks the topics. The first receive joins the group, and creates it if need be.
    pub async fn queue_consumer(&self, config: QueueConfig) -> Result<QueueConsumer> {
        QueueConsumer::start(self.cluster.clone(), config).await
    }

    /// Prepares a search, which begins with its first [`next`](Search::next).
    pub fn search(&self, query: Query) -> Search {
        Search::new(self.cluster.clone(), query)
    }

    /// Manages topics and groups, and reports on the cluster.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone(), self.contacts.clone())
    }
}
