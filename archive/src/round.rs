//! Rounds, and the names that they give to objects.

use std::fmt;

use raftline_proto::ClusterId;

pub const CATALOGS: &str = "catalogs";
pub(crate) const DATA: &str = "data";
/// Holds copies of another cluster's objects, under their old names.
pub(crate) const IMPORTED: &str = "imported";

/// One attempt to make a catalog. Later rounds compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, prost::Message)]
pub struct Round {
    /// A metadata offset from its archivist's time as the active controller.
    #[prost(uint64, tag = "1")]
    pub office: u64,
    #[prost(uint64, tag = "2")]
    pub number: u64,
    /// Part of the cluster's id, so that two clusters which were given one prefix never touch each other's objects.
    #[prost(fixed32, tag = "3")]
    pub tag: u32,
}

impl Round {
    pub(crate) fn tag_of(cluster: ClusterId) -> u32 {
        u128::from_be_bytes(cluster.0) as u32
    }

    pub fn catalog_name(self) -> String {
        format!("{CATALOGS}/{self}")
    }

    /// `writer` is a broker's epoch, or 0 for the archivist.
    pub(crate) fn object_name(self, writer: u64, serial: u64) -> String {
        format!("{DATA}/{self}.{writer}.{serial}")
    }

    pub(crate) fn mount(self) -> String {
        format!("{IMPORTED}/{self}/")
    }

    /// The round that made an object. `None` for a name that no round gives.
    pub fn of(name: &str) -> Option<Round> {
        let text = name.split(['/', '.']).nth(1)?;
        let mut parts = text.split('-');
        let (office, number) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let round = Round { office, number, tag: u32::from_str_radix(parts.next()?, 16).ok()? };
        (round.to_string() == text).then_some(round)
    }
}

impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012}-{:09}-{:08x}", self.office, self.number, self.tag)
    }
}
