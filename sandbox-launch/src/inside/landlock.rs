//! The Landlock rules: a second wall behind the read-only mounts, and the only one for the list of
//! readable paths and for the host's Unix sockets.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::tree::Place;
use crate::error::During;
use crate::{Error, Gap, Layer, Mount, Mounts, sys};

/// The newest version whose rights have been thought through here.
const NEWEST_ABI: u32 = 9;

/// The version in use, or 0. `missing` is told why there is none, and makes that a gap or an error.
pub(super) fn abi(
    at_most: Option<u32>,
    gaps: &mut Vec<Gap>,
    missing: impl FnOnce(&str) -> Result<Gap, Error>,
) -> Result<u32, Error> {
    let offered = sys::landlock_abi().unwrap_or(0);
    let abi = offered.min(at_most.unwrap_or(NEWEST_ABI)).min(NEWEST_ABI);
    match abi {
        0 => gaps.push(missing(
            "this kernel offers none; it needs `landlock` in the `lsm=` boot parameter, and a \
             container must allow its system calls",
        )?),
        1 => gaps.push(Gap::new(
            "landlock-abi-2",
            "files cannot be renamed or linked from one folder to another",
            "it needs Linux 5.19 or later",
        )),
        _ => {}
    }
    Ok(abi)
}

/// What the command may do by itself where the supervisor makes its changes. A socket holds nothing.
pub(super) fn when_mediated(abi: ABI) -> BitFlags<AccessFs> {
    AccessFs::from_read(abi) | AccessFs::MakeSock
}

pub(super) fn restrict(mounts: &Mounts, abi: u32, is_mediated: bool) -> Result<(), Error> {
    if abi == 0 {
        return Ok(());
    }
    apply(mounts, ABI::from(abi as i32), is_mediated)
        .during(Layer::Landlock, format_args!("ABI {abi}"))
}

/// Closes signals and abstract sockets to the outside. Any rule for files would forbid mounting.
pub(super) fn restrict_scopes(abi: u32) -> Result<(), Error> {
    let scopes = Scope::from_all(ABI::from(abi as i32));
    if scopes.is_empty() {
        return Ok(());
    }
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let restricted = (ruleset.scope(scopes)).and_then(|it| it.create()?.restrict_self().map(drop));
    restricted.during(Layer::Landlock, format_args!("ABI {abi}"))
}

/// Governs `handled` and each scope that `abi` has. The kernel enforces all of it, or this fails.
pub(super) fn ruleset(abi: ABI, handled: BitFlags<AccessFs>) -> Result<Ruleset, RulesetError> {
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(handled)?;
    match Scope::from_all(abi) {
        scopes if scopes.is_empty() => Ok(ruleset),
        scopes => ruleset.scope(scopes),
    }
}

fn apply(mounts: &Mounts, abi: ABI, is_mediated: bool) -> Result<(), Box<dyn std::error::Error>> {
    let read = AccessFs::from_read(abi);
    // Sockets that the command makes itself need no right; the host's in the workspace get none.
    let write = AccessFs::from_all(abi) & !AccessFs::ResolveUnix;
    // Reads are checked only when there is a list, since each check walks up the path.
    let handled = match mounts.readable() {
        Some(_) => AccessFs::from_all(abi),
        None => AccessFs::from_write(abi),
    };
    let mut ruleset = ruleset(abi, handled)?.create()?;

    let use_files = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
    let granted = mounts.iter().map(|(path, mount)| {
        let rights = match mount {
            _ if is_mediated && mounts.is_mediated(path) => when_mediated(abi),
            Mount::Write | Mount::Private | Mount::Cache { .. } => write,
            Mount::Socket => read | AccessFs::ResolveUnix,
            Mount::ReadOnly | Mount::File(_) | Mount::Amended { .. } => read,
            Mount::Hide | Mount::Device => BitFlags::EMPTY,
        };
        (path, rights)
    });
    let own = ["/dev", "/proc"].map(|path| (Path::new(path), use_files));
    let listed = mounts
        .readable()
        .into_iter()
        .flatten()
        .map(|path| (path, read));
    let layer = (mounts.home_layer()).map(|layer| (layer.home(), AccessFs::MakeSock.into()));
    for (path, rights) in granted.chain(own).chain(listed).chain(layer) {
        let mut rights = rights & handled;
        if rights.is_empty() {
            continue;
        }
        // What a hidden folder covers is not there to be granted.
        let Ok(place) = Place::open(path) else {
            continue;
        };
        if !place.is_folder()? {
            rights &= AccessFs::from_file(abi);
        }
        if !rights.is_empty() {
            ruleset = ruleset.add_rule(PathBeneath::new(place, rights))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}
