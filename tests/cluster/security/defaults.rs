//! What is closed although nobody has asked for it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use kafka_protocol::ResponseError::TransactionalIdAuthorizationFailed;
use kafka_protocol::messages::InitProducerIdRequest;

use raftline_testing::Node::{Broker, Controller};
use raftline_testing::wire::{self, Connection, text};
use raftline_testing::{Cluster, wait_until};

fn is_private(path: &Path) -> bool {
    fs::metadata(path).unwrap().permissions().mode() & 0o077 == 0
}

#[test]
fn a_port_beyond_loopback_needs_logins_or_a_flag() {
    let cluster = Cluster::plan(1, 1);
    let everywhere = format!("0.0.0.0:{}", cluster.sandbox.port(9));
    let (controller, broker) = (cluster.address(Controller(1)), cluster.address(Broker(101)));
    let rest = format!("--id 101 --data-dir d --controllers {controller} --advertise {broker}");
    for arguments in [
        format!("controller --id 1 --data-dir d --quorum 1@{controller} --listen {everywhere}"),
        format!("broker {rest} --listen {everywhere}"),
        format!(
            "broker {rest} --listen {broker} --listener out={everywhere} --advertise-listener out={broker}"
        ),
    ] {
        cluster.sandbox.run(&arguments).fails_with(&["no authentication", &everywhere, "--auth false"]);
        assert!(!cluster.sandbox.path("d").exists());
    }
}

#[test]
fn data_directories_are_private_whether_new_or_left_by_an_older_release() {
    let mut cluster = Cluster::start(1, 1);
    for node in [Broker(101), Controller(1)] {
        let dir = cluster.data_dir(node);
        cluster.terminate(node);
        let entries = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().path());
        let paths: Vec<_> = entries.chain([dir]).collect();
        for path in &paths {
            assert!(is_private(path), "{path:?}");
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        cluster.launch(node);
        wait_until("the modes to change", || is_private(&cluster.data_dir(node).join("identity")));
        assert!(is_private(&cluster.data_dir(node)));
    }
}

#[test]
fn nobody_may_use_the_transactional_ids_of_brokers() {
    let cluster = Cluster::plan(1, 1).secured().started();
    cluster.add_user("ann", &["write --transactional-id *"]);
    for user in ["ann", "admin"] {
        let mut connection = Connection::as_user(&cluster, 101, user);
        let mut start = |id: &str| {
            let request = InitProducerIdRequest::default().with_transaction_timeout_ms(10_000);
            wire::errors(&connection.call(4, &request.with_transactional_id(Some(text(id)))))
        };
        assert_eq!(start("__broker-101-0"), [TransactionalIdAuthorizationFailed]);
        assert_ne!(start("broker-101-0"), [TransactionalIdAuthorizationFailed]);
    }
}
