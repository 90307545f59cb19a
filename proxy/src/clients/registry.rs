//! The clients that may use an instance at one moment. A change makes a new registry, which shares
//! the state of every client that it does not add or remove. Open flows watch for that.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use egressd_policy::{Client, ClientEvidence, Clients, IdentifyError, Network, Roster};

use super::directory::{self, Directory, Pass};
use super::egress::Egress;
use super::state::StageState;
use super::{ClientContext, Restriction};
use crate::quota::Allowances;
use crate::rejection::{Cause, Rejection};
use crate::setup::Setup;
use crate::setup_error::SetupError;
use crate::shared::Shared;
use crate::tls::{ClientCertificate, Roots};

pub(crate) const UNKNOWN_CLIENT: &str = "proxy:unknown-client";

/// What all clients share under one generation of the policy.
pub(crate) struct Common {
    pub(crate) number: u64,
    pub(crate) shared: Arc<Shared>,
    pub(crate) setup: Setup,
    pub(crate) state: StageState,
    pub(super) allowances: Allowances,
}

#[derive(Clone)]
pub(crate) struct Registry {
    pub(crate) common: Arc<Common>,
    /// The context that all connections share if the policy has no clients.
    pub(crate) anyone: Arc<ClientContext>,
    /// One for each client of the policy, in its order.
    entries: Vec<Entry>,
    /// What each role's clients trust.
    role_roots: HashMap<String, Arc<Roots>>,
    pub(crate) directory: Directory,
    restriction: Option<Arc<Restriction>>,
}

#[derive(Clone)]
struct Entry {
    /// What can fail is prepared up front, so that a bad policy never comes into force.
    egress: Arc<Egress>,
    /// None once the client is removed.
    member: Option<Arc<Member>>,
}

#[derive(Default)]
struct Member {
    state: Arc<StageState>,
    /// Created at the client's first connection.
    context: OnceLock<Arc<ClientContext>>,
}

impl Registry {
    /// Registers the clients of `setup`. Those that are in the `earlier` registry too keep their state.
    pub(crate) fn new(
        shared: Arc<Shared>,
        allowances: Allowances,
        directory: Directory,
        setup: Setup,
        earlier: Option<&Self>,
    ) -> Result<Self, SetupError> {
        static NUMBER: AtomicU64 = AtomicU64::new(1);
        let (network, clients) = (setup.policy.network(), setup.policy.clients());
        let roots = Roots::with_users(network.extra_ca(), setup.users_roots.clone())?;
        let departed = earlier.map(|earlier| Roster::of(clients).departed(earlier.clients()));
        let departed = departed.unwrap_or_default();
        let roots_of = |own: &Network| match own.extra_ca() == network.extra_ca() {
            true => Ok(roots.clone()),
            false => Roots::read(own.extra_ca()),
        };
        let mut role_roots = HashMap::new();
        for (name, role) in setup.policy.roles().iter().filter(|_| clients.is_present()) {
            let own = role.policy().network();
            let roots = roots_of(own)?;
            // Fails now if it would for each of the role's clients.
            Egress::of(own, &setup.read_variable, roots.clone(), None)?;
            role_roots.insert(name.to_owned(), roots);
        }
        let entry = |client: &Client| {
            let own = client.policy().network();
            let roots = roots_of(own)?;
            let stays = !departed.contains(client.name());
            let was = earlier.filter(|_| stays).and_then(|earlier| {
                let was = earlier.clients().named(client.name())?;
                let Entry { egress, member } = &earlier.entries[was.position()];
                Some(((egress, was.policy().network()), &member.as_ref()?.state))
            });
            let (egress, state) = was.unzip();
            let member = Member {
                state: state.cloned().unwrap_or_default(),
                context: OnceLock::new(),
            };
            Ok(Entry {
                egress: Egress::of(own, &setup.read_variable, roots, egress)?,
                member: Some(member.into()),
            })
        };
        let entries = clients.all().iter().map(entry).collect::<Result<_, _>>()?;

        let anyone = earlier.map(|earlier| &earlier.anyone);
        let egress = Egress::of(
            network,
            &setup.read_variable,
            roots,
            anyone.map(|was| (&was.egress, was.network())),
        )?;
        let state = anyone.map(|was| was.state.clone()).unwrap_or_default();
        departed
            .iter()
            .for_each(|name| shared.metrics.clients.forget(name));
        let common = Arc::new(Common {
            number: NUMBER.fetch_add(1, Relaxed),
            shared,
            setup,
            state: StageState::default(),
            allowances,
        });
        Ok(Self {
            anyone: Arc::new(ClientContext::new(common.clone(), None, egress, state)),
            common,
            entries,
            role_roots,
            directory,
            restriction: earlier.and_then(|earlier| earlier.restriction.clone()),
        })
    }

    fn clients(&self) -> &Clients {
        self.common.setup.policy.clients()
    }

    /// Removes the clients that `restriction` no longer lists, and says which those are. One that an
    /// earlier restriction removed and that is listed again is added anew, with none of its old state.
    pub(crate) fn restrict(&mut self, restriction: Option<Restriction>) -> HashSet<Arc<str>> {
        let clients = self.common.setup.policy.clients();
        let departed = restriction
            .as_ref()
            .map(|only| only.roster.departed(clients));
        let departed = departed.unwrap_or_default();
        for (client, Entry { member, .. }) in clients.all().iter().zip(&mut self.entries) {
            let stays = !departed.contains(client.name());
            *member = stays.then(|| member.take().unwrap_or_default());
        }
        self.restriction = restriction.map(Arc::new);
        departed
    }

    pub(crate) fn is_restricted(&self) -> bool {
        self.restriction.is_some()
    }

    pub(crate) fn has_roles(&self) -> bool {
        !self.role_roots.is_empty()
    }

    /// What shows the caller to be a client that was made at run time. A client of the policy comes
    /// first, unless its source is the wider range.
    pub(crate) fn pass(&self, claim: &ClientEvidence) -> Option<Arc<Pass>> {
        let (directory, clients) = (&self.directory, self.clients());
        let by_token = || directory.by_token(claim.token_hash()?);
        let by_source = || directory.by_source(claim.source?, clients.exactness(claim));
        self.has_roles().then(|| by_token().or_else(by_source))?
    }

    /// Brings the run-time clients that have connected under this policy, so that none keeps an old one alive.
    pub(crate) fn renew_members(&self) {
        for member in self.directory.members_in_use() {
            if self.context_of(&member).is_err() {
                *member.context.lock() = None;
            }
        }
    }

    fn context_of(&self, member: &directory::Member) -> Result<Arc<ClientContext>, Rejection> {
        let (common, enrolment) = (&self.common, &member.enrolment);
        let mut kept = member.context.lock();
        if let Some(context) = kept.as_ref().filter(|it| it.common.number >= common.number) {
            return Ok(context.clone());
        }
        let refuse = |reason: &dyn std::fmt::Display| Rejection::denied(UNKNOWN_CLIENT, reason);
        let role = common.setup.policy.roles().named(&enrolment.role);
        let (role, roots) = (role.zip(self.role_roots.get(&enrolment.role)))
            .ok_or_else(|| refuse(&format_args!("the policy has no role {}", enrolment.role)))?;
        if self.clients().named(&enrolment.name).is_some() {
            return Err(refuse(&"a client of the policy has the same name"));
        }
        let (network, read) = (role.policy().network(), &common.setup.read_variable);
        let earlier = kept.as_ref().map(|was| (&was.egress, was.network()));
        let egress =
            Egress::of(network, read, roots.clone(), earlier).map_err(|why| refuse(&why))?;
        let state = kept
            .as_ref()
            .map(|was| was.state.clone())
            .unwrap_or_default();
        let context = ClientContext::with_role(common, enrolment, role, egress, state);
        Ok(kept.insert(context.into()).clone())
    }

    /// A caller that `knows_of_proxy` can be asked for a token.
    pub(crate) fn identify(
        &self,
        claim: &ClientEvidence,
        certificate: Option<&ClientCertificate>,
        knows_of_proxy: bool,
    ) -> Result<Arc<ClientContext>, Rejection> {
        let (common, restriction) = (&self.common, self.restriction.as_deref());
        let is_valid = |certificate: &ClientCertificate| {
            certificate.still_holds(common.number, common.setup.listener_tls.as_ref())
                && restriction.is_none_or(|only| only.accepts(certificate))
        };
        if !certificate.is_none_or(is_valid) {
            let reason = "the client's certificate is no longer valid";
            return Err(Rejection::denied(UNKNOWN_CLIENT, reason));
        }
        let clients = self.clients();
        if !clients.is_present() {
            return Ok(self.anyone.clone());
        }
        if let Some(pass) = self.pass(claim) {
            return self.context_of(&pass.member);
        }
        let context = clients.identify(claim).and_then(|client| {
            let is_listed =
                restriction.is_none_or(|only| only.roster.admits(clients, client, claim));
            let Entry { egress, member } = &self.entries[client.position()];
            let member = member
                .as_ref()
                .filter(|_| is_listed)
                .ok_or(IdentifyError::Unknown)?;
            Ok(member.context.get_or_init(|| {
                let (egress, state) = (egress.clone(), member.state.clone());
                Arc::new(ClientContext::new(
                    common.clone(),
                    Some(client),
                    egress,
                    state,
                ))
            }))
        });
        context.cloned().map_err(|stranger| {
            let is_about_a_token = stranger == IdentifyError::WrongToken
                || clients.any_has_token()
                || clients.all().is_empty()
                || self.has_roles();
            let cause = if is_about_a_token && knows_of_proxy {
                Cause::Unidentified
            } else {
                Cause::Denied
            };
            let denial =
                Rejection::denied(UNKNOWN_CLIENT, stranger).with(|details| details.cause = cause);
            denial.remedy("give you a token, or add you to `clients`")
        })
    }
}
