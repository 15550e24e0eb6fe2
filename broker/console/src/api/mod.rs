//! The JSON that the console reads, under `/api/`. It is no public interface: page and broker are one release.
//!
//! Every answer has a limit on its size and on its time, and says when it leaves something out. A search
//! is a stream, and has the broker's limits on searches.

mod bounds;
mod cluster;
mod content;
mod deleted;
mod groups;
mod history;
mod map;
mod mirrors;
mod queues;
mod record;
mod records;
mod scan;
mod search;
mod session;
mod settings;
mod topics;
mod transactions;

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use bytes::Bytes;
use futures::future::join_all;
use raftline_metadata::access::Operation;
use raftline_metadata::{BrokerState, Topic};
use raftline_proto::internal::MonitorRequest;
use raftline_proto::{BrokerId, Error, ErrorCode};
use raftline_rpc::internal::monitor_client::MonitorClient;
use raftline_rpc::{Channel, with_limits};
use raftline_server::{Caller, status_of};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use raftline_broker::Api;
use raftline_broker::blocking;

/// Further requests wait their turn, so that consoles cannot crowd out the broker's real work.
const AT_ONCE: usize = 32;
/// Just above the time for which a call to the controllers is tried, whose error says more.
const TIME_LIMIT: Duration = Duration::from_secs(12);

pub fn routes(api: Api) -> Router {
    Router::new()
        .route("/api/{name}", get(serve).post(serve))
        .with_state((api, Arc::new(Semaphore::new(AT_ONCE))))
}

async fn answer(api: &Api, name: &str, query: &Query, sent: &[u8]) -> Result<Response, Error> {
    let body = match name {
        "session" => session::describe(api, query),
        "overview" => cluster::overview(api, query).await?,
        "traffic" => cluster::traffic(api, query).await?,
        "map" => map::map(api, query).await?,
        "settings" => settings::list(api, query)?,
        "deleted" => deleted::list(api, query).await?,
        "topics" => topics::list(api, query).await?,
        "topic" => topics::describe(api, query).await?,
        "records" => records::read(api, query).await?,
        "ends" => records::ends(api, query).await?,
        "record" => record::show(api, query).await?,
        "download" => return record::download(api, query).await,
        "search" => return search::stream(api, query, sent),
        "groups" => groups::list(api, query).await?,
        "group" => groups::describe(api, query).await?,
        "transactions" => transactions::list(api, query).await?,
        "mirrors" => mirrors::list(api, query).await?,
        "mirror" => mirrors::describe(api, query).await?,
        "log" => interruptible(api, query, history::log(api, query)).await?,
        "why" => history::why(api, query).await?,
        _ => return Ok(reply(StatusCode::NOT_FOUND, json!({ "error": "not found" }))),
    };
    Ok(blocking(move || reply(StatusCode::OK, body)).await)
}

async fn serve(
    State((api, turns)): State<(Api, Arc<Semaphore>)>,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    RawQuery(query): RawQuery,
    sent: Bytes,
) -> Response {
    let values = form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect();
    let query = Query { caller, values };
    let work = async {
        let _turn = turns.acquire().await;
        answer(&api, &name, &query, &sent).await
    };
    let late = |_| Err(Error::new(ErrorCode::TimedOut, "the cluster did not answer in time"));
    let outcome = timeout(TIME_LIMIT, work).await.unwrap_or_else(late);
    outcome.unwrap_or_else(|error| reply(status_of(&error), failure(&error)))
}

fn reply(status: StatusCode, body: Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

fn failure(error: &Error) -> Value {
    json!({ "error": error.message, "help": error.help })
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidRequest, message)
}

struct Query {
    caller: Caller,
    values: BTreeMap<String, String>,
}

impl Query {
    /// Empty if it is not given.
    fn text(&self, name: &str) -> &str {
        self.values.get(name).map_or("", String::as_str)
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(str::parse)
            .transpose()
            .map_err(|_| invalid(format!("`{name}` must be a whole number in range")))
    }

    fn topic(&self, api: &Api, operation: Operation) -> Result<Topic, Error> {
        api.proxy.topic(&self.caller, operation, self.text("topic"))
    }

    /// Records are read by the name of their topic, which another topic may have taken meanwhile.
    fn check_still_there(&self, api: &Api, topic: &Topic) -> Result<(), Error> {
        if self.topic(api, Operation::Read)?.id == topic.id {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::UnknownTopic,
            format!("topic {:?} was deleted while it was read", topic.name),
        ))
    }
}

/// Asks each broker that is not fenced, this one included. One that does not answer in time has `None`.
async fn ask_brokers<T, F>(
    api: &Api,
    patience: Duration,
    ask: impl Fn(MonitorClient<Channel>, MonitorRequest) -> F,
) -> Result<Vec<(BrokerId, Option<T>)>, Error>
where
    F: Future<Output = tonic::Result<tonic::Response<T>>>,
{
    let (image, cluster) = (api.node.metadata.image()?, api.node.metadata.registration()?.cluster);
    let mut calls = Vec::new();
    for broker in image.brokers().filter(|broker| broker.state != BrokerState::Fenced) {
        let (id, client) =
            (broker.id, with_limits!(MonitorClient::new(api.proxy.control.channel(&image, broker.id)?)));
        let call = timeout(
            patience,
            ask(client, MonitorRequest { cluster_id: cluster.to_bytes(), broker_id: id.0 }),
        );
        calls
            .push(async move { (id, call.await.ok().and_then(Result::ok).map(tonic::Response::into_inner)) });
    }
    Ok(join_all(calls).await)
}

fn silent<T>(answers: &[(BrokerId, Option<T>)]) -> Vec<u32> {
    answers.iter().filter(|(_, answer)| answer.is_none()).map(|(id, _)| id.0).collect()
}

/// Runs a long read from the controller, unless the caller's login ends or the broker closes first.
async fn interruptible<T>(
    api: &Api,
    query: &Query,
    read: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::select! {
        outcome = read => outcome,
        error = api.node.interruption(query.caller.clone().lapse(|_| Ok(()))) => Err(error),
    }
}
