//! The parts of transactions that are both stored and sent, to and from protobuf.

use raftline_proto::batch::{Marker, Writer};
use raftline_proto::{ProducerId, internal as wire, v1};

use super::TransactionResult;

pub fn writer_to_wire(writer: Writer) -> v1::TransactionalProducer {
    v1::TransactionalProducer { id: writer.id.0, epoch: writer.epoch.into() }
}

/// An epoch that no producer can have becomes one that is always fenced.
pub fn writer_from_wire(wire: v1::TransactionalProducer) -> Writer {
    Writer { id: ProducerId(wire.id), epoch: wire.epoch.try_into().unwrap_or(-1) }
}

pub fn result_to_wire(verdict: TransactionResult) -> wire::TransactionVerdict {
    let TransactionResult { marker: Marker { writer, commits, serial }, of_epoch } = verdict;
    wire::TransactionVerdict {
        writer: Some(writer_to_wire(writer)),
        commits,
        serial,
        of_epoch: of_epoch.into(),
    }
}

pub fn result_from_wire(wire: wire::TransactionVerdict) -> TransactionResult {
    let wire::TransactionVerdict { writer, commits, serial, of_epoch } = wire;
    let marker = Marker { writer: writer_from_wire(writer.unwrap_or_default()), commits, serial };
    TransactionResult { marker, of_epoch: of_epoch as i16 }
}
