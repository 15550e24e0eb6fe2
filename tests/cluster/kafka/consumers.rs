//! The consumer group protocol on the wire, and how its groups look through every other interface.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use serde_json::{Value, json};

use super::samples::Subject;
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_for, wait_until};

/// The member of a subject's consumer group, in its first epoch.
fn member_of(subject: &Subject) -> Subject {
    Subject {
        group: subject.consumer_group.clone(),
        member: "first".into(),
        generation: 1,
        ..subject.clone()
    }
}

fn brief(group: &str, member: &str, epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text(group));
    request.with_member_id(text(member)).with_member_epoch(epoch)
}

fn count(response: &ConsumerGroupHeartbeatResponse) -> Option<usize> {
    assert_eq!(wire::errors(response), []);
    Some(response.assignment.as_ref()?.topic_partitions.iter().map(|topic| topic.partitions.len()).sum())
}

#[test]
fn a_stale_epoch_and_other_bad_heartbeats_get_kafkas_codes_and_change_nothing() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = member_of(&Subject::create(&mut connection, "t"));
    let describe = || cluster.run(&format!("group describe {} --json", subject.group)).json::<Value>();
    let (before, join) = (describe(), subject.consumer_join("second"));
    let cases = [
        (brief(&subject.group, "first", 2), FencedMemberEpoch),
        (brief(&subject.group, "nobody", 1), UnknownMemberId),
        (join.clone().with_member_id(text("")), InvalidRequest),
        (join.clone().with_server_assignor(Some(text("sticky"))), UnsupportedAssignor),
        (join.clone().with_subscribed_topic_regex(Some(text("t["))), InvalidRegularExpression),
        (join.with_group_id(text("t")), GroupIdNotFound),
    ];
    for (request, code) in cases {
        let response = connection.call(1, &request);
        assert_eq!((wire::errors(&response), response.error_message.is_some()), (vec![code], true));
    }
    let mut fetch = |epoch| -> Vec<ResponseError> {
        let group = OffsetFetchRequestGroup::default().with_group_id(text(&subject.group));
        let group = group.with_member_id(Some(text("first"))).with_member_epoch(epoch);
        wire::errors(&connection.call(9, &OffsetFetchRequest::default().with_groups(vec![group])))
    };
    assert_eq!([fetch(2), fetch(1), fetch(-1)], [vec![StaleMemberEpoch], vec![], vec![]]);
    let stale = Subject { generation: 2, ..subject.clone() };
    assert_eq!(wire::errors(&connection.call(9, &stale.commit())), [StaleMemberEpoch]);
    assert_eq!(describe(), before);
    assert_eq!(wire::errors(&connection.call(9, &subject.commit())), []);
    assert_eq!(describe()["partitions"][0]["committed"], 1);
}

#[test]
fn every_listing_tells_the_two_types_apart() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject::create(&mut connection, "t");
    let name = &subject.consumer_group;
    let mut list = |kind| {
        let listed =
            connection.call(5, &ListGroupsRequest::default().with_types_filter(vec![text(kind)])).groups;
        listed.into_iter().map(|group| group.group_id.to_string()).collect::<Vec<_>>()
    };
    assert_eq!((list("Consumer"), list("classic").len()), (vec![name.clone()], 2));

    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name), text("t")]);
    let described = connection.call(1, &request).groups;
    let (group, member) = (&described[0], &described[0].members[0]);
    assert_eq!((&*group.group_state, &*group.assignor_name, member.member_type), ("Stable", "uniform", 1));
    assert_eq!(member.assignment.topic_partitions[0].topic_id, subject.topic_id);
    assert_eq!(wire::errors(&described[1]), [GroupIdNotFound]);
    let old = connection.call(0, &DescribeGroupsRequest::default().with_groups(vec![text(name)])).groups;
    assert_eq!((&*old[0].group_state, &*old[0].members[0].member_id), ("Stable", "first"));

    let listed: Value = cluster.run("group list --json").json();
    assert_eq!(
        listed["groups"][1],
        json!({ "name": name, "type": "consumer", "state": "stable", "members": 1, "lag": null, "lag_at_least": 0 })
    );
    let shown = cluster.run(&format!("group describe {name}")).ok().to_vec();
    assert!(String::from_utf8(shown).unwrap().contains("consumer protocol, epoch 1, assignor uniform"));
    cluster.run(&format!("group delete {name}")).fails_with(&["a live member, \"first\""]);
    assert_eq!(wire::errors(&connection.call(1, &brief(name, "first", -1))), []);
    cluster.run(&format!("group delete {name}")).ok();
}

#[test]
fn a_pattern_gives_each_member_only_the_topics_that_its_user_may_describe_now() {
    let cluster = Cluster::plan(1, 1).secured().started();
    let subject = Subject::create(&mut Connection::as_user(&cluster, 101, "admin"), "t");
    cluster.run("topic create logs-open --partitions 2").ok();
    cluster.run("topic create logs-secret --partitions 3").ok();
    cluster.add_user("reader", &["read --group g --topic logs-open"]);
    let mut connection = Connection::as_user(&cluster, 101, "reader");
    let join = subject.consumer_join("m").with_group_id(text("g")).with_subscribed_topic_names(None);
    let joined = connection.call(1, &join.with_subscribed_topic_regex(Some(text("logs-.*"))));
    assert_eq!(count(&joined), Some(2));

    cluster.run("acl allow reader describe --topic logs-secret").ok();
    let grown = connection.call(1, &brief("g", "m", joined.member_epoch));
    assert_eq!(count(&grown), Some(5));
    cluster.run("acl deny reader describe --topic logs-open").ok();
    assert_eq!(count(&connection.call(1, &brief("g", "m", grown.member_epoch))), Some(3));
}

#[test]
fn a_pattern_matches_an_internal_topic_as_it_does_in_kafka() {
    let cluster = Cluster::start(1, 1);
    let mut connection = Connection::to(&cluster, 101);
    let join = Subject::create(&mut connection, "t").consumer_join("m").with_subscribed_topic_names(None);
    let joined = connection.call(1, &join.with_subscribed_topic_regex(Some(text(".*_offsets"))));
    assert_eq!(count(&joined), Some(50));
}

#[test]
fn a_rust_consumer_shares_with_a_member_of_the_new_protocol_and_takes_over_when_that_goes_silent() {
    let cluster = Cluster::plan(1, 1).with_broker_flags("--consumer-session-timeout 5s").started();
    cluster.run("topic create shared --partitions 4").ok();
    let _rust = cluster.sandbox.spawn("rust", &mut cluster.command("consume shared --group g"));
    let shape = || {
        let run = cluster.run("group describe g --json");
        let group: Value = run.status.success().then(|| run.json())?;
        let shares =
            group["members"].as_array()?.iter().map(|one| one["partitions"].as_array().map(Vec::len));
        Some(json!([group["type"], group["state"], shares.collect::<Vec<_>>()]))
    };
    wait_until("a classic group", || shape() == Some(json!(["classic", "stable", [4]])));

    let mut connection = Connection::to(&cluster, 101);
    let subject = Subject { consumer_group: "g".into(), ..Subject::missing("shared") };
    let mut answer = connection.call(1, &subject.consumer_join("new"));
    assert_eq!(count(&answer), Some(0));
    wait_for("the Rust consumer to hand two partitions over", || {
        answer = connection.call(1, &brief("g", "new", answer.member_epoch));
        count(&answer).filter(|&count| count == 2)
    });
    assert_eq!(shape(), Some(json!(["consumer", "stable", [2, 2]])));
    wait_until("a classic group again", || shape() == Some(json!(["classic", "stable", [4]])));
}
