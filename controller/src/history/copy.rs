//! Passes history on to a controller that is sent a snapshot, and so skips the entries themselves.
//!
//! The receiver records them as if it had applied them, under its own limits. Nothing depends on
//! history, so a copy that fails leaves a gap and no more.

use raftline_metadata::{Delta, Entry, Image, SnapshotReader};
use raftline_proto::internal::HistoryItem;
use raftline_proto::internal::history_item::Kind;
use raftline_proto::{Error, MetadataOffset};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::History;
use crate::blocking;
use crate::fault::fatal;
use crate::metadata_publisher::Applied;

fn offset(item: &HistoryItem) -> Option<MetadataOffset> {
    item.kind.as_ref().map(|kind| match kind {
        Kind::Base(base) => MetadataOffset(base.offset),
        Kind::Entry(entry) => MetadataOffset(entry.offset),
    })
}

impl History {
    /// What is kept of the entries after `after` and up to `until`, from the base before them on.
    pub fn export(&self, after: MetadataOffset, until: MetadataOffset) -> ReceiverStream<Vec<HistoryItem>> {
        let (history, (sender, batches)) = (self.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            if let Err(error) = history.send(after, until, sender).await {
                tracing::warn!("cannot pass the history on to another controller: {error}");
            }
        });
        ReceiverStream::new(batches)
    }

    async fn send(
        &self,
        after: MetadataOffset,
        until: MetadataOffset,
        sender: mpsc::Sender<Vec<HistoryItem>>,
    ) -> Result<(), Error> {
        let store = self.flush(false).await?;
        blocking(move || {
            let eras = store.lock().eras().clone();
            let Some(mut index) = eras.iter().find(|era| era.last.offset > after).map(|era| era.index) else {
                return Ok(());
            };
            loop {
                let mut items = {
                    let store = store.lock();
                    // What was dropped meanwhile is skipped. The next era starts with a base.
                    index = store.eras().front().map_or(index, |oldest| index.max(oldest.index));
                    store.read(index)?
                };
                index += items.len() as u64;
                items.retain(|item| offset(item) <= Some(until));
                if items.is_empty() || sender.blocking_send(items).is_err() {
                    return Ok(());
                }
            }
        })
        .await
    }

    pub fn import(&self) -> Import {
        Import { history: self.clone(), cursor: Some(Cursor::default()) }
    }
}

/// The receiving end of [`History::export`].
pub struct Import {
    history: History,
    /// `None` after a failure.
    cursor: Option<Cursor>,
}

#[derive(Default)]
struct Cursor {
    image: Image,
    base: SnapshotReader,
}

impl Import {
    pub async fn push(&mut self, items: Vec<HistoryItem>) {
        // An image for each entry is held until it has been recorded, so few are applied at a time.
        const ITEMS_AT_ONCE: usize = 64;
        for items in items.chunks(ITEMS_AT_ONCE).map(<[_]>::to_vec) {
            let Some(mut cursor) = self.cursor.take() else { return };
            let stepped = blocking(move || {
                let steps = items.into_iter().filter_map(|item| cursor.step(item).transpose());
                steps.collect::<Result<Vec<_>, _>>().map(|applied| (cursor, applied))
            });
            match stepped.await {
                Ok((cursor, all)) => {
                    self.cursor = Some(cursor);
                    for applied in all {
                        self.history.record(applied).await;
                    }
                }
                Err(error) => tracing::warn!("cannot copy the history from the active controller: {error}"),
            }
        }
    }
}

impl Cursor {
    fn step(&mut self, item: HistoryItem) -> Result<Option<Applied>, Error> {
        match item.kind {
            Some(Kind::Base(base)) if base.offset != self.image.offset().0 => {
                if base.first {
                    self.base = SnapshotReader::default();
                }
                self.base.push(base.chunk).map_err(fatal)?;
                if base.last {
                    self.image = std::mem::take(&mut self.base).finish().map_err(fatal)?;
                }
                Ok(None)
            }
            Some(Kind::Entry(committed)) => {
                let (before, offset) = (self.image.clone(), MetadataOffset(committed.offset));
                let entry = Entry::decode(committed.entry.clone()).map_err(fatal)?;
                if !self.image.apply(offset, &entry, &mut Delta::default()).map_err(fatal)? {
                    return Err(fatal(format!("entry {offset} does not follow the one before it")));
                }
                Ok(Some(Applied { before, after: self.image.clone(), bytes: committed.entry }))
            }
            _ => Ok(None),
        }
    }
}
