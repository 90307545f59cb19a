//! What `run` and `serve` both do to set up a proxy.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use egressd_dlp::Engine;
use egressd_policy::Policy;
use egressd_proxy::Setup;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::keys;
use crate::locations::Locations;
use crate::registries::Search;

pub fn setup(
    policy: Arc<Policy>,
    engine: Engine,
    workspace: Option<PathBuf>,
    locations: &Locations,
) -> Result<Setup> {
    let state = locations.state_dir()?;
    let setup = Setup::new(policy, engine).placeholder_key(keys::placeholder_key(&state)?);
    let setup = setup.mcp_pins(Arc::new(crate::mcp::PinFolder::new(&state)));
    let setup = setup.dlp_lookup(Arc::new(crate::dlp_lookup::Lookup {
        locations: locations.clone(),
        workspace: workspace.clone(),
    }));
    let (locations, environment) = (locations.clone(), locations.environment.clone());
    let setup = setup.read_variables_with(move |name| environment.text(name).map(Into::into));
    Ok(setup.find_registries_with(move |tool| {
        Search::new(workspace.as_deref(), &locations)
            .registries_of(tool)
            .targets
    }))
}

/// Programs usually start with a soft limit of 1,024, and every tunnel takes two.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
}
