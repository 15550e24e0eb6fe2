//! `/livez`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::{RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Router};
use raftline_metadata::access::{Operation, Resource, Rights};
use tokio::sync::Mutex;

use crate::{Caller, Gate};
use crate::{Scrape, status_of};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A node, as its probes see it. An error says in plain words why it fails one.
pub trait Monitored: Send + Sync + 'static {
    fn gate(&self) -> &Gate;

    fn ready(&self) -> Result<(), String>;

    /// Whether a node that is ready is in sync, so that another may be restarted. `has_caught_up` says that it has been
    /// since it last became ready.
    fn in_sync(&self, has_caught_up: bool) -> impl Future<Output = Result<(), String>> + Send;

    /// Series for single partitions are added only if `partitions` is set, and none names a topic or a
    /// group that the caller may not describe.
    fn measure(
        &self,
        scrape: Scrape,
        partitions: bool,
        rights: Rights,
    ) -> impl Future<Output = Scrape> + Send;
}

struct Probes<N> {
    node: N,
    /// The node has been seen in sync, and not been seen unready since.
    caught_up: AtomicBool,
    /// Scrapes take turns, so that together they use no more than one core.
    scraping: Mutex<()>,
}

type Refusal = (StatusCode, String);

/// A node may merge routes of its own into these.
pub fn routes<N: Monitored>(node: N) -> Router {
    Router::new()
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(readyz::<N>))
        .route("/metrics", get(metrics::<N>))
        .fallback(async || (StatusCode::NOT_FOUND, "not found: a node serves /livez, /readyz and /metrics\n"))
        .with_state(Arc::new(Probes { node, caught_up: AtomicBool::new(false), scraping: Mutex::new(()) }))
}

async fn readyz<N: Monitored>(
    State(probes): State<Arc<Probes<N>>>,
    RawQuery(query): RawQuery,
) -> Result<&'static str, Refusal> {
    let strict = has_option(query, "in-sync")?;
    let unready = |why: String| {
        probes.caught_up.store(false, Ordering::Relaxed);
        (StatusCode::SERVICE_UNAVAILABLE, why + "\n")
    };
    probes.node.ready().map_err(unready)?;
    if strict {
        let verdict = probes.node.in_sync(probes.caught_up.load(Ordering::Relaxed)).await;
        verdict.map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))?;
        probes.caught_up.store(true, Ordering::Relaxed);
    }
    Ok("ok\n")
}

async fn metrics<N: Monitored>(
    State(probes): State<Arc<Probes<N>>>,
    Extension(caller): Extension<Caller>,
    RawQuery(query): RawQuery,
) -> Result<impl IntoResponse, Refusal> {
    let rights = caller.rights();
    rights
        .require(Operation::Describe, Resource::Cluster)
        .map_err(|error| (status_of(&error), format!("{error}\n")))?;
    let partitions = has_option(query, "partitions")?;
    let _turn = probes.scraping.lock().await;
    let mut scrape = probes.node.measure(Scrape::new(), partitions, rights).await;
    scrape.add_gate(probes.node.gate());
    scrape.gauge("ready", "Whether /readyz passes", probes.node.ready().is_ok().into());
    let encoded = tokio::task::spawn_blocking(move || scrape.encode()).await;
    let encoded = encoded.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], encoded))
}

/// Anything else is refused, since a misspelt `in-sync` would quietly make a rolling update unsafe.
fn has_option(query: Option<String>, name: &str) -> Result<bool, Refusal> {
    match query.as_deref().filter(|query| !query.is_empty()).map(|query| query.strip_prefix(name)) {
        None | Some(Some("=false" | "=0")) => Ok(false),
        Some(Some("" | "=" | "=true" | "=1")) => Ok(true),
        Some(_) => Err((StatusCode::BAD_REQUEST, format!("the only option here is ?{name}\n"))),
    }
}
