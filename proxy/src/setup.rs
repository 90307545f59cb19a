//! What an instance enforces, and the keys and secrets that it needs for that.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use egressd_approval::ApprovalQueue;
use egressd_audit::Event;
use egressd_dlp::Engine;
use egressd_policy::{Policy, Target};
use ipnet::IpNet;

use crate::held_credential::HeldCredential;
use crate::host_grants::HostGrants;
use crate::inspection::DlpLookup;
use crate::tls::{Authority, ListenerTls, ReadRoots};

/// An event as it is recorded, with advice for whoever runs the agent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Observed<'d> {
    pub event: &'d Event<'d>,
    /// What would lift a denial or mend a failure, such as "add a.example to network.allow".
    pub remedy: Option<&'d str>,
    /// The value of an `--allow` flag that would lift a denial, if one can.
    pub allow_entry: Option<&'d str>,
}

type Observer = Box<dyn Fn(&Observed) + Send + Sync>;
pub(crate) type ReadVariable = Box<dyn Fn(&str) -> Option<String> + Send + Sync>;
pub(crate) type Service = Arc<dyn Fn(UnixStream) + Send + Sync>;
pub(crate) type FindRegistries = Arc<dyn Fn(&str) -> Vec<Target> + Send + Sync>;

pub struct Setup {
    pub(crate) policy: Arc<Policy>,
    pub(crate) global: Secrets,
    pub(crate) by_client: HashMap<String, Secrets>,
    pub(crate) by_role: HashMap<String, Secrets>,
    pub(crate) candidate: Option<Policy>,
    pub(crate) observers: Vec<Observer>,
    pub(crate) name: Arc<str>,
    pub(crate) command_id: Box<dyn Fn() -> Option<String> + Send + Sync>,
    pub(crate) authority: Option<Arc<Authority>>,
    pub(crate) users_roots: Option<ReadRoots>,
    pub(crate) is_gateway: bool,
    pub(crate) placeholder_key: Option<[u8; 32]>,
    pub(crate) find_registries: Option<FindRegistries>,
    pub(crate) dlp_lookup: Option<Arc<dyn DlpLookup>>,
    pub(crate) read_variable: ReadVariable,
    pub(crate) listener_tls: Option<ListenerTls>,
    pub(crate) balancers: Vec<IpNet>,
    pub(crate) memory_budget: Option<u64>,
    pub(crate) mcp_pins: Option<Arc<dyn egressd_mcp::PinStore>>,
    pub(crate) mcp_files: Option<Arc<dyn egressd_mcp::Files>>,
    pub(crate) service: Option<Service>,
    pub(crate) approvals: Option<(ApprovalQueue, HostGrants)>,
}

#[derive(Clone)]
pub(crate) struct Secrets {
    pub(crate) engine: Engine,
    pub(crate) credentials: Vec<Arc<HeldCredential>>,
}

impl Secrets {
    fn new(engine: Engine, credentials: Vec<Arc<HeldCredential>>) -> Self {
        if credentials.is_empty() {
            return Self {
                engine,
                credentials,
            };
        }
        let mut builder = engine.to_builder();
        credentials
            .iter()
            .for_each(|credential| credential.teach(&mut builder));
        Self {
            engine: builder.build(),
            credentials,
        }
    }
}

impl Setup {
    /// `engine` has the policy's DLP rules.
    pub fn new(policy: Arc<Policy>, engine: Engine) -> Self {
        Self {
            policy,
            global: Secrets::new(engine, Vec::new()),
            by_client: HashMap::new(),
            by_role: HashMap::new(),
            candidate: None,
            observers: Vec::new(),
            name: Arc::default(),
            command_id: Box::new(|| None),
            authority: None,
            users_roots: None,
            is_gateway: false,
            placeholder_key: None,
            find_registries: None,
            dlp_lookup: None,
            read_variable: Box::new(|_| None),
            listener_tls: None,
            balancers: Vec::new(),
            memory_budget: None,
            mcp_pins: None,
            mcp_files: None,
            service: None,
            approvals: None,
        }
    }

    /// Also hands each event to `observer`, on the request's own task: it must not block.
    pub fn observe(mut self, observer: impl Fn(&Observed) + Send + Sync + 'static) -> Self {
        self.observers.push(Box::new(observer));
        self
    }

    /// Labels an instance that is one of many sandboxes: sets its events' `client` and `command_id`.
    pub fn label(
        mut self,
        client: &str,
        command_id: impl Fn() -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        (self.name, self.command_id) = (client.into(), Box::new(command_id));
        self
    }

    /// Sets the queue for `ask` rules, and the hosts that people open or close. Without it, `ask` rules
    /// deny.
    pub fn approvals(mut self, queue: ApprovalQueue, host_grants: HostGrants) -> Self {
        self.approvals = Some((queue, host_grants));
        self
    }

    /// The values of the policy's credentials.
    pub fn credentials(mut self, credentials: Vec<Arc<HeldCredential>>) -> Self {
        self.global = Secrets::new(self.global.engine, credentials);
        self
    }

    /// The engine and all the credentials of a client whose policy has some of its own.
    pub fn client(
        mut self,
        name: &str,
        engine: Engine,
        credentials: Vec<Arc<HeldCredential>>,
    ) -> Self {
        self.by_client
            .insert(name.to_owned(), Secrets::new(engine, credentials));
        self
    }

    /// The same for a role, whose clients all share them.
    pub fn role(
        mut self,
        name: &str,
        engine: Engine,
        credentials: Vec<Arc<HeldCredential>>,
    ) -> Self {
        (self.by_role).insert(name.to_owned(), Secrets::new(engine, credentials));
        self
    }

    /// Records each decision on the network that `candidate` would make otherwise.
    pub fn shadow(mut self, candidate: Option<Policy>) -> Self {
        self.candidate = candidate;
        self
    }

    /// Signs for inspected hosts. Without one, TLS that would be inspected is refused.
    pub fn authority(mut self, authority: Arc<Authority>) -> Self {
        self.authority = Some(authority);
        self
    }

    /// Origins may also be signed by the roots that `read` gives, in PEM. It is called at first need.
    pub fn read_roots_with(mut self, read: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Self {
        self.users_roots = Some(Arc::new(read));
        self
    }

    /// Says that clients have to be set up to trust the authority, which advice then explains.
    pub fn for_gateway(mut self) -> Self {
        self.is_gateway = true;
        self
    }

    /// What clients must trust, in PEM.
    pub fn certificates_pem(&self) -> Option<String> {
        Some(self.authority.as_ref()?.certificates_pem())
    }

    /// Sets the key of the placeholders that `tokenize` writes, which stay the same as long as the key
    /// does. Without a key, what would be tokenized is blocked.
    pub fn placeholder_key(mut self, key: [u8; 32]) -> Self {
        self.placeholder_key = Some(key);
        self
    }

    /// Says where the tokens of `npm`, `pip` and `cargo` belong. `find` may block; it is called
    /// at most once for each, when such a token is first seen.
    pub fn find_registries_with(
        mut self,
        find: impl Fn(&str) -> Vec<Target> + Send + Sync + 'static,
    ) -> Self {
        self.find_registries = Some(Arc::new(find));
        self
    }

    /// What is asked about a finding before its request is refused.
    pub fn dlp_lookup(mut self, lookup: Arc<dyn DlpLookup>) -> Self {
        self.dlp_lookup = Some(lookup);
        self
    }

    /// Where `upstream_proxy.env` is looked up.
    pub fn read_variables_with(
        mut self,
        read: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        self.read_variable = Box::new(read);
        self
    }

    /// Where the definitions of MCP tools are pinned. Without it, an `mcp` section refuses all MCP.
    pub fn mcp_pins(mut self, pins: Arc<dyn egressd_mcp::PinStore>) -> Self {
        self.mcp_pins = Some(pins);
        self
    }

    /// The file rules that MCP's calls obey.
    pub fn mcp_files(mut self, files: Arc<dyn egressd_mcp::Files>) -> Self {
        self.mcp_files = Some(files);
        self
    }

    /// Hands each tunnel to [`SERVICE_TARGET`](crate::SERVICE_TARGET) to `handler`, which must not block.
    pub fn service(mut self, handler: impl Fn(UnixStream) + Send + Sync + 'static) -> Self {
        self.service = Some(Arc::new(handler));
        self
    }

    /// Sets the TLS configuration for [`ListenerKind::Tls`](crate::ListenerKind::Tls).
    pub fn listener_tls(mut self, tls: ListenerTls) -> Self {
        self.listener_tls = Some(tls);
        self
    }

    /// Sets the memory that the traffic of all instances may hold. Only a proxy's first instance can.
    /// With none, it follows from the cgroup's limit or the machine's memory.
    pub fn memory_budget(mut self, bytes: Option<u64>) -> Self {
        self.memory_budget = bytes;
        self
    }

    /// Connections from these ranges must start with a PROXY header. No others may.
    pub fn balancers(mut self, ranges: Vec<IpNet>) -> Self {
        self.balancers = ranges;
        self
    }
}
