//! Creating, changing and deleting mirrors.
//!
//! Only brokers can reach a source, so they find out what is to be done. The controller checks that each request still
//! fits the metadata. Any request may be repeated.

mod marks;
mod topics;

use raftline_metadata::access::{MAX_ACLS, MAX_ACLS_PER_CHANGE};
use raftline_metadata::mirror::{MAX_MIRRORS, Mirror, Mirrored, Phase, check_mirror_name, check_spec};
use raftline_metadata::{Feature, Record};
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{MirrorChange, MirrorEdit, SourceAccess};
use raftline_proto::{Error, ErrorCode, MirrorId};

pub(super) use self::topics::{Managers, check_alteration, on_deleted, on_renamed};
use super::draft::Draft;
use super::round::{CommandOutcome, Failure, Reply, refuse};

pub(super) fn change(
    draft: &mut Draft,
    request: &MirrorChange,
    managers: Managers<'_>,
) -> Result<CommandOutcome, Failure> {
    draft.image().require(Feature::Mirrors)?;
    draft.user = request.user.as_deref().map(Into::into);
    let id = MirrorId::from_bytes(&request.mirror_id)?;
    let mirror = draft.image().require_mirror(id).cloned();
    match request.kind.as_ref().ok_or_else(|| Error::new(ErrorCode::InvalidRequest, "the change is empty"))? {
        Kind::Create(new) if mirror.is_err() => create(draft, Mirror::from_wire(new.clone())?)?,
        Kind::Delete(_) if mirror.is_ok() => delete(draft, &*mirror?)?,
        Kind::Create(_) | Kind::Delete(_) => {}
        Kind::Edit(edit) => alter(draft, &*mirror?, edit)?,
        Kind::Marks(marks) => marks::set(draft, &*mirror?, marks, managers.agreed.unix_ms)?,
        Kind::NewCopy(copy) => managers.copy_afresh(draft, &*mirror?, copy)?,
        Kind::EmptyCopy(copy) => managers.replace_empty(draft, &*mirror?, copy)?,
        Kind::Shapes(shapes) => return managers.shape(draft, &*mirror?, &shapes.topics),
        Kind::Access(access) => return copy_access(draft, &*mirror?, access),
    }
    Ok(CommandOutcome::Done(Reply::Done))
}

fn create(draft: &mut Draft, mirror: Mirror) -> Result<(), Failure> {
    let (image, name) = (draft.image(), mirror.name.clone());
    check_mirror_name(&name)?;
    check_spec(&mirror.spec)?;
    if image.mirror_named(&name).is_ok() {
        let help =
            "choose another name, change it with `raftline mirror alter`, or delete it if it is promoted";
        return refuse(ErrorCode::MirrorExists, format!("mirror {name:?} exists already"), help);
    } else if image.mirrors().len() >= MAX_MIRRORS {
        let message = format!("the cluster has {MAX_MIRRORS} mirrors, which is its limit");
        return refuse(ErrorCode::LimitExceeded, message, "delete those that have been promoted");
    }
    Ok(draft.push(format!("mirror {name} was created"), vec![Record::MirrorSet(Box::new(mirror))])?)
}

fn alter(draft: &mut Draft, old: &Mirror, edit: &MirrorEdit) -> Result<(), Failure> {
    let spec = edit.spec.as_ref().unwrap_or(&old.spec).clone();
    check_spec(&spec)?;
    let is_done = old.is_closed && draft.image().mirrored_by(old.id).all(|(_, state)| state.is_promoted());
    if let Some(paused) = edit.paused.filter(|_| is_done) {
        let (verb, name) = (if paused { "pause" } else { "resume" }, &old.name);
        let message = format!("cannot {verb} mirror {name:?}: it is promoted, and copies nothing more");
        return refuse(
            ErrorCode::Refused,
            message,
            format!("remove it with `raftline mirror delete {name}`"),
        );
    }
    let new = Mirror { spec, is_paused: edit.paused.unwrap_or(old.is_paused), ..old.clone() };
    let mut records = Vec::from_iter((new != *old).then(|| Record::MirrorSet(Box::new(new))));
    if edit.paused == Some(false) {
        let failed =
            draft.image().mirrored_by(old.id).filter(|(_, state)| matches!(state.phase, Phase::Failed(_)));
        records.extend(failed.map(|(topic, state)| {
            let again = Mirrored { phase: Phase::Copying, serial: state.serial + 1, ..state.clone() };
            Record::TopicMirrored(topic.id, Some(again))
        }));
    }
    let verb = edit.paused.map_or("altered", |paused| if paused { "paused" } else { "resumed" });
    if !records.is_empty() {
        draft.push(format!("mirror {} was {verb}", old.name), records)?;
    }
    Ok(())
}

fn delete(draft: &mut Draft, mirror: &Mirror) -> Result<(), Failure> {
    if draft.image().stored_mirrored_by(mirror.id).any(|(_, state)| !state.is_promoted()) {
        let message = format!("cannot delete mirror {:?}: it has just taken another topic", mirror.name);
        return refuse(ErrorCode::Refused, message, "try again");
    }
    Ok(draft.push(format!("mirror {} was deleted", mirror.name), vec![Record::MirrorRemoved(mirror.id)])?)
}

fn copy_access(draft: &mut Draft, mirror: &Mirror, source: &SourceAccess) -> Result<CommandOutcome, Failure> {
    let mut changes =
        if mirror.is_closed { Vec::new() } else { draft.image().rules_to_copy(mirror.id, source)? };
    if draft.image().access().acl_count() + changes.len() > MAX_ACLS {
        let message = format!("the source's ACLs would pass the limit of {MAX_ACLS} in a cluster");
        return Err(Error::new(ErrorCode::LimitExceeded, message).into());
    }
    // Each change is two records.
    let rest = changes.split_off(changes.len().min(MAX_ACLS_PER_CHANGE / 2));
    if !changes.is_empty() {
        draft
            .push(format!("mirror {} copied the source's ACLs and quotas", mirror.name), changes.concat())?;
    }
    Ok(if rest.is_empty() { CommandOutcome::Done(Reply::Done) } else { CommandOutcome::Again })
}
