//! Answers questions about the history. A controller's services and the offline commands share it,
//! so both say the same. Everything here blocks.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use raftline_metadata::access::{Operation, Resource, Rights};
use raftline_metadata::{GroupSettings, Image, diff, view};
use raftline_proto::v1::show_metadata_request;
use raftline_proto::{Error, ErrorCode, MetadataOffset, v1};
use raftline_storage::Fs;

use super::index::Index;
use super::replay::{At, Replay, out_of_reach};
use super::store::{Era, Moment, Store};
use crate::fault::fatal;

/// The most lines that a request may ask for by number.
pub const MAX_LIMIT: u32 = 100_000;
const DEFAULT_DIFFERENCES: u32 = 1000;
/// A message of ShowMetadata ends with the topic that takes it past this many rows.
const ROWS_PER_MESSAGE: usize = 10_000;
const GROUPS_PER_MESSAGE: usize = 200;
/// A running controller may add or drop a file while it is read, which then looks damaged.
const OPEN_ATTEMPTS: usize = 3;

pub struct Archive {
    pub(super) store: Arc<Mutex<Store>>,
    pub(super) index: Option<Index>,
    pub(super) now: Image,
    /// Answers leave out the topics that these do not cover.
    pub(super) rights: Rights,
}

impl Archive {
    /// The history in a controller's data directory, whose last entry counts as now. It changes and
    /// locks nothing, and so leaves the index alone: sled cannot open one without doing both.
    pub fn open(fs: Arc<dyn Fs>, data_dir: &Path) -> Result<Archive, Error> {
        let open = || {
            let store = Store::open_read_only(fs.clone(), &data_dir.join(super::DIR)).map_err(fatal)?;
            let last = store.eras().back().map(|era| At::Offset(era.last.offset));
            let last = last.ok_or_else(|| fatal(format!("{data_dir:?} holds no history yet")))?;
            let store = Arc::new(Mutex::new(store));
            let now = Replay::start(store.clone(), Some(last))?.image_at(last)?;
            Ok(Archive { store, index: None, now, rights: Rights::ALL })
        };
        (1..OPEN_ATTEMPTS).fold(open(), |opened: Result<_, Error>, _| opened.or_else(|_| open()))
    }

    #[must_use]
    pub fn seen_with(self, rights: Rights) -> Archive {
        Archive { rights, ..self }
    }

    pub fn now(&self) -> &Image {
        &self.now
    }

    /// The summary, then the groups that have settings and the topics, each in order of name.
    pub fn show(
        &self,
        v1::ShowMetadataRequest { topic, at }: &v1::ShowMetadataRequest,
    ) -> Result<impl Iterator<Item = v1::ShowMetadataResponse> + use<>, Error> {
        let rights = self.rights.clone();
        if !topic.is_empty() {
            rights.require(Operation::Describe, Resource::Topic(topic))?;
        }
        let image = self.image_at(at.map(|at| match at {
            show_metadata_request::At::Offset(offset) => At::Offset(MetadataOffset(offset)),
            show_metadata_request::At::UnixMs(unix_ms) => At::UnixMs(unix_ms),
        }))?;
        if !topic.is_empty() && image.topic_named(topic).is_none() {
            let then = format!("topic {topic:?} did not exist at offset {}", image.offset());
            return Err(at.map_or(Error::unknown_topic(topic), |_| Error::new(ErrorCode::UnknownTopic, then)));
        }
        let summary = v1::ShowMetadataResponse { cluster: Some(view::cluster(&image)), ..Default::default() };
        let groups = Vec::from_iter(
            image
                .groups_with_settings()
                .filter(|(name, _)| topic.is_empty() && rights.sees_group_settings(name)),
        );
        let groups: Vec<_> = (groups.chunks(GROUPS_PER_MESSAGE))
            .map(|some| v1::ShowMetadataResponse {
                groups: some.iter().map(group).collect(),
                ..Default::default()
            })
            .collect();
        let wanted = image.topics().filter(|each| topic.is_empty() || *each.name == **topic);
        let mut rest = wanted
            .filter(|topic| rights.sees_topic(&topic.name))
            .map(|topic| topic.id)
            .collect::<Vec<_>>()
            .into_iter();
        Ok(std::iter::once(summary).chain(groups).chain(std::iter::from_fn(move || {
            let (mut topics, mut rows) = (Vec::new(), 0);
            while rows < ROWS_PER_MESSAGE
                && let Some(topic) = rest
                    .next()
                    .and_then(|id| image.topic(id))
                    .map(|topic| view::topic_for(&image, topic, &rights))
            {
                rows += topic.partitions.len() + topic.settings.len();
                topics.push(topic);
            }
            (!topics.is_empty()).then_some(v1::ShowMetadataResponse { topics, ..Default::default() })
        })))
    }

    pub fn diff(&self, request: &v1::DiffMetadataRequest) -> Result<v1::DiffMetadataResponse, Error> {
        let limit = check_limit(request.limit.unwrap_or(DEFAULT_DIFFERENCES))?;
        let (old, new) = (
            self.image_or_blank(At::from_wire(request.from))?,
            self.image_or_blank(At::from_wire(request.to))?,
        );
        let only = Some(request.topic.as_str()).filter(|name| !name.is_empty());
        only.map(|name| self.rights.require_history(name)).transpose()?;
        if let Some(name) = only.filter(|name| old.topic_named(name).or(new.topic_named(name)).is_none()) {
            return Err(Error::new(
                ErrorCode::UnknownTopic,
                format!("topic {name:?} existed at neither moment"),
            ));
        }
        let mut all =
            diff::between(&old, &new, only, &self.rights).filter(|event| shows(&self.rights, event));
        Ok(v1::DiffMetadataResponse {
            from_offset: old.offset().0,
            from_unix_ms: old.unix_ms(),
            to_offset: new.offset().0,
            to_unix_ms: new.unix_ms(),
            differences: all.by_ref().take(limit).collect(),
            omitted: all.count() as u64,
        })
    }

    /// The cluster as it was at `at`, or as it is now.
    pub(super) fn image_at(&self, at: Option<At>) -> Result<Image, Error> {
        let image = Some(self.image_or_blank(at)?).filter(|image| image.cluster_id().is_some());
        image.ok_or_else(|| out_of_reach("the cluster had not been founded by then".into()))
    }

    fn image_or_blank(&self, at: Option<At>) -> Result<Image, Error> {
        match at {
            Some(At::Offset(offset)) if offset > self.now.offset() => {
                let end = self.now.offset();
                let message = format!("offset {offset} is in the future: the metadata log ends at {end}");
                Err(Error::new(ErrorCode::OffsetOutOfRange, message))
            }
            Some(at) if !at.includes(Moment::of(&self.now)) => self.replay(Some(at))?.image_at(at),
            _ => Ok(self.now.clone()),
        }
    }

    pub(super) fn replay(&self, at: Option<At>) -> Result<Replay, Error> {
        Replay::start(self.store.clone(), at)
    }

    /// Oldest first.
    pub(super) fn eras(&self) -> VecDeque<Era> {
        self.store.lock().eras().clone()
    }
}

fn group((name, settings): &(&str, &GroupSettings)) -> v1::GroupWithSettings {
    let mut settings = view::group_settings(settings);
    settings.retain(|setting| !setting.is_default);
    v1::GroupWithSettings { name: name.to_string(), settings }
}

pub(super) fn shows(rights: &Rights, event: &v1::MetadataEvent) -> bool {
    event.topic.as_ref().is_none_or(|topic| rights.sees_history(topic))
}

pub(super) fn check_limit(limit: u32) -> Result<usize, Error> {
    if (1..=MAX_LIMIT).contains(&limit) {
        Ok(limit as usize)
    } else {
        Err(invalid(format!("a limit is from 1 to {MAX_LIMIT}, not {limit}")))
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidRequest, message.into())
}
