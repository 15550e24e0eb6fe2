//! DescribeClientQuotas and AlterClientQuotas.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{
    alter_client_quotas_request as asked, alter_client_quotas_response as told, *,
};
use raftline_metadata::access::{ANY, Operation, Quota, Rate, Resource, Tenant};
use raftline_proto::{Error, ids, v1};

use crate::changes::change_each;
use crate::errors::{self, Refusal};
use crate::{Client, text};

const ENTITIES: [&str; 3] = ["user", "client-id", "ip"];
const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;

/// The type of each part, and its name unless it is the default.
fn parts(tenant: &Tenant) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let named = ENTITIES.into_iter().zip([&tenant.user, &tenant.client, &tenant.address]);
    named.filter_map(|(kind, name)| Some((kind, Some(name.as_deref()?).filter(|name| *name != ANY))))
}

pub async fn describe_quotas(
    client: &mut Client,
    request: DescribeClientQuotasRequest,
) -> Result<DescribeClientQuotasResponse, Error> {
    let allowed = client.rights.require(Operation::DescribeConfigs, Resource::Cluster).map_err(Refusal::from);
    let (code, message) = errors::fields(&allowed);
    let is_wanted = |tenant: &Tenant| {
        let has_all = request.components.iter().all(|wanted| {
            parts(tenant).any(|(kind, name)| {
                wanted.entity_type.as_str() == kind
                    && match wanted.match_type {
                        MATCH_EXACT => name.is_some() && name == wanted._match.as_deref(),
                        MATCH_DEFAULT => name.is_none(),
                        _ => true,
                    }
            })
        });
        has_all && (!request.strict || parts(tenant).count() == request.components.len())
    };
    let entries =
        client.image.access().quotas().filter(|(tenant, _)| is_wanted(tenant)).map(|(tenant, quota)| {
            let value = |rate: Rate| {
                Some(
                    ValueData::default().with_key(text(rate.kafka_name())).with_value(rate.of(quota)? as f64),
                )
            };
            let part = |(kind, name): (&str, Option<&str>)| {
                EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
            };
            let values = Rate::ALL.into_iter().filter_map(value);
            EntryData::default().with_entity(parts(tenant).map(part).collect()).with_values(values.collect())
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
    let mut names = [None, None, None];
    for part in &entry.entity {
        let at = ENTITIES
            .iter()
            .position(|kind| *kind == part.entity_type.as_str())
            .filter(|at| names[*at].is_none());
        let at = at.ok_or_else(|| {
            invalid(format!("an entity has each of {} at most once, and nothing else", ids::list(ENTITIES)))
        })?;
        if part.entity_name.as_deref() == Some(ANY) {
            return Err(invalid(format!("no entity can be named {ANY:?}: use the default entity")));
        }
        names[at] = Some(part.entity_name.as_deref().unwrap_or(ANY).to_owned());
    }
    let ([user, client_id, address], mut quota) = (names, Quota::default());
    let tenant = Tenant::from_wire(v1::Tenant { user, client_id, address })?;
    for asked::OpData { key, value, remove, .. } in entry.ops {
        let unknown = || {
            invalid(format!(
                "{key} is not supported: the quotas are {}",
                ids::list(Rate::ALL.map(Rate::kafka_name))
            ))
        };
        let rate =
            Rate::ALL.into_iter().find(|rate| rate.kafka_name() == key.as_str()).ok_or_else(unknown)?;
        if !remove && !(1.0..).contains(&value) {
            return Err(invalid(format!("{key} must be at least 1, not {value}")));
        }
        *rate.within(&mut quota) = Some(if remove { 0 } else { value as u64 });
    }
    tenant.check_rates(quota)?;
    if !validate_only {
        client.node.admin.set_quota(&client.caller.identity, tenant.request(quota)).await?;
    }
    Ok(())
}
