//! The services that gRPC tools expect of any server: health, and reflection in both its versions.

use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};
use tonic_reflection::server::Builder;

/// A `FileDescriptorSet` of every schema.
pub const DESCRIPTORS: &[u8] = include_bytes!(env!("DESCRIPTORS"));

/// A request has a name, and nothing else.
const MAX_REQUEST_BYTES: usize = 1024;

/// Sets what the health service says of the node and of each of its services.
pub struct Health {
    reporter: HealthReporter,
    services: Vec<&'static str>,
}

impl Health {
    pub async fn set(&self, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in [""].iter().chain(&self.services) {
            self.reporter.set_service_status(service, status).await;
        }
    }
}

/// Routes to which a node adds its own. Reflection lists the services of `raftline.v1`, but for
/// those that the node `lacks`. They start out as not serving.
pub async fn standard_services(lacks: &[&str]) -> (Routes, Health) {
    let services: Vec<_> = env!("PUBLIC_SERVICES").split(',').filter(|name| !lacks.contains(name)).collect();
    let reflection = || {
        let builder = Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
        let listed = services.iter().chain([&tonic_health::pb::health_server::SERVICE_NAME]);
        listed.fold(builder, |builder, service| builder.with_service_name(*service))
    };
    let (reporter, health_service) = health_reporter();
    let routes = Routes::new(health_service.max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(
            reflection()
                .build_v1()
                .expect("the build made the descriptors")
                .max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(
            reflection()
                .build_v1alpha()
                .expect("the build made the descriptors")
                .max_decoding_message_size(MAX_REQUEST_BYTES),
        );
    let health = Health { reporter, services };
    health.set(false).await;
    (routes, health)
}
