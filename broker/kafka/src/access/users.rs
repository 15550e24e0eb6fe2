//! DescribeUserScramCredentials and AlterUserScramCredentials.

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::*;
use raftline_metadata::access::{MAX_USERS, Operation, Resource};
use raftline_proto::{Error, v1};

use crate::changes::change_each;
use crate::errors::{self, Refusal, check_count};
use crate::{Client, text};

pub async fn describe_users(
    client: &mut Client,
    request: DescribeUserScramCredentialsRequest,
) -> Result<DescribeUserScramCredentialsResponse, Error> {
    let allowed = client.rights.require(Operation::Describe, Resource::Cluster).map_err(Refusal::from);
    let (access, (code, message)) = (client.image.access(), errors::fields(&allowed));
    let response =
        DescribeUserScramCredentialsResponse::default().with_error_code(code).with_error_message(message);
    let mut names: IndexSet<_> = request.users.into_iter().flatten().map(|user| user.name).collect();
    check_count(names.len(), MAX_USERS, "users")?;
    if allowed.is_err() {
        return Ok(response);
    } else if names.is_empty() {
        names.extend(access.users().filter(|user| !user.verifiers.is_empty()).map(|user| text(&*user.name)));
    }
    let results = names.into_iter().map(|name| {
        let verifiers = access.user(&name).map(|user| &user.verifiers).filter(|all| !all.is_empty());
        let verifiers = verifiers
            .ok_or_else(|| Refusal::new(ResponseError::ResourceNotFound, "the user has no password"));
        let (code, message) = errors::fields(&verifiers);
        let infos = verifiers.into_iter().flatten().map(|one| {
            CredentialInfo::default()
                .with_mechanism(one.mechanism as i8)
                .with_iterations(one.iterations as i32)
        });
        let result = DescribeUserScramCredentialsResult::default().with_credential_infos(infos.collect());
        result.with_user(name).with_error_code(code).with_error_message(message)
    });
    Ok(response.with_results(results.collect()))
}

pub async fn alter_users(
    client: &mut Client,
    request: AlterUserScramCredentialsRequest,
) -> Result<AlterUserScramCredentialsResponse, Error> {
    let mut changes = IndexMap::<_, v1::SetUserRequest>::new();
    for deletion in request.deletions {
        changes.entry(deletion.name).or_default().remove.push(deletion.mechanism.into());
    }
    for given in request.upsertions {
        changes.entry(given.name).or_default().salted.push(v1::SaltedPassword {
            mechanism: given.mechanism.into(),
            iterations: given.iterations.max(0) as u32,
            salt: given.salt,
            salted_password: given.salted_password,
        });
    }
    let changes = changes
        .into_iter()
        .map(|(name, change)| (name.clone(), v1::SetUserRequest { name: name.to_string(), ..change }));
    let client = &*client;
    let change =
        |change| async move { Ok(client.node.admin.set_user(&client.caller.identity, change).await?) };
    let results = change_each(changes.collect(), change).await?.into_iter().map(|(name, result)| {
        let (code, message) = errors::fields(&result);
        AlterUserScramCredentialsResult::default()
            .with_user(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    Ok(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
}
