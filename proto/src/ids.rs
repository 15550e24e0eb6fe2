//! Newtypes for the numbers and ids that could be confused with each other.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use bytes::Bytes;

use crate::internal::PartitionRef;
use crate::{Error, ErrorCode};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        number!($(#[$doc])* $name($inner));

        impl $name {
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }
    };
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 16]);

        impl $name {
            /// Draws from the operating system. Cores take their ids as arguments instead.
            pub fn random() -> Self {
                let mut id = [0; 16];
                getrandom::fill(&mut id).expect("the operating system provides random bytes");
                Self(id)
            }

            pub const fn from_u128(id: u128) -> Self {
                Self(id.to_be_bytes())
            }

            pub fn to_bytes(self) -> Bytes {
                Bytes::copy_from_slice(&self.0)
            }

            pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
                bytes.try_into().map(Self).map_err(|_| {
                    Error::new(ErrorCode::InvalidRequest, format!("a {} has 16 bytes, not {}", $what, bytes.len()))
                })
            }

            /// Reads a protobuf field in which empty means absent.
            pub fn from_optional_bytes(bytes: &[u8]) -> Result<Option<Self>, Error> {
                (!bytes.is_empty()).then(|| Self::from_bytes(bytes)).transpose()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:032x}", u128::from_be_bytes(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let is_hex = text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit());
                u128::from_str_radix(text, 16).ok().filter(|_| is_hex).map(Self::from_u128).ok_or_else(|| {
                    Error::new(ErrorCode::InvalidRequest, format!("{text:?} is not a {}: expected 32 hex digits", $what))
                })
            }
        }
    };
}

/// The highest id of a broker or a controller. Kafka clients read ids as signed 32-bit numbers.
pub const MAX_NODE_ID: u32 = i32::MAX as u32;

number!(BrokerId(u32));
number!(ControllerId(u32));
number!(
    /// Names one idempotent producer. Never negative.
    ProducerId(i64)
);
counter!(
    /// The position of a record in its partition. An "end" offset is one past the last record.
    Offset(u64)
);
counter!(
    /// Rises whenever a partition's leader changes.
    LeaderEpoch(u32)
);
counter!(
    /// Rises with every change to a partition's metadata; the compare-and-set token for its ISR.
    PartitionEpoch(u32)
);
counter!(
    /// Names one registration of one broker. No two in a cluster are the same.
    BrokerEpoch(u64)
);
counter!(
    /// The Raft term of the active controller.
    ControllerEpoch(u64)
);
counter!(
    /// The position of an entry in the metadata log, which is its Raft index.
    MetadataOffset(u64)
);

random_id!(ClusterId, "cluster id");
random_id!(
    /// Tells a topic from an earlier one of the same name.
    TopicId,
    "topic id"
);
random_id!(
    /// Tells a mirror from an earlier one of the same name.
    MirrorId,
    "mirror id"
);
random_id!(
    /// Drawn when a data directory is first used, so a wiped node cannot pass for its former self.
    DirectoryId,
    "directory id"
);
random_id!(
    /// Drawn each time a broker process starts.
    IncarnationId,
    "run id"
);

impl Add<u64> for Offset {
    type Output = Offset;

    fn add(self, records: u64) -> Offset {
        Offset(self.0 + records)
    }
}

impl AddAssign<u64> for Offset {
    fn add_assign(&mut self, records: u64) {
        self.0 += records;
    }
}

/// The number of offsets between two, or zero if `earlier` is the later one.
impl Sub for Offset {
    type Output = u64;

    fn sub(self, earlier: Offset) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}

impl PartitionId {
    pub fn new(topic: TopicId, index: u32) -> Self {
        Self { topic, index }
    }

    pub fn from_wire(topic: &[u8], index: u32) -> Result<Self, Error> {
        Ok(Self { topic: TopicId::from_bytes(topic)?, index })
    }

    pub fn to_ref(self) -> PartitionRef {
        PartitionRef { topic_id: self.topic.to_bytes(), index: self.index }
    }

    pub fn to_refs<'a>(ids: impl IntoIterator<Item = &'a Self>) -> Vec<PartitionRef> {
        ids.into_iter().map(|id| id.to_ref()).collect()
    }

    /// A field that is missing is as bad as a malformed one.
    pub fn from_ref(wire: Option<PartitionRef>) -> Result<Self, Error> {
        let PartitionRef { topic_id, index } = wire.unwrap_or_default();
        Self::from_wire(&topic_id, index)
    }

    pub fn from_refs<C: FromIterator<Self>>(wire: &[PartitionRef]) -> Result<C, Error> {
        wire.iter().map(|one| Self::from_wire(&one.topic_id, one.index)).collect()
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Writes ids the way messages list them: `101, 102, 103`.
pub fn list<T: fmt::Display>(ids: impl IntoIterator<Item = T>) -> String {
    ids.into_iter().map(|id| id.to_string()).collect::<Vec<_>>().join(", ")
}

/// Lists the first few of `count` names: `a, b and 7 more`.
pub fn list_some<T: fmt::Display>(names: impl IntoIterator<Item = T>, shown: usize, count: usize) -> String {
    let named = list(names.into_iter().take(shown));
    if count > shown { format!("{named} and {} more", count - shown) } else { named }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_id_survives_text_and_bytes() {
        let id = TopicId::random();
        assert_eq!(id.to_string().parse::<TopicId>().unwrap(), id);
        assert_eq!(TopicId::from_bytes(&id.to_bytes()).unwrap(), id);
    }

    #[test]
    fn an_id_of_the_wrong_length_is_refused() {
        assert_eq!(TopicId::from_bytes(b"abc").unwrap_err().message, "a topic id has 16 bytes, not 3");
        assert!("+0000000000000000000000000000001".parse::<TopicId>().is_err());
    }
}
