//! Packs the binaries' relocations where glibc can read them so. `run` starts egressd twice, and
//! each start would otherwise read over a megabyte of them.

use std::env::var;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Only here is the linker rustc's own, and the glibc that is asked the one that will be used.
    let is_native = ["HOST", "TARGET"]
        .iter()
        .all(|name| var(name).is_ok_and(|triple| triple == "x86_64-unknown-linux-gnu"));
    if is_native && glibc_minor_version().is_some_and(|minor| minor >= 36) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc_minor_version() -> Option<u32> {
    let printed = Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?
        .stdout;
    let version = str::from_utf8(&printed)
        .ok()?
        .trim()
        .strip_prefix("glibc 2.")?;
    version.split('.').next()?.parse().ok()
}
