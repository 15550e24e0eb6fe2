//! The source is outside input. Whatever it sends costs a clear error, and no broker: a `Cluster` fails its test if a node
//! has died.

use kafka_protocol::messages::ApiKey;
use raftline_proto::batch::{HEADER_LEN, crc32c};

use super::relay::{Fault, Relay};
use super::*;
use raftline_testing::wire::framed;
use raftline_testing::{assert_same, numbered_lines};

/// The relay is the only address that the source tells the mirror.
fn clusters_with_a_relay() -> (Cluster, Relay, Cluster) {
    let source = Cluster::plan(1, 1);
    let (listener, here) = (source.sandbox.address(9), source.plan_another(1, 1));
    let relay = Relay::start(listener.clone());
    let flags = format!("--listener relayed={listener} --advertise-listener relayed={}", relay.address);
    let (source, here) = start_both(source.with_broker_flags(&flags), here);
    (source, relay, here)
}

/// An answer in a flexible version that starts like the real one, and goes on with `body`.
fn with_body(answer: &[u8], body: &[u8]) -> Vec<u8> {
    framed(&[&answer[..4], &[0], body].concat())
}

/// Changes the record `target`, which must be alone in its batch, and with `seals` corrects the checksum.
fn forge(answer: &[u8], seals: bool) -> Vec<u8> {
    const TARGET: &[u8] = b"target";
    /// The length, attributes, time, offset and the lengths of key and value have one byte each.
    const BEFORE_VALUE: usize = 6;
    let mut answer = answer.to_vec();
    if let Some(at) = answer.windows(TARGET.len()).position(|bytes| bytes == TARGET) {
        answer[at] = b'T';
        let batch = &mut answer[at - BEFORE_VALUE - HEADER_LEN..=at + TARGET.len()];
        if seals {
            let checksum = crc32c(&batch[21..]);
            batch[17..21].copy_from_slice(&checksum.to_be_bytes());
        }
    }
    framed(&answer)
}

#[test]
fn a_source_that_is_down_or_sends_malformed_answers_is_named_and_the_mirror_goes_on_once_it_is_mended() {
    let (source, relay, here) = clusters_with_a_relay();
    fill(&source, "t", numbered_lines(0..10));
    let closed = source.sandbox.address(10);
    here.run(&format!("mirror create m --from {closed}")).fails_with(&["cannot reach", &closed]);

    let create = format!("mirror create m --from {}", relay.address);
    let faults: [(ApiKey, Fault, &str); 9] = [
        (ApiKey::ApiVersions, |_| b"HTTP/1.1 400 Bad Request\r\n\r\n".into(), "not Kafka's protocol"),
        (ApiKey::ApiVersions, |answer| framed(&[&answer[..4], &[0; 6]].concat()), "a controller's port"),
        (ApiKey::Metadata, |_| vec![0xff; 8], "over 40 MiB"),
        (ApiKey::Metadata, |_| framed(&[]), "malformed"),
        (ApiKey::Metadata, |answer| framed(&answer[..answer.len() / 2]), "malformed"),
        (ApiKey::Metadata, |answer| framed(&[&[0x7f], &answer[1..]].concat()), "another request"),
        // Two billion brokers.
        (ApiKey::Metadata, |answer| with_body(answer, b"\0\0\0\0\xff\xff\xff\xff\x07"), "malformed"),
        // Sixteen million brokers, and a byte for each. Room for them would be more than a gigabyte.
        (
            ApiKey::Metadata,
            |answer| with_body(answer, &[&b"\0\0\0\0\x80\x80\x80\x08"[..], &vec![0; 1 << 24]].concat()),
            "Array length (16777215) exceeds",
        ),
        (ApiKey::DescribeConfigs, |answer| with_body(answer, &[0xee; 100]), "DescribeConfigs is malformed"),
    ];
    for (key, fault, cause) in faults {
        relay.spoil(key, fault);
        here.run(&create).fails_with(&[&relay.address, cause]);
    }
    here.run("mirror status m").fails_with(&["does not exist"]);

    relay.spoil(ApiKey::Fetch, |answer| with_body(answer, &[0xee; 100]));
    here.run(&create).ok();
    let status =
        status_when(&here, "the cause", |it| row(it, "t")["problem"].to_string().contains("malformed"));
    assert_eq!(
        (row(&status, "t")["state"].as_str(), row(&status, "t")["lag"].as_u64()),
        (Some("mirroring"), Some(10))
    );
    relay.mend();
    catch_up(&here, &["t"]);
    assert_eq!(records(&here, "t"), records(&source, "t"));
}

#[test]
fn a_corrupt_batch_stops_its_topic_alone_until_a_resume_and_verify_names_a_changed_one() {
    let (source, relay, here) = clusters_with_a_relay();
    fill(&source, "t", "before\n");
    ["target\n", "after\n"].into_iter().for_each(|line| _ = source.run_with("produce t", line).ok());
    fill(&source, "other", "whole\n");
    relay.spoil(ApiKey::Fetch, |answer| forge(answer, false));
    here.run(&format!("mirror create m --from {}", relay.address)).ok();
    assert_has(&failure_of(&here, "t"), &["offset 1 of partition 0", "checksum"]);
    catch_up(&here, &["other"]);
    assert_same([here.read_all("t"), here.read_all("other")].concat(), "before\nwhole\n");

    relay.mend();
    here.run("mirror resume m").ok();
    catch_up(&here, &["t"]);
    assert_eq!(records(&here, "t"), records(&source, "t"));

    relay.spoil(ApiKey::Fetch, |answer| forge(answer, true));
    let verdict = here.run("mirror verify m");
    verdict.fails_with(&["topic t differs at offset 1 of partition 0"]);
    assert_has(&String::from_utf8_lossy(&verdict.stdout), &["other: equal, in 1 record"]);
}
