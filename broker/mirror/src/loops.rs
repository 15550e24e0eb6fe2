//! Keeps two clusters from mirroring each other's topic, which would leave it read-only on both.
//!
//! A copy names its source's cluster among its settings, and no mirror takes a topic that names its own cluster. Two
//! mirrors may still take each other's empty topic at the same moment. Both then see the loop, and the cluster with the
//! higher id makes its copy an ordinary topic again.

use raftline_metadata::mirror::{Mirror, Phase, SOURCE_CLUSTER_SETTING};
use raftline_metadata::{Image, Topic};
use raftline_proto::internal::TopicMark;

use crate::source::SourceSetting;
use crate::survey::Survey;
use crate::topics::mark;

/// Why such a topic is not taken.
pub const REFUSAL: &str = "the source's topic is a read-only copy of this cluster's";

/// Whether the source's topic with these settings is an unpromoted copy of this cluster's.
pub fn follows_this_cluster(image: &Image, settings: &[SourceSetting]) -> bool {
    let followed = settings.iter().find(|setting| setting.name == SOURCE_CLUSTER_SETTING);
    followed.zip(image.cluster_id()).is_some_and(|(followed, own)| followed.value == own.to_string())
}

/// For a copy whose source follows this cluster: the mark that ends the loop, if it is this cluster's to end.
pub fn give_way(image: &Image, mirror: &Mirror, topic: &Topic, survey: &Survey) -> Option<TopicMark> {
    let gives_way = image.cluster_id()?.to_string() > mirror.source_cluster_id
        && topic.as_copy()?.phase == Phase::Copying
        && survey.settled(topic)?.iter().all(|state| state.end == 0);
    gives_way.then(|| mark(topic, None, "is copied by its own source, and is no longer mirrored"))
}
