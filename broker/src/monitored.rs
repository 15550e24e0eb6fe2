//! When a broker is ready, and the gauges that a scrape works out.

use raftline_metadata::access::Rights;
use raftline_metadata::{BrokerState, Image};
use raftline_proto::internal::GetGroupLagsResponse;
use raftline_proto::{BrokerId, PartitionId};
use raftline_server::{Gate, Monitored, Scrape};

use crate::api::Api;
use crate::blocking::blocking;
use crate::node::Node;
use crate::{lag, queue_figures};

impl Monitored for Api {
    fn gate(&self) -> &Gate {
        &self.node.gate
    }

    /// Only the metadata counts, and that stands still while the quorum is down.
    fn ready(&self) -> Result<(), String> {
        let (id, image) = (self.node.config.id, self.node.metadata.image().map_err(|error| error.message)?);
        match image.broker(id) {
            _ if self.node.closing.is_cancelled() => Err(format!("broker {id} is stopping")),
            // While it leads what no other broker can, clients must still find it.
            Some(broker) if broker.state == BrokerState::Active => match broker.ailment {
                Some(ailment) if !leads_any(id, &image) => Err(format!("broker {id} gives way: {ailment}")),
                _ => Ok(()),
            },
            Some(broker) => Err(format!("broker {id} is not active: {}", broker.reason)),
            None => Err(format!("broker {id} is not registered")),
        }
    }

    async fn in_sync(&self, has_caught_up: bool) -> Result<(), String> {
        let (id, image) = (self.node.config.id, self.node.metadata.image().map_err(|error| error.message)?);
        // Anybody may ask, so no topic is named where there are strangers.
        let names = !self.node.gate.authenticates();
        blocking(move || match &HostedReplicas::of(id, &image).behind[..] {
            [] => Ok(()),
            _ if has_caught_up && is_last_resort(id, &image) => Ok(()),
            behind @ [first, ..] => {
                let example =
                    if names { format!(", such as {}", image.partition_name(*first)) } else { String::new() };
                Err(format!("broker {id} is not in sync in {} of its partitions{example}", behind.len()))
            }
        })
        .await
    }

    async fn measure(&self, mut scrape: Scrape, partitions: bool, rights: Rights) -> Scrape {
        report_groups(&mut scrape, &lag::seen_with(&rights, lag::of_coordinated(self).await));
        self.mirrors.report(&mut scrape, &rights);
        let node = self.node.clone();
        blocking(move || {
            let (id, image) = (node.config.id, node.metadata.image().unwrap_or_default());
            scrape.introduce("broker", id.0, &image);
            node.metrics.report(&mut scrape);
            node.archive.iter().for_each(|archive| archive.report(&mut scrape));
            report_usage(&mut scrape, &node, &image, &rights);
            scrape.gauge("searches", "Searches that this broker serves now", node.searches.taken() as u64);
            let ages = node.transactions.ages();
            scrape.gauge(
                "open_transactions",
                "Transactions coordinated here that are open or ending",
                ages.len() as u64,
            );
            let oldest = ages.into_iter().max().unwrap_or_default();
            scrape.gauge("oldest_transaction_seconds", "The age of the oldest of those", oldest.as_secs());
            let doubts = node.clock.now().is_doubted;
            scrape.gauge(
                "broker_doubts_time",
                "Whether nothing expires, because the time is in doubt",
                doubts.into(),
            );
            let disk = node.replicas.disk_usage();
            scrape.gauge("disk_log_bytes", "The size of the logs", disk.log_bytes);
            scrape.gauge(
                "disk_deleted_topic_bytes",
                "The part of that in deleted topics",
                node.deleted.bytes(),
            );
            scrape.gauge(
                "disk_available_bytes",
                "Free space on the data directory's disk",
                disk.available_bytes,
            );
            scrape.gauge("disk_size_bytes", "The size of the data directory's disk", disk.total_bytes);
            let aside = [("kept", disk.set_aside.kept_bytes), ("replaced", disk.set_aside.replaced_bytes)];
            let aside = aside.map(|(kind, bytes)| ([kind.to_owned()], bytes));
            scrape.gauges("disk_set_aside_bytes", "The size of the segments in set-aside/", ["kind"], aside);
            let expired = node.replicas.each(|replicas, _| replicas.expired());
            let damaged: usize =
                node.replicas.each(|replicas, _| replicas.damaged_leaders()).into_iter().sum();
            scrape.counter(
                "retention_deleted_records",
                "Offsets that retention deleted from partitions led here",
                expired.iter().map(|shard| shard.offsets).sum(),
            );
            let bytes = expired.iter().map(|shard| shard.bytes).sum();
            scrape.counter("retention_deleted_bytes", "The size of those, in one copy", bytes);
            scrape.gauge(
                "broker_damaged_leaders",
                "Partitions led here whose only copy is damaged",
                damaged as u64,
            );
            let HostedReplicas { led, behind } = HostedReplicas::of(id, &image);
            scrape.gauge("broker_replicas", "Partitions with a replica here", image.hosted_count(id) as u64);
            scrape.gauge("broker_leaders", "Partitions led here", led.len() as u64);
            scrape.gauge(
                "broker_out_of_sync_replicas",
                "Replicas here that are behind a leader",
                behind.len() as u64,
            );
            if partitions {
                report_partitions(&mut scrape, &node, &image, &rights, &led);
            }
            scrape
        })
        .await
    }
}

/// Under overload every broker may be behind somewhere. One then passes, so that a load balancer keeps a way in. The
/// others fail, which is enough to hold up a rolling update.
fn is_last_resort(broker: BrokerId, image: &Image) -> bool {
    let healthy = Vec::from_iter(image.brokers().map(|it| it.id).filter(|id| image.is_healthy(*id)));
    healthy.len() > 1
        && healthy[0] == broker
        && healthy[1..].iter().all(|other| !HostedReplicas::of(*other, image).behind.is_empty())
}

fn leads_any(broker: BrokerId, image: &Image) -> bool {
    image.hosted_by(broker).any(|id| image.partition(id).is_some_and(|(_, it)| it.leader == Some(broker)))
}

#[derive(Default)]
struct HostedReplicas {
    led: Vec<PartitionId>,
    /// A partition with no leader is not among these: on a cold start it may wait for a broker that
    /// starts only once this one is ready. Nor is one that a move is still filling.
    behind: Vec<PartitionId>,
}

impl HostedReplicas {
    fn of(broker: BrokerId, image: &Image) -> HostedReplicas {
        let mut hosted = HostedReplicas::default();
        for (id, (_, partition)) in image.hosted_by(broker).filter_map(|id| Some((id, image.partition(id)?)))
        {
            if partition.leader == Some(broker) {
                hosted.led.push(id);
            } else if partition.leader.is_some()
                && !partition.isr.contains(&broker)
                && !partition.is_adding(broker)
            {
                hosted.behind.push(id);
            }
        }
        hosted
    }
}

fn report_groups(scrape: &mut Scrape, GetGroupLagsResponse { total, groups }: &GetGroupLagsResponse) {
    queue_figures::report(scrape, groups);
    scrape.gauge("groups", "Groups coordinated here", *total);
    let members = groups.iter().map(|group| ([group.name.clone()], group.members));
    scrape.gauges("group_members", "A group's members", ["group"], members);
    let classic = groups.iter().map(|group| ([group.name.clone()], group.classic_members));
    scrape.gauges(
        "group_classic_members",
        "A group's members that use the classic protocol",
        ["group"],
        classic,
    );
    let moving = groups.iter().map(|group| ([group.name.clone()], group.reconciling_members));
    scrape.gauges(
        "group_rebalancing_members",
        "A group's members that have yet to finish a rebalance",
        ["group"],
        moving,
    );
    let topics = groups.iter().flat_map(|group| {
        group.topics.iter().map(|(topic, lag)| {
            let unknown = group.unknown_by_topic.get(topic).copied().unwrap_or(0);
            ([group.name.clone(), topic.clone()], *lag, unknown)
        })
    });
    scrape.gauges(
        "group_unknown_lag_partitions",
        "Partitions in which a group's lag is unknown",
        ["group", "topic"],
        topics.clone().map(|(labels, _, unknown)| (labels, unknown)),
    );
    // A sum that lacks some partitions can still raise an alert, but must not say that there is no lag.
    let lags =
        topics.filter(|(_, lag, unknown)| *lag > 0 || *unknown == 0).map(|(labels, lag, _)| (labels, lag));
    scrape.gauges(
        "group_lag",
        "Offsets between a group's commits and a topic's ends",
        ["group", "topic"],
        lags,
    );
}

/// Only a scrape sweeps the series, since nobody else sees which there are.
fn report_usage(scrape: &mut Scrape, node: &Node, image: &Image, rights: &Rights) {
    let (topics, users) = (&node.metrics.topic_usage, &node.gate.user_usage);
    topics.sweep(|id| image.topic(*id).is_some());
    users.sweep(|_| true);
    let name =
        |id: &_| image.topic(*id).map(|topic| topic.name.to_string()).filter(|name| rights.sees_topic(name));
    scrape.usage("topic", &topics.by_name(name));
    scrape.usage("user", &users.by_name(|name| Some(name.to_string())));
}

fn report_partitions(scrape: &mut Scrape, node: &Node, image: &Image, rights: &Rights, led: &[PartitionId]) {
    let logs = node.partitions.inspect(led, |id| *id, |_, log| (log.high_watermark(), log.size()));
    let rows = led.iter().zip(logs).filter_map(|(id, (end, size))| {
        let (topic, partition) = image
            .partition(*id)
            .filter(|(topic, _)| topic.deleted.is_none() && rights.sees_topic(&topic.name))?;
        Some(([topic.name.to_string(), id.index.to_string()], [end.0, size, partition.isr.len() as u64]))
    });
    let rows: Vec<_> = rows.collect();
    let columns = [
        ("partition_end_offset", "A partition's high watermark"),
        ("partition_log_bytes", "The size of a partition's log"),
        ("partition_in_sync_replicas", "The size of a partition's in-sync set"),
    ];
    for (column, (name, help)) in columns.into_iter().enumerate() {
        let values = rows.iter().map(|(labels, values)| (labels.clone(), values[column]));
        scrape.gauges(name, help, ["topic", "partition"], values);
    }
}
