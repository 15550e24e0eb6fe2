//! The clients of S3, Google Cloud Storage, Azure Blob Storage and a folder, as the archive's [`Store`].
//!
//! Requests run on [threads](spawn) of their own: signing and copying a large object takes milliseconds, for which no
//! producer should wait.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod backend;
mod location;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use raftline_archive::{CATALOGS, Pending, Store};
use raftline_proto::{Error, ErrorCode};
use raftline_server::{Counter, Family, Scrape};
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub use location::Location;

/// The clients of other stores that are kept for their connections.
const MAX_OTHERS: usize = 16;
/// A listing gives this many names for each request, and a deletion takes as many.
const NAMES_PER_REQUEST: usize = 1000;
const PROBES: &str = "probes";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(4).max(2);
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(threads)
        .thread_name("object-store")
        .on_thread_park(raftline_server::allocator::tidy_this_thread);
    builder.enable_all().build().expect("the process can start threads")
});

/// Starts work on the object store's threads. It ends when the future is dropped.
pub fn spawn<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> + Send + 'static {
    let task = AbortOnDropHandle::new(RUNTIME.spawn(work));
    async { task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub location: Location,
    /// Without credentials in the environment, ask the cloud's metadata service for the machine's own.
    pub asks_instance: bool,
}

pub struct Client {
    url: String,
    prefix: Path,
    folder: Option<PathBuf>,
    backend: Arc<dyn ObjectStore>,
    asks_instance: bool,
    meter: Meter,
    others: Mutex<BTreeMap<String, Arc<Client>>>,
}

type ByRequest = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Default)]
struct Meter {
    requests: ByRequest,
    failures: ByRequest,
    bytes: ByRequest,
}

impl Client {
    /// It makes no request yet. A folder is created if it is missing.
    pub fn new(config: &Config) -> Result<Arc<Client>, Error> {
        if let Location::Folder(path) = &config.location {
            std::fs::create_dir_all(path)
                .map_err(|error| failure(format!("cannot create {path:?}: {error}")))?;
        }
        let meter = Meter::default();
        // A series that first appears with a value shows no increase, and so would raise no alert.
        for kind in ["delete", "get", "list", "put"] {
            drop(meter.failures.get_or_create(&[("request", kind)]));
        }
        Client::with_meter(config, meter)
    }

    fn with_meter(Config { location, asks_instance }: &Config, meter: Meter) -> Result<Arc<Client>, Error> {
        let (url, backend) = (location.to_string(), backend::build(location, *asks_instance)?);
        let (prefix, asks_instance, others) = (location.prefix(), *asks_instance, Mutex::default());
        let folder = if let Location::Folder(path) = location { Some(path.clone()) } else { None };
        Ok(Arc::new(Client { url, prefix, folder, backend, asks_instance, meter, others }))
    }

    /// Tries each kind of request once. An error names the first that fails.
    pub async fn probe(&self, node: &str) -> Result<(), Error> {
        let name = format!("{PROBES}/{node}");
        self.list(PROBES).await?;
        self.put(&name, vec![Bytes::from_static(b"raftline")]).await?;
        self.get(&name, Some(0..8)).await?;
        self.delete(vec![name]).await
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let Meter { requests, failures, bytes } = &self.meter;
        scrape.add("store_requests", "Requests to object stores, without the retries", requests);
        scrape.add("store_failures", "Those that failed after their retries", failures);
        scrape.add("store_bytes", "Bytes sent to object stores, and read from them", bytes);
    }

    fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.prefix.clone(), Path::join)
    }

    /// A put would create a folder that was moved away or unmounted, and the object would be lost when that comes back.
    async fn require_folder(&self, name: &str) -> Result<(), Error> {
        let Some(root) = &self.folder else { return Ok(()) };
        let needs_catalogs = !name.starts_with(CATALOGS) && !name.starts_with(PROBES);
        let folder = if needs_catalogs { root.join(CATALOGS) } else { root.clone() };
        let gone = Error::new(ErrorCode::BadObject, format!("the folder {folder:?} is gone"));
        let is_there = RUNTIME.spawn_blocking(move || folder.is_dir()).await.unwrap_or(false);
        if is_there { Ok(()) } else { Err(gone) }
    }

    async fn request<T: Send + 'static>(
        &self,
        kind: &'static str,
        name: &str,
        call: impl Future<Output = object_store::Result<T>> + Send + 'static,
    ) -> Result<T, Error> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        self.count(&self.meter.requests, kind, 1);
        spawn(call).await.map_err(|error| {
            self.count(&self.meter.failures, kind, 1);
            let url = format!("{}/{name}", self.url);
            match error {
                NotFound { .. } if kind == "get" => Error::new(ErrorCode::BadObject, format!("object {url} is missing")),
                NotFound { .. } => failure(format!("cannot {kind} {url}: there is no such bucket")),
                PermissionDenied { .. } | Unauthenticated { .. } => failure(format!(
                    "the store refuses to {kind} {url}: the credentials are wrong, or lack the right to {kind} objects"
                )),
                error => failure(format!("cannot {kind} {url}: {}", backend::cause(&error, kind))),
            }
        })
    }

    fn count(&self, family: &ByRequest, kind: &'static str, amount: usize) {
        family.get_or_create(&[("request", kind)]).inc_by(amount as u64);
    }
}

impl Store for Client {
    fn url(&self) -> &str {
        &self.url
    }

    fn put<'a>(&'a self, name: &'a str, parts: Vec<Bytes>) -> Pending<'a, ()> {
        let (backend, path, len) =
            (self.backend.clone(), self.path(name), parts.iter().map(Bytes::len).sum());
        Box::pin(async move {
            self.require_folder(name).await?;
            self.request("put", name, async move { backend.put(&path, parts.into_iter().collect()).await })
                .await?;
            self.require_folder(name).await?;
            self.count(&self.meter.bytes, "put", len);
            Ok(())
        })
    }

    fn get<'a>(&'a self, name: &'a str, range: Option<Range<u64>>) -> Pending<'a, Bytes> {
        let (backend, path) = (self.backend.clone(), self.path(name));
        let call = async move {
            match range {
                Some(range) => backend.get_range(&path, range).await,
                None => backend.get(&path).await?.bytes().await,
            }
        };
        Box::pin(async move {
            self.request("get", name, call)
                .await
                .inspect(|bytes| self.count(&self.meter.bytes, "get", bytes.len()))
        })
    }

    fn list<'a>(&'a self, folder: &'a str) -> Pending<'a, Vec<String>> {
        let (backend, path) = (self.backend.clone(), self.path(folder));
        let skipped = if self.prefix.as_ref().is_empty() { 0 } else { self.prefix.as_ref().len() + 1 };
        let name = move |found: object_store::ObjectMeta| found.location.as_ref()[skipped..].to_owned();
        Box::pin(async move {
            let call = async move { backend.list(Some(&path)).map_ok(name).try_collect::<Vec<_>>().await };
            let names = self.request("list", folder, call).await?;
            self.count(&self.meter.requests, "list", names.len() / NAMES_PER_REQUEST);
            Ok(names)
        })
    }

    fn delete(&self, names: Vec<String>) -> Pending<'_, ()> {
        Box::pin(async move {
            for names in names.chunks(NAMES_PER_REQUEST) {
                let (backend, paths) =
                    (self.backend.clone(), Vec::from_iter(names.iter().map(|it| Ok(self.path(it)))));
                let call = async move {
                    let mut deleted = backend.delete_stream(stream::iter(paths).boxed());
                    while let Some(outcome) = deleted.next().await {
                        if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                            outcome?;
                        }
                    }
                    Ok(())
                };
                self.request("delete", &names[0], call).await?;
            }
            Ok(())
        })
    }

    fn open(&self, url: &str) -> Result<Arc<dyn Store>, Error> {
        let location: Location = url.parse()?;
        let (url, mut others) = (location.to_string(), self.others.lock());
        if let Some(known) = others.get(&url) {
            return Ok(known.clone());
        } else if others.len() >= MAX_OTHERS {
            others.clear();
        }
        let other =
            Client::with_meter(&Config { location, asks_instance: self.asks_instance }, self.meter.clone())?;
        others.insert(url, other.clone());
        Ok(other)
    }
}

fn failure(message: String) -> Error {
    Error::new(ErrorCode::StoreFailed, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_folder_keeps_lists_and_deletes_objects_and_names_one_that_is_missing() {
        let dir = tempfile::tempdir().unwrap();
        let location = Location::Folder(dir.path().join("a store"));
        let store = Client::new(&Config { location, asks_instance: false }).unwrap();
        store.probe("broker-1").await.unwrap();
        assert_eq!(store.put("data/one", Vec::new()).await.unwrap_err().code, ErrorCode::BadObject);
        store.put("catalogs/first", Vec::new()).await.unwrap();
        store.put("data/one", vec!["ab".into(), "cd".into()]).await.unwrap();
        assert_eq!(store.open(store.url()).unwrap().get("data/one", Some(1..3)).await.unwrap(), "bc");
        assert_eq!(store.list("data").await.unwrap(), ["data/one"]);
        store.delete(vec!["data/never".into(), "data/one".into()]).await.unwrap();
        let error = store.get("data/one", None).await.unwrap_err();
        assert_eq!(
            (error.code, error.message),
            (ErrorCode::BadObject, format!("object {}/data/one is missing", store.url()))
        );
    }
}
