//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.
//!
//! Topics and groups have settings. The cluster's settings are Kafka's defaults for all brokers, whose resource has
//! an empty name. A broker's flags are shown under Kafka's names for the sake of admin tools, and cannot be
//! changed from here. Its log level is that of the logger `root`.

mod alter;
mod describe;

use kafka_protocol::ResponseError;

pub use alter::{alter_configs, incremental_alter_configs, required_value};
pub use describe::{describe_configs, of_topic};

use super::Client;
use super::errors::Refusal;

const ROOT_LOGGER: &str = "root";

pub mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;
}

fn unsupported_resource(kind: i8) -> Refusal {
    let message =
        format!("resource type {kind} has no settings; topics, groups, brokers and broker loggers do");
    Refusal::new(ResponseError::InvalidRequest, message)
}

/// Clients send a request about one broker to that broker.
fn check_is_own(client: &Client, name: &str) -> Result<(), Refusal> {
    let me = client.node.config.id;
    if name == me.to_string() {
        return Ok(());
    }
    Err(Refusal::new(ResponseError::InvalidRequest, format!("this is broker {me}, not {name:?}")))
}
