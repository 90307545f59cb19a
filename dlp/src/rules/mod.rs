//! The rules, as data: what each is called, and where its secrets belong.

pub(crate) mod examples;
pub(crate) mod formats;

use std::borrow::Cow;

/// Where the facts about a format were taken from. The patterns themselves are egressd's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The default rules of gitleaks.
    Gitleaks,
    /// The default rules of Betterleaks.
    Betterleaks,
    /// TruffleHog's detectors.
    TruffleHog,
    /// Nosey Parker's rules.
    NoseyParker,
    /// Microsoft's security-utilities.
    Microsoft,
    /// The vendor's own code, or reports in other scanners' issue trackers.
    Reports,
    /// General knowledge of the vendor's tokens, not checked against a document.
    Unconfirmed,
}

/// One kind of secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    id: Cow<'static, str>,
    hosts: &'static [&'static str],
    registry: bool,
    sent_in_body: bool,
    identifier: bool,
    generic: bool,
    guess: bool,
    any_host: bool,
    sent_in_path: bool,
    source: Option<Source>,
}

impl Rule {
    const fn at(id: &'static str, hosts: &'static [&'static str]) -> Self {
        Self {
            id: Cow::Borrowed(id),
            hosts,
            registry: false,
            sent_in_body: false,
            identifier: false,
            generic: false,
            guess: false,
            any_host: false,
            sent_in_path: false,
            source: None,
        }
    }

    const fn registry(mut self) -> Self {
        self.registry = true;
        self
    }

    const fn any_host(mut self) -> Self {
        self.any_host = true;
        self
    }

    const fn in_path(mut self) -> Self {
        self.sent_in_path = true;
        self
    }

    const fn guess(mut self) -> Self {
        self.guess = true;
        self.generic()
    }

    const fn according_to(mut self, source: Source) -> Self {
        self.source = Some(source);
        self
    }

    const fn in_body(mut self) -> Self {
        self.sent_in_body = true;
        self
    }

    const fn identifier(mut self) -> Self {
        self.identifier = true;
        self
    }

    const fn generic(mut self) -> Self {
        self.generic = true;
        self
    }

    pub(crate) fn custom(id: &str) -> Self {
        Self {
            id: Cow::Owned(id.to_owned()),
            ..Self::at("", &[])
        }
    }

    /// Every built-in rule, those for PII and known values included.
    pub fn builtin() -> impl Iterator<Item = &'static Self> {
        formats::all().map(|format| &format.rule).chain(UNPREFIXED)
    }

    /// The longest of the vendors' prefixes that `value` starts with, such as `ghp_`.
    pub fn vendor_prefix(value: &[u8]) -> Option<&'static str> {
        let vendors = formats::all().filter(|format| !format.rule.generic || !format.rule.any_host);
        (vendors.flat_map(formats::Format::patterns))
            .filter(|pattern| pattern.context.is_empty() && pattern.prefix.len() >= 3)
            .map(|pattern| pattern.prefix)
            .filter(|prefix| value.starts_with(prefix.as_bytes()))
            .max_by_key(|prefix| prefix.len())
    }

    /// The name in masks, reports and exemptions.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Where this secret authenticates: exact names, or `*.` and a name for any depth below it.
    pub fn hosts(&self) -> &'static [&'static str] {
        self.hosts
    }

    /// Whether `host`, in lower case and with no port, is among [`hosts`](Self::hosts).
    pub fn belongs_at(&self, host: &str) -> bool {
        self.hosts
            .iter()
            .any(|pattern| match pattern.strip_prefix('*') {
                Some(suffix) => host.len() > suffix.len() && host.ends_with(suffix),
                None => host == *pattern,
            })
    }

    /// Whether it belongs at whichever package or container registry the user has configured.
    pub fn belongs_at_registry(&self) -> bool {
        self.registry
    }

    /// Whether it goes to its hosts in a request body, as refresh tokens and client secrets do.
    pub fn is_sent_in_body(&self) -> bool {
        self.sent_in_body
    }

    /// Whether it goes to its hosts in a URL's path, as a Telegram bot's token does.
    pub fn is_sent_in_path(&self) -> bool {
        self.sent_in_path
    }

    /// Whether it may also authenticate at hosts that cannot be listed, because its product can be
    /// self-hosted or its shape has several issuers.
    pub fn has_unlisted_hosts(&self) -> bool {
        self.any_host
    }

    /// For a vendor's format, where the facts about it come from.
    pub fn source(&self) -> Option<Source> {
        self.source
    }

    pub(crate) fn is_guess(&self) -> bool {
        self.guess
    }

    /// Whether it appears by design in signed requests and presigned URLs, as an AWS key id does.
    pub fn is_identifier(&self) -> bool {
        self.identifier
    }

    /// Whether it is known by its context or a shape that many issuers share, and so has no one home.
    pub(crate) fn is_generic(&self) -> bool {
        self.generic
    }
}

macro_rules! unprefixed {
    ($($name:ident = $rule:expr;)*) => {
        $(pub(crate) static $name: Rule = $rule;)*
        static UNPREFIXED: [&Rule; [$(stringify!($name)),*].len()] = [$(&$name),*];
    };
}

unprefixed! {
    AWS_SECRET = Rule::at("aws-secret-access-key", &[]);
    GCP_SERVICE_ACCOUNT = Rule::at("gcp-service-account-json", &[]);
    AZURE_STORAGE = Rule::at("azure-storage-key", &[]);
    AZURE_ENTRA = Rule::at("azure-entra-secret", &["login.microsoftonline.com"]).in_body();
    AZURE_ANNOTATED = Rule::at(
        "azure-annotated-key",
        &["*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com"],
    );
    AZURE_DEVOPS = Rule::at("azure-devops-pat", &["dev.azure.com", "*.dev.azure.com", "*.visualstudio.com"]);
    AZURE_ACR = Rule::at("azure-acr-key", &[]).registry();
    AZURE_SERVICE_BUS = Rule::at("azure-servicebus-key", &["*.servicebus.windows.net"]);
    AZURE_SAS = Rule::at("azure-sas-url", &["*.core.windows.net"]).identifier();
    AZURE_FUNCTION = Rule::at("azure-function-key", &["*.azurewebsites.net"]).any_host();
    AZURE_SEARCH = Rule::at("azure-search-key", &["*.search.windows.net"]);
    AZURE_REDIS = Rule::at("azure-redis-key", &["*.redis.cache.windows.net"]);
    AZURE_EVENT_GRID = Rule::at("azure-event-grid-key", &["*.eventgrid.azure.net"]);
    TERRAFORM = Rule::at("terraform-token", &["app.terraform.io"]);
    VAULT_LEGACY = Rule::at("vault-legacy", &["*.hashicorp.cloud"]);
    PRIVATE_KEY = Rule::at("private-key-pem", &[]);
    PUTTY_KEY = Rule::at("private-key-putty", &[]);
    WIREGUARD = Rule::at("wireguard-key", &[]);
    JWT = Rule::at("jwt", &[]).guess();
    POSTGRES_URL = Rule::at("postgres-url", &[]).guess();
    MONGODB_URL = Rule::at("mongodb-url", &[]).guess();
    OTHER_URL = Rule::at("other-url-password", &[]).guess();
    LABELLED = Rule::at("labelled-secret", &[]).guess().any_host();
    NETRC_PASSWORD = Rule::at("netrc-password", &[]).guess().any_host();
    CURL_PASSWORD = Rule::at("curl-password", &[]).guess().any_host();
    CARD = Rule::at("card", &[]).generic();
    SSN = Rule::at("ssn", &[]).generic();
    IBAN = Rule::at("iban", &[]).generic();
    EMAIL = Rule::at("email", &[]).generic();
    PHONE = Rule::at("phone", &[]).generic();
    KNOWN_VALUE = Rule::at("known-value", &[]);
    UNDECIDED = Rule::at("undecided", &[]);
}
