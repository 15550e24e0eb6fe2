//! The parsers of a connection with no broker behind them, for the fuzzers.

use kafka_protocol::messages::ApiKey;
use tokio::io::AsyncRead;

use super::connection::Request;
use super::frames::Frames;
use super::{apis, produce};

/// The number of requests before the first that is refused.
pub async fn parse_requests(socket: impl AsyncRead + Unpin) -> usize {
    let (mut frames, mut client_id, mut count) = (Frames::new(socket), Default::default(), 0);
    while let Ok(Some((frame, _))) = frames.next(None).await {
        let parsed =
            Request::parse(frame, &mut client_id).and_then(|Request { reply, body, .. }| match reply.key {
                ApiKey::Produce => produce::Request::parse(body, reply.version).map(drop),
                _ => apis::parse(body, reply),
            });
        if parsed.is_err() {
            break;
        }
        count += 1;
    }
    count
}
