//! The cluster's settings. They need no quorum.

use raftline_metadata::view;
use raftline_proto::{Error, v1};
use serde_json::{Value, json};

use super::Query;
use raftline_broker::Api;

pub fn list(api: &Api, query: &Query) -> Result<Value, Error> {
    let settings = view::describe_settings(&*api.node.metadata.image()?, &query.caller.rights())?.settings;
    Ok(json!({ "settings": settings.iter().map(row).collect::<Value>() }))
}

pub fn row(setting: &v1::Setting) -> Value {
    json!({ "name": setting.name, "value": setting.display, "source": view::source_name(setting.source()) })
}
