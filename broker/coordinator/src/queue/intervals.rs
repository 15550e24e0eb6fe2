//! A map from ranges of offsets to values. Neighbours with equal values are one range.

use std::collections::BTreeMap;
use std::ops::Range;

/// Is told of every range that comes and goes.
pub(super) trait Tally<T>: Default {
    fn add(&mut self, _offsets: &Range<u64>, _value: &T) {}
    fn remove(&mut self, _offsets: &Range<u64>, _value: &T) {}
}

impl<T> Tally<T> for () {}

pub(super) struct Intervals<T, S = ()> {
    /// By first offset, each with its end.
    ranges: BTreeMap<u64, (u64, T)>,
    tally: S,
}

impl<T, S: Default> Default for Intervals<T, S> {
    fn default() -> Self {
        Self { ranges: BTreeMap::new(), tally: S::default() }
    }
}

pub(super) const ALL: Range<u64> = 0..u64::MAX;

pub(super) fn length(offsets: &Range<u64>) -> u64 {
    offsets.end.saturating_sub(offsets.start)
}

impl<T: Clone + PartialEq, S: Tally<T>> Intervals<T, S> {
    pub fn tally(&self) -> &S {
        &self.tally
    }

    pub fn range_count(&self) -> usize {
        self.ranges.len()
    }

    /// The range that begins at `first`, which must exist.
    pub fn beginning_at(&self, first: u64) -> (Range<u64>, &T) {
        let (end, value) = &self.ranges[&first];
        (first..*end, value)
    }

    /// What there is of `offsets`, in order.
    pub fn within(&self, offsets: Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> {
        let Range { start, end } = offsets;
        let before = self.ranges.range(..start).next_back();
        let ranges = before.into_iter().chain(self.ranges.range(start..end.max(start)));
        let cut = ranges.map(move |(first, (last, value))| (start.max(*first)..end.min(*last), value));
        cut.filter(|(offsets, _)| !offsets.is_empty())
    }

    /// Copies of those parts of `offsets` whose value is `wanted`.
    pub fn select(&self, offsets: Range<u64>, wanted: impl Fn(&T) -> bool) -> Vec<(Range<u64>, T)> {
        self.within(offsets)
            .filter(|(_, value)| wanted(value))
            .map(|(at, value)| (at, value.clone()))
            .collect()
    }

    /// Replaces whatever there is of `offsets`.
    pub fn set(&mut self, offsets: Range<u64>, value: Option<T>) {
        if offsets.is_empty() {
            return;
        }
        while let Some((&first, _)) =
            self.ranges.range(..offsets.end).next_back().filter(|(_, (end, _))| *end > offsets.start)
        {
            let (end, old) = self.remove(first);
            self.insert(first..offsets.start, old.clone());
            self.insert(offsets.end..end, old);
        }
        let (Some(value), Range { mut start, mut end }) = (value, offsets) else { return };
        let before = self.ranges.range(..start).next_back();
        if let Some((&first, _)) = before.filter(|(_, (last, other))| *last == start && *other == value) {
            self.remove(first);
            start = first;
        }
        if self.ranges.get(&end).is_some_and(|(_, other)| *other == value) {
            end = self.remove(end).0;
        }
        self.insert(start..end, value);
    }

    fn insert(&mut self, offsets: Range<u64>, value: T) {
        if !offsets.is_empty() {
            self.tally.add(&offsets, &value);
            self.ranges.insert(offsets.start, (offsets.end, value));
        }
    }

    fn remove(&mut self, first: u64) -> (u64, T) {
        let (end, value) = self.ranges.remove(&first).expect("the range was just found");
        self.tally.remove(&(first..end), &value);
        (end, value)
    }
}
