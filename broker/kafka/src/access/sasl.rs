//! SaslHandshake and SaslAuthenticate, and the bare exchange that follows a handshake of version 0.
//!
//! A client that has logged in may do so again as the same user, and must before its token expires (KIP-368).

use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use raftline_proto::{Error, ErrorCode, SegmentedBuf};
use raftline_server::Sasl;

use crate::errors::bad_request;
use crate::{Client, text};

/// A client is told that its login ends this much sooner, so that a fetch which it sends just before is answered in time.
const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub enum Login {
    #[default]
    NotBegun,
    Exchange {
        sasl: Sasl,
        /// Its messages come with a length and nothing else.
        is_bare: bool,
        is_again: bool,
    },
    Done,
    /// The connection ends once the client has been told.
    Failed,
}

pub async fn handshake(
    client: &mut Client,
    request: SaslHandshakeRequest,
) -> Result<SaslHandshakeResponse, Error> {
    let response = SaslHandshakeResponse::default()
        .with_mechanisms(Sasl::mechanisms(&client.node.gate).map(text).collect());
    let (code, why) = match Sasl::new(&client.node.gate, &request.mechanism) {
        _ if !client.node.gate.authenticates() => (
            ResponseError::IllegalSaslState,
            "the client uses SASL, and this broker runs without authentication",
        ),
        _ if matches!(client.login, Login::Exchange { .. }) => {
            (ResponseError::IllegalSaslState, "a SASL handshake in the middle of an exchange")
        }
        None => (ResponseError::UnsupportedSaslMechanism, "its SASL mechanism is not supported"),
        Some(sasl) => {
            client.login = Login::Exchange {
                sasl,
                is_bare: client.version == 0,
                is_again: matches!(client.login, Login::Done),
            };
            return Ok(response);
        }
    };
    client.caller.link.complain(why);
    client.login = Login::Failed;
    Ok(response.with_error_code(code.code()))
}

pub async fn authenticate(
    client: &mut Client,
    request: SaslAuthenticateRequest,
) -> Result<SaslAuthenticateResponse, Error> {
    let response = SaslAuthenticateResponse::default();
    let (code, error) = match step(client, &request.auth_bytes).await {
        Ok(answer) => {
            let left = client
                .caller
                .time_left()
                .filter(|_| matches!(client.login, Login::Done) && client.version >= 1);
            let lifetime_ms =
                left.map_or(0, |left| left.saturating_sub(MARGIN).max(left / 2).as_millis().max(1) as i64);
            return Ok(response
                .with_auth_bytes(answer.into())
                .with_error_message(None)
                .with_session_lifetime_ms(lifetime_ms));
        }
        // Clients give up after any error here, and come again after a closed connection.
        Err(error) if error.is_retriable() => return Err(error),
        Err(error) if error.code == ErrorCode::Unauthenticated => {
            (ResponseError::SaslAuthenticationFailed, error)
        }
        Err(error) => (ResponseError::IllegalSaslState, error),
    };
    client.login = Login::Failed;
    Ok(response.with_error_code(code.code()).with_error_message(Some(text(error.message))))
}

/// There is no way to report a failure here but to close the connection.
pub async fn bare(client: &mut Client, message: Bytes) -> Result<SegmentedBuf, Error> {
    let (answer, mut frame) = (step(client, &message).await?, BytesMut::new());
    frame.put_u32(answer.len() as u32);
    frame.put_slice(answer.as_bytes());
    Ok(frame.into())
}

async fn step(client: &mut Client, message: &[u8]) -> Result<String, Error> {
    let Login::Exchange { sasl, is_again, .. } = &mut client.login else {
        return Err(bad_request("no SASL exchange has begun"));
    };
    let (answer, identity) = sasl.step(&client.caller.link, message).await?;
    if let Some(identity) = identity {
        if *is_again && identity.user() != client.caller.identity.user() {
            return Err(Error::new(
                ErrorCode::Unauthenticated,
                "a connection may log in again only as the same user",
            ));
        }
        (client.caller.identity, client.login) = (identity, Login::Done);
    }
    Ok(answer)
}
