//! Kafka's ConsumerProtocol: what consumers put in a group's opaque metadata and assignments.
//!
//! Versions 0 to 3 are understood. Later versions only add fields at the end, so they are read as
//! version 3. Decoding allocates in proportion to the bytes present, whatever a length claims.

use bytes::{Buf, BufMut, Bytes};

use crate::{Error, ErrorCode};

/// The protocol type of a group whose members use this encoding.
pub const PROTOCOL_TYPE: &str = "consumer";

/// In an assignment's user data, which other clients ignore: more follows once its owners have let go.
pub const MORE_TO_COME: &[u8] = b"raftline:more";

const VERSION: i16 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicPartitions {
    pub topic: String,
    pub partitions: Vec<u32>,
}

/// What a member tells the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscription {
    pub topics: Vec<String>,
    /// For the assignor.
    pub user_data: Option<Bytes>,
    /// Since version 1: what a cooperative member still owns.
    pub owned: Vec<TopicPartitions>,
    /// Since version 2: the generation in which it was given that.
    pub generation: Option<i32>,
    /// Since version 3.
    pub rack: Option<String>,
}

/// What the leader tells a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub partitions: Vec<TopicPartitions>,
    pub user_data: Option<Bytes>,
}

impl Subscription {
    /// Names are cut at 32,767 bytes, which is far above the length of any topic's.
    pub fn encode(&self) -> Bytes {
        let mut out = VERSION.to_be_bytes().to_vec();
        out.put_i32(self.topics.len() as i32);
        self.topics.iter().for_each(|topic| put_text(&mut out, Some(topic)));
        put_bytes(&mut out, self.user_data.as_deref());
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation.unwrap_or(-1));
        put_text(&mut out, self.rack.as_deref());
        out.into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let read = |input: &mut Input| {
            let version = input.version()?;
            Some(Self {
                topics: input.list(|input| input.text()?)?,
                user_data: input.bytes()?,
                owned: if version >= 1 { input.partitions()? } else { Vec::new() },
                generation: if version >= 2 { Some(input.int()?).filter(|&one| one >= 0) } else { None },
                rack: if version >= 3 { input.text()? } else { None },
            })
        };
        read(&mut Input(bytes)).ok_or_else(|| malformed("subscription"))
    }

    /// The user data that librdkafka and franz-go write for `cooperative-sticky`: what is owned, and the
    /// generation.
    pub fn sticky_user_data(&self) -> Bytes {
        let mut out = Vec::new();
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation.unwrap_or(-1));
        out.into()
    }

    /// The generation of `owned`. Before version 2 it is the end of the user data, or in Java all of it.
    pub fn sticky_generation(&self) -> Option<i32> {
        self.generation.or_else(|| Some(i32::from_be_bytes(*self.user_data.as_ref()?.last_chunk()?)))
    }

    /// Reads only the topics. Some clients claim a version whose later fields they do not write.
    pub fn decode_topics(bytes: &[u8]) -> Result<Vec<String>, Error> {
        let mut input = Input(bytes);
        input
            .version()
            .and_then(|_| input.list(|input| input.text()?))
            .ok_or_else(|| malformed("subscription"))
    }
}

impl Assignment {
    pub fn encode(&self) -> Bytes {
        let mut out = VERSION.to_be_bytes().to_vec();
        put_partitions(&mut out, &self.partitions);
        put_bytes(&mut out, self.user_data.as_deref());
        out.into()
    }

    /// No bytes at all, which a member gets if the leader leaves it out, are an empty assignment.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let read = |input: &mut Input| {
            input.version()?;
            Some(Self { partitions: input.partitions()?, user_data: input.bytes()? })
        };
        read(&mut Input(bytes)).ok_or_else(|| malformed("assignment"))
    }
}

fn malformed(what: &str) -> Error {
    Error::new(
        ErrorCode::InvalidRequest,
        format!("a consumer's {what} is not in the ConsumerProtocol encoding"),
    )
}

fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    let text = text.map(|text| &text[..text.floor_char_boundary(i16::MAX as usize)]);
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_partitions(out: &mut Vec<u8>, topics: &[TopicPartitions]) {
    out.put_i32(topics.len() as i32);
    for TopicPartitions { topic, partitions } in topics {
        put_text(out, Some(topic));
        out.put_i32(partitions.len() as i32);
        partitions.iter().for_each(|&partition| out.put_u32(partition));
    }
}

/// Each method returns `None` if the input is malformed. An inner `None` is Kafka's null.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn version(&mut self) -> Option<i16> {
        self.0.try_get_i16().ok().filter(|&version| version >= 0)
    }

    fn int(&mut self) -> Option<i32> {
        self.0.try_get_i32().ok()
    }

    fn text(&mut self) -> Option<Option<String>> {
        let Ok(len) = usize::try_from(self.0.try_get_i16().ok()?) else { return Some(None) };
        Some(Some(str::from_utf8(self.0.split_off(..len)?).ok()?.to_owned()))
    }

    fn bytes(&mut self) -> Option<Option<Bytes>> {
        let Ok(len) = usize::try_from(self.int()?) else { return Some(None) };
        Some(Some(Bytes::copy_from_slice(self.0.split_off(..len)?)))
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = Vec::new();
        for _ in 0..self.int()? {
            items.push(item(self)?);
        }
        Some(items)
    }

    fn partitions(&mut self) -> Option<Vec<TopicPartitions>> {
        self.list(|input| {
            let topic = input.text()??;
            Some(TopicPartitions { topic, partitions: input.list(|input| input.int()?.try_into().ok())? })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn subscription() -> Subscription {
        Subscription {
            topics: vec!["t".into()],
            user_data: None,
            owned: vec![TopicPartitions { topic: "t".into(), partitions: vec![2] }],
            generation: Some(7),
            rack: Some("r".into()),
        }
    }

    #[test]
    fn each_version_of_a_subscription_adds_fields_at_the_end() {
        let fields: [&[u8]; 5] = [
            b"\0\0\0\x01\0\x01t\xff\xff\xff\xff",
            b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02",
            b"\0\0\0\x07",
            b"\0\x01r",
            b"a field of the future",
        ];
        let bytes = |version: usize| [&[0, version as u8][..], &fields[..=version].concat()].concat();
        let v2 = Subscription { rack: None, ..subscription() };
        let v1 = Subscription { generation: None, ..v2.clone() };
        let v0 = Subscription { owned: Vec::new(), ..v1.clone() };
        for (version, expected) in [v0, v1, v2, subscription(), subscription()].into_iter().enumerate() {
            assert_eq!(Subscription::decode(&bytes(version)), Ok(expected));
        }
        assert_eq!(subscription().encode(), bytes(3));
    }

    #[test]
    fn an_assignment_survives_its_encoding_and_no_bytes_are_an_empty_one() {
        let assignment = Assignment { partitions: subscription().owned, user_data: Some("x".into()) };
        assert_eq!(assignment.encode(), &b"\0\x03\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x02\0\0\0\x01x"[..]);
        assert_eq!(Assignment::decode(&assignment.encode()), Ok(assignment));
        assert_eq!(Assignment::decode(b""), Ok(Assignment::default()));
    }

    #[test]
    fn input_that_is_cut_short_or_claims_a_huge_list_is_refused() {
        let whole = subscription().encode();
        assert!((0..whole.len()).all(|len| Subscription::decode(&whole[..len]).is_err()));
        assert!(Subscription::decode_topics(b"\0\0\x7f\xff\xff\xff").is_err());
        assert!(Assignment::decode(b"\0\0\x7f\xff\xff\xff").is_err());
    }
}
