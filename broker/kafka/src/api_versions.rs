//! ApiVersions: the versions of each API, Kafka's feature levels (KIP-584), and the check that a client
//! has reached the broker that it meant (KIP-1242).

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use raftline_proto::{Error, SegmentedBuf};

use super::apis::APIS;
use super::metadata::cluster_id;
use super::reply::{Reply, Respond};
use super::{Client, node_id};

/// One of Kafka's features, with the range that Kafka 4.4 supports. It is always finalized at `level`.
struct Feature {
    name: &'static str,
    min: i16,
    level: i16,
}

/// `kraft.version` is absent, since neither level is true: at 0 the voters never change, and at 1
/// AddRaftVoter and RemoveRaftVoter change them.
const FEATURES: [Feature; 5] = [
    // KIP-966: a replica that has left the ISR with every committed record can still be elected.
    Feature { name: "eligible.leader.replicas.version", min: 0, level: 1 },
    // KIP-848: the consumer group protocol.
    Feature { name: "group.version", min: 0, level: 1 },
    // 3.3-IV3 and 4.4-IV2. Tools tell the release of Kafka from it.
    Feature { name: "metadata.version", min: 7, level: 33 },
    // KIP-932 and KIP-1191: share groups, with dead letters.
    Feature { name: "share.version", min: 0, level: 2 },
    // KIP-890: each transaction has an epoch of its own, and takes partitions as they are written.
    Feature { name: "transaction.version", min: 0, level: 2 },
];

/// Raise it with every change to [`FEATURES`]. During a rolling upgrade, a client keeps the finalized
/// features that have the highest epoch.
const FEATURES_EPOCH: i64 = 3;

const NO_NODE: i32 = -1;

pub async fn api_versions(
    client: &mut Client,
    request: ApiVersionsRequest,
) -> Result<ApiVersionsResponse, Error> {
    if let Err(error) = check_destination(client, &request) {
        return Ok(ApiVersionsResponse::default().with_error_code(error.code()));
    }
    // Clients from before version 4 fail on a range that starts at 0 (KAFKA-17011, KAFKA-17492).
    let supported = FEATURES.iter().filter(|feature| feature.min > 0 || client.version >= 4).map(|feature| {
        SupportedFeatureKey::default()
            .with_name(feature.name.into())
            .with_min_version(feature.min)
            .with_max_version(feature.level)
    });
    let finalized = FEATURES.iter().map(|feature| {
        FinalizedFeatureKey::default()
            .with_name(feature.name.into())
            .with_min_version_level(feature.level)
            .with_max_version_level(feature.level)
    });
    Ok(ApiVersionsResponse::default()
        .with_api_keys(served())
        .with_supported_features(supported.collect())
        .with_finalized_features(finalized.collect())
        .with_finalized_features_epoch(FEATURES_EPOCH))
}

/// Answers a request that is too new to decode. The client reads our versions from this, and asks again.
pub fn refuse_version(reply: Reply) -> Result<SegmentedBuf, Error> {
    ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(served())
        .respond(reply.at_version(0))
}

/// A client names both the cluster and the broker that it expects at this address, or neither.
fn check_destination(client: &Client, request: &ApiVersionsRequest) -> Result<(), ResponseError> {
    match (&request.cluster_id, request.node_id) {
        (None, NO_NODE) => Ok(()),
        (None, _) | (_, NO_NODE) => Err(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if *cluster == cluster_id(&client.image) && node == node_id(client.node.config.id).0 =>
        {
            Ok(())
        }
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

fn served() -> Vec<ApiVersion> {
    let mut listed: Vec<_> = APIS
        .iter()
        .map(|api| {
            ApiVersion::default()
                .with_api_key(api.key as i16)
                .with_min_version(*api.versions.start())
                .with_max_version(*api.versions.end())
        })
        .collect();
    listed.sort_by_key(|api| api.api_key);
    listed
}
