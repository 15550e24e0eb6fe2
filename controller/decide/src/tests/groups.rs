//! The settings of groups, and the topics that they name for dead letters.

use raftline_metadata::groups::MAX_GROUPS_WITH_SETTINGS;

use super::*;

const LIMIT: &str = "share.delivery.count.limit";
const TOPIC: &str = "errors.deadletterqueue.topic.name";
const OPT_IN: (&str, &str) = ("errors.deadletterqueue.group.enable", "true");

impl Cluster {
    fn alter_group(&mut self, group: &str, change: AlterSettings) -> Result<Reply, Error> {
        self.topics += 1;
        let topic_id = TopicId::from_u128(self.topics);
        self.ask(Command::AlterGroup(AlterGroup { group: group.into(), change, topic_id }))
    }

    pub(super) fn set_group(&mut self, group: &str, set: &[(&str, &str)]) -> Result<Reply, Error> {
        self.alter_group(group, AlterSettings { set: settings(set), ..Default::default() })
    }
}

#[test]
fn a_group_has_no_settings_at_level_1_but_a_topic_may_opt_in() {
    let mut cluster = Cluster::at_level_one(1);
    assert_eq!(cluster.set_group("g", &[(LIMIT, "3")]).unwrap_err().code, ErrorCode::UnsupportedLevel);
    cluster.create("dlq.g", 1, 1, &[OPT_IN]).unwrap();
}

#[test]
fn an_unfit_dead_letter_topic_is_refused_with_the_reason() {
    let mut cluster = Cluster::new(1);
    cluster.create("dlq.plain", 1, 1, &[]).unwrap();
    cluster.create("dlq.compacted", 1, 1, &[OPT_IN, ("cleanup.policy", "compact,delete")]).unwrap();
    cluster.create("other", 1, 1, &[OPT_IN]).unwrap();
    let before = cluster.image.clone();
    for (name, reason) in [
        (OFFSETS_TOPIC, "internal"),
        ("other", "must start with \"dlq.\""),
        ("dlq.plain", OPT_IN.0),
        ("dlq.compacted", "is compacted"),
    ] {
        let refusal = cluster.set_group("g", &[(LIMIT, "3"), (TOPIC, name)]).unwrap_err();
        assert!(refusal.message.contains(reason), "{refusal}");
    }
    assert_eq!(cluster.image, before);

    cluster.configure(&[("errors.deadletterqueue.topic.name.prefix", "")]).unwrap();
    cluster.set_group("g", &[(TOPIC, "other")]).unwrap();
    assert_eq!(&*cluster.image.dead_letter_topic("g").unwrap().unwrap().name, "other");
}

#[test]
fn a_topic_that_is_missing_or_becomes_unfit_cannot_be_used_and_blocks_no_other_change() {
    let mut cluster = Cluster::new(1);
    assert_eq!(cluster.image.dead_letter_topic("g"), Ok(None));
    cluster.set_group("g", &[(TOPIC, "dlq.g")]).unwrap();
    assert_eq!(cluster.image.dead_letter_topic("g").unwrap_err().code, ErrorCode::UnknownTopic);
    cluster.create("dlq.g", 1, 1, &[]).unwrap();
    assert!(cluster.image.dead_letter_topic("g").unwrap_err().message.contains(OPT_IN.0));
    cluster.set_group("g", &[(LIMIT, "3")]).unwrap();
}

#[test]
fn the_controller_creates_the_topic_if_the_cluster_says_so_and_a_check_creates_nothing() {
    let mut cluster = Cluster::new(1);
    let creates = ("errors.deadletterqueue.auto.create.topics.enable", "true");
    cluster.configure(&[creates, ("log.cleanup.policy", "compact")]).unwrap();
    let (before, set) = (cluster.image.clone(), settings(&[(TOPIC, "dlq.g")]));
    cluster.alter_group("g", AlterSettings { set, reset: Vec::new(), validate_only: true }).unwrap();
    assert_eq!(cluster.image, before);

    cluster.set_group("g", &[(TOPIC, "dlq.g")]).unwrap();
    assert!(cluster.image.dead_letter_topic("g").unwrap().is_some());
    let created = cluster.image.clone();
    cluster.set_group("g", &[(TOPIC, "dlq.g")]).unwrap();
    assert_eq!(cluster.image, created);
}

#[test]
fn a_restore_adds_groups_up_to_the_limit_and_a_reset_makes_room() {
    let mut cluster = Cluster::new(1);
    let mut old = cluster.image.clone();
    let record = |number| Record::GroupSettingsSet {
        group: format!("g{number}"),
        settings: settings(&[(LIMIT, "9")]),
    };
    old.apply_records(&Vec::from_iter((0..MAX_GROUPS_WITH_SETTINGS).map(record)), &mut Delta::default())
        .unwrap();
    cluster.set_group("g0", &[(LIMIT, "3")]).unwrap();
    cluster.set_group("own", &[(LIMIT, "3")]).unwrap();
    cluster.ask(Command::ImportRules(Box::new(old))).unwrap();
    assert_eq!(["g0", "g1"].map(|group| cluster.image.group_settings(group).delivery_limit), [3, 9]);
    assert_eq!(cluster.image.groups_with_settings().len(), MAX_GROUPS_WITH_SETTINGS);

    assert_eq!(cluster.set_group("new", &[(LIMIT, "3")]).unwrap_err().code, ErrorCode::LimitExceeded);
    cluster.set_group("own", &[(LIMIT, "4")]).unwrap();
    cluster.alter_group("own", AlterSettings { reset: vec![LIMIT.into()], ..Default::default() }).unwrap();
    cluster.set_group("new", &[(LIMIT, "3")]).unwrap();
}
