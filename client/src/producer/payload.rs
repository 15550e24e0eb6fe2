//! The bytes of a closed batch. They are encoded on the way to the broker, outside the producer's
//! lock, and kept, so that a retry sends the same ones.

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use raftline_proto::batch::{BatchBuilder, Compression, ProducerStamp, set_producer, set_transactional};

#[derive(Debug)]
pub(super) struct Payload(Mutex<Form>);

#[derive(Debug)]
enum Form {
    Records(BatchBuilder),
    Encoded(ProducerStamp, Bytes),
}

impl Payload {
    pub fn new(records: BatchBuilder) -> Self {
        Self(Mutex::new(Form::Records(records)))
    }

    pub fn encode(&self, stamp: ProducerStamp, compression: Compression, is_transactional: bool) -> Bytes {
        let mut form = self.0.lock();
        let bytes = match &mut *form {
            Form::Encoded(old, bytes) if *old == stamp => return bytes.clone(),
            Form::Encoded(_, bytes) => {
                let mut copy = BytesMut::from(&bytes[..]);
                set_producer(&mut copy, Some(stamp));
                copy.freeze()
            }
            Form::Records(records) => {
                let mut batch = std::mem::take(records).finish(compression, Some(stamp));
                if is_transactional {
                    set_transactional(&mut batch);
                }
                batch.freeze()
            }
        };
        *form = Form::Encoded(stamp, bytes.clone());
        bytes
    }
}
