//! SaslHandshake and SaslAuthenticate, and the bare exchange that follows a handshake of version 0.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use raftline_proto::{Error, ErrorCode, SegmentedBuf};
use raftline_server::{SASL_MECHANISMS, Sasl};

use crate::errors::bad_request;
use crate::{Client, text};

#[derive(Default)]
pub enum Login {
    #[default]
    NotBegun,
    Exchange {
        sasl: Sasl,
        /// Its messages come with a length and nothing else.
        is_bare: bool,
    },
    Done,
    /// The connection ends once the client has been told.
    Failed,
}

pub async fn handshake(
    client: &mut Client,
    request: SaslHandshakeRequest,
) -> Result<SaslHandshakeResponse, Error> {
    let response = SaslHandshakeResponse::default().with_mechanisms(SASL_MECHANISMS.map(text).into());
    let (code, why) = match Sasl::new(&request.mechanism) {
        _ if !client.node.gate.authenticates() => (
            ResponseError::IllegalSaslState,
            "the client uses SASL, and this broker runs without authentication",
        ),
        _ if !matches!(client.login, Login::NotBegun) => {
            (ResponseError::IllegalSaslState, "a second SASL handshake")
        }
        None => (ResponseError::UnsupportedSaslMechanism, "its SASL mechanism is not supported"),
        Some(sasl) => {
            client.login = Login::Exchange { sasl, is_bare: client.version == 0 };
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
        Ok(answer) => return Ok(response.with_auth_bytes(answer.into()).with_error_message(None)),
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
    let Login::Exchange { sasl, .. } = &mut client.login else {
        return Err(bad_request("no SASL exchange has begun"));
    };
    let (answer, caller) = sasl.step(&client.caller.link, message).await?;
    if let Some(caller) = caller {
        (client.caller, client.login) = (caller, Login::Done);
    }
    Ok(answer)
}
