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
    Identity::User(Arc::new(Login { name: "app".into(), host: [127, 0, 0, 1].into(), verifier }))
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
    AccessRecord::UserSet(User { name: "app".into(), admin, verifiers: vec![verifier(key)] })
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
    let from = |last| Acl { host: Some([127, 0, 0, last].into()), ..rule("app", Read, "*") };
    assert_eq!([1, 2].map(|last| rights([from(last)]).allows(Read, Resource::Topic("t"))), [true, false]);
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
    let quota = Quota { produce: Some(1024), fetch: None };
    let records = [
        AccessRecord::DecoySet(Secret::from(&b"topsecret"[..])),
        user(true, "topsecret"),
        AccessRecord::QuotaSet(None, quota),
        AccessRecord::AclAdded(Acl { host: Some([10, 0, 0, 1].into()), ..deny("app", Write, "a..") }),
        AccessRecord::AclAdded(rule("*", Read, "gone")),
        AccessRecord::AclRemoved(rule("*", Read, "gone")),
    ];
    let founded = Record::ClusterFounded { id: ClusterId::from_u128(1), level: Level::NEWEST };
    let records: Vec<_> = [founded].into_iter().chain(records.map(Record::Access)).collect();
    let (mut image, mut reader) = (Image::default(), SnapshotReader::default());
    image.apply_records(&records, &mut Delta::default()).unwrap();
    image.snapshot_chunks().for_each(|chunk| reader.push(chunk).unwrap());
    assert_eq!(reader.finish().unwrap(), image);
    assert_eq!((image.access().acl_count(), image.access().quota(&"app".into())), (1, quota));

    let blank = Image::default();
    let told: Vec<_> =
        crate::diff::between(&blank, &image, None, &Rights::ALL).map(|event| event.text).collect();
    assert_eq!(told[1], "user \"app\": created, administrator, SCRAM-SHA-256 password set");
    assert_eq!(
        told[3],
        "ACL added: deny user \"app\" from 10.0.0.1 write on every topic that starts with \"a\""
    );
    assert!(!format!("{told:?} {image:?}").contains("topsecret"));
}
