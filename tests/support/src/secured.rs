//! A cluster with TLS and authentication. Commands run as its administrator unless they name a user.

use std::sync::Arc;

use raftline_rpc::Dialer;
use raftline_rpc::tls::{Pem, certified_key, client_config};
use serde_json::Value;
use tokio_rustls::rustls::ClientConfig;

use super::{Cluster, Node, Run, wait_for};

/// Every user has it.
pub const PASSWORD: &str = "correct horse battery";

impl Cluster {
    /// All nodes share one certificate. Each broker also has a listener in plain text.
    pub fn secured(mut self) -> Cluster {
        self.sandbox.run("cert node node --host 127.0.0.1").ok();
        self.sandbox.write("password", PASSWORD);
        std::fs::create_dir_all(self.sandbox.path("raftline/profiles")).unwrap();
        let admin = format!("user = 'admin'\npassword = '{PASSWORD}'\ntls-ca = '../../certs/ca.pem'");
        self.sandbox.write("raftline/profiles/default.toml", admin);
        self.sandbox.write("raftline/profiles/empty.toml", "");
        self.is_secured = true;
        self
    }

    pub(super) fn security_flags(&self, node: Node) -> String {
        let tls = "--tls-cert certs/node.pem --tls-key certs/node.key --tls-ca certs/ca.pem";
        match node {
            _ if !self.is_secured => String::new(),
            Node::Controller(_) => format!("{tls} --admin-password-file password"),
            Node::Broker(id) => {
                format!("{tls} --listener clear={} --plaintext clear", self.clear_address(id))
            }
        }
    }

    /// Adds these to the flags of both roles.
    pub fn with_flags(mut self, flags: &str) -> Cluster {
        for own in [&mut self.controller_flags, &mut self.broker_flags] {
            *own = format!("{own} {flags}");
        }
        self
    }

    /// The audit trail, once one of its events passes `is_last`.
    #[track_caller]
    pub fn audit_until(&self, what: &str, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
        wait_for(what, || {
            let run = Some(self.run("audit --json")).filter(|run| run.status.success())?;
            Some(run.json_lines()).filter(|events: &Vec<Value>| events.iter().any(&is_last))
        })
    }

    pub fn clear_address(&self, broker: u32) -> String {
        self.sandbox.address(broker as u16 - 101 + 25)
    }

    /// Each of `rights` is what follows the user's name in `raftline acl allow`.
    #[track_caller]
    pub fn add_user(&self, name: &str, rights: &[&str]) {
        self.run(&format!("user create {name} --new-password-file password")).ok();
        for right in rights {
            self.run(&format!("acl allow {name} {right}")).ok();
        }
    }

    #[track_caller]
    pub fn run_as(&self, user: &str, arguments: &str) -> Run {
        self.run(&format!("{arguments} --user {user} --password-file password"))
    }

    pub fn dialer(&self, certificate: Option<&str>) -> Dialer {
        Dialer::default().with_tls(self.tls(certificate))
    }

    /// It trusts the cluster, and shows the certificate of this name.
    pub fn tls(&self, certificate: Option<&str>) -> Arc<ClientConfig> {
        let read = |file: &str| Pem::read(&self.sandbox.path(&format!("certs/{file}"))).unwrap();
        let own = |name: &str| -> Arc<_> {
            certified_key(&read(&format!("{name}.pem")), &read(&format!("{name}.key"))).unwrap()
        };
        client_config(Some(&read("ca.pem")), certificate.map(own)).unwrap()
    }
}
