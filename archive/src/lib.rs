//! The archive: a cluster's copy of its records in an object store, for tiering, backup and restore.
//!
//! A partition's [`Manifest`] lists the ranges of its offsets that objects hold. The [`Catalog`] is one object with every
//! manifest and the list of recovery points. The active controller, as the [`Archivist`], makes each catalog from the last
//! in a *round*: the leaders' [`Uploader`]s upload what is due and answer with new manifests, and the archivist stores
//! them. A round that also stops the transactions' markers for an instant, and uploads all that is committed, makes a
//! recovery point.
//!
//! What holds:
//! - No name is used twice, and no object changes. Each name has its [`Round`], and only that round's catalog adopts it.
//! - A catalog counts once its archivist has confirmed, after storing it, that it is still the active controller. The
//!   next archivist goes on from the newest catalog in the store, which is that one or descends from it. So a deposed
//!   controller or leader can only make garbage, and the store needs no conditional writes.
//! - A catalog is stored only beside the one before it, and the metadata marks each archivist's first. So a store that was
//!   emptied or replaced is never taken for the one that has the records.
//! - A replica evicts records from its disk only by a catalog that counts, and only if their transactions are decided.
//! - An object is deleted only if its round is no later than the oldest catalog that is kept, and that catalog does not
//!   name it. No later catalog can then, so garbage needs no grace period and no clock.
//!
//! The steps are written as futures, but the crate has no runtime and does no I/O. Everything that they wait for comes
//! through [`Store`], [`Cluster`] and [`Host`], which the simulator implements too.
//!
//! This crate is internal, and its API changes without notice. Applications use `raftline-client`.

mod archivist;
mod catalog;
mod format;
mod limits;
mod manifest;
pub mod messages;
mod objects;
pub mod read;
mod round;
mod store;
#[cfg(test)]
mod tests;
mod uploader;

pub use archivist::{Archivist, Cluster, Outcome, RecoveryPoint, Restore, Verified};
pub use catalog::{Catalog, Import};
pub use limits::Limits;
pub use manifest::{Entry, Manifest, Place};
pub use objects::{Node, Nodes, Objects};
pub use round::{CATALOGS, Round};
pub use store::{Pending, Store};
pub use uploader::{Catalogs, Host, Piece, Standing, Uploader};
