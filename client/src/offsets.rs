//! Turns positions into offsets, by asking the leaders of their partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use raftline_proto::units::format_duration;
use raftline_proto::v1::offset_query;
use raftline_proto::{self as proto, ErrorCode, PartitionId, v1};
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Cluster, Lane};
use crate::routes::{Address, Route, is_passing, no_leader};
use crate::{Error, ErrorKind, Result, pacing};

/// How often to look for the replacement of a leader that has not answered.
const SUSPECT_PERIOD: Duration = Duration::from_millis(250);

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The first record that is still kept.
    Start,
    /// Just after the last record that can be read.
    End,
    /// The first record with this offset or a higher one.
    Offset(u64),
    /// The first record with this time or a later one, or else the end. In milliseconds since the Unix epoch.
    Time(i64),
}

pub(crate) type Query = (PartitionId, Position);

/// Asks one broker once, and returns an answer for each query.
pub(crate) async fn ask(
    cluster: &Cluster,
    broker: &Address,
    queries: &[Query],
    read_uncommitted: bool,
) -> Vec<Result<u64, proto::Error>> {
    let to_wire = |(id, position): &Query| v1::OffsetQuery {
        topic_id: id.topic.to_bytes(),
        partition: id.index,
        position: match *position {
            Position::Start => Some(offset_query::Position::Start(true)),
            Position::End => Some(offset_query::Position::End(true)),
            Position::Time(unix_ms) => Some(offset_query::Position::UnixMs(unix_ms)),
            Position::Offset(_) => None,
        },
    };
    let request = v1::ListOffsetsRequest { queries: queries.iter().map(to_wire).collect(), read_uncommitted };
    let call = async {
        let results = cluster.direct(broker, Lane::Fetch)?.list_offsets(request).await?.into_inner().results;
        if results.len() != queries.len() {
            return Err(proto::Error::new(ErrorCode::Unspecified, "it did not answer every query"));
        }
        Ok(results
            .into_iter()
            .map(|result| result.error.map_or(Ok(result.offset), |error| Err(error.into()))))
    };
    match call.await {
        Ok(results) => results.collect(),
        Err(error) => vec![Err(error.context(broker)); queries.len()],
    }
}

/// Finds `position` in each of `partitions`, following their leaders for as long as `patience` allows.
pub(crate) async fn resolve(
    cluster: &Cluster,
    route: Arc<Route>,
    partitions: &[u32],
    position: Position,
    read_uncommitted: bool,
    patience: Duration,
) -> Result<Vec<u64>> {
    if let Position::Offset(offset) = position {
        return Ok(vec![offset; partitions.len()]);
    }
    let silent = proto::Error::new(ErrorCode::Unavailable, "no answer");
    let missing = partitions.iter().map(|&partition| (partition, silent.clone())).collect();
    let mut search = Search { cluster, route, position, read_uncommitted, missing, found: BTreeMap::new() };
    timeout(patience, search.run()).await.unwrap_or(Ok(()))?;
    if let Some((&partition, cause)) = search.missing.first_key_value() {
        let message = format!("gave up after {}: {cause}", format_duration(patience));
        return Err(search.at(partition, Error::new(ErrorKind::TimedOut, message)));
    }
    Ok(partitions.iter().map(|partition| search.found[partition]).collect())
}

/// As [`resolve`], for a place to stop reading. It is never past the end.
pub(crate) async fn resolve_stop(
    cluster: &Cluster,
    route: Arc<Route>,
    partitions: &[u32],
    position: Position,
    read_uncommitted: bool,
    patience: Duration,
) -> Result<BTreeMap<PartitionId, u64>> {
    let (position, limit) = match position {
        Position::Offset(offset) => (Position::End, offset),
        other => (other, u64::MAX),
    };
    let ids = partitions.iter().map(|&partition| PartitionId::new(route.id, partition));
    let found = resolve(cluster, route.clone(), partitions, position, read_uncommitted, patience);
    Ok(ids.zip(found.await?).map(|(id, offset)| (id, offset.min(limit))).collect())
}

struct Search<'a> {
    cluster: &'a Cluster,
    route: Arc<Route>,
    position: Position,
    read_uncommitted: bool,
    /// Each with the reason.
    missing: BTreeMap<u32, proto::Error>,
    found: BTreeMap<u32, u64>,
}

impl Search<'_> {
    async fn run(&mut self) -> Result<()> {
        let started = Instant::now();
        loop {
            let (cluster, route) = (self.cluster, self.route.clone());
            let rerouted = async {
                sleep(SUSPECT_PERIOD).await;
                while latest(cluster, &route).await.is_ok_and(|latest| latest == route) {
                    sleep(SUSPECT_PERIOD).await;
                }
            };
            tokio::select! {
                outcome = self.ask_leaders() => outcome?,
                () = rerouted => {}
            }
            if self.missing.is_empty() {
                return Ok(());
            }
            sleep(pacing::pause(started.elapsed())).await;
            self.route = latest(cluster, &route).await?;
        }
    }

    async fn ask_leaders(&mut self) -> Result<()> {
        let read_uncommitted = self.read_uncommitted;
        let mut by_leader = BTreeMap::<Address, Vec<Query>>::new();
        for (&partition, cause) in &mut self.missing {
            let query = (PartitionId::new(self.route.id, partition), self.position);
            match self.route.leader(partition) {
                Some(leader) => by_leader.entry(leader.clone()).or_default().push(query),
                None => *cause = no_leader(),
            }
        }
        let cluster = self.cluster;
        let call = |(leader, queries): (Address, Vec<Query>)| async move {
            (ask(cluster, &leader, &queries, read_uncommitted).await, queries)
        };
        let mut calls: FuturesUnordered<_> = by_leader.into_iter().map(call).collect();
        while let Some((answers, queries)) = calls.next().await {
            for (answer, (id, _)) in answers.into_iter().zip(queries) {
                match answer {
                    Ok(offset) => {
                        self.missing.remove(&id.index);
                        self.found.insert(id.index, offset);
                    }
                    Err(error) if is_passing(&error) => _ = self.missing.insert(id.index, error),
                    Err(error) => return Err(self.at(id.index, Error::from_wire(error))),
                }
            }
        }
        Ok(())
    }

    fn at(&self, partition: u32, error: Error) -> Error {
        error.during(format_args!("cannot find an offset in partition {partition} of {:?}", self.route.name))
    }
}

async fn latest(cluster: &Cluster, route: &Route) -> Result<Arc<Route>> {
    if let Err(error) = cluster.refresh(&[route.name.to_string()]).await {
        tracing::debug!("cannot refresh the routes: {error}");
    }
    cluster
        .known_route(&route.name)
        .filter(|latest| latest.id == route.id)
        .ok_or_else(|| Error::topic_deleted(&route.name))
}
