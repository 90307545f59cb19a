//! Starts a command inside Linux namespaces, Landlock and seccomp.
