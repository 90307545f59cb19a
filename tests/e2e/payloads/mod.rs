//! Secrets inside uploads, pushes, messages and model streams, sent by real clients. Each test
//! checks what the origin received.

mod messages;
mod models;
mod providers;
mod uploads;
