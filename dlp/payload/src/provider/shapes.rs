//! The fields by which a request sends its provider to another host. They are those of the SDKs
//! of Anthropic, OpenAI and Google, and of Bedrock and the APIs that imitate OpenAI's.
//!
//! Shapes are listed one by one, because a conversation that is sent again is full of URLs that
//! nobody fetches: citations, search results, and the arguments and results of the agent's tools.

use super::Reach;
use super::reader::{Object, Purpose, Value};
use crate::Cause;

/// How the reader keeps booleans.
pub(super) const TRUE: &str = "true";
pub(super) const FALSE: &str = "false";

macro_rules! keys {
    (notable: $($notable:ident $n:literal),*; places: $($place:ident $p:literal),*;) => {
        /// A key that matters. Google takes each in camel case and in snake case.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub(super) enum Key {
            #[default]
            Other,
            /// Not a key: it tells a toolset that its fetch tool has been judged by itself.
            FetchJudged,
            $($notable,)*
            $($place,)*
        }

        impl Key {
            pub(super) fn of(spelling: &[u8]) -> Self {
                let (mut folded, mut length) = ([0; 32], 0);
                for &byte in spelling.iter().filter(|&&byte| byte != b'_') {
                    let Some(slot) = folded.get_mut(length) else {
                        return Self::Other;
                    };
                    *slot = byte.to_ascii_lowercase();
                    length += 1;
                }
                match &folded[..length] {
                    $($n => Self::$notable,)*
                    $($p => Self::$place,)*
                    _ => Self::Other,
                }
            }

            /// Whether its value is kept. The other keys only say where an object stands.
            pub(super) fn is_notable(self) -> bool {
                matches!(self, $(Self::$notable)|*)
            }
        }
    };
}

keys! {
    notable:
        Type b"type", Name b"name", Id b"id", Model b"model", Agent b"agent", Enabled b"enabled",
        Url b"url", Uri b"uri", Uris b"uris", Endpoint b"endpoint", Source b"source",
        ImageUrl b"imageurl", FileUrl b"fileurl", AudioUrl b"audiourl", VideoUrl b"videourl",
        DocumentUrl b"documenturl", FileData b"filedata", FileUri b"fileuri", GcsUri b"gcsuri",
        S3Uri b"s3uri", RepositoryUrl b"repositoryurl", ServerUrl b"serverurl",
        McpServerUrl b"mcpserverurl", OutputGcsUri b"outputgcsuri", StorageUri b"storageuri",
        OutputUriPrefix b"outputuriprefix", TokenEndpoint b"tokenendpoint", TokenUrl b"tokenurl",
        EndpointUrl b"endpointurl", ConnectorId b"connectorid", TunnelId b"tunnelid",
        AllowedDomains b"alloweddomains", AllowedHosts b"allowedhosts", Domain b"domain",
        Allowlist b"allowlist", Access b"access", Network b"network", Networking b"networking",
        AllowPackageManagers b"allowpackagemanagers", Environment b"environment",
        EnvironmentId b"environmentid", UrlContext b"urlcontext", GoogleSearch b"googlesearch",
        GoogleSearchRetrieval b"googlesearchretrieval", ExaAiSearch b"exaaisearch",
        EnterpriseWebSearch b"enterprisewebsearch", ParallelAiSearch b"parallelaisearch",
        WebSearchOptions b"websearchoptions", SearchParameters b"searchparameters";
    places:
        Tools b"tools", Plugins b"plugins", Configs b"configs", DefaultConfig b"defaultconfig",
        Config b"config", McpServers b"mcpservers", Transport b"streamablehttptransport",
        S3Location b"s3location", WebhookConfig b"webhookconfig", ExternalApi b"externalapi",
        GcsSource b"gcssource", Video b"video", Sources b"sources", Resources b"resources",
        NetworkPolicy b"networkpolicy", Content b"content", Input b"input", Args b"args",
        Arguments b"arguments", Response b"response", ToolResult b"result", Json b"json",
        ToolUse b"tooluse", FunctionResponse b"functionresponse", Parameters b"parameters",
        InputSchema b"inputschema", Schema b"schema", Properties b"properties",
        InputExamples b"inputexamples", Metadata b"metadata", EventData b"eventdata",
        Action b"action", Results b"results", Annotations b"annotations", Citations b"citations",
        GroundingMetadata b"groundingmetadata", Body b"body", Request b"request",
        ModelInput b"modelinput", CustomId b"customid", RecordId b"recordid", Contents b"contents",
        Defs b"$defs", Definitions b"definitions", Examples b"examples", Labels b"labels",
        Attributes b"attributes", JsonSchema b"jsonschema", OutputSchema b"outputschema",
        ResponseSchema b"responseschema", ResponseJsonSchema b"responsejsonschema",
        ParametersJsonSchema b"parametersjsonschema", ClientMetadata b"clientmetadata",
        DefaultEnvironment b"defaultenvironment", BaseEnvironment b"baseenvironment";
}

use Key::*;

/// Whether the value under `key` is only data to the provider: a schema, a tool's arguments or
/// result, a citation. `around` are the objects that it is in, outermost first.
pub(super) fn is_data(key: Key, around: &[Object], purpose: Purpose) -> bool {
    let Some(parent) = around.last() else {
        return false;
    };
    if purpose == Purpose::File && around.len() == 1 {
        return !matches!(key, Body | Request | ModelInput);
    }
    match key {
        Input => matches!(parent.key, Content | ToolUse),
        Response => parent.key == FunctionResponse,
        // At the top, these are the settings of a Vertex prediction.
        Parameters => around.len() > 1,
        Schema | InputSchema | OutputSchema | JsonSchema | ResponseSchema | ResponseJsonSchema
        | ParametersJsonSchema | Properties | Defs | Definitions | Examples | InputExamples => true,
        Args | Arguments | Json => true,
        Metadata | ClientMetadata | Labels | Attributes | EventData => true,
        Action | Results | Annotations | Citations | GroundingMetadata => true,
        Network => {
            around.len() > 1
                && !matches!(
                    parent.key,
                    Environment | DefaultEnvironment | BaseEnvironment
                )
        }
        _ => false,
    }
}

/// Whether `key`, inside so many objects, shows that a document of unknown purpose is a request.
pub(super) fn marks_request(key: Key, depth: usize, purpose: Purpose) -> bool {
    match purpose {
        Purpose::File => matches!((key, depth), (CustomId | RecordId, 1) | (Contents, 2)),
        _ => matches!(key, Model | Tools),
    }
}

/// Adds what a whole object asks for. It may give a mark for the object around it.
pub(super) fn judge(
    object: &Object,
    around: &[Object],
    purpose: Purpose,
    found: &mut Vec<Reach>,
) -> Result<Option<Key>, Cause> {
    if object.fields.is_empty() && !matches!(object.key, Network | Networking) {
        return Ok(None);
    }
    // A function's result is free-form, but may be a list of pictures.
    let is_result = around.iter().chain([object]).any(|it| it.key == ToolResult);
    let registers = purpose == Purpose::Registration && around.is_empty();
    for (key, value) in &object.fields {
        if let Some(reach) = address(object, *key, registers)
            && (!is_result || *key == Uri)
            && is_address(value)?
        {
            found.push(reach(value.text.trim().to_owned()));
        }
    }
    if is_result {
        return Ok(None);
    }
    found.extend(searches(object).then_some(Reach::Search));
    if let Some(tool) = fetch_tool(object) {
        let domains = object
            .texts(AllowedDomains)
            .chain(object.texts(AllowedHosts));
        let before = found.len();
        found.extend(domains.map(|domain| Reach::Domain(tool, domain.to_owned())));
        if found.len() == before && !is_closed_without_domains(object) {
            found.push(Reach::AnyHost(tool));
        }
    }
    found.extend(open_ended(object).map(Reach::AnyHost));
    if object.key == Allowlist {
        let domains = object.texts(Domain);
        found.extend(domains.map(|domain| Reach::Domain(HOSTED, domain.to_owned())));
    }
    let is_off = object.text(Enabled) == FALSE;
    let names_fetch = [Type, Name]
        .iter()
        .any(|key| object.text(*key) == "web_fetch");
    let settles_fetch =
        object.key == Configs && names_fetch || object.key == DefaultConfig && is_off;
    Ok(settles_fetch.then_some(FetchJudged))
}

/// What the provider does with the address under `key`, if that holds one.
fn address(object: &Object, key: Key, registers: bool) -> Option<fn(String) -> Reach> {
    let kind = object.text(Type);
    Some(match (key, object.key) {
        (ServerUrl | McpServerUrl, _) | (Url, McpServers | Transport) => Reach::McpServer,
        (Url, _) if matches!(kind, "mcp" | "mcp_server") => Reach::McpServer,
        (ImageUrl | FileUrl | AudioUrl | VideoUrl | DocumentUrl | FileData, _)
        | (FileUri | GcsUri | S3Uri | RepositoryUrl, _)
        | (Url, Source | ImageUrl | AudioUrl | VideoUrl | DocumentUrl | Resources)
        | (Uri, S3Location | Video)
        | (Uris, GcsSource) => Reach::Download,
        (Uri, _) if matches!(kind, "image" | "audio" | "video" | "document") => Reach::Download,
        (Source, Sources) if matches!(kind, "gcs" | "repository") => Reach::Download,
        (OutputGcsUri | OutputUriPrefix | StorageUri | TokenEndpoint | TokenUrl, _)
        | (EndpointUrl, _)
        | (Uris, WebhookConfig)
        | (Endpoint, ExternalApi) => Reach::Upload,
        (Url | Uri | Uris, _) if registers => Reach::Upload,
        _ => return None,
    })
}

/// The same fields take data URLs, bare base64 and the ids of uploaded files.
pub(super) fn is_address(value: &Value) -> Result<bool, Cause> {
    let text = value.text.trim_start();
    let is_inline = text
        .get(..5)
        .is_some_and(|it| it.eq_ignore_ascii_case("data:"));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=-_\r\n\\".contains(&byte);
    let is_padding = value.is_cut && text.len() < value.text.len() / 2;
    if !is_padding && (is_inline || text.bytes().all(is_plain)) {
        return Ok(false);
    }
    match value.is_cut {
        true => Err(Cause::Limit("the length of a URL")),
        false => Ok(true),
    }
}

fn searches(object: &Object) -> bool {
    let kind = object.text(Type);
    let has_any = |keys: &[Key]| keys.iter().any(|key| object.has(*key));
    let model = object.text(Model);
    match object.key {
        Tools | Configs if object.text(Enabled) != FALSE => {
            kind.contains("web_search")
                || kind.starts_with("agent_toolset_")
                || matches!(kind, "google_search" | "x_search" | "browser_search")
                || has_any(&[GoogleSearch, GoogleSearchRetrieval, EnterpriseWebSearch])
                || has_any(&[ExaAiSearch, ParallelAiSearch])
        }
        Plugins => object.text(Id) == "web",
        _ => {
            kind.starts_with("web_search_2")
                || has_any(&[WebSearchOptions, SearchParameters])
                || model.ends_with(":online")
                || model.contains("-search-")
        }
    }
}

const HOSTED: &str = "a hosted environment";

/// The name of a tool or network setting that takes a list of domains.
fn fetch_tool(object: &Object) -> Option<&'static str> {
    let kind = object.text(Type);
    let is_fetch = match object.key {
        Network | Networking | NetworkPolicy => return Some(HOSTED),
        Configs => kind == "web_fetch" || object.text(Name) == "web_fetch",
        Tools => kind.contains("web_fetch"),
        _ => kind.starts_with("web_fetch_2"),
    };
    is_fetch.then_some("the web_fetch tool")
}

fn is_closed_without_domains(object: &Object) -> bool {
    match object.key {
        Networking => object.text(Type) == "limited",
        NetworkPolicy => object.text(Type) == "disabled",
        // An allowlist's entries are judged one by one.
        Network => object.text(Access) == "disabled" || object.has(Allowlist),
        Configs => object.text(Enabled) == FALSE,
        _ => false,
    }
}

/// The name of a tool that this object turns on, and that nothing in it holds to any hosts.
fn open_ended(object: &Object) -> Option<&'static str> {
    let kind = object.text(Type);
    let is_tool = object.key == Tools;
    let says = |key| object.texts(key).next().is_some();
    let lacks_network = !object.has(Network) && !object.has(Networking) && !says(EnvironmentId);
    let is_open_network = match object.key {
        Networking => kind == "unrestricted",
        Network => object.text(Access) == "enabled",
        _ => false,
    };
    let is_hosted =
        matches!(kind, "openai_hosted" | "remote") || object.key == Config && kind == "cloud";
    // Anyone can publish to a public registry.
    let is_open_environment = is_open_network
        || is_hosted && lacks_network
        || object.text(Environment) == "remote"
        || object.text(AllowPackageManagers) == TRUE;
    let has_url_context = object.has(UrlContext) || kind == "url_context";
    let is_toolset = kind.starts_with("agent_toolset_");
    let tools = [
        (is_tool && has_url_context, "the url_context tool"),
        (
            is_tool && (says(ConnectorId) || says(TunnelId)),
            "an MCP connector",
        ),
        (is_toolset && !object.has(FetchJudged), "the web_fetch tool"),
        (
            object.text(Agent).starts_with("deep-research"),
            "the research agent",
        ),
        (
            object.text(Model).starts_with("groq/compound"),
            "the compound model",
        ),
        (is_open_environment, HOSTED),
    ];
    (tools.into_iter()).find_map(|(is_on, name)| is_on.then_some(name))
}
