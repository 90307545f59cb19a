//! The rules, as data: what each is called, and where its secrets belong.

pub(crate) mod examples;
pub(crate) mod prefixed;

use std::borrow::Cow;

/// One kind of secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rule {
    id: Cow<'static, str>,
    hosts: &'static [&'static str],
    registry: bool,
    sent_in_body: bool,
    identifier: bool,
    generic: bool,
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
        }
    }

    const fn registry(id: &'static str) -> Self {
        let mut rule = Self::at(id, &[]);
        rule.registry = true;
        rule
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
        prefixed::VENDORS
            .iter()
            .map(|vendor| &vendor.rule)
            .chain(UNPREFIXED)
    }

    /// The longest of the vendors' prefixes that `value` starts with, such as `ghp_`.
    pub fn vendor_prefix(value: &[u8]) -> Option<&'static str> {
        let shapes = prefixed::VENDORS.iter().flat_map(|vendor| vendor.shapes);
        let prefixes = shapes.flat_map(|shape| shape.prefixes.split(' '));
        prefixes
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
    AZURE_ACR = Rule::registry("azure-acr-key");
    AZURE_SERVICE_BUS = Rule::at("azure-servicebus-key", &["*.servicebus.windows.net"]);
    AZURE_SAS = Rule::at("azure-sas-url", &["*.core.windows.net"]).identifier();
    TERRAFORM = Rule::at("terraform-token", &["app.terraform.io"]);
    VAULT_LEGACY = Rule::at("vault-legacy", &["*.hashicorp.cloud"]);
    PRIVATE_KEY = Rule::at("private-key-pem", &[]);
    JWT = Rule::at("jwt", &[]).generic();
    POSTGRES_URL = Rule::at("postgres-url", &[]).generic();
    MONGODB_URL = Rule::at("mongodb-url", &[]).generic();
    OTHER_URL = Rule::at("other-url-password", &[]).generic();
    LABELLED = Rule::at("labelled-secret", &[]).generic();
    CARD = Rule::at("card", &[]).generic();
    SSN = Rule::at("ssn", &[]).generic();
    IBAN = Rule::at("iban", &[]).generic();
    EMAIL = Rule::at("email", &[]).generic();
    PHONE = Rule::at("phone", &[]).generic();
    KNOWN_VALUE = Rule::at("known-value", &[]);
    UNDECIDED = Rule::at("undecided", &[]);
}
