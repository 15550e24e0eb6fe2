//! Makes each call in the table as a stranger, as users who lack one of its rights, and as one who has them.
//!
//! A user who lacks a right has every other that there is, and the one who has them has no other.
//! Each call is made with passwords, and again with tokens whose groups have the rights. Every token has a subject of its
//! own, by which the audit trail must show what came of its call.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use raftline_rpc::NODE_HEADER;
use serde_json::{Value, json};
use tonic::Code;

use super::calls::{Peer, methods};
use super::table::{CHANGES, CREATE, Call, IMPOSSIBLE, Needs, ON_DELETED, READ, Right, TABLE, WRITE};
use crate::kafka::samples::{LOGINS, Subject};
use raftline_testing::wire::{Connection, batch};
use raftline_testing::{Cluster, Node, Provider, wait_until};

const BROKER: Node = Node::Broker(101);
const EVERYTHING: &[Right] = &["all --topic * --group * --transactional-id * --cluster"];

#[derive(Debug, PartialEq)]
enum Outcome {
    Unauthenticated,
    Denied,
    /// It got past the checks, and failed for another reason.
    Failed(String),
    Answered {
        names_subject: bool,
    },
    NotServed,
}

use Outcome::*;

#[derive(Clone, Debug)]
enum Who {
    Stranger,
    User(String),
    Bearer {
        group: String,
        token: String,
    },
    /// An administrator who sends the header that nodes send.
    Impostor,
    Certificate(&'static str),
}

#[test]
fn every_method_api_and_route_is_in_the_table_and_answers_only_those_who_have_its_rights() {
    let provider = Provider::start();
    let cluster = Cluster::plan(1, 1).secured().with_flags(&provider.flags()).started();
    cluster.sandbox.run("cert user boss").ok();
    cluster.run("user create CN=boss --admin --no-password").ok();
    let mut admin = Connection::as_user(&cluster, 101, "admin");
    let apis = admin.advertised();
    assert_complete(apis.iter().map(|(key, ..)| *key));

    let mut trial = Trial {
        cluster: &cluster,
        admin,
        users: BTreeMap::new(),
        subjects: 0,
        wrong: Vec::new(),
        provider: &provider,
        expected: Vec::new(),
    };
    // Kafka's calls come last. With all their versions they leave more groups behind than the console lists.
    let (of_kafka, others): (Vec<_>, Vec<_>) =
        TABLE.iter().partition(|(call, _)| matches!(call, Call::Kafka(_)));
    for &(call, needs) in others.into_iter().chain(of_kafka) {
        let places: Vec<_> = match call {
            Call::Kafka(key) => {
                let (_, min, max) = apis.iter().find(|api| api.0 == key).unwrap();
                (*min..=*max).map(|version| (BROKER, version)).collect()
            }
            _ => vec![(BROKER, 0), (Node::Controller(1), 0)],
        };
        let served =
            places.into_iter().filter(|&(node, version)| trial.check(call, needs, node, version, false));
        let served = BTreeMap::from_iter(served);
        assert!(!served.is_empty(), "no node serves {call:?}");
        for (node, version) in served.into_iter().filter(|_| !matches!(needs, Needs::Nothing)) {
            trial.check(call, needs, node, version, true);
        }
    }
    trial.check_audit_trail();
    assert!(trial.wrong.is_empty(), "{}", trial.wrong.join("\n"));
}

fn name(call: &Call) -> String {
    match call {
        Call::Grpc(method, _) => method.to_string(),
        Call::Kafka(key) => format!("{key:?}"),
        Call::Http(path) => path.split('?').next().unwrap().into(),
    }
}

fn assert_complete(apis: impl Iterator<Item = ApiKey>) {
    let listed: BTreeSet<_> = TABLE.iter().map(|(call, _)| name(call)).collect();
    let mut served: BTreeSet<_> = methods().into_iter().map(|(name, _)| name).collect();
    served.extend(apis.map(|key| format!("{key:?}")));
    for folder in ["broker/console/src", "broker/grpc/src", "broker/src", "controller/src", "server/src"] {
        find_routes(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), &mut served);
    }
    let differing: Vec<_> = served.symmetric_difference(&listed).collect();
    assert!(differing.is_empty(), "the table and the nodes differ in {differing:?}");
}

/// A router cannot list its routes, so they are read from the source.
fn find_routes(path: &Path, found: &mut BTreeSet<String>) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| find_routes(&entry.unwrap().path(), found));
    }
    let source = fs::read_to_string(path).unwrap();
    let arguments = [".route(", ".route_service(", ".nest(", ".nest_service("]
        .into_iter()
        .flat_map(|call| source.split(call).skip(1))
        .map(|rest| rest.split(',').next().unwrap().trim());
    for argument in arguments.filter(|_| source.contains("axum")) {
        match argument.trim_matches('"') {
            "/api/{name}" => {
                let arms =
                    source.lines().filter_map(|line| line.trim().strip_prefix('"')?.split_once("\" =>"));
                found.extend(arms.map(|(name, _)| format!("/api/{name}")));
            }
            // The console's files are all served by one line.
            "path" if path.ends_with("files.rs") => found.extend(["/".into(), "/console/main.js".into()]),
            route => _ = found.insert(route.into()),
        }
    }
}

struct Trial<'a> {
    cluster: &'a Cluster,
    admin: Connection,
    /// By what they are allowed and denied.
    users: BTreeMap<(Vec<Right>, Vec<Right>), String>,
    subjects: usize,
    wrong: Vec<String>,
    provider: &'a Provider,
    /// For each token's subject: its call, and whether that was a refusal, and a change.
    expected: Vec<(String, String, [bool; 2])>,
}

impl Trial<'_> {
    fn user(&mut self, allowed: &[Right], denied: &[Right]) -> Who {
        let (cluster, name) = (self.cluster, format!("user-{}", self.users.len()));
        let name = self.users.entry((allowed.into(), denied.into())).or_insert_with(|| {
            cluster.add_user(&name, allowed);
            allowed.iter().for_each(|right| _ = cluster.run(&format!("acl allow Group:{name} {right}")).ok());
            for (whom, right) in [name.clone(), format!("Group:{name}")]
                .iter()
                .flat_map(|whom| denied.iter().map(move |it| (whom, it)))
            {
                cluster.run(&format!("acl deny {whom} {right}")).ok();
            }
            name
        });
        Who::User(name.clone())
    }

    fn lacking(&mut self, right: Right) -> Who {
        match right {
            // Each of these can be had in a second way.
            CREATE => self.user(EVERYTHING, &[right, "create --cluster"]),
            WRITE => self.user(EVERYTHING, &["write --topic *", "idempotent-write --cluster"]),
            READ => self.user(EVERYTHING, &["read --topic *"]),
            _ => self.user(EVERYTHING, &[right]),
        }
    }

    /// The same rights, by a token.
    fn bearer(&mut self, who: Who, place: String, traces: [bool; 2]) -> Who {
        let Who::User(group) = who else { return who };
        let subject = format!("bearer-{}", self.expected.len());
        if group == "admin" {
            self.cluster.run(&format!("user create {subject} --admin --no-password --allow-tokens")).ok();
        }
        self.expected.push((subject.clone(), place, traces));
        Who::Bearer { token: self.provider.token(&subject, json!({ "groups": [group] })), group }
    }

    fn check_audit_trail(&mut self) {
        // Each node stores its events in order.
        for node in [BROKER, Node::Controller(1)] {
            let last = format!("last at {node}");
            _ = Peer::bearer(self.cluster, node, &self.provider.token(&last, Value::Null)).get("/metrics");
            self.cluster.audit_until(&last, |event| event["user"] == last && event["kind"] == "refusal");
        }
        let trail = self.cluster.audit_until("the audit trail", |_| true);
        for (subject, place, traces) in &self.expected {
            let own = Vec::from_iter(
                trail.iter().filter(|event| event["user"] == **subject && event["address"] == "127.0.0.1"),
            );
            let has = |kind: &str| own.iter().any(|event| event["kind"] == kind);
            if !has("login") || [has("refusal"), has("change")] != *traces {
                self.wrong.push(format!(
                    "{place}: a refusal and a change should be {traces:?}, and the audit trail has {own:?}"
                ));
            }
        }
    }

    /// Returns whether the node serves the call.
    fn check(&mut self, call: Call, needs: Needs, node: Node, version: i16, by_token: bool) -> bool {
        let (mut refused, mut allowed) = match needs {
            Needs::Nothing => (vec![], Who::Stranger),
            Needs::Login => (vec![], self.user(&[], &[])),
            Needs::Rights(rights) => {
                let mut refused: Vec<_> = rights.iter().map(|right| self.lacking(right)).collect();
                refused.push(self.user(&[], &[]));
                (refused, self.user(rights, &[]))
            }
            Needs::ToSee(rights) => (vec![self.lacking(rights[0])], self.user(rights, &[])),
            Needs::Administrator => (vec![self.user(EVERYTHING, &[])], Who::User("admin".into())),
            Needs::Node => (
                vec![Who::User("admin".into()), Who::Impostor, Who::Certificate("boss")],
                Who::Certificate("node"),
            ),
        };
        if by_token {
            let (place, is_refusal) = (format!("{call:?} at {node}"), !matches!(needs, Needs::ToSee(_)));
            refused =
                refused.into_iter().map(|who| self.bearer(who, place.clone(), [is_refusal, false])).collect();
            allowed = self.bearer(allowed, place, [false, CHANGES.contains(&&*name(&call))]);
        }
        self.subjects += 1;
        let subject = match needs {
            Needs::Nothing | Needs::Login | Needs::Administrator | Needs::Node => Subject::missing("secret"),
            _ => Subject::create(&mut self.admin, &format!("secret-{}-", self.subjects)),
        };
        let subject = match call {
            Call::Kafka(key) => subject.begin(&mut self.admin, key),
            Call::Grpc(name, _) | Call::Http(name)
                if name.contains("ransactions") && !matches!(needs, Needs::Node) =>
            {
                subject.begin(&mut self.admin, ApiKey::EndTxn)
            }
            Call::Grpc(name, _) | Call::Http(name) if ON_DELETED.contains(&name) => {
                assert_eq!(subject.ask(&mut self.admin, ApiKey::DeleteTopics, 5), []);
                subject
            }
            Call::Grpc(name, _) if name.starts_with("Queues/") && node == BROKER => {
                prepare_queue(self.cluster, &subject, name);
                subject
            }
            _ => subject,
        };
        let make = |who: &Who| match call {
            Call::Kafka(key) => kafka(self.cluster, who, &subject, key, version),
            Call::Grpc(method, request) => grpc(self.cluster, who, node, &subject, method, request),
            Call::Http(path) => http(&peer(self.cluster, who, node), &subject, path),
        };
        let mut seen = Vec::new();
        if !matches!(needs, Needs::Nothing) {
            let outcome = make(&Who::Stranger);
            seen.push((outcome == Unauthenticated, Who::Stranger, outcome));
        }
        let refusal = if let Needs::ToSee(_) = needs { Answered { names_subject: false } } else { Denied };
        let refusals: Vec<_> = refused.into_iter().map(|who| (make(&who), who)).collect();
        // It comes last, and so shows that the others have changed nothing that it needs.
        let outcome = make(&allowed);
        let is_served = outcome != NotServed;
        if is_served {
            seen.extend(refusals.into_iter().map(|(outcome, who)| (outcome == refusal, who, outcome)));
            seen.push((is_success(call, needs, &outcome), allowed, outcome));
        }
        for (_, who, outcome) in seen.into_iter().filter(|(is_right, ..)| !is_right) {
            let is_theirs = |name: &String| matches!(&who, Who::User(user) | Who::Bearer { group: user, .. } if user == name);
            let rules = self.users.iter().find(|(_, name)| is_theirs(name));
            let who =
                rules.map_or(format!("{who:?}"), |((allow, deny), _)| format!("{allow:?} but {deny:?}"));
            self.wrong.push(format!(
                "{call:?} v{version} at {node} as {who:.200}, by token: {by_token}: {outcome:?}"
            ));
        }
        is_served
    }
}

/// Has the worker `w` take the topic's record. It then leaves if `method` needs an empty group, or rejects the record if
/// it needs a dead letter.
fn prepare_queue(cluster: &Cluster, subject: &Subject, method: &str) {
    let admin = Peer::user(cluster, BROKER, "admin");
    let call =
        |method, more: &str| admin.call(method, &fill(&format!("group: 'QUEUE' {more}"), subject)).unwrap();
    wait_until("the record", || {
        call("Queues/Receive", "worker: 'w' topics: 'TOPIC' max_wait_ms: 1000").contains("deliveries")
    });
    match method {
        "Queues/ResetQueue" | "Queues/DeleteQueueTopics" => _ = call("Queues/Leave", "worker: 'w'"),
        "Queues/Redrive" => {
            let letters = format!("dlq.{}", subject.topic);
            cluster
                .run(&format!("topic create {letters} --set errors.deadletterqueue.group.enable=true"))
                .ok();
            call(
                "Settings/AlterGroupSettings",
                &format!("set {{ key: 'errors.deadletterqueue.topic.name' value: '{letters}' }}"),
            );
            call(
                "Queues/Acknowledge",
                "worker: 'w' acknowledgements { topic: 'TOPIC' outcome: OUTCOME_REJECT }",
            );
            wait_until("the dead letter", || !call("Queues/DescribeQueue", "").contains("unwritten"));
        }
        _ => {}
    }
}

fn is_success(call: Call, needs: Needs, outcome: &Outcome) -> bool {
    match (call, needs, outcome) {
        (_, Needs::ToSee(_), Answered { names_subject }) => *names_subject,
        (_, _, Answered { .. }) | (_, Needs::Node, Failed(_)) => true,
        (Call::Kafka(ApiKey::ElectLeaders), _, Failed(why)) => why == "[ElectionNotNeeded]",
        (Call::Kafka(ApiKey::SaslAuthenticate), _, Failed(why)) => why == "[IllegalSaslState]",
        (Call::Grpc(method, _) | Call::Http(method), _, Failed(why)) => {
            IMPOSSIBLE.iter().any(|(listed, cause)| *listed == method && why.contains(cause))
        }
        _ => false,
    }
}

fn kafka(cluster: &Cluster, who: &Who, subject: &Subject, key: ApiKey, version: i16) -> Outcome {
    use ResponseError::*;
    let mut connection = match who {
        Who::User(name) if !LOGINS.contains(&key) => Connection::as_user(cluster, 101, name),
        Who::Bearer { token, .. } => Connection::with_token(cluster, 101, token),
        _ => Connection::open(&cluster.clear_address(101)),
    };
    let sample = subject.sample(key, version);
    let Some(response) = sample.send(&mut connection) else { return Unauthenticated };
    let names_subject = String::from_utf8_lossy(&response).contains(&subject.topic);
    let denials = [
        TopicAuthorizationFailed,
        GroupAuthorizationFailed,
        ClusterAuthorizationFailed,
        TransactionalIdAuthorizationFailed,
    ];
    match (sample.errors)(version, response) {
        errors if errors.iter().any(|error| denials.contains(error)) => Denied,
        // It leaves out what the caller may not see, and before version 3 has no place for an error.
        _ if key == ApiKey::DescribeLogDirs && !names_subject => Denied,
        errors if errors.is_empty() => Answered { names_subject },
        errors => Failed(format!("{errors:?}")),
    }
}

fn peer(cluster: &Cluster, who: &Who, node: Node) -> Peer {
    match who {
        Who::Stranger => Peer::stranger(cluster, node),
        Who::User(name) => Peer::user(cluster, node, name),
        Who::Bearer { token, .. } => Peer::bearer(cluster, node, token),
        Who::Certificate(name) => Peer::new(&cluster.dialer(Some(name)), &cluster.address(node)),
        Who::Impostor => {
            let mut peer = Peer::user(cluster, node, "admin");
            peer.headers.insert(NODE_HEADER, "".parse().unwrap());
            peer
        }
    }
}

fn fill(text: &str, subject: &Subject) -> String {
    let escaped = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\{byte:03o}")).collect::<String>();
    text.replace("'ID'", &format!("'{}'", escaped(subject.topic_id.as_bytes())))
        .replace("BATCH", &escaped(&batch("value")))
        .replace("'TOPIC", &format!("'{}", subject.topic))
        .replace("=TOPIC", &format!("={}", subject.topic))
        .replace("GROUP", &subject.group)
        .replace("QUEUE", &format!("{}-work", subject.group))
        .replace("IDLE", &subject.idle_group)
        .replace("PRODUCER", &format!("producer {{ id: {} }}", subject.producer.0.0))
        .replace("MEMBER", &format!("member {{ member_id: '{}' }}", subject.member))
}

fn grpc(cluster: &Cluster, who: &Who, node: Node, subject: &Subject, method: &str, request: &str) -> Outcome {
    let (peer, mut request) =
        (peer(cluster, who, node), fill(request, subject).replace("HERE", &cluster.address(node)));
    let mut _subscriptions = Vec::new();
    if request.contains("SUBSCRIPTION") {
        // Whoever may not subscribe tries the subscription of another user.
        let subscribe = fill("topics: 'TOPIC' group: 'GROUP-new'", subject);
        let id = [&peer, &Peer::user(cluster, BROKER, "admin")].into_iter().find_map(|peer| {
            _subscriptions.push(peer.open("Records/Subscribe", &subscribe));
            Some(_subscriptions.last_mut()?.next()?.ok()?.split('"').nth(1)?.to_owned())
        });
        request = request.replace("SUBSCRIPTION", &id.unwrap());
    }
    let is_endless = method.ends_with("/Subscribe") || method.ends_with("/Watch");
    let replies = peer.open(method, &request).take(if is_endless { 1 } else { usize::MAX });
    match replies.collect::<Result<String, _>>() {
        Ok(text) if text.contains("_DENIED") => Denied,
        Ok(text) if text.contains("ERROR_CODE") => Failed(text),
        Ok(text) => Answered { names_subject: text.contains(&subject.topic) },
        Err(status) => match status.code() {
            Code::Unauthenticated => Unauthenticated,
            Code::PermissionDenied => Denied,
            Code::Unimplemented => NotServed,
            _ => Failed(status.message().into()),
        },
    }
}

fn http(peer: &Peer, subject: &Subject, path: &str) -> Outcome {
    match peer.get(&fill(path, subject)) {
        (200, body) => Answered { names_subject: body.contains(&subject.topic) },
        (401, _) => Unauthenticated,
        (403, _) => Denied,
        (404, body) if body.starts_with("not found: a node serves") => NotServed,
        (status, body) => Failed(format!("{status}: {body}")),
    }
}
