//! One turn of the application's reading: settle the last turn, pass notices on, and only then give records.

use std::task::{Context, Poll, ready};

use raftline_proto::PartitionId;

use super::member::Stop;
use super::owned_partitions::Notice;
use super::{GroupConsumer, Rebalance, State};
use crate::{ConsumerRecord, Error, ErrorKind, Result, TopicPartition};

impl GroupConsumer {
    pub(super) fn poll_record(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<ConsumerRecord>>> {
        let mut next = None;
        self.poll_records(cx, 1, |record| next = Some(record)).map_ok(|()| next)
    }

    /// Ready with nothing given means the end.
    pub(super) fn poll_records(
        &mut self,
        cx: &mut Context<'_>,
        max: usize,
        mut give: impl FnMut(ConsumerRecord),
    ) -> Poll<Result<()>> {
        while ready!(self.poll_event(cx, max, &mut give))?.is_some() {}
        Poll::Ready(Ok(()))
    }

    /// Ready with no rebalance and nothing given means the end.
    pub(super) fn poll_event(
        &mut self,
        cx: &mut Context<'_>,
        max: usize,
        give: impl FnMut(ConsumerRecord),
    ) -> Poll<Result<Option<Rebalance>>> {
        let mut state = self.shared.state.lock();
        if state.member.owned_partitions.on_return() {
            self.shared.work.notify_one();
        }
        if let Some(rebalance) = self.next_rebalance(&mut state) {
            drop(state);
            self.call_back(&rebalance);
            return Poll::Ready(Ok(Some(rebalance)));
        } else if let Some(error) = state.member.owned_partitions.errors.pop_front() {
            return Poll::Ready(Err(error));
        } else if state.has_ended {
            self.has_failed = true;
            return Poll::Ready(Err(match state.member.stopped() {
                Some(Stop::Failed(error)) => error.clone(),
                _ => Error::closed(),
            }));
        }
        if max > 0
            && state.member.may_read(self.shared.clock.now().uptime)
            && let Poll::Ready(taken) = self.poll_reader(cx, &mut state, max, give)
            && (taken? || state.member.is_settled())
        {
            return Poll::Ready(Ok(None));
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }

    /// Tells the callback that everything goes, as a rebalance would.
    pub(super) fn revoke_all(&mut self) {
        loop {
            let mut state = self.shared.state.lock();
            self.note_positions(&mut state);
            state.member.owned_partitions.on_return();
            state.member.start_closing();
            let Some(rebalance) = self.next_rebalance(&mut state) else { return };
            drop(state);
            self.call_back(&rebalance);
        }
    }

    /// A position can be past the last record, after a gap or a reset.
    pub(super) fn note_positions(&self, state: &mut State) {
        for partition in state.member.owned_partitions.known() {
            if let Some(offset) = self.reader.position(&partition.topic, partition.partition) {
                state.member.owned_partitions.on_received(partition, offset);
            }
        }
    }

    /// Ready with whether there were records. If not, the reader is at its end.
    fn poll_reader(
        &self,
        cx: &mut Context<'_>,
        state: &mut State,
        max: usize,
        mut give: impl FnMut(ConsumerRecord),
    ) -> Poll<Result<bool>> {
        let mut run: Option<(TopicPartition, u64)> = None;
        let (owned_partitions, firsts) = (&mut state.member.owned_partitions, &mut state.unsettled.firsts);
        let is_manual = self.shared.config.auto_commit.is_none();
        let outcome = self.reader.poll_take(cx, max, |record| {
            match &mut run {
                Some((at, next)) if at.partition == record.partition && at.topic == record.topic => {
                    *next = record.offset + 1;
                }
                _ => {
                    if is_manual {
                        firsts.entry(record.topic_partition()).or_insert(record.offset);
                    }
                    let ended = run.replace((record.topic_partition(), record.offset + 1));
                    ended.into_iter().for_each(|(at, next)| owned_partitions.on_received(at, next));
                }
            }
            give(record);
        });
        let any = run.map(|(at, next)| owned_partitions.on_received(at, next)).is_some();
        if matches!(&outcome, Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnknownTopic) {
            let read = self.reader.assignment();
            state.member.on_topic_deleted(|partition| {
                read.get(&*partition.topic)
                    .is_some_and(|indexes| indexes.binary_search(&partition.partition).is_ok())
            });
            self.shared.work.notify_one();
        }
        outcome.map_ok(|()| any)
    }

    fn next_rebalance(&self, state: &mut State) -> Option<Rebalance> {
        let notice = state.member.owned_partitions.next_notice()?;
        self.shared.work.notify_one();
        Some(match notice {
            Notice::Assigned(starts) => {
                for (partition, start) in &starts {
                    let id = PartitionId::new(start.topic_id, partition.partition);
                    let end = self.ends.as_ref().map(|ends| ends.get(&id).copied().unwrap_or(0));
                    self.reader.take_over(&partition.topic, id, start.position, end);
                }
                Rebalance::Assigned(starts.into_iter().map(|(partition, _)| partition).collect())
            }
            Notice::Revoked(partitions) => {
                self.note_positions(state);
                self.reader.give_up(&partitions);
                state.unsettled.on_gone(&partitions);
                Rebalance::Revoked(partitions)
            }
            Notice::Lost(partitions) => {
                self.reader.give_up(&partitions);
                state.unsettled.on_gone(&partitions);
                Rebalance::Lost(partitions)
            }
        })
    }

    fn call_back(&self, rebalance: &Rebalance) {
        if let Some(callback) = &self.shared.config.callback {
            (callback.0)(rebalance, &self.committer());
        }
    }
}
