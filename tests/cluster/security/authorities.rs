//! A company's authority for users, and certificates that end while they are in use.

use std::time::Duration;

use raftline_testing::Cluster;
use raftline_testing::Node::Broker;
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName, DnType, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams, date_time_ymd,
};

use super::calls::Peer;

struct Company(Issuer<'static, KeyPair>);

impl Company {
    fn new(cluster: &Cluster) -> Company {
        let (mut own, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        cluster.sandbox.write("company.pem", own.self_signed(&key).unwrap().pem());
        Company(Issuer::new(own, key))
    }

    /// Each also claims to be a node's.
    fn issue(&self, cluster: &Cluster, name: &str, serial: u64, seconds: u64) -> Peer {
        let (mut made, key) = (
            CertificateParams::new(["node.raftline.internal".into()]).unwrap(),
            KeyPair::generate().unwrap(),
        );
        made.distinguished_name = DistinguishedName::new();
        made.distinguished_name.push(DnType::OrganizationName, "Shop");
        made.distinguished_name.push(DnType::CommonName, name);
        let now = Duration::from_secs(jiff::Timestamp::now().as_second() as u64);
        (made.serial_number, made.not_after) =
            (Some(serial.into()), date_time_ymd(1970, 1, 1) + now + Duration::from_secs(seconds));
        cluster.sandbox.write(&format!("certs/{name}.pem"), made.signed_by(&key, &self.0).unwrap().pem());
        cluster.sandbox.write(&format!("certs/{name}.key"), key.serialize_pem());
        Peer::new(&cluster.dialer(Some(name)), &cluster.address(Broker(101)))
    }

    /// It adds a list to the file, and leaves the older ones there.
    fn revoke(&self, cluster: &Cluster, serial: u64, number: u64) {
        let then = date_time_ymd(2020, 1, 1);
        let revoked = RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: then,
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: then,
            next_update: date_time_ymd(2200, 1, 1),
            crl_number: number.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let older = std::fs::read_to_string(cluster.sandbox.path("revoked.pem")).unwrap_or_default();
        cluster.sandbox.write("revoked.pem", older + &list.signed_by(&self.0).unwrap().pem().unwrap());
    }
}

fn start() -> (Cluster, Company) {
    let flags =
        "--tls-user-ca company.pem --tls-crl revoked.pem --tls-user-rules RULE:CN=([A-Z][a-z]+),O=Shop/$1/L";
    let cluster = Cluster::plan(1, 1).secured().with_flags(flags);
    let company = Company::new(&cluster);
    company.revoke(&cluster, 99, 127);
    let cluster = cluster.started();
    cluster.run("topic create t").ok();
    cluster.run("acl allow * read --topic t").ok();
    (cluster, company)
}

#[test]
fn the_users_authority_makes_no_node_and_its_subjects_are_mapped_to_names() {
    let (cluster, company) = start();
    let ann = company.issue(&cluster, "Ann", 1, 3600);
    let refusal = ann.call("raftline.internal.v1.Replication/GetLogEnds", "").unwrap_err();
    assert!(refusal.message().contains("user \"ann\" is none"), "{refusal}");
    ann.call("Topics/DescribeTopic", "name: 't'").unwrap();
    let refusal = company.issue(&cluster, "Admin", 3, 3600).call("Access/ListUsers", "").unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    let refusal = company.issue(&cluster, "robot-7", 2, 3600).call("Topics/ListTopics", "").unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::Unauthenticated);
    cluster.audit_until("the cause", |event| {
        event["cause"].to_string().contains("no rule of --tls-user-rules matches")
    });
}

#[test]
fn a_connection_ends_when_its_certificate_is_revoked_or_expires_and_others_go_on() {
    let (cluster, company) = start();
    let peers = [("Ann", 1, 3600), ("Bob", 2, 5), ("Cat", 3, 3600)]
        .map(|(name, serial, seconds)| company.issue(&cluster, name, serial, seconds));
    let [revoked, expiring, mut lasting] = peers.each_ref().map(|peer| {
        let mut stream = peer.open("Records/Subscribe", "topics: 't'");
        stream.next().unwrap().unwrap();
        stream
    });
    company.revoke(&cluster, 1, 128);
    for (mut stream, peer, flaw) in
        [(revoked, &peers[0], "has been revoked"), (expiring, &peers[1], "expired at")]
    {
        stream.find_map(Result::err).unwrap();
        peer.call("Topics/ListTopics", "").unwrap_err();
        raftline_testing::wait_until(flaw, || {
            cluster.logged(Broker(101), &format!("its certificate {flaw}")) > 0
        });
    }
    cluster.run_with("produce t", "still here\n").ok();
    assert!(lasting.any(|message| message.unwrap().contains("still here")));
}
