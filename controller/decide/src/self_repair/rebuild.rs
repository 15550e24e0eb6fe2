//! Replaces the replicas of brokers that are gone.

use std::collections::BTreeSet;
use std::time::Duration;

use raftline_proto::BrokerId;
use raftline_proto::units::format_duration;

use super::layout::{Layout, Measure};

/// A lost replica is worth a fuller disk than an even load is.
const FULLEST: f64 = 0.9;

/// The partitions with the fewest replicas in sync go first. Returns how many cannot be rebuilt, and why.
pub(super) fn rebuild(
    layout: &mut Layout,
    gone: &BTreeSet<BrokerId>,
    after: Duration,
) -> (usize, Option<String>) {
    let mut rows = Vec::from_iter(layout.rows_on(gone));
    rows.sort_by_key(|row| layout.rows[*row].state.isr.len());
    let (mut stranded, mut reasons) = (0, BTreeSet::new());
    for row in rows {
        let state = layout.rows[row].state;
        let obstacle = if state.is_pinned {
            Some("an operator has pinned the replicas")
        } else if state.leader.is_none() {
            Some("there is no leader to copy from")
        } else {
            let lost = state.target().iter().filter(|id| gone.contains(id));
            lost.filter_map(|id| replace(layout, row, *id, after).err()).last()
        };
        if let Some(obstacle) = obstacle.filter(|_| !layout.rows[row].is_deleted) {
            stranded += 1;
            reasons.insert(obstacle);
        }
    }
    (stranded, (stranded > 0).then(|| Vec::from_iter(reasons).join(", or ")))
}

/// It changes nothing while the best brokers have enough to copy.
fn replace(layout: &mut Layout, row: usize, lost: BrokerId, after: Duration) -> Result<(), &'static str> {
    let (from, wanted) = (layout.seat(lost), &layout.rows[row]);
    let takers = layout.members().filter(|to| {
        layout.seats[*to].takes && !wanted.seats.contains(to) && layout.seats[*to].has_room(wanted, FULLEST)
    });
    let takers = Vec::from_iter(takers.map(|to| (layout.crowding(row, from, to), to)));
    let (least_crowded, _) = *takers.iter().min().ok_or("no other broker can take a replica")?;
    let ready = takers
        .into_iter()
        .filter(|(crowding, to)| *crowding == least_crowded && layout.seats[*to].may_copy(wanted));
    let best = ready.map(|(_, to)| to).min_by_key(|&to| {
        let (seat, bytes) =
            (&layout.seats[to], layout.level(to, Measure::Bytes) / layout.floor(Measure::Bytes));
        let bytes = if wanted.weight(Measure::Bytes) > 0.0 { bytes as u64 } else { 0 };
        // A replica that a move was about to leave has the records already.
        (!wanted.state.replicas.contains(&seat.id), bytes, seat.load(Measure::Replicas) as u64)
    });
    if let Some(to) = best.filter(|_| !layout.is_batch_full()) {
        layout.shift(row, from, to, format!("broker {lost} has been gone for {}", format_duration(after)));
    }
    Ok(())
}
