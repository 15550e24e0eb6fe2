//! Drives the sender by hand, with no runtime.

mod faults;
mod scripts;

use std::time::Duration;

use futures::FutureExt;
use raftline_proto::{self as proto, ErrorCode, Now, Offset, ProducerId};

use super::sender::{Effects, Refusal, Sender, Transmit};
use super::{Delivery, ProducerConfig};
use crate::routes::tests::route;
use crate::{ProducerRecord, Result};

struct Rig {
    sender: Sender,
    now: Now,
}

impl Rig {
    fn new(config: ProducerConfig, leaders: &[&str]) -> Self {
        let mut rig = Self { sender: Sender::new(config), now: Now::default() };
        rig.sender.add_topic(route(leaders), 0);
        assert!(rig.poll().lookup.unwrap().producer_id);
        rig.sender.on_lookup(Some(ProducerId(7)), rig.now.uptime);
        rig
    }

    fn append(&mut self, record: ProducerRecord<'_>) -> Result<Delivery, Refusal> {
        self.sender.append(&record, self.now)
    }

    fn poll(&mut self) -> Effects {
        self.sender.poll(self.now.uptime)
    }

    fn sent(&mut self) -> Vec<Transmit> {
        self.poll().send.into_values().flatten().collect()
    }

    fn wait(&mut self, ms: u64) {
        self.now = self.now + Duration::from_millis(ms);
    }

    fn answer(&mut self, tag: u64, answer: Result<u64, ErrorCode>) {
        let answer = answer.map(Offset).map_err(|code| proto::Error::new(code, code.as_str_name()));
        self.sender.on_answer(tag, answer, self.now.uptime);
    }

    fn reroute(&mut self, leaders: &[&str]) {
        self.sender.on_routes(|_| Some(route(leaders)), self.now.uptime);
    }
}

fn outcome(delivery: &mut Delivery) -> Option<Result<u64>> {
    Some(delivery.now_or_never()?.map(|receipt| receipt.offset))
}
