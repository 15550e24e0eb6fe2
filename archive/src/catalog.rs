//! The object that names all others.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use raftline_proto::{ClusterId, Error, ErrorCode, PartitionId};

use crate::format::{damaged, frame, unframe};
use crate::manifest::{Manifest, Place};
use crate::round::{CATALOGS, Round};
use crate::store::Store;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    pub head: Head,
    pub manifests: BTreeMap<PartitionId, Arc<Manifest>>,
}

/// All of a catalog but its manifests.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Head {
    #[prost(message, required, tag = "1")]
    pub round: Round,
    #[prost(bytes = "bytes", tag = "2")]
    pub cluster_id: Bytes,
    /// The catalogs that are kept as recovery points, oldest first. The last may be this one.
    #[prost(message, repeated, tag = "3")]
    pub points: Vec<Point>,
    /// These three are the last point's: the chunks of a snapshot of the metadata, its offset, and the groups' offsets.
    #[prost(message, repeated, tag = "4")]
    pub image: Vec<Place>,
    #[prost(uint64, tag = "5")]
    pub image_offset: u64,
    #[prost(message, repeated, tag = "6")]
    pub offsets: Vec<Place>,
    #[prost(message, repeated, tag = "7")]
    pub imports: Vec<Import>,
    /// Where the imported objects are that have not been copied yet.
    #[prost(message, repeated, tag = "8")]
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Point {
    #[prost(message, required, tag = "1")]
    pub round: Round,
    /// It has all that was committed at this time.
    #[prost(int64, tag = "2")]
    pub unix_ms: i64,
}

/// A restore that is not finished.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Import {
    #[prost(message, required, tag = "1")]
    pub round: Round,
    #[prost(string, tag = "2")]
    pub url: String,
    #[prost(message, required, tag = "3")]
    pub point: Point,
    #[prost(message, repeated, tag = "4")]
    pub topics: Vec<Renumbering>,
    /// It restores the settings, users, ACLs and quotas too.
    #[prost(bool, tag = "5")]
    pub is_whole: bool,
    /// The metadata and the groups have it. Only the copying of its objects is left.
    #[prost(bool, tag = "6")]
    pub is_applied: bool,
    #[prost(string, optional, tag = "7")]
    pub user: Option<String>,
    /// Tells a repeat of the request.
    #[prost(bytes = "bytes", tag = "8")]
    pub request_id: Bytes,
}

/// A restored topic gets a new id, since this cluster may have used the old one.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Renumbering {
    #[prost(bytes = "bytes", tag = "1")]
    pub old: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub new: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub prefix: String,
    #[prost(string, tag = "2")]
    pub url: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Listed {
    #[prost(bytes = "bytes", tag = "1")]
    pub topic_id: Bytes,
    #[prost(uint32, tag = "2")]
    pub partition: u32,
    #[prost(message, required, tag = "3")]
    pub manifest: Manifest,
}

impl Listed {
    pub fn new(id: PartitionId, manifest: Manifest) -> Listed {
        Listed { topic_id: id.topic.to_bytes(), partition: id.index, manifest }
    }
}

#[derive(prost::Message)]
struct Stored {
    #[prost(message, required, tag = "1")]
    head: Head,
    #[prost(message, repeated, tag = "2")]
    manifests: Vec<Listed>,
}

impl Catalog {
    pub fn manifest(&self, id: PartitionId) -> Option<&Arc<Manifest>> {
        self.manifests.get(&id)
    }

    pub(crate) fn encode(&self) -> Bytes {
        let manifests =
            self.manifests.iter().map(|(id, manifest)| Listed::new(*id, Manifest::clone(manifest)));
        frame(&Stored { head: self.head.clone(), manifests: manifests.collect() }).0
    }

    pub fn decode(bytes: Bytes, name: &str) -> Result<Catalog, Error> {
        // Nothing that is kept may pin the whole object.
        let Stored { mut head, manifests } = unframe(bytes, None, name)?;
        head.cluster_id = Bytes::copy_from_slice(&head.cluster_id);
        let listed = manifests.into_iter().map(|Listed { topic_id, partition, manifest }| {
            let entries = &manifest.entries;
            let is_ordered =
                entries.iter().all(|it| it.from < it.end) && entries.is_sorted_by(|a, b| a.end <= b.from);
            let id = PartitionId::from_wire(&topic_id, partition).ok().filter(|_| is_ordered);
            Ok((id.ok_or_else(|| damaged(name, "a manifest makes no sense"))?, Arc::new(manifest)))
        });
        Ok(Catalog { head, manifests: listed.collect::<Result<_, Error>>()? })
    }

    pub(crate) async fn load(store: &dyn Store, round: Round) -> Result<Catalog, Error> {
        let (name, url) = (round.catalog_name(), store.url());
        let catalog = Catalog::decode(store.get(&name, None).await?, &format!("{url}/{name}"))?;
        if catalog.head.round != round {
            return Err(damaged(&format!("{url}/{name}"), "it is another round's catalog"));
        }
        Ok(catalog)
    }

    /// The round of the newest catalog in a store. With `owner`, a store that another cluster has used is refused.
    pub(crate) async fn newest(store: &dyn Store, owner: Option<ClusterId>) -> Result<Option<Round>, Error> {
        let rounds = Vec::from_iter(store.list(CATALOGS).await?.iter().filter_map(|name| Round::of(name)));
        let tag = owner.map(Round::tag_of).or(rounds.first().map(|first| first.tag));
        if rounds.iter().any(|round| Some(round.tag) != tag) {
            let message = match owner {
                Some(_) => format!("{} holds another cluster's data", store.url()),
                None => format!("{} holds the data of two clusters", store.url()),
            };
            let help = "give each cluster a prefix of its own; `raftline cluster restore --from URL` reads another's";
            return Err(Error::new(ErrorCode::BadObject, message).with_help(help));
        }
        Ok(rounds.into_iter().max())
    }
}
