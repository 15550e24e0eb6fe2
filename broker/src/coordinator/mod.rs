//! The shell around the coordinators of groups and of transactions. The calls of every protocol enter here.
//!
//! Each led partition of their two topics has a coordinator behind a lock of its own, which is
//! never held together with the replicas' lock. Requests enter it directly. Its task, in `runtime`,
//! loads it, moves its writes to the log and keeps its time.
//!
//! A call may fail with `NotCoordinator`, `CoordinatorLoading` or `CoordinatorNotAvailable`. Dropping a call undoes
//! nothing.

mod backup;
mod groups;
mod markers;
mod remote;
mod runtime;
mod shares;
mod term;
mod transactions;

pub use groups::Groups;
pub(crate) use groups::naming;
pub use markers::Markers;
pub use remote::{Claim, RemoteTransactions};
pub use runtime::Coordinators;
pub use shares::Alteration;
pub use transactions::Transactions;
