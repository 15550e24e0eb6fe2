//! One share group's progress in one partition (KIP-932), as a state machine with no I/O and no clock.
//!
//! The partition's leader holds a [`SharePartition`]. Every offset from its `end` on has never been delivered. Before
//! that, only the unfinished records have a state, in runs of consecutive offsets:
//!
//! ```text
//!            acquire            accept
//!   Ready ───────────► Held ───────────► finished
//!     ▲                 │ │                 ▲
//!     └──── Delayed ◄───┘ └───► Dying ──────┘
//!       release, or the       reject, or the     its dead letter
//!       end of the lock       last delivery      is written
//! ```
//!
//! The group's coordinator keeps a copy, the [`Progress`]. The leader *opens* it, which fences any earlier leader, and
//! then sends it one change at a time. A held record is stored as it was before it was acquired, so a failover uses up
//! no delivery.
//!
//! What holds:
//! - An acknowledgement is answered only once its change is stored.
//! - A request gets records only once something has shown, after its [`Arrival`], that this leader's state is still the
//!   current one. So no record goes to a request that began after the record's accept or reject was answered.
//! - A dead letter is written only once its record is stored as dying, and the record is finished only after that.
//! - The limit on locks counts held records, however far apart they are. A frozen worker holds up only its own.

mod acknowledge;
mod acquire;
mod intervals;
mod letters;
mod partition;
mod progress;
mod rules;
mod state;
#[cfg(test)]
mod tests;
mod window;

pub use acknowledge::{Ack, Verdict};
pub use acquire::{Acquisition, Appetite, Arrival, Offer};
pub use letters::{Doomed, Letter, Origin};
pub use partition::{LogView, SharePartition};
pub use progress::{Backlog, Progress};
pub use rules::{MAX_DELAY, MAX_WAITING, Rules};
pub use window::{Acquired, Window};
