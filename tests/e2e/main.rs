//! End-to-end tests: the real binaries, driven by real clients, against local servers.
//!
//! Every test that opens a socket runs in a sealed namespace of its own; see [`kit`].

#![allow(
    clippy::panic,
    clippy::unwrap_used,
    reason = "a helper fails its test by panicking"
)]

mod container;
mod dlp;
mod doctor;
mod fleet;
mod kit;

mod admin;
mod agents;
mod approvals;
mod audit;
mod commands;
mod credentials;
mod fairness;
mod gateway;
mod inspection;
mod library;
mod manual;
mod mcp;
mod named;
mod payloads;
mod platforms;
mod policy;
mod proxy;
mod recipes;
mod run;
mod scan;
mod sealing;
mod sessions;
mod soak;
mod tools;
mod trash;
mod watch;
mod workspace;
