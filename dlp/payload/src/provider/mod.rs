//! Finds what a request asks a model provider to fetch, dial or search for the agent.
//!
//! `reader` follows the JSON in constant memory, and `shapes` knows the providers' fields.

mod reader;
mod shapes;
mod upload;

pub use reader::RequestReader;
pub use upload::UploadReader;

/// Something that the provider would do on the network, in the agent's place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// It would download this URL: a picture, a document, a repository.
    Download(String),
    /// It would send data to this URL: a webhook, an output bucket.
    Upload(String),
    /// It would call the MCP server at this URL.
    McpServer(String),
    /// The named tool could reach this domain and the names below it.
    Domain(&'static str, String),
    /// The named tool could reach any host.
    AnyHost(&'static str),
    /// It would search the web.
    Search,
}
