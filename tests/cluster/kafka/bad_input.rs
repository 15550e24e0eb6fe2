//! A bad frame costs its own connection, and nothing else.

use std::io::Write;
use std::net::Shutdown;

use kafka_protocol::messages::*;

use super::samples::Subject;
use raftline_testing::wire::{self, Connection, framed};
use raftline_testing::{Cluster, Node, wait_until};

const BROKER: Node = Node::Broker(101);

#[test]
fn a_bad_frame_closes_its_connection_with_a_log_line_that_names_the_cause() {
    // Only so many refusals in a second are warnings.
    let cluster = Cluster::plan(1, 1).with_broker_flags("--log debug").started();
    let mut bystander = Connection::to(&cluster, 101);
    let metadata = wire::encode(1, &wire::metadata("t"));
    let produce = wire::encode(7, &wire::produce("t", [wire::batch("x")]));
    let cases = [
        (b"\x7f\xff\xff\xff".to_vec(), "a request claims 2147483647 bytes"),
        (b"\xff\xff\xff\xff".to_vec(), "a request claims -1 bytes"),
        (framed(b"abc"), "a request claims 3 bytes"),
        (b"\x01\0\0\0\0\x03".to_vec(), "a request claims 16777216 bytes, and may have 8 to 8388608"),
        (framed(&metadata)[..11].to_vec(), "a request ends after 11 bytes"),
        (framed(b"\x03\xe7\0\0\0\0\0\x01"), "API key 999 is not served"),
        (framed(b"\0\x03\0\x63\0\0\0\x01"), "Metadata v99 is not served"),
        (framed(b"\0\x03\0\x01\0\0\0\x01\x7f\xff"), "it is malformed"),
        (framed(&metadata[..metadata.len() - 1]), "Metadata v1: it is malformed"),
        (framed(b"\0\x03\0\x02\0\0\0\x01\0\0\x7f\xff\xff\xff"), "Metadata v2: it is malformed"),
        (framed(&produce[..produce.len() - 1]), "Produce v7: it is malformed"),
    ];
    for (bytes, cause) in cases {
        let mut connection = Connection::to(&cluster, 101);
        connection.socket.write_all(&bytes).unwrap();
        if cause.contains("ends after") {
            connection.socket.shutdown(Shutdown::Write).unwrap();
        }
        assert_eq!(connection.receive(), None, "{cause}");
        wait_until(cause, || cluster.logged(BROKER, cause) == 1);
        assert_eq!(bystander.call(1, &MetadataRequest::default()).brokers.len(), 1);
    }
}

#[test]
fn bytes_after_the_last_field_of_any_request_are_ignored() {
    let cluster = Cluster::start(1, 1);
    for (key, _, newest) in Connection::to(&cluster, 101).advertised() {
        let mut connection = Connection::to(&cluster, 101);
        let sample = Subject::missing("missing").sample(key, newest);
        connection.send(&[&sample.request[..], b"\xff\0\x7f"].concat());
        (sample.errors)(newest, connection.receive().unwrap_or_else(|| panic!("{key:?} got no answer")));
    }
}

fn mutate(request: &mut Vec<u8>, random: &mut fastrand::Rng) {
    const EXTREMES: [&[u8]; 7] = [
        b"\0",
        b"\x01",
        b"\xff\xff",
        b"\x80\0\0\0",
        b"\x7f\xff\xff\xff",
        b"\xff\xff\xff\xff\x0f",
        &[0xff; 8],
    ];
    // The key and the version stay, so that each API gets its share.
    let at = random.usize(8..request.len());
    let extreme = random.choice(EXTREMES).unwrap();
    match random.u8(..8) {
        0 => request.truncate(at + 1),
        1 => drop(request.splice(at..at, extreme.iter().copied())),
        2..5 => request[at] ^= 1 << random.u8(..8),
        _ => request[at..].iter_mut().zip(extreme).for_each(|(byte, new)| *byte = *new),
    }
}

#[test]
fn mutated_requests_of_every_api_never_panic_or_get_a_response_that_cannot_be_encoded() {
    const PER_VERSION: usize = 30;
    let cluster = Cluster::start(1, 1);
    let (mut bystander, mut random) = (Connection::to(&cluster, 101), fastrand::Rng::with_seed(1));
    let (mut answered, mut refused) = (0, 0);
    for (key, min, max) in bystander.advertised() {
        let subject = Subject::create(&mut bystander, &format!("{key:?}")).begin(&mut bystander, key);
        for version in min..=max {
            for _ in 0..PER_VERSION {
                let mut request = subject.sample(key, version).request;
                (0..random.u8(1..3)).for_each(|_| mutate(&mut request, &mut random));
                let mut connection = Connection::to(&cluster, 101);
                connection.send(&request);
                // These two may rightly be held for minutes.
                if ![ApiKey::Fetch, ApiKey::JoinGroup].contains(&key) {
                    connection.socket.shutdown(Shutdown::Write).ok();
                    *(if connection.receive().is_some() { &mut answered } else { &mut refused }) += 1;
                }
            }
        }
    }
    assert!(answered > 500 && refused > 500, "{answered} were answered and {refused} refused");
    Subject::create(&mut bystander, "afterwards");
    assert_eq!(["panicked", "cannot encode"].map(|text| cluster.logged(BROKER, text)), [0, 0]);
}
