//! Follows the gRPC messages of a call as their bytes pass, before they are decoded.
//!
//! Decoding makes some hundred bytes of an item that took two. So the items of each request are counted
//! here, by its schema, and one with too many never reaches the decoder whole.

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::field_descriptor_proto::{Label, Type};
use raftline_proto::limits::{MAX_MESSAGE_BYTES, MAX_PARTITIONS_PER_REQUEST};
use raftline_proto::{Error, ErrorCode};
use raftline_rpc::DESCRIPTORS;

/// The most that deflate makes of one byte.
const MAX_RATIO: usize = 1032;

/// Whether the message is compressed, and its length.
pub(crate) const PREFIX_BYTES: usize = 5;
const MAX_ITEMS: usize = 2 * MAX_PARTITIONS_PER_REQUEST;
/// A number in a packed list grows far less than a message does.
const PACKED_BYTES_PER_ITEM: usize = 16;

/// What a field with a length holds, if decoding makes more of it than its bytes.
#[derive(Clone, Copy)]
enum Item {
    /// With its place among the messages.
    Message(usize),
    Text,
    Numbers,
}

#[derive(Default)]
struct Schemas {
    messages: Vec<HashMap<u64, Item>>,
    requests_by_path: HashMap<String, usize>,
}

static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the build made the descriptors").file;
    let named =
        |scope: &str, message: &'_ prost_types::DescriptorProto| format!("{scope}.{}", message.name());
    let mut all = Vec::new();
    for file in &files {
        all.extend(file.message_type.iter().map(|one| (named(&format!(".{}", file.package()), one), one)));
    }
    let mut next = 0;
    while let Some((scope, outer)) = all.get(next).cloned() {
        all.extend(outer.nested_type.iter().map(|one| (named(&scope, one), one)));
        next += 1;
    }
    let place = |name: &str| all.iter().position(|(known, _)| known == name).expect("every type is defined");
    let mut schemas = Schemas::default();
    for (_, message) in &all {
        let items = message.field.iter().filter_map(|field| {
            let item = match field.r#type() {
                Type::Message => Item::Message(place(field.type_name())),
                _ if field.label() != Label::Repeated => return None,
                Type::String | Type::Bytes => Item::Text,
                _ => Item::Numbers,
            };
            Some((field.number() as u64, item))
        });
        schemas.messages.push(items.collect());
    }
    for (file, service) in files.iter().flat_map(|file| file.service.iter().map(move |one| (file, one))) {
        let path = |method: &str| format!("/{}.{}/{method}", file.package(), service.name());
        schemas
            .requests_by_path
            .extend(service.method.iter().map(|one| (path(one.name()), place(one.input_type()))));
    }
    schemas
});

pub(crate) struct Framing {
    request: Option<usize>,
    prefix: Vec<u8>,
    /// Of the current message.
    pub missing: usize,
    fields: Fields,
}

/// The messages that start in some bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Announced {
    pub bytes: usize,
    /// What they may take once they are decompressed.
    pub memory: usize,
}

/// A walk through one message. It takes a malformed one any way at all, since the decoder will refuse it.
#[derive(Default)]
struct Fields {
    /// The messages that it is in, each with how many bytes are missing at its end.
    inside: Vec<(usize, usize)>,
    /// The key of the field whose value or length is being read.
    key: Option<u64>,
    varint: u64,
    shift: u32,
    skip: usize,
    items: usize,
}

impl Framing {
    pub fn new(path: &str) -> Framing {
        let request = SCHEMAS.requests_by_path.get(path).copied();
        Framing { request, prefix: Vec::new(), missing: 0, fields: Fields::default() }
    }

    /// The items of a compressed message are not counted here.
    pub fn scan(&mut self, mut bytes: &[u8]) -> Result<Announced, Error> {
        let mut announced = Announced::default();
        loop {
            let (body, rest) = bytes.split_at(self.missing.min(bytes.len()));
            self.missing -= body.len();
            self.fields.walk(body, self.missing)?;
            let (start, rest) = rest.split_at((PREFIX_BYTES - self.prefix.len()).min(rest.len()));
            self.prefix.extend_from_slice(start);
            bytes = rest;
            let [is_compressed, a, b, c, d] = self.prefix[..] else { return Ok(announced) };
            self.prefix.clear();
            self.missing = u32::from_be_bytes([a, b, c, d]) as usize;
            let (inside, skip) = (
                Vec::from_iter(self.request.map(|at| (at, 0))),
                if is_compressed == 0 { 0 } else { self.missing },
            );
            self.fields = Fields { inside, skip, ..Fields::default() };
            // The decoder refuses a larger one before it reads it.
            let size = if self.missing <= MAX_MESSAGE_BYTES { self.missing } else { 0 };
            announced.bytes += size;
            announced.memory += if is_compressed == 0 { size } else { worst_case(size) };
        }
    }
}

impl Fields {
    /// `later` bytes of the message follow these.
    fn walk(&mut self, mut bytes: &[u8], later: usize) -> Result<(), Error> {
        loop {
            let skipped = self.skip.min(bytes.len());
            self.skip -= skipped;
            let Some((&byte, rest)) = bytes[skipped..].split_first() else { return Ok(()) };
            bytes = rest;
            self.varint |= u64::from(byte & 0x7f).unbounded_shl(self.shift);
            self.shift += 7;
            if byte < 0x80 {
                let value = std::mem::take(&mut self.varint);
                self.shift = 0;
                self.on_varint(value, bytes.len() + later);
            }
            if self.items > MAX_ITEMS {
                let message =
                    format!("the request has more than {MAX_ITEMS} items, such as records and headers");
                return Err(Error::new(ErrorCode::LimitExceeded, message));
            }
        }
    }

    fn on_varint(&mut self, value: u64, missing: usize) {
        let Some(key) = self.key.take() else {
            while self.inside.pop_if(|(_, at_end)| missing < *at_end).is_some() {}
            match value & 7 {
                0 | 2 => self.key = Some(value),
                1 => self.skip = 8,
                5 => self.skip = 4,
                // The fields of a group would be taken for those of its message. No schema has one.
                _ => self.items = usize::MAX,
            }
            return;
        };
        let item = self.inside.last().and_then(|(message, _)| SCHEMAS.messages[*message].get(&(key >> 3)));
        let length = if key & 7 == 2 { value.min(missing as u64) as usize } else { 0 };
        self.items += usize::from(item.is_some());
        match item {
            Some(Item::Message(inner)) => self.inside.push((*inner, missing - length)),
            Some(Item::Numbers) => {
                (self.skip, self.items) = (length, self.items + length / PACKED_BYTES_PER_ITEM)
            }
            _ => self.skip = length,
        }
    }
}

/// What a gzip message of `size` bytes may take once it is inflated, with what it came as.
fn worst_case(size: usize) -> usize {
    size + size.saturating_mul(MAX_RATIO).min(MAX_MESSAGE_BYTES)
}

#[cfg(test)]
mod tests {
    use raftline_proto::v1::{NewRecord, ProduceRecordsRequest, RecordHeader};

    use super::*;

    fn framed(records: Vec<NewRecord>) -> Vec<u8> {
        let message =
            ProduceRecordsRequest { topic: "t".into(), records, ..Default::default() }.encode_to_vec();
        [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
    }

    fn with_headers(count: usize) -> NewRecord {
        NewRecord { headers: vec![RecordHeader::default(); count], ..Default::default() }
    }

    #[test]
    fn messages_and_their_items_are_counted_once_wherever_the_frames_are_cut() {
        // Its value looks like items, and is none.
        let record =
            NewRecord { value: Some(framed(vec![with_headers(70)])[5..].to_vec().into()), ..with_headers(2) };
        let stream =
            [framed(vec![with_headers(9)]), vec![0; 5], framed(vec![record, with_headers(0)])].concat();
        for size in 1..=stream.len() {
            let mut framing = Framing::new("/raftline.v1.Records/ProduceStream");
            let announced: usize = stream.chunks(size).map(|frame| framing.scan(frame).unwrap().bytes).sum();
            assert_eq!((announced, framing.missing, framing.fields.items), (stream.len() - 15, 0, 4));
        }
    }

    #[test]
    fn a_request_with_too_many_items_is_refused_at_any_depth() {
        let scan = |records| Framing::new("/raftline.v1.Records/Produce").scan(&framed(records));
        assert!(scan(vec![with_headers(MAX_ITEMS - 1)]).is_ok());
        for records in [vec![with_headers(MAX_ITEMS)], vec![with_headers(0); MAX_ITEMS + 1]] {
            assert_eq!(scan(records).unwrap_err().code, ErrorCode::LimitExceeded);
        }
    }
}
