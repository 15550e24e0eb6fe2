//! ListConfigResources (KIP-1142): the resources that DescribeConfigs can be asked about.
//!
//! Version 0 is ListClientMetricsResources, which lists only subscriptions to client metrics.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{ListConfigResourcesRequest, ListConfigResourcesResponse};
use raftline_metadata::BrokerState;
use raftline_metadata::access::{Operation, Resource};
use raftline_proto::Error;

use super::configs::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use super::{Client, text};

pub async fn list_config_resources(
    client: &mut Client,
    request: ListConfigResourcesRequest,
) -> Result<ListConfigResourcesResponse, Error> {
    let response = ListConfigResourcesResponse::default();
    if client.rights.require(Operation::DescribeConfigs, Resource::Cluster).is_err() {
        return Ok(response.with_error_code(ResponseError::ClusterAuthorizationFailed.code()));
    }
    let known: &[i8] = match client.version {
        0 => &[CLIENT_METRICS],
        _ => &[GROUP, CLIENT_METRICS, BROKER_LOGGER, BROKER, TOPIC],
    };
    let asked = request.resource_types;
    if !asked.iter().all(|kind| known.contains(kind)) {
        return Ok(response.with_error_code(ResponseError::UnsupportedVersion.code()));
    }
    let wanted = known.iter().filter(|kind| asked.is_empty() || asked.contains(kind));
    let resources = wanted.flat_map(|&kind| {
        let resource =
            move |name| ConfigResource::default().with_resource_type(kind).with_resource_name(text(name));
        names(client, kind).into_iter().map(resource)
    });
    Ok(response.with_config_resources(resources.collect()))
}

/// The brokers and topics are those that Metadata shows to this client.
fn names(client: &Client, kind: i8) -> Vec<String> {
    match kind {
        TOPIC => {
            let visible = client.image.topics().filter(|topic| client.rights.sees_topic(&topic.name));
            visible.map(|topic| topic.name.to_string()).collect()
        }
        BROKER | BROKER_LOGGER => {
            let live = client.image.brokers().filter(|broker| broker.state != BrokerState::Fenced);
            live.filter_map(|broker| client.endpoint(broker)).map(|at| at.id.0.to_string()).collect()
        }
        // Kafka lists only the groups and the client metrics that have settings.
        GROUP => {
            let groups = client.image.groups_with_settings().map(|(name, _)| name);
            groups.filter(|name| client.rights.sees_group_settings(name)).map(str::to_owned).collect()
        }
        _ => Vec::new(),
    }
}
