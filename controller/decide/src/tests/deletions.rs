//! Deleting, restoring and purging topics.

use raftline_proto::internal::eviction::Reason;
use raftline_proto::limits::{MAX_DELETED_TOPICS, MAX_PARTITIONS_PER_TOPIC};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const PERIOD: &str = "deleted.topic.retention.ms";

impl Cluster {
    pub(super) fn delete(&mut self, name: &str, purge: bool) -> Result<Reply, Error> {
        self.ask(Command::DeleteTopic(DeleteTopic { name: name.into(), id: None, purge }))
    }

    pub(super) fn restore(
        &mut self,
        name: &str,
        id: Option<TopicId>,
        new_name: &str,
    ) -> Result<Reply, Error> {
        self.ask(Command::RestoreTopic(RestoreTopic { name: name.into(), id, new_name: new_name.into() }))
    }

    fn kept(&self) -> Vec<&str> {
        self.image.restorable().map(|topic| &*topic.name).collect()
    }

    /// Lets time pass while brokers 1 to 3 agree on it.
    fn pass_in_agreement(&mut self, time: Duration) {
        for _ in 0..time.as_secs() {
            let symptoms = Symptoms { wall_unix_ms: self.now.unix_ms, ..Default::default() };
            (1..=3).for_each(|id| self.tell(id, Event::Symptoms(symptoms)));
            self.pass(Duration::from_secs(1), &[1, 2, 3]);
        }
    }

    fn with_deleted_partition() -> Cluster {
        let mut cluster = Cluster::with_partition(&[]);
        cluster.delete("t", false).unwrap();
        cluster
    }
}

#[test]
fn a_deleted_topic_is_still_repaired_and_is_restored_by_the_next_controller() {
    let mut cluster = Cluster::with_deleted_partition();
    assert_eq!(cluster.last_cause(), "topic t was deleted, and can be restored for 1h");
    cluster.crash(&[1]);
    assert_eq!(cluster.state(), "leader 2, isr [2, 3]");
    cluster.fail_over();
    let restored = cluster.restore("t", None, "t").unwrap();
    assert_eq!(cluster.restore("t", Some(FIRST.topic), "t").unwrap(), restored);
    assert_eq!((cluster.image.topic_named("t").unwrap().id, cluster.kept().len()), (FIRST.topic, 0));
}

#[test]
fn a_name_that_is_in_use_again_asks_for_another() {
    let mut cluster = Cluster::with_deleted_partition();
    cluster.create("t", 1, 3, &[]).unwrap();
    let taken = cluster.restore("t", None, "t").unwrap_err();
    assert!(taken.code == ErrorCode::TopicExists && taken.help.unwrap().contains("--as"));
    for bad in ["a/b", OFFSETS_TOPIC] {
        assert_eq!(cluster.restore("t", None, bad).unwrap_err().code, ErrorCode::InvalidTopicName);
    }
    cluster.restore("t", None, "old").unwrap();
    assert_eq!(cluster.image.topic_named("old").unwrap().id, FIRST.topic);
}

#[test]
fn the_id_of_a_deleted_topic_is_no_use_under_another_name_or_for_a_new_topic() {
    let mut cluster = Cluster::with_deleted_partition();
    let (name, id) = (String::from("mine"), FIRST.topic);
    let commands = [
        Command::RestoreTopic(RestoreTopic { name: name.clone(), id: Some(id), new_name: name.clone() }),
        Command::DeleteTopic(DeleteTopic { name: name.clone(), id: Some(id), purge: false }),
        Command::DeleteTopic(DeleteTopic { name: name.clone(), id: Some(id), purge: true }),
        Command::CreateTopic(CreateTopic { id, ..cluster.creation(&name, 1, 3, &[]) }),
        Command::PurgeTopic { name, id },
    ];
    for command in commands {
        assert!(cluster.ask(command.clone()).is_err(), "{command:?}");
    }
    assert_eq!(cluster.kept(), ["t"]);
}

#[test]
fn a_late_purge_spares_a_restored_topic_and_a_repeated_one_succeeds() {
    let mut cluster = Cluster::with_deleted_partition();
    let purge = Command::PurgeTopic { name: "t".into(), id: FIRST.topic };
    cluster.restore("t", None, "t").unwrap();
    assert_eq!(cluster.ask(purge.clone()).unwrap_err().code, ErrorCode::UnknownTopic);
    cluster.delete("t", false).unwrap();
    assert_eq!([cluster.ask(purge.clone()), cluster.ask(purge)], [const { Ok(Reply::Deleted(None)) }; 2]);
    assert_eq!(cluster.restore("t", None, "t").unwrap_err().code, ErrorCode::UnknownTopic);
}

#[test]
fn a_topic_is_erased_at_once_on_request_with_no_period_and_at_level_one() {
    let mut cluster = Cluster::with_partition(&[]);
    assert_eq!(cluster.delete("t", true), Ok(Reply::Deleted(None)));
    cluster.configure(&[(PERIOD, "0")]).unwrap();
    cluster.create("t", 1, 3, &[]).unwrap();
    assert_eq!(cluster.delete("t", false), Ok(Reply::Deleted(None)));
    assert_eq!(cluster.image.hosted_count(BrokerId(1)), 0);

    let mut old = Cluster::at_level_one(3);
    old.create("t", 1, 3, &[]).unwrap();
    assert!(old.set("deletion.protection", "true").unwrap_err().message.contains("needs level 2"));
    old.delete("t", false).unwrap();
    let records = vec![Record::TopicDeleted(FIRST.topic)];
    assert_eq!(
        old.entries.last().unwrap().changes,
        [Change { cause: "topic t was deleted".into(), records }]
    );
    assert_eq!(old.restore("t", None, "t").unwrap_err().code, ErrorCode::UnsupportedLevel);
}

#[test]
fn a_protected_topic_is_not_deleted_until_its_setting_is_changed() {
    let mut cluster = Cluster::with_partition(&[]);
    cluster.configure(&[("topic.deletion.protection", "true")]).unwrap();
    for purge in [false, true] {
        assert_eq!(cluster.delete("t", purge).unwrap_err().code, ErrorCode::Refused);
    }
    cluster.set("deletion.protection", "false").unwrap();
    cluster.delete("t", false).unwrap();
}

#[test]
fn a_deleted_topic_is_purged_after_its_period_however_the_clocks_jump() {
    let mut cluster = Cluster::with_deleted_partition();
    cluster.now.unix_ms += 365 * 86_400_000;
    cluster.pass_in_agreement(59 * MINUTE);
    assert_eq!(cluster.kept(), ["t"]);
    cluster.pass_in_agreement(MINUTE + SESSION);
    assert_eq!((cluster.last_cause(), cluster.kept().len()), ("deleted topic t was purged after 1h", 0));
}

#[test]
fn a_new_controller_goes_by_the_agreed_time_once_that_has_been_steady() {
    let mut cluster = Cluster::with_deleted_partition();
    cluster.pass_in_agreement(55 * MINUTE);
    cluster.fail_over();
    cluster.pass_in_agreement(9 * MINUTE);
    assert_eq!(cluster.kept(), ["t"]);
    cluster.pass_in_agreement(2 * MINUTE);
    assert!(cluster.image.was_purged(FIRST.topic));
}

#[test]
fn a_broker_gets_room_only_from_deleted_topics_and_not_while_its_disk_hangs() {
    let mut cluster = Cluster::with_partition(&[]);
    let evict = |cluster: &mut Cluster, id| {
        cluster.tell(id, Event::Evictions(vec![(FIRST.topic, Reason::LowDisk)]));
        cluster.settle();
    };
    evict(&mut cluster, 1);
    cluster.delete("t", false).unwrap();
    cluster.tell(2, Event::Symptoms(Symptoms { disk_delay: MINUTE, ..Default::default() }));
    cluster.settle();
    evict(&mut cluster, 2);
    assert_eq!(cluster.kept(), ["t"]);
    evict(&mut cluster, 3);
    assert_eq!(
        cluster.last_cause(),
        "deleted topic t was purged early (the disk of broker 3 is running low)"
    );
}

#[test]
fn a_restore_that_meets_a_request_for_room_wins() {
    let mut cluster = Cluster::with_deleted_partition();
    cluster.tell(1, Event::Evictions(vec![(FIRST.topic, Reason::OverShare)]));
    cluster.restore("t", None, "t").unwrap();
    cluster.delete("t", false).unwrap();
    assert_eq!(cluster.kept(), ["t"]);
}

#[test]
fn the_oldest_deleted_topic_goes_at_the_limit_on_their_number() {
    let mut cluster = Cluster::with_deleted_partition();
    for _ in 0..MAX_DELETED_TOPICS {
        assert!(cluster.image.is_restorable(FIRST.topic));
        cluster.create("u", 1, 1, &[]).unwrap();
        cluster.delete("u", false).unwrap();
    }
    assert!(cluster.image.was_purged(FIRST.topic) && cluster.kept().len() == MAX_DELETED_TOPICS);
}

#[test]
fn the_oldest_deleted_topic_goes_near_the_limit_on_partitions() {
    let mut cluster = Cluster::with_deleted_partition();
    for number in 0..36 {
        assert!(cluster.image.is_restorable(FIRST.topic));
        cluster.create(&format!("wide-{number}"), MAX_PARTITIONS_PER_TOPIC, 1, &[]).unwrap();
        if number == 0 {
            cluster.delete("wide-0", false).unwrap();
        }
    }
    assert!(cluster.last_cause().contains("near its limit of 4000000 partitions"));
    assert_eq!(cluster.kept(), ["wide-0"]);
}

#[test]
fn a_drain_moves_a_deleted_topic_if_it_can_and_a_removal_purges_one_that_it_could_not() {
    let mut cluster = Cluster::new(2);
    cluster.create("t", 1, 2, &[]).unwrap();
    cluster.restart(3);
    cluster.create("everywhere", 1, 3, &[]).unwrap();
    ["t", "everywhere"].into_iter().for_each(|name| _ = cluster.delete(name, false).unwrap());
    cluster.drain(2).unwrap();
    cluster.fail_over();
    cluster.propose(1, cluster.isr(&[1, 2, 3]));
    assert_eq!(sorted(&cluster.first().replicas), [1, 3]);
    cluster.pass(2 * SESSION, &[1, 3]);
    cluster.operate(Operation::RemoveBroker { broker: BrokerId(2), dry_run: true }).unwrap();
    assert_eq!(cluster.kept(), ["t", "everywhere"]);
    cluster.operate(Operation::RemoveBroker { broker: BrokerId(2), dry_run: false }).unwrap();
    assert_eq!((cluster.kept(), cluster.image.brokers().count()), (vec!["t"], 2));
}

#[test]
fn after_a_recovery_of_the_quorum_only_an_operator_purges_a_deleted_topic() {
    let mut cluster = Cluster::with_deleted_partition();
    adopt_logs::recover(&mut cluster);
    assert_eq!(cluster.state(), "offline, former [1, 2, 3]");
    (1..=3).for_each(|id| cluster.restart(id));
    cluster.tell(1, Event::Evictions(vec![(FIRST.topic, Reason::TooLarge)]));
    cluster.configure(&[(PERIOD, "0")]).unwrap();
    assert_eq!(cluster.kept(), ["t"]);
    cluster.restore("t", None, "t").unwrap();
}
