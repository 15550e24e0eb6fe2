//! A broker over HTTP: its probes and metrics, and the console. Nothing here changes anything.

mod api;
mod files;
pub mod lag;
mod monitored;

use std::sync::Arc;

use raftline_server::{Front, Hosts};

use crate::Config;
use crate::grpc::Api;

/// The console calls `api` as a gRPC client would, so the two show the same.
pub fn front(api: &Api) -> Front {
    let node = &api.node;
    let mut pages = raftline_server::routes(api.clone());
    if node.config.console {
        pages = pages.merge(files::routes()).merge(api::routes(api.clone()));
    }
    let Config { advertise, listeners, .. } = &node.config;
    let here = api.listener.as_deref().and_then(|name| listeners.get(name)).unwrap_or(advertise);
    let hosts = Hosts::new([here, advertise].into_iter().chain(listeners.values()));
    Front { pages, hosts: Arc::new(hosts), requests: node.metrics.requests.clone() }
}
