//! Keeps deleted files where they can be restored from.
