//! Keeps the audit trail bounded under a flood. No I/O, and no clock.
//!
//! The first event of its kind is written at once. Its repeats are counted, and written as one when a window ends, which
//! doubles while they go on. Each class of events may bring only so many new ones, and one user half of those. Beyond
//! that they are counted by user, and then as a whole. So a flood of one class or by one user hides nothing of another,
//! and every event is in some count.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use raftline_metadata::access::{Deed, DeedKind, Outcome};

const FIRST_WINDOW: Duration = Duration::from_secs(60);
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
const SURPLUS_WINDOW: Duration = Duration::from_secs(10);
/// Of each class: the windows that may be open, and the users whose surplus is counted apart.
const MAX_WINDOWS: usize = 5000;
const MAX_SURPLUSES: usize = 100;
const SURPLUS: &str = "too many to list";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub user: Option<Arc<str>>,
    pub address: Option<IpAddr>,
    pub deed: Deed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub event: Event,
    /// How many it stands for, and when the last of them happened.
    pub count: u64,
    pub unix_ms: i64,
}

#[derive(Default)]
pub struct Folder(BTreeMap<(DeedKind, bool), Class>);

#[derive(Default)]
struct Class {
    /// The time by which the new events so far are paid for.
    paid: Duration,
    paid_by: BTreeMap<Option<Arc<str>>, Duration>,
    repeats: BTreeMap<Event, Window>,
    surpluses: BTreeMap<Event, Window>,
}

struct Window {
    length: Duration,
    ends: Duration,
    count: u64,
    unix_ms: i64,
}

impl Window {
    fn new(length: Duration, uptime: Duration) -> Window {
        Window { length, ends: uptime + length, count: 0, unix_ms: 0 }
    }

    fn add(&mut self, unix_ms: i64) {
        (self.count, self.unix_ms) = (self.count + 1, unix_ms);
    }
}

/// What one new event costs, and how many may come at once. Changes that are made need rights, and come in large batches.
fn allowance(is_made: bool) -> (Duration, u32) {
    if is_made { (Duration::from_millis(10), 40_000) } else { (Duration::from_millis(200), 2000) }
}

impl Folder {
    /// Returns it if it is to be written now.
    pub fn add(&mut self, event: Event, uptime: Duration, unix_ms: i64) -> Option<Entry> {
        let Deed { kind, outcome, .. } = event.deed;
        let is_in_vain = matches!(outcome, Outcome::Refused | Outcome::Failed);
        let is_made = kind == DeedKind::Change && !is_in_vain;
        let (class, (cost, burst)) = (self.0.entry((kind, is_in_vain)).or_default(), allowance(is_made));
        if let Some(window) = class.repeats.get_mut(&event) {
            window.add(unix_ms);
            return None;
        }
        let paid = class.paid.max(uptime) + cost;
        let own = class.paid_by.get(&event.user).map_or(uptime, |own| uptime.max(*own)) + 2 * cost;
        if paid.max(own) <= uptime + cost * burst {
            class.paid = paid;
            class.paid_by.insert(event.user.clone(), own);
            if !is_made && class.repeats.len() < MAX_WINDOWS {
                class.repeats.insert(event.clone(), Window::new(FIRST_WINDOW, uptime));
            }
            return Some(Entry { event, count: 1, unix_ms });
        }
        let mut surplus = Event {
            user: event.user,
            address: None,
            deed: Deed { kind, action: SURPLUS.into(), outcome, cause: None },
        };
        if class.surpluses.len() >= MAX_SURPLUSES && !class.surpluses.contains_key(&surplus) {
            surplus.user = None;
        }
        class.surpluses.entry(surplus).or_insert(Window::new(SURPLUS_WINDOW, uptime)).add(unix_ms);
        None
    }

    /// The counts of the windows that have ended by `uptime`, or of all.
    pub fn close(&mut self, uptime: Option<Duration>) -> Vec<Entry> {
        let mut entries = Vec::new();
        let mut close = |event: &Event, window: &mut Window, goes_on: bool| {
            if uptime.is_some_and(|uptime| uptime < window.ends) {
                return true;
            }
            let Window { length, count, unix_ms, .. } = *window;
            entries.extend((count > 0).then(|| Entry { event: event.clone(), count, unix_ms }));
            *window = Window::new(LONGEST_WINDOW.min(2 * length), uptime.unwrap_or_default());
            goes_on && count > 0 && uptime.is_some()
        };
        for class in self.0.values_mut() {
            class.paid_by.retain(|_, own| uptime.is_some_and(|uptime| uptime < *own));
            class.repeats.retain(|event, window| close(event, window, true));
            class.surpluses.retain(|event, window| close(event, window, false));
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(kind: DeedKind, user: usize, action: usize) -> Event {
        let outcome = if kind == DeedKind::Refusal { Outcome::Refused } else { Outcome::Done };
        let deed = Deed { kind, action: action.to_string(), outcome, cause: None };
        Event { user: Some(user.to_string().into()), address: None, deed }
    }

    #[test]
    fn the_first_is_written_at_once_and_its_repeats_ever_more_rarely() {
        let (mut folder, mut counts) = (Folder::default(), Vec::new());
        for uptime in (0..=420).map(Duration::from_secs) {
            let entries = folder
                .add(event(DeedKind::Refusal, 1, 1), uptime, 0)
                .into_iter()
                .chain(folder.close(Some(uptime)));
            counts.extend(entries.map(|entry| (uptime.as_secs(), entry.count)));
        }
        assert_eq!(counts, [(0, 1), (60, 60), (180, 120), (420, 240)]);
    }

    #[test]
    fn one_users_flood_leaves_room_for_the_others() {
        let mut folder = Folder::default();
        let mut written = |user| {
            (0..5000)
                .filter_map(|nth| folder.add(event(DeedKind::Refusal, user, nth), Duration::ZERO, 0))
                .count()
        };
        assert_eq!([written(1), written(2)], [1000, 1000]);
    }

    #[test]
    fn a_flood_is_counted_whole_in_few_entries_and_hides_no_change() {
        let (mut folder, mut entries) = (Folder::default(), Vec::new());
        for nth in 0..100_000 {
            let uptime = Duration::from_millis(nth as u64);
            entries.extend(folder.add(event(DeedKind::Refusal, nth % 3000, nth), uptime, 0));
            if nth % 1000 == 0 {
                assert!(folder.add(event(DeedKind::Change, 1, 1), uptime, 0).is_some());
                entries.extend(folder.close(Some(uptime)));
            }
        }
        entries.extend(folder.close(None));
        assert_eq!(entries.iter().map(|entry| entry.count).sum::<u64>(), 100_000);
        assert!(entries.len() < 4000, "{}", entries.len());
    }
}
