//! Reads a metadata snapshot, from a controller or from another broker.

use std::time::Duration;

use raftline_metadata::{Image, SnapshotReader};
use raftline_proto::internal::FetchSnapshotResponse;
use raftline_proto::{Error, ErrorCode};
use tokio::time::timeout;
use tonic::Streaming;

use crate::blocking::blocking;

pub const CHUNK_LIMIT: Duration = Duration::from_secs(10);

pub async fn read_snapshot(mut chunks: Streaming<FetchSnapshotResponse>) -> Result<Image, Error> {
    let mut reader = SnapshotReader::default();
    while let Some(response) =
        timeout(CHUNK_LIMIT, chunks.message()).await.map_err(|_| Error::no_quorum())??
    {
        reader =
            blocking(move || reader.push(response.chunk).map(|()| reader)).await.map_err(indigestible)?;
    }
    reader.finish().map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))
}

/// Going on with metadata that no longer follows the log could break any promise.
pub fn indigestible(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::UnreadableMetadata, format!("cannot apply the metadata log: {cause}"))
}
