//! The web console: its files, and the JSON that they read. Nothing here changes anything.
//!
//! It calls the same broker API as the gRPC services, so the two show the same.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod api;
mod files;

use axum::Router;
use raftline_broker::Api;

pub fn routes(api: Api) -> Router {
    files::routes().merge(api::routes(api))
}
