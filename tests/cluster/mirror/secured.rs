//! Logins to the source, the rights on both sides, and the source's users and rules.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::*;
use crate::security::calls::Peer;
use raftline_testing::Node::Broker;
use raftline_testing::{PASSWORD, assert_same};

const SECRET: &str = "s3cret-of-the-mirror";

fn properties(password: &str) -> String {
    format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nssl.truststore.location=ca.pem\n\
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
        username=\"mirror\" password=\"{password}\";\n"
    )
}

/// The source has the topics `t` and `hidden`, and a user `mirror` with no rights. Its login is in `good.properties`.
fn secured_clusters() -> (Cluster, Cluster) {
    let source = Cluster::plan(1, 1).secured();
    let here = source.plan_another(1, 1).secured().with_broker_flags("--mirror-config-dir sources");
    fs::create_dir(here.sandbox.path("sources")).unwrap();
    fs::copy(source.sandbox.path("certs/ca.pem"), here.sandbox.path("sources/ca.pem")).unwrap();
    // As Notepad saves it.
    here.sandbox
        .write("sources/good.properties", format!("\u{feff}{}", properties(SECRET).replace('\n', "\r\n")));
    let (source, here) = start_both(source, here);
    source.sandbox.write("secret", SECRET);
    source.run("user create mirror --new-password-file secret").ok();
    ["t", "hidden"].into_iter().for_each(|topic| fill(&source, topic, "hello\n"));
    (source, here)
}

/// Whether any file under `path` has the text. That covers the logs, the metadata, and all that commands have printed.
fn is_in_a_file(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(_) if path.ends_with("sources") => false,
        Ok(entries) => entries.flatten().any(|entry| is_in_a_file(&entry.path(), text)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text),
    }
}

#[test]
fn a_wrong_file_password_or_right_is_named_at_create_and_nothing_shows_the_password() {
    let (source, here) = secured_clusters();
    let create = |flags: &str| here.run(&format!("mirror create m {} --topic t {flags}", from(&source)));
    create("").fails_with(&["TLS", "--client-config"]);
    here.sandbox.write("outside.properties", properties(SECRET));
    let outside = here.sandbox.path("outside.properties");
    for name in ["../outside.properties", outside.to_str().unwrap(), "missing.properties"] {
        create(&format!("--client-config {name}")).fails_with(&["is no file inside", "--mirror-config-dir"]);
    }
    fs::remove_file(outside).unwrap();
    let the_other_way = format!("mirror create m {} --client-config password", from(&here));
    source.run(&the_other_way).fails_with(&["has no --mirror-config-dir"]);

    fs::copy(here.sandbox.path("certs/ca.pem"), here.sandbox.path("sources/other.pem")).unwrap();
    for (text, cause) in [
        (properties(&format!("{SECRET}-not")), "the name or the password is wrong"),
        (properties(SECRET).replace("ca.pem", "other.pem"), "certificate"),
        (properties(SECRET).replace("SASL_SSL", "SSL"), "login"),
    ] {
        here.sandbox.write("sources/bad.properties", text);
        create("--client-config bad.properties").fails_with(&[cause]);
    }
    let good = "--client-config good.properties --acls --quotas";
    for (lacking, right) in [
        ("Describe on topic t", "describe --topic t"),
        ("Describe on all groups", "describe --group *"),
        ("Describe on the cluster", "describe --cluster"),
        ("DescribeConfigs on the cluster", "describe-configs --cluster"),
        ("Read on it", "read --topic t"),
        ("DescribeConfigs on it", "describe-configs --topic t"),
    ] {
        create(good).fails_with(&[&format!("lacks the right {lacking}")]);
        source.run(&format!("acl allow mirror {right}")).ok();
    }
    create(good).ok();
    catch_up(&here, &["t"]);
    assert_same(here.read_all("t"), "hello\n");

    // A new password needs no restart.
    source.sandbox.write("secret", format!("{SECRET}-2"));
    source.run("user alter mirror --new-password-file secret").ok();
    status_when(&here, "the refusal", |it| it["source_problem"].to_string().contains("password is wrong"));
    here.sandbox.write("sources/good.properties", properties(&format!("{SECRET}-2")));
    source.run_with("produce t", "again\n").ok();
    catch_up(&here, &["t"]);

    for command in ["mirror list", "mirror status m", "metadata log", "metadata show"] {
        ["", "--json"].into_iter().for_each(|flag| _ = here.run(&format!("{command} {flag}")).ok());
    }
    for path in ["/api/mirrors", "/api/mirror?mirror=m", "/api/log", "/metrics"] {
        let (status, body) = Peer::user(&here, Broker(101), "admin").get(path);
        assert!(status == 200 && !body.contains(SECRET), "{path}: {body}");
    }
    let everything = here.sandbox.path("");
    assert!(is_in_a_file(&everything, "good.properties") && !is_in_a_file(&everything, SECRET));
}

#[test]
fn rules_follow_the_source_and_a_mirrors_topics_are_shown_and_promoted_only_with_rights_on_them() {
    let (source, here) = secured_clusters();
    for change in [
        "user alter mirror --admin true",
        "acl allow billing read --topic t",
        "acl deny billing write --topic pay --prefixed",
        "user quota billing --produce 1MiB",
        "user quota --default --fetch 9MiB",
    ] {
        source.run(change).ok();
    }
    here.add_user("ops", &["describe,alter --cluster", "alter --topic t"]);
    let rules = |cluster: &Cluster| {
        let mut acls = Vec::from_iter(cluster.run("acl list").text().lines().map(str::to_owned));
        let own = acls.extract_if(.., |line| line.contains("ops")).count();
        let users: Value = cluster.run("user list --json").json();
        let billing = users["users"].as_array().unwrap().iter().find(|user| user["name"] == "billing");
        (json!([acls, billing.map(|user| &user["quota"]), users["default_quota"]]), own)
    };
    create(&here, &source, "--client-config good.properties --acls --quotas");
    assert_eq!(rules(&here), (rules(&source).0, 3));
    assert_has(&rules(&here).0.to_string(), &["billing", "deny", "1048576", "9437184"]);
    source.run("acl remove billing read --topic t").ok();
    source.run("user quota billing --produce 2MiB").ok();
    wait_until("the rules to follow", || rules(&here) == (rules(&source).0, 3));

    catch_up(&here, &["t", "hidden"]);
    for command in ["mirror status m", "mirror verify m"] {
        let shown = here.run_as("ops", &format!("{command} --json")).json::<Value>();
        assert!(row(&shown, "t").is_object() && !shown.to_string().contains("hidden"), "{shown}");
    }
    here.run_as("ops", &format!("mirror alter m {}", from(&source))).fails_with(&["only an administrator"]);
    for command in ["promote m --force", "promote m --force --topic hidden", "delete m"] {
        here.run_as("ops", &format!("mirror {command}"))
            .fails_with(&["the right alter on each of its topics"]);
    }
    here.run_as("ops", "mirror promote m --force --topic t").ok();
    here.run("mirror promote m --force").ok();
    let promotions = Peer::user(&here, Broker(101), "ops").call("Mirrors/ListPromotions", "").unwrap();
    assert!(promotions.contains("\"t\"") && !promotions.contains("hidden"), "{promotions}");
}

/// A line of `kafka-dump-log.sh --cluster-metadata-decoder`. Python's `hashlib` has derived the keys.
fn dumped(user: &str, password: &str, mechanism: u8) -> String {
    let (iterations, stored_key, server_key) = match (password, mechanism) {
        (PASSWORD, 1) => (
            4096,
            "wN0qFyMEBCTj9hpXI0l7qgXdn/aJ/f2Nkh0hC/qNGlc=",
            "zksgORhyMo9uQdMJIZlRuy3lxfQPiiUHyZcrfV490Qc=",
        ),
        (PASSWORD, 2) => (
            8192,
            "sKB51mtRpQwQNxAYdU3EBzssV6BzZ9dAVykV/9f5REE3y+KNC+G/KHi9sLfMS/82HxekS9LotUd+OU8BtMKXkg==",
            "ESiUHWrbTwoCm2/qhcAEkfIeH0xJvXySa8wBS/P/txL1iy0abLY/gTbw3kRAbY48bodlEHaixHMHSNWBkBK5rQ==",
        ),
        ("older", 1) => (
            4096,
            "e263cxuwespvo09OvOTd6SPrEjOsPNJvhdAwsJiFPjk=",
            "YWhvPzVZqDiyHDW08YDcXMS1mESDlHaB3W1C0Dzr9rY=",
        ),
        _ => unreachable!("there are no keys for that"),
    };
    format!(
        "| offset: 7 CreateTime: 1798761600000 keySize: -1 valueSize: 99 sequence: -1 headerKeys: [] payload: \
        {{\"type\":\"USER_SCRAM_CREDENTIAL_RECORD\",\"version\":0,\"data\":{{\"name\":\"{user}\",\"mechanism\":{mechanism},\
        \"salt\":\"c2FsdCBvZiB0aGUgZWFydGg=\",\"storedKey\":\"{stored_key}\",\"serverKey\":\"{server_key}\",\
        \"iterations\":{iterations}}}}}\n"
    )
}

#[test]
fn a_cluster_at_level_1_imports_users_only_after_its_upgrade() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/0.1.0-secured");
    let (here, dump) = (crate::formats::unpack(&fixture).started(), dumped("imported", PASSWORD, 1));
    here.run_with("user import -", &dump).fails_with(&["level 2"]);
    assert!(!here.run("user list").text().contains("imported"));
    here.run("cluster upgrade").ok();
    here.run_with("user import -", &dump).ok();
    here.run_as("imported", "topic list").ok();
}

#[test]
fn imported_users_keep_their_passwords_and_those_who_exist_here_keep_theirs() {
    let here = Cluster::plan(1, 1).secured().started();
    here.add_user("local", &[]);
    let users = [
        ("ann", "older", 1),
        ("ann", PASSWORD, 1),
        ("bob", PASSWORD, 2),
        ("admin", "older", 1),
        ("local", "older", 1),
    ];
    let dump =
        format!("Dumping 00000000000000000000.log\n{}", users.map(|(a, b, c)| dumped(a, b, c)).concat());
    let logs_in = |user| here.run_as(user, "topic list").status.success();

    here.run_with("user import -", &dump[..dump.len() - 40]).fails_with(&["line 6", "cut short"]);
    here.run("user import password").fails_with(&["no dump", "kafka-dump-log.sh"]);
    assert_has(&here.run_with("user import - --dry-run", &dump).text(), &["would import 2 users"]);
    assert!(!logs_in("ann"));
    here.run_with("user import - --user local --password-file password", &dump)
        .fails_with(&["lacks the right"]);

    // As PowerShell's `>` saves it.
    let saved = format!("\u{feff}{}", dump.replace('\n', "\r\n"));
    here.sandbox.write("dump.txt", Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes)));
    let outcome: Value = here.run("user import dump.txt --json").json();
    assert_eq!(
        [&outcome["imported"], &outcome["kept"]],
        [&json!(["ann", "bob"]), &json!(["admin", "local"])]
    );
    assert_eq!(["ann", "bob", "admin", "local"].map(logs_in), [true; 4]);

    // The password that it replaces must not live on under the other mechanism.
    here.run_with("user import - --replace", dumped("local", "older", 1)).ok();
    here.sandbox.write("older", "older");
    here.run("topic list --user local --password-file older").ok();
    let users: Value = here.run("user list --json").json();
    let local = users["users"].as_array().unwrap().iter().find(|user| user["name"] == "local").unwrap();
    assert_eq!((logs_in("local"), &local["mechanisms"]), (false, &json!(["SCRAM-SHA-256"])));
}
