//! The events that egressd records, and the log that keeps them.
