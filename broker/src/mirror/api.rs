//! The calls of `raftline.v1.Mirrors`, and the rights that each needs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use raftline_metadata::access::{Operation, Resource};
use raftline_metadata::mirror::{Mirror, Selector, check_mirror_name, check_spec, view};
use raftline_metadata::{Feature, Image, Topic};
use raftline_mirror::naming;
use raftline_proto::internal::mirror_change::Kind;
use raftline_proto::internal::{CoordinatorRequest, MirrorEdit};
use raftline_proto::v1::{self, MirrorSpec};
use raftline_proto::{Error, ErrorCode, MirrorId};
use raftline_server::Caller;

use super::Mirrors;
use super::check::Check;
use super::home::client;

const DESCRIBE_PATIENCE: Duration = Duration::from_secs(20);
/// More than all of a promotion's steps may take.
const PROMOTE_PATIENCE: Duration = Duration::from_secs(240);
const TOPICS_VERIFIED_AT_ONCE: usize = 4;

fn user(caller: &Caller) -> Option<&str> {
    caller.identity.user().map(|name| &**name)
}

/// The brokers connect to the address, and send it the password in a file that the caller may not be able to read.
fn require_administrator(caller: &Caller) -> Result<(), Error> {
    caller.rights().require_administrator("point the brokers at a source")
}

fn candidate(id: MirrorId, name: &str, spec: Option<MirrorSpec>) -> Result<Mirror, Error> {
    let (spec, (source_cluster_id, is_paused, is_closed, released)) =
        (spec.unwrap_or_default(), Default::default());
    check_spec(&spec)?;
    Ok(Mirror { id, name: name.into(), spec, source_cluster_id, is_paused, is_closed, released })
}

impl Mirrors {
    pub async fn check_source(
        &self,
        caller: &Caller,
        request: v1::CheckSourceRequest,
    ) -> Result<v1::CheckSourceResponse, Error> {
        require_administrator(caller)?;
        let (image, mirror) =
            (self.home.node.metadata.image()?, candidate(MirrorId::random(), "", request.spec)?);
        let mut check = Check::new(&self.home, &image, &mirror).await?;
        check.access(true).await;
        check.measure().await;
        check.report.problems.extend(image.require(Feature::Mirrors).err().map(|error| error.message));
        let vitals = self.home.node.status.check_health(caller, Default::default()).await?.vitals;
        let available_bytes =
            (!vitals.is_empty()).then(|| vitals.iter().map(|broker| broker.available_bytes).sum());
        Ok(v1::CheckSourceResponse { available_bytes, ..check.report })
    }

    pub async fn create(
        &self,
        caller: &Caller,
        request: v1::CreateMirrorRequest,
    ) -> Result<v1::CreateMirrorResponse, Error> {
        require_administrator(caller)?;
        let from =
            request.spec.as_ref().map(|spec| raftline_proto::ids::list(&spec.from)).unwrap_or_default();
        caller
            .rights()
            .change(format!("create mirror {:?} of {from:?}", request.name), self.create_for(caller, request))
            .await
    }

    async fn create_for(
        &self,
        caller: &Caller,
        request: v1::CreateMirrorRequest,
    ) -> Result<v1::CreateMirrorResponse, Error> {
        let (image, name) = (self.home.node.metadata.image()?, &request.name);
        image.require(Feature::Mirrors)?;
        check_mirror_name(name)?;
        let id = MirrorId::from_optional_bytes(&request.mirror_id)?.unwrap_or_else(MirrorId::random);
        if image.mirror_named(name).is_ok_and(|other| other.id != id) {
            return Err(Error::new(ErrorCode::MirrorExists, format!("mirror {name:?} exists already"))
                .with_help("choose another name, change it with `raftline mirror alter`, or delete it if it is promoted"));
        }
        let mirror = candidate(id, name, request.spec)?;
        let report = self.check_fit(&image, &mirror, None).await?;
        let mirror = Mirror { source_cluster_id: report.source_cluster_id, ..mirror };
        self.home.change(id, user(caller), Kind::Create(mirror.to_wire())).await?;
        let (coordinator, mut notes) = (self.get(id)?.coordinator, report.notes);
        let begun = coordinator.follow_topics().await.and(coordinator.follow_access().await);
        notes.extend(
            begun.err().map(|error| format!("the mirror has not begun yet, and keeps trying: {error}")),
        );
        Ok(v1::CreateMirrorResponse { mirror: Some(view::summary(&self.home.image(), &mirror)), notes })
    }

    pub async fn alter(
        &self,
        caller: &Caller,
        request: v1::AlterMirrorRequest,
    ) -> Result<v1::AlterMirrorResponse, Error> {
        let (image, mirror) = self.find(caller, Operation::Alter, &request.name)?;
        if let Some(spec) = &request.spec {
            require_administrator(caller)?;
            check_spec(spec)?;
            // A new throttle must not have to wait for a source that is in trouble.
            if (MirrorSpec { throttle: spec.throttle, ..mirror.spec.clone() }) != *spec {
                self.check_fit(
                    &image,
                    &Mirror { spec: spec.clone(), ..Mirror::clone(&mirror) },
                    Some(&mirror.spec),
                )
                .await?;
            }
        }
        let has_spec = request.spec.is_some();
        let edit = MirrorEdit { spec: request.spec, paused: request.paused };
        let verb = edit
            .paused
            .filter(|_| !has_spec)
            .map_or("alter", |paused| if paused { "pause" } else { "resume" });
        let change = self.home.change(mirror.id, user(caller), Kind::Edit(edit));
        let (image, _) = caller.rights().change(format!("{verb} mirror {:?}", mirror.name), change).await?;
        let altered = image.require_mirror(mirror.id)?;
        let selector = Selector::new(&altered.spec)?;
        let copies = image.mirrored_by(mirror.id).filter(|(_, state)| has_spec && !state.is_promoted());
        let unselected = copies.map(|(topic, _)| &*topic.name).filter(|name| !selector.selects(name));
        let note =
            naming("these topics are not selected, but are still copied until you delete them", unselected);
        Ok(v1::AlterMirrorResponse {
            mirror: Some(view::summary(&image, altered)),
            notes: Vec::from_iter(note),
        })
    }

    pub fn list(&self, caller: &Caller) -> Result<v1::ListMirrorsResponse, Error> {
        caller.require(Operation::Describe, Resource::Cluster)?;
        Ok(v1::ListMirrorsResponse { mirrors: view::list(&*self.home.node.metadata.image()?) })
    }

    pub async fn describe(&self, caller: &Caller, name: &str) -> Result<v1::DescribeMirrorResponse, Error> {
        let (image, mirror) = self.find(caller, Operation::Describe, name)?;
        self.ask_to_describe(caller, &image, &mirror).await
    }

    async fn ask_to_describe(
        &self,
        caller: &Caller,
        image: &Image,
        mirror: &Mirror,
    ) -> Result<v1::DescribeMirrorResponse, Error> {
        let rights = caller.rights();
        let request = &CoordinatorRequest {
            metadata_offset: image.offset().0,
            mirror_id: mirror.id.to_bytes(),
            ..Default::default()
        };
        let ask = |channel| async move { Ok(client(channel).describe(request.clone()).await?.into_inner()) };
        let mut status =
            self.home.peers.call(DESCRIBE_PATIENCE, |image| coordinator(image, mirror), ask).await?;
        status.topics.retain(|topic| rights.sees_topic(&topic.name));
        // They may name any topic, group or rule.
        if !rights.are_all() && !status.problems.is_empty() {
            status.problems =
                vec!["some things are not copied as they should be: an administrator is told which".into()];
        }
        Ok(status)
    }

    pub async fn verify(
        &self,
        caller: &Caller,
        request: v1::VerifyMirrorRequest,
    ) -> Result<BoxStream<'static, v1::VerifiedTopic>, Error> {
        let ((image, mirror), rights) =
            (self.find(caller, Operation::Alter, &request.name)?, caller.rights());
        let is_wanted = |topic: &&Topic| {
            request.topics.is_empty() || request.topics.iter().any(|name| **name == *topic.name)
        };
        let topics = image
            .mirrored_by(mirror.id)
            .map(|(topic, _)| topic)
            .filter(|topic| rights.sees_topic(&topic.name));
        let topics = Vec::from_iter(topics.filter(is_wanted).cloned());
        if let Some(name) =
            request.topics.iter().find(|name| !topics.iter().any(|topic| *topic.name == ***name))
        {
            return Err(Error::new(
                ErrorCode::UnknownTopic,
                format!("mirror {:?} copies no topic {name:?}", mirror.name),
            ));
        }
        let uncopied = match request.topics.is_empty() {
            true => never_copied(self.ask_to_describe(caller, &image, &mirror).await?, &topics),
            false => Vec::new(),
        };
        let home = self.home.clone();
        let verify = move |topic: Topic| {
            let (home, image) = (home.clone(), image.clone());
            async move {
                let (sum, error) = home.compare(&image, &topic).await;
                v1::VerifiedTopic {
                    name: topic.name.to_string(),
                    batches: sum.batches,
                    records: sum.records,
                    compacted_records: sum.compacted_records,
                    uncopied: sum.uncopied,
                    difference: sum.difference,
                    problem: error.map(|error| error.message).unwrap_or_default(),
                }
            }
        };
        Ok(stream::iter(topics)
            .map(verify)
            .buffered(TOPICS_VERIFIED_AT_ONCE)
            .chain(stream::iter(uncopied))
            .boxed())
    }

    pub async fn promote(
        &self,
        caller: &Caller,
        request: v1::PromoteMirrorRequest,
    ) -> Result<v1::PromoteMirrorResponse, Error> {
        let (image, mirror) = self.find(caller, Operation::Alter, &request.name)?;
        let topics =
            if request.topics.is_empty() { "all topics".into() } else { format!("{:?}", request.topics) };
        let action = format!(
            "promote {topics} of mirror {:?}{}",
            mirror.name,
            if request.force { ", by force" } else { "" }
        );
        caller.rights().change(action, self.ask_to_promote(caller, &image, &mirror, request, false)).await
    }

    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<v1::PromoteMirrorResponse, Error> {
        let (image, mirror) = self.find(caller, Operation::Alter, name)?;
        let request = v1::PromoteMirrorRequest { force: true, ..Default::default() };
        let deletion = async {
            let promoted = self.ask_to_promote(caller, &image, &mirror, request, true).await?;
            self.home.change(mirror.id, user(caller), Kind::Delete(true)).await.map(|_| promoted)
        };
        caller.rights().change(format!("delete mirror {name:?}"), deletion).await
    }

    async fn ask_to_promote(
        &self,
        caller: &Caller,
        image: &Image,
        mirror: &Mirror,
        promotion: v1::PromoteMirrorRequest,
        deletes: bool,
    ) -> Result<v1::PromoteMirrorResponse, Error> {
        // A promotion changes who may write, and its answer names the topics.
        let (rights, named) = (caller.rights(), &promotion.topics);
        let all = image.mirrored_by(mirror.id).filter(|_| named.is_empty()).map(|(topic, _)| &*topic.name);
        if !all
            .chain(named.iter().map(String::as_str))
            .all(|name| rights.require(Operation::Alter, Resource::Topic(name)).is_ok())
        {
            return Err(Error::new(
                ErrorCode::TopicDenied,
                "a promotion needs the right alter on each of its topics",
            ));
        }
        let request = &CoordinatorRequest {
            metadata_offset: image.offset().0,
            mirror_id: mirror.id.to_bytes(),
            user: user(caller).map(Into::into),
            promotion: Some(promotion),
            deletes,
        };
        let ask = |channel| async move { Ok(client(channel).promote(request.clone()).await?.into_inner()) };
        self.home.peers.call(PROMOTE_PATIENCE, |image| coordinator(image, mirror), ask).await
    }

    /// `old` is the spec that a mirror has before it is altered.
    async fn check_fit(
        &self,
        image: &Image,
        mirror: &Mirror,
        old: Option<&MirrorSpec>,
    ) -> Result<v1::CheckSourceResponse, Error> {
        let mut check = Check::new(&self.home, image, mirror).await?;
        old.map_or(Ok(()), |old| check.drop_unaffected(old))?;
        check.access(false).await;
        check.refusal().map_or(Ok(check.report), Err)
    }

    fn find(
        &self,
        caller: &Caller,
        operation: Operation,
        name: &str,
    ) -> Result<(Arc<Image>, Arc<Mirror>), Error> {
        caller.require(operation, Resource::Cluster)?;
        let image = self.home.node.metadata.image()?;
        let mirror = image.mirror_named(name)?.clone();
        Ok((image, mirror))
    }
}

/// The topics in a status that the mirror selects, and that are not among its `copies`.
fn never_copied(status: v1::DescribeMirrorResponse, copies: &[Topic]) -> Vec<v1::VerifiedTopic> {
    let copies = BTreeSet::from_iter(copies.iter().map(|topic| &*topic.name));
    let unverified = |v1::MirroredTopic { name, problem, .. }| {
        let problem = if problem.is_empty() { "it is new at the source".into() } else { problem };
        v1::VerifiedTopic { name, problem, ..Default::default() }
    };
    status.topics.into_iter().filter(|topic| !copies.contains(topic.name.as_str())).map(unverified).collect()
}

fn coordinator(image: &Image, mirror: &Mirror) -> Result<raftline_proto::BrokerId, Error> {
    image
        .mirror_coordinator(mirror.id)
        .ok_or_else(|| Error::new(ErrorCode::Unavailable, "no broker is active"))
}
