//! The filtering proxy of egressd.
