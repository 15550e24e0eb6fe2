//! DescribeClientQuotas and AlterClientQuotas. Only users have quotas, and only on bytes.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{
    alter_client_quotas_request as asked, alter_client_quotas_response as told, *,
};
use kafka_protocol::protocol::StrBytes;
use raftline_metadata::access::{Operation, Quota, Resource};
use raftline_proto::{Error, v1};

use crate::changes::change_each;
use crate::errors::{self, Refusal};
use crate::{Client, text};

const USER: &str = "user";
const PRODUCE: &str = "producer_byte_rate";
const FETCH: &str = "consumer_byte_rate";
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;

pub async fn describe_quotas(
    client: &mut Client,
    request: DescribeClientQuotasRequest,
) -> Result<DescribeClientQuotasResponse, Error> {
    let allowed = client.rights.require(Operation::DescribeConfigs, Resource::Cluster).map_err(Refusal::from);
    let (code, message) = errors::fields(&allowed);
    let selects = |part: &ComponentData, user: Option<&str>| {
        part.entity_type.as_str() == USER
            && match part.match_type {
                MATCH_EXACT => user.is_some() && user == part._match.as_deref(),
                MATCH_DEFAULT => user.is_none(),
                _ => true,
            }
    };
    let is_wanted = |user: Option<&str>| match &request.components[..] {
        [] => !request.strict,
        [only] => selects(only, user),
        _ => false,
    };
    let quotas = client.image.access().quotas().map(|(user, quota)| (user.map(|name| &**name), quota));
    let entries = quotas.filter(|(user, _)| is_wanted(*user)).map(|(user, Quota { produce, fetch })| {
        let value = |(key, rate): (&str, Option<u64>)| {
            Some(ValueData::default().with_key(text(key)).with_value(rate? as f64))
        };
        let entity = EntityData::default().with_entity_type(text(USER)).with_entity_name(user.map(text));
        let values = [(PRODUCE, produce), (FETCH, fetch)].into_iter().filter_map(value);
        EntryData::default().with_entity(vec![entity]).with_values(values.collect())
    });
    let response = DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message);
    Ok(response.with_entries(allowed.is_ok().then(|| entries.collect())))
}

pub async fn alter_quotas(
    client: &mut Client,
    request: AlterClientQuotasRequest,
) -> Result<AlterClientQuotasResponse, Error> {
    let key = |entry: &asked::EntryData| -> Vec<_> {
        entry.entity.iter().map(|part| (part.entity_type.clone(), part.entity_name.clone())).collect()
    };
    let entries = request.entries.into_iter().map(|entry| (key(&entry), entry)).collect();
    let results = change_each(entries, |entry| alter(client, entry, request.validate_only)).await?;
    let results = results.into_iter().map(|(entity, result)| {
        let (code, message) = errors::fields(&result);
        let part = |(kind, name)| told::EntityData::default().with_entity_type(kind).with_entity_name(name);
        let entry = told::EntryData::default().with_entity(entity.into_iter().map(part).collect());
        entry.with_error_code(code).with_error_message(message)
    });
    Ok(AlterClientQuotasResponse::default().with_entries(results.collect()))
}

async fn alter(client: &Client, entry: asked::EntryData, validate_only: bool) -> Result<(), Refusal> {
    client.rights.require(Operation::AlterConfigs, Resource::Cluster)?;
    let invalid = |why: String| Refusal::new(ResponseError::InvalidRequest, why);
    let user = match &entry.entity[..] {
        [only] if only.entity_type.as_str() == USER => only.entity_name.as_ref().map(StrBytes::to_string),
        _ => return Err(invalid("only users have quotas here, not client ids or addresses".into())),
    };
    let mut quota = Quota::default();
    for asked::OpData { key, value, remove, .. } in entry.ops {
        let rate = match key.as_str() {
            PRODUCE => &mut quota.produce,
            FETCH => &mut quota.fetch,
            _ => {
                return Err(invalid(format!("{key} is not supported: the quotas are {PRODUCE} and {FETCH}")));
            }
        };
        if !remove && !(1.0..).contains(&value) {
            return Err(invalid(format!("{key} must be at least 1, not {value}")));
        }
        *rate = Some(if remove { 0 } else { value as u64 });
    }
    if !validate_only {
        client
            .node
            .admin
            .set_quota(&client.caller.identity, v1::SetQuotaRequest { user, quota: Some(quota) })
            .await?;
    }
    Ok(())
}
