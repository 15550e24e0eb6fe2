//! What the archive needs of an object store.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use raftline_proto::Error;

pub type Pending<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// One prefix of a bucket. A listing must show every object whose put has returned. A call that fails may take effect
/// all the same, even much later.
pub trait Store: Send + Sync {
    fn url(&self) -> &str;

    fn put<'a>(&'a self, name: &'a str, parts: Vec<Bytes>) -> Pending<'a, ()>;

    /// Fails with `BadObject` if there is no such object.
    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Pending<'a, Bytes>;

    /// The full names of all objects below a folder, in any order.
    fn list<'a>(&'a self, folder: &'a str) -> Pending<'a, Vec<String>>;

    fn delete(&self, names: Vec<String>) -> Pending<'_, ()>;

    /// Another store, reached with this node's credentials.
    fn open(&self, url: &str) -> Result<Arc<dyn Store>, Error>;
}
