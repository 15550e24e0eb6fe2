//! For raftline's own broker and command line. This is no part of the API, and changes without notice.

use std::sync::Arc;

use raftline_proto::ErrorCode;
use raftline_rpc::{Contacts, Dialer};
use tonic::codegen::http::HeaderValue;

pub use crate::consumer::Allowance;
pub use crate::profile::{
    directory as profile_directory, missing as missing_profile, path as profile_path, save as save_profile,
};
use crate::{
    Client, ClientConfig, Consumer, ConsumerConfig, ConsumerRecord, Error, GroupConsumer, Position, Result,
};

pub async fn connect(dialer: &Dialer, address: &str, rack: Option<String>) -> Result<Client> {
    Client::dial(dialer, &[address.to_owned()], rack).await
}

/// A client on the connections of a node's, whose calls have the rights of the user that `header` names.
pub fn acting_for(client: &Client, header: HeaderValue) -> Result<Client> {
    client.acting_for(header)
}

pub fn contacts(config: &ClientConfig) -> Result<Contacts> {
    Contacts::new(&config.dialer()?, &config.addresses()).map_err(Error::from_wire)
}

/// The user, if it has no password yet.
pub fn lacks_password(config: &ClientConfig) -> Option<&str> {
    config.user.as_deref().filter(|_| config.password.is_none())
}

/// The addresses and the user.
pub fn summary(config: &ClientConfig) -> (Vec<String>, Option<&str>) {
    (config.addresses(), config.user.as_deref().or(config.oauth.client_id.as_deref()))
}

/// What a node said, which is finer than the error's kind.
pub fn code(error: &Error) -> ErrorCode {
    error.code()
}

pub fn with_allowance(config: ConsumerConfig, allowance: Arc<dyn Allowance>) -> ConsumerConfig {
    ConsumerConfig { allowance: Some(allowance), ..config }
}

/// It is fetched again when it is needed.
pub fn drop_prefetched(consumer: &Consumer) {
    consumer.drop_prefetched();
}

/// The last `count` records before `position`, of all the assigned partitions together.
pub async fn take_last(
    consumer: &mut Consumer,
    count: usize,
    position: Position,
) -> Result<Vec<ConsumerRecord>> {
    consumer.take_last(count, position).await
}

pub fn reader(member: &GroupConsumer) -> &Consumer {
    &member.reader
}

pub fn deletion(deletion: raftline_proto::v1::Deletion) -> crate::Deletion {
    crate::Deletion::from_wire(deletion)
}
