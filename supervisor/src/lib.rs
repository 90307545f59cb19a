//! Judges the system calls that a sandbox hands to its supervisor.
