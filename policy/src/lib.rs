//! The egressd policy: parsing, compiling and deciding.
