//! Turns the window of a search into a range of offsets in each partition.

use std::time::Duration;

use raftline_proto::internal::OffsetRange;
use raftline_proto::v1::offset_query::Position;
use raftline_proto::v1::position::At;
use raftline_proto::{Error, ErrorCode, PartitionId, TopicId, v1};

use super::plan::Located;
use crate::proxy::Proxy;

#[derive(Clone, Copy)]
pub struct Window {
    first: Position,
    from_offset: u64,
    until_offset: u64,
    read_uncommitted: bool,
}

impl Window {
    pub fn of(request: &v1::SearchRequest) -> Result<Window, Error> {
        let [from, until] = [request.from, request.until].map(|position| position.and_then(|it| it.at));
        let is_reversed = match (from, until) {
            (Some(At::Offset(from)), Some(At::Offset(until))) => from > until,
            (Some(At::UnixMs(from)), Some(At::UnixMs(until))) => from > until,
            _ => false,
        };
        if is_reversed {
            return Err(Error::new(
                ErrorCode::InvalidRequest,
                "the window of the search ends before it starts",
            ));
        }
        let (first, from_offset) = match from {
            None | Some(At::Start(_)) => (Position::Start(true), 0),
            Some(At::End(_)) => (Position::End(true), 0),
            Some(At::UnixMs(unix_ms)) => (Position::UnixMs(unix_ms), 0),
            Some(At::Offset(offset)) => (Position::Start(true), offset),
        };
        let until_offset = match until {
            Some(At::Start(_)) => 0,
            Some(At::Offset(offset)) => offset,
            // A record that arrived late may lie anywhere, so a time does not bring the end forward.
            None | Some(At::End(_) | At::UnixMs(_)) => u64::MAX,
        };
        Ok(Window { first, from_offset, until_offset, read_uncommitted: request.read_uncommitted })
    }

    /// Also returns why a partition is left waiting, if one is.
    pub async fn locate(
        self,
        proxy: &Proxy,
        topic: TopicId,
        partitions: &[u32],
        patience: Duration,
    ) -> Result<(Located, Option<Error>), Error> {
        let ids: Vec<_> = partitions.iter().map(|&index| PartitionId::new(topic, index)).collect();
        let find = |position, read_uncommitted| proxy.offsets(&ids, position, read_uncommitted, patience);
        let (starts, high_watermarks) =
            tokio::try_join!(find(self.first, true), find(Position::End(true), true))?;
        // These come last, so they fall short of the high watermarks only at a transaction that is open.
        let known: Vec<_> =
            (ids.iter().zip(&high_watermarks)).filter(|(_, it)| it.is_ok()).map(|(id, _)| *id).collect();
        let mut ends =
            proxy.offsets(&known, Position::End(true), self.read_uncommitted, patience).await?.into_iter();
        let (mut located, mut cause) = (Located::default(), None);
        for ((&partition, start), high_watermark) in partitions.iter().zip(starts).zip(high_watermarks) {
            let ends = high_watermark.and_then(|it| Ok([ends.next().expect("there is one for each")?, it]));
            match start.and_then(|start| Ok((start.max(self.from_offset), ends?))) {
                Ok((from, ends)) => {
                    let [until, high_watermark] = ends.map(|end| end.min(self.until_offset));
                    located.held_offsets += high_watermark.saturating_sub(until.max(from));
                    located.ranges.push(OffsetRange { partition, from, until });
                }
                Err(error) if error.is_retriable() || error.code == ErrorCode::DamagedLog => {
                    located.waiting.push(partition);
                    cause = Some(error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok((located, cause))
    }
}
