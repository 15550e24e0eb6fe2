//! The samples about logins, users and their rights.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Sample, Subject, TOPIC_RESOURCE, sample};
use raftline_testing::wire::text;

impl Subject {
    /// The user that these are about has the topic's name.
    pub(super) fn of_access(&self, key: ApiKey, v: i16) -> Option<Sample> {
        const LITERAL: i8 = 3;
        const READ: i8 = 3;
        const ALLOW: i8 = 3;
        let (name, principal): (StrBytes, StrBytes) =
            (text(&self.topic), text(&format!("User:{}", self.topic)));
        Some(match key {
            ApiKey::SaslHandshake => sample(v, message!(SaslHandshakeRequest { mechanism: "PLAIN".into() })),
            ApiKey::SaslAuthenticate => {
                sample(v, message!(SaslAuthenticateRequest { auth_bytes: "\0a\0b".into() }))
            }
            ApiKey::CreateAcls => {
                let rule = message!(create_acls_request::AclCreation {
                    resource_type: TOPIC_RESOURCE,
                    resource_name: name,
                    resource_pattern_type: LITERAL,
                    principal: principal,
                    host: "*".into(),
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, message!(CreateAclsRequest { creations: vec![rule] }))
            }
            ApiKey::DescribeAcls => {
                let request = message!(DescribeAclsRequest {
                    resource_type_filter: TOPIC_RESOURCE,
                    resource_name_filter: Some(name),
                    pattern_type_filter: LITERAL,
                    principal_filter: Some(principal),
                    host_filter: None,
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, request)
            }
            ApiKey::DeleteAcls => {
                let filter = message!(delete_acls_request::DeleteAclsFilter {
                    resource_type_filter: TOPIC_RESOURCE,
                    resource_name_filter: Some(name),
                    pattern_type_filter: LITERAL,
                    principal_filter: Some(principal),
                    host_filter: None,
                    operation: READ,
                    permission_type: ALLOW,
                });
                sample(v, message!(DeleteAclsRequest { filters: vec![filter] }))
            }
            ApiKey::DescribeUserScramCredentials => {
                sample(v, message!(DescribeUserScramCredentialsRequest { users: None }))
            }
            ApiKey::AlterUserScramCredentials => {
                let password = message!(alter_user_scram_credentials_request::ScramCredentialUpsertion {
                    name: name,
                    mechanism: 1,
                    iterations: 4096,
                    salt: "salt".into(),
                    salted_password: vec![7; 32].into(),
                });
                sample(v, message!(AlterUserScramCredentialsRequest { upsertions: vec![password] }))
            }
            ApiKey::DescribeClientQuotas => {
                use describe_client_quotas_request::*;
                let user = message!(ComponentData { entity_type: "user".into(), _match: Some(name) });
                sample(v, message!(DescribeClientQuotasRequest { components: vec![user] }))
            }
            ApiKey::AlterClientQuotas => {
                use alter_client_quotas_request::*;
                let entry = message!(EntryData {
                    entity: vec![message!(EntityData {
                        entity_type: "user".into(),
                        entity_name: Some(name)
                    })],
                    ops: vec![message!(OpData { key: "producer_byte_rate".into(), value: 1e6 })],
                });
                sample(v, message!(AlterClientQuotasRequest { entries: vec![entry] }))
            }
            _ => return None,
        })
    }
}
