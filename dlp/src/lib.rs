//! Streaming detection and redaction of secrets.
