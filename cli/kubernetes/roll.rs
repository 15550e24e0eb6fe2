//! `raftline kubernetes roll`: carries rolling updates out. It keeps no state, so it may be restarted at any time.

use std::collections::BTreeMap;
use std::time::Duration;

use raftline_proto::v1::NodeRole;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::{self, Api, ApiFlags, List, Object};
use super::rollout::{self, Pod, State, Step};
use crate::connection::ClientFlags;
use crate::failure::{Failure, Result};
use crate::output::Output;
use crate::{cluster, signals};

const IDLE_PAUSE: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The controllers' StatefulSet
    #[arg(value_parser = api::name)]
    controllers: String,
    /// The brokers' StatefulSet
    #[arg(value_parser = api::name)]
    brokers: String,
    /// Their namespace
    #[arg(long, value_parser = api::name)]
    namespace: String,
    #[command(flatten)]
    client: ClientFlags,
    #[command(flatten)]
    api: ApiFlags,
}

struct Roller {
    api: Api,
    client: ClientFlags,
    namespace: String,
    sets: [(NodeRole, String); 2],
}

pub async fn run(Args { controllers, brokers, namespace, client, api }: Args, out: &mut Output) -> Result {
    let sets = [(NodeRole::Controller, controllers), (NodeRole::Broker, brokers)];
    let (roller, stop, mut said) =
        (Roller { api: Api::new(api)?, client, namespace, sets }, signals::stop_token()?, String::new());
    while let Some(outcome) = stop.run_until_cancelled(roller.step()).await {
        let news = outcome.unwrap_or_else(|failure| Some(format!("waiting: {}", failure.message())));
        let pause = if news.is_some() { BUSY_PAUSE } else { IDLE_PAUSE };
        let line = news.unwrap_or("every pod is up to date and ready".into());
        if line != said {
            out.line(format!("{:.0} {line}", jiff::Timestamp::now())).and_then(|()| out.flush())?;
            said = line;
        }
        stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
    Ok(())
}

impl Roller {
    /// Says what it has done. An error is what it waits for.
    async fn step(&self) -> Result<Option<String>> {
        let (mut pods, mut uids) = (Vec::new(), BTreeMap::new());
        for (role, name) in &self.sets {
            pods.extend(self.pods(*role, name, &mut uids).await?);
        }
        let path = |pod: &Pod| format!("api/v1/namespaces/{}/pods/{}", self.namespace, pod.name);
        // Its successor has the same name.
        let options = |pod: &Pod| json!({ "preconditions": { "uid": uids[&pod.name] } });
        let (method, path, body, pod) = match rollout::next(&pods) {
            Step::Done => return Ok(None),
            Step::Wait(why) => return Err(Failure::new(why)),
            Step::Delete(pod) => (Method::DELETE, path(pod), options(pod), pod),
            Step::Evict(pod) => {
                rollout::objection(pod, &cluster::health(&self.client).await?)
                    .map_or(Ok(()), |why| Err(Failure::new(why)))?;
                // An eviction counts against the same disruption budget as the drain of a machine, so the two take turns.
                let metadata = json!({ "name": pod.name, "namespace": self.namespace });
                let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options(pod) });
                (Method::POST, path(pod) + "/eviction", eviction, pod)
            }
        };
        self.api.call::<Value>(method, &path, Some(body)).await?;
        Ok(Some(format!("replacing {}", pod.name)))
    }

    /// From the highest ordinal down, as Kubernetes would go.
    async fn pods(
        &self,
        role: NodeRole,
        name: &str,
        uids: &mut BTreeMap<String, String>,
    ) -> Result<Vec<Pod>> {
        let namespace = &self.namespace;
        let set: Object =
            self.api.get(&format!("apis/apps/v1/namespaces/{namespace}/statefulsets/{name}")).await?;
        if set.status["observedGeneration"].as_u64() != set.metadata.generation {
            return Err(Failure::new(format!("Kubernetes has yet to look at the change of {name}")));
        }
        let labels = set.spec["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector =
            Vec::from_iter(labels.map(|(key, value)| format!("{key}%3D{}", value.as_str().unwrap_or(""))));
        let listed: List = self
            .api
            .get(&format!("api/v1/namespaces/{namespace}/pods?labelSelector={}", selector.join(",")))
            .await?;
        let found = BTreeMap::from_iter(listed.items.iter().map(|pod| (pod.metadata.name.as_str(), pod)));
        let pods = (0..set.spec["replicas"].as_u64().unwrap_or(0) as u32).rev().map(|id| {
            let name = format!("{name}-{id}");
            let pod = found.get(name.as_str()).filter(|pod| pod.metadata.deletion_timestamp.is_none());
            uids.extend(pod.map(|pod| (name.clone(), pod.metadata.uid.clone())));
            let revision = pod.and_then(|pod| pod.metadata.labels.get("controller-revision-hash"));
            let is_outdated = revision.is_some_and(|revision| set.status["updateRevision"] != **revision);
            Pod { name, role, id, state: pod.map_or(State::Missing, |pod| state(&pod.status)), is_outdated }
        });
        Ok(pods.collect())
    }
}

fn state(status: &Value) -> State {
    let items = |field: &str| status[field].as_array().into_iter().flatten();
    if items("conditions").any(|it| it["type"] == "Ready" && it["status"] == "True") {
        State::Ready
    } else if items("containerStatuses").any(|it| it["state"]["running"].is_object()) {
        State::Unready
    } else {
        State::Stopped
    }
}
