//! What a front end is given.

use std::sync::Arc;

use crate::node::Node;
use crate::proxy::Proxy;

/// A broker, as the clients of one of its listeners see it.
#[derive(Clone)]
pub struct Api {
    pub node: Arc<Node>,
    pub proxy: Arc<Proxy>,
    /// The named listener that is served. Its clients are told the brokers' addresses on that one.
    pub listener: Option<Arc<str>>,
}
