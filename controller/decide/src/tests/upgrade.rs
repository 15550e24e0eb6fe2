//! The cluster's level, and the nodes that hold it back.

use super::*;

impl Cluster {
    /// Every broker has announced this release.
    fn heard(&self) -> Announcements {
        let brokers = self.image.brokers().map(|broker| (broker.id, (broker.epoch, Release::own())));
        Announcements {
            controllers: vec![(ControllerId(1), Some(Release::own()))],
            brokers: brokers.collect(),
        }
    }

    fn upgrade(&mut self, heard: Announcements) -> Result<Reply, Error> {
        self.ask(Command::Upgrade { heard, dry_run: false })
    }

    fn old_run(&mut self, id: u32) -> Registration {
        Registration { release: Release::silent(), ..self.registration(id) }
    }
}

#[test]
fn the_level_rises_once_and_not_in_a_dry_run() {
    let mut cluster = Cluster::at_level_one(2);
    let raised = Ok(Reply::Upgraded { from: Level(1), to: Level(2) });
    assert_eq!(cluster.ask(Command::Upgrade { heard: cluster.heard(), dry_run: true }), raised);
    assert_eq!(cluster.image.level(), Level(1));
    assert_eq!((cluster.upgrade(cluster.heard()), cluster.image.level()), (raised, Level(2)));
    assert_eq!(
        cluster.upgrade(Announcements::default()),
        Ok(Reply::Upgraded { from: Level(2), to: Level(2) })
    );
}

#[test]
fn an_old_node_holds_the_level_whether_it_is_up_or_down() {
    let mut cluster = Cluster::at_level_one(3);
    cluster.crash(&[2, 3]);
    let mut heard = cluster.heard();
    heard.controllers.push((ControllerId(2), Some(Release::silent())));
    heard.brokers.get_mut(&BrokerId(2)).unwrap().1 = Release::silent();
    heard.brokers.remove(&BrokerId(3));
    let message = cluster.upgrade(heard).unwrap_err().message;
    assert!(message.contains("too old: controller 2 (0.1.0), broker 2 (0.1.0)"), "{message}");
    assert!(message.ends_with("perhaps too old: broker 3"), "{message}");
    assert_eq!(cluster.image.level(), Level(1));
}

#[test]
fn a_new_controller_waits_to_hear_an_active_broker() {
    let mut cluster = Cluster::at_level_one(1);
    let unheard = Announcements { brokers: BTreeMap::new(), ..cluster.heard() };
    assert!(cluster.upgrade(unheard).unwrap_err().is_retriable());
}

#[test]
fn what_a_broker_announced_ends_when_it_goes_back_to_the_old_release() {
    for is_in_the_same_round in [false, true] {
        let mut cluster = Cluster::at_level_one(2);
        let (heard, old) = (cluster.heard(), cluster.old_run(2));
        cluster.tell(2, Event::Disconnected);
        cluster.submit(Command::Register(old));
        if !is_in_the_same_round {
            cluster.settle();
        }
        assert!(cluster.upgrade(heard).unwrap_err().message.contains("broker 2"));
        assert_eq!(cluster.image.level(), Level(1));
    }
}

#[test]
fn a_broker_that_is_too_old_is_refused_and_changes_nothing() {
    let mut cluster = Cluster::with_partition(&[]);
    let (before, old) = (cluster.image.clone(), cluster.old_run(1));
    let error = cluster.ask(Command::Register(old)).unwrap_err();
    assert_eq!(error.message, "its release, 0.1.0, speaks up to level 1, and the cluster is at level 2");
    assert!(!error.is_retriable() && cluster.image == before);
}

#[test]
fn at_level_one_nothing_of_level_two_is_written() {
    let mut decider_config = decider_config(1, ENTRY_BYTES);
    (decider_config.founding.level, decider_config.founding.settings) =
        (Level(1), settings(&[("num.partitions", "4")]));
    let mut cluster = Cluster::founded_by(decider_config, 1);
    cluster.create_with_defaults("t").unwrap();
    cluster.restart(2);
    let refusal = cluster.configure(&[("num.partitions", "4")]).unwrap_err();
    assert!(refusal.message.contains("`raftline cluster upgrade`"), "{refusal}");
    let records = cluster.entries.iter().flat_map(|entry| &entry.changes).flat_map(|change| &change.records);
    assert_eq!(records.map(Record::level).max(), Some(Level(1)));
}

#[test]
fn a_value_that_the_old_release_cannot_read_waits_for_level_two() {
    let mut cluster = Cluster::at_level_one(1);
    let values =
        [("max.message.bytes", "52428800"), ("min.insync.replicas", "2"), ("message.format.version", "2.8")];
    let create = |cluster: &mut Cluster, value: (&str, &str)| {
        let request = cluster.creation(value.0, 1, 1, &[value]);
        cluster.ask(Command::CreateTopic(request))
    };
    for value in values {
        assert!(create(&mut cluster, value).unwrap_err().message.contains("`raftline cluster upgrade`"));
    }
    cluster.upgrade(cluster.heard()).unwrap();
    values.into_iter().for_each(|value| _ = create(&mut cluster, value).unwrap());
}
