use std::sync::Arc;

use raftline_proto::{ClusterId, ErrorCode};

use super::Operation::*;
use super::*;
use crate::{Delta, Image, Level, Record, SnapshotReader};

fn rule(user: &str, operation: Operation, name: &str) -> Acl {
    let (name, prefixed) = name.strip_suffix("..").map_or((name, false), |start| (start, true));
    let kind = ResourceKind::Topic;
    Acl { user: user.into(), kind, name: name.into(), prefixed, operation, host: None, deny: false }
}

fn deny(user: &str, operation: Operation, name: &str) -> Acl {
    Acl { deny: true, ..rule(user, operation, name) }
}

fn access(records: impl IntoIterator<Item = AccessRecord>) -> Arc<Access> {
    let mut access = Access::default();
    records.into_iter().for_each(|record| access.apply(&record));
    Arc::new(access)
}

fn login(verifier: Option<Verifier>) -> Identity {
    proved(verifier.map_or(Proof::Certificate, Proof::Password), &[])
}

fn proved(proof: Proof, groups: &[&str]) -> Identity {
    let groups = groups.iter().map(|name| group(name).unwrap()).collect();
    Identity::User(Arc::new(Login { name: "app".into(), host: [127, 0, 0, 1].into(), proof, groups }))
}

fn from(hosts: &str, acl: Acl) -> Acl {
    Acl::from_wire(&v1::Acl { host: hosts.into(), ..acl.to_wire() }).unwrap()
}

fn rights(acls: impl IntoIterator<Item = Acl>) -> Rights {
    Rights::new(&access(acls.into_iter().map(AccessRecord::AclAdded)), &login(None))
}

fn verifier(key: &str) -> Verifier {
    let key = Secret::from(key.as_bytes());
    let (salt, stored_key) = (key.clone(), key.clone());
    Verifier { mechanism: Mechanism::ScramSha256, iterations: 4096, salt, stored_key, server_key: key }
}

fn user(admin: bool, key: &str) -> AccessRecord {
    AccessRecord::UserSet(User { admin, verifiers: vec![verifier(key)], ..User::nobody("app".into()) })
}

#[test]
fn nothing_is_allowed_without_a_rule_and_a_denial_beats_any_permission() {
    let rights =
        rights([rule("app", Read, "logs-.."), rule("*", All, "open"), deny("*", Read, "logs-pay..")]);
    let may = |operation, name| rights.allows(operation, Resource::Topic(name));
    assert!(may(Read, "logs-") && may(Read, "logs-web") && may(Delete, "open"));
    assert!(
        !may(Read, "logs") && !may(Write, "logs-web") && !may(Read, "logs-payroll") && !may(Read, "opened")
    );
    assert!(may(Describe, "logs-payroll"), "a denial implies nothing");
    assert!(!rights.allows(Read, Resource::Group("logs-web")));
    assert_eq!(rights.require(Alter, Resource::Cluster).unwrap_err().code, ErrorCode::ClusterDenied);
}

#[test]
fn a_rule_with_a_host_holds_only_for_calls_from_there() {
    let allows = |hosts| rights([from(hosts, rule("app", Read, "*"))]).allows(Read, Resource::Topic("t"));
    assert!(
        ["127.0.0.1", "::ffff:127.0.0.1", "127.9.9.9/8", "::ffff:127.0.0.0/120", "0.0.0.0/0"]
            .into_iter()
            .all(allows)
    );
    assert!(!["127.0.0.2", "127.0.1.0/24", "::1", "::/0"].into_iter().any(allows));
    let written = ["127.9.9.9/8", "::ffff:10.0.0.1", "10.0.0.1/32"]
        .map(|it| from(it, rule("a", Read, "*")).to_wire().host);
    assert_eq!(written, ["127.0.0.0/8", "10.0.0.1", "10.0.0.1"]);
}

#[test]
fn the_index_agrees_with_a_look_at_every_rule() {
    let mut rng = fastrand::Rng::with_seed(1);
    let name = |rng: &mut fastrand::Rng| -> String {
        (0..rng.usize(1..5)).map(|_| ['a', 'b', '\u{e8}', '\u{e9}', '*'][rng.usize(..5)]).collect()
    };
    let mut allowed = 0;
    for _ in 0..300 {
        let acls: Vec<_> = (0..rng.usize(..30))
            .map(|_| Acl {
                prefixed: rng.bool(),
                deny: rng.usize(..4) == 0,
                ..rule(["app", "*", "other"][rng.usize(..3)], Read, &name(&mut rng))
            })
            .collect();
        let rights = rights(acls.clone());
        for name in (0..30).map(|_| name(&mut rng)) {
            let found: Vec<_> =
                acls.iter().filter(|acl| &*acl.user != "other" && acl.covers(&name)).collect();
            let expected = !found.is_empty() && found.iter().all(|acl| !acl.deny);
            assert_eq!(rights.allows(Read, Resource::Topic(&name)), expected, "{name} under {acls:?}");
            allowed += usize::from(expected);
        }
    }
    assert!((1000..8000).contains(&allowed), "{allowed}");
}

#[test]
fn a_producer_id_takes_the_right_to_write_somewhere() {
    assert!(rights([rule("app", Write, "a.."), deny("app", Write, "a")]).require_producer().is_ok());
    assert!(rights([rule("app", Write, "ab"), deny("*", All, "a..")]).require_producer().is_err());
    assert!(rights([rule("app", Read, "*")]).require_producer().is_err());
}

#[test]
fn a_login_ends_with_its_password_and_an_administrator_cannot_be_denied() {
    let who = login(Some(verifier("old")));
    let denied = AccessRecord::AclAdded(deny("*", All, "*"));
    assert!(Rights::new(&access([user(true, "old"), denied]), &who).sees_topic("t"));
    for records in [vec![user(true, "new")], vec![]] {
        let refusal = Rights::new(&access(records), &who).require(Read, Resource::Topic("t"));
        assert_eq!(refusal.unwrap_err().code, ErrorCode::Unauthenticated);
    }
}

#[test]
fn a_snapshot_keeps_everything_and_no_description_shows_a_verifier() {
    let quota = Quota { produce: Some(1024), ..Quota::default() };
    let records = [
        AccessRecord::DecoySet(Secret::from(&b"topsecret"[..])),
        user(true, "topsecret"),
        AccessRecord::QuotaSet(Tenant::user(None), quota),
        AccessRecord::QuotaSet(Tenant { client: Some("web".into()), ..Tenant::default() }, quota),
        AccessRecord::UserSet(User {
            groups: [group("devs").unwrap()].into(),
            allows_tokens: true,
            ..User::nobody("sso".into())
        }),
        AccessRecord::AclAdded(from("10.0.0.0/8", deny("app", Write, "a.."))),
        AccessRecord::AclAdded(rule("*", Read, "gone")),
        AccessRecord::AclRemoved(rule("*", Read, "gone")),
    ];
    let founded = Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST };
    let records: Vec<_> = [founded].into_iter().chain(records.map(Record::Access)).collect();
    let (mut image, mut reader) = (Image::default(), SnapshotReader::default());
    image.apply_records(&records, &mut Delta::default()).unwrap();
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    assert_eq!(reader.finish().unwrap(), image);
    assert_eq!((image.access().acl_count(), image.access().own_quota(&Tenant::user(None))), (1, quota));

    let blank = Image::default();
    let told: Vec<_> =
        crate::diff::between(&blank, &image, None, &Rights::ALL).map(|event| event.text).collect();
    assert_eq!(told[1], "user \"app\": created, administrator, SCRAM-SHA-256 password set");
    assert_eq!(
        told[5],
        "ACL added: deny user \"app\" from 10.0.0.0/8 write on every topic that starts with \"a\""
    );
    assert!(!format!("{told:?} {image:?}").contains("topsecret"));
}

#[test]
fn rules_for_a_group_hold_for_its_members_here_and_for_tokens_that_name_it() {
    let member =
        User { groups: [group("ops").unwrap()].into(), allows_tokens: true, ..User::nobody("app".into()) };
    let rules = [rule("Group:ops", Read, "*"), rule("Group:devs", Write, "t"), deny("Group:devs", Read, "t")];
    let access = access(rules.into_iter().map(AccessRecord::AclAdded).chain([AccessRecord::UserSet(member)]));
    let may = |groups: &[&str]| {
        let rights = Rights::new(&access, &proved(Proof::Token { expires_unix_ms: 0 }, groups));
        [Read, Write].map(|operation| rights.allows(operation, Resource::Topic("t")))
    };
    assert_eq!([may(&[]), may(&["devs"])], [[true, false], [false, true]]);
    assert!(check_login_name("Group:ops").is_err());
}

#[test]
fn a_token_does_not_log_in_as_a_user_who_does_not_allow_it() {
    let rights = Rights::new(&access([user(true, "key")]), &proved(Proof::Token { expires_unix_ms: 0 }, &[]));
    assert!(!rights.are_all() && rights.check_login().is_err());
}

#[test]
fn only_a_rule_with_its_name_opens_the_audit_trail_and_no_user_changes_it() {
    let trail = Resource::Topic(crate::AUDIT_TOPIC);
    assert!(!rights([rule("app", All, "*"), rule("app", All, "__..")]).allows(Describe, trail));
    for rights in [
        rights([rule("app", All, crate::AUDIT_TOPIC)]),
        Rights::new(&access([user(true, "key")]), &login(None)),
    ] {
        assert!(rights.allows(Read, trail));
        assert!(
            ![Write, Delete, Alter, AlterConfigs]
                .into_iter()
                .any(|operation| rights.allows(operation, trail))
        );
    }
}

#[test]
fn quotas_apply_in_kafkas_order_and_are_shared_by_what_they_name() {
    let tenant = |user: &str, client: &str| {
        let [user, client] = [user, client].map(|part| (!part.is_empty()).then(|| part.into()));
        Tenant { user, client, address: None }
    };
    let order = [("u", "c"), ("u", "*"), ("u", ""), ("*", "c"), ("*", "*"), ("*", ""), ("", "c"), ("", "*")];
    let set = |at: usize| {
        AccessRecord::QuotaSet(
            tenant(order[at].0, order[at].1),
            Quota { fetch: Some(at as u64 + 1), ..Quota::default() },
        )
    };
    for (first, (user, client)) in order.into_iter().enumerate() {
        let (access, sharers) =
            (access((first..8).map(set)), tenant(&user.replace('*', "u"), &client.replace('*', "c")));
        assert_eq!(access.quota(&tenant("u", "c"), Rate::Fetch), Some((first as u64 + 1, sharers)));
        assert_eq!(access.quota(&tenant("u", "c"), Rate::Produce), None);
        assert_eq!(access.quota(&tenant("", "c"), Rate::Fetch).unwrap().0, first.max(6) as u64 + 1);
    }
}

#[test]
fn a_change_whose_caller_goes_away_is_told_all_the_same() {
    #[derive(Debug, Default)]
    struct Seen(std::sync::Mutex<Vec<(DeedKind, Outcome)>>);
    impl Witness for Seen {
        fn saw(&self, _: Option<(&Arc<str>, std::net::IpAddr)>, deed: Deed) {
            self.0.lock().unwrap().push((deed.kind, deed.outcome));
        }
    }
    let seen = Arc::new(Seen::default());
    let rights = rights([rule("app", Create, "t")]).before(seen.clone());
    assert!(
        rights.require_create("t").is_ok()
            && !rights.sees_topic("other")
            && rights.require_create("u").is_err()
    );
    let mut change =
        Box::pin(rights.change("create".to_owned(), std::future::pending::<Result<(), Error>>()));
    assert!(change.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
    drop(change);
    assert_eq!(
        *seen.0.lock().unwrap(),
        [(DeedKind::Refusal, Outcome::Refused), (DeedKind::Change, Outcome::Unknown)]
    );
}
