//! Serves a folder through FUSE, judging each operation.
