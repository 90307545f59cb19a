//! Judges the messages between an MCP client and its server.
