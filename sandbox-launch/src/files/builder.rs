//! Puts the rules together, from the most open to the most closed, so that where two name the same
//! path the stricter one stays.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::pattern::Surroundings;
use super::resolve::{Resolved, read_small_file, resolve};
use super::targets::{List, Target};
use super::{Layout, Rules, builtin, caches, git};
use crate::{Error, Mount, Mounts};

pub(super) struct Builder<'a> {
    pub(super) around: Surroundings<'a>,
    pub(super) layout: Layout,
}

pub(super) fn build(workspace: &Path, rules: &Rules) -> Result<Layout, Error> {
    let unusable = |why: &dyn std::fmt::Display| {
        Error::rule(workspace.display(), format_args!("as the workspace, {why}"))
    };
    let workspace = fs::canonicalize(workspace).map_err(|cause| unusable(&cause))?;
    if !workspace.is_dir() || workspace.parent().is_none() {
        return Err(unusable(
            &"it must be a folder other than /; change folder, or pass --repo DIR",
        ));
    }
    let home = rules
        .environment
        .home()
        .filter(|home| home.is_absolute())
        .map(|home| resolve(home, &[]).real);
    let mut builder = Builder {
        around: Surroundings {
            workspace: &workspace,
            home: home.as_deref(),
            variables: &rules.environment,
        },
        layout: Layout {
            workspace: workspace.clone(),
            mounts: Mounts::default(),
            variables: Vec::new(),
            unmatched: Vec::new(),
            overruled: Vec::new(),
            home: home.clone(),
            environment: rules.environment.clone(),
            spares_home: !rules.workspace_is_explicit
                && (home.as_ref()).is_some_and(|home| home.starts_with(&workspace)),
            reserved: Vec::new(),
            exposed: BTreeSet::new(),
            own_files: Vec::new(),
            guarded_globs: Vec::new(),
            git_folders: BTreeSet::new(),
            checkout: git::Checkout::around(&workspace),
            caches: None,
        },
    };
    for (rule, text) in rules.first_files.iter().filter(|_| !rules.create_nothing) {
        // Where the host's own folder is read-only, the agent fails as it would outside.
        let _ = (builder.around.expand(rule)).map(|path| create_missing(&path.literal, text));
    }
    let targets = builder.find_targets(rules)?;
    builder.apply(rules, &targets)?;
    if rules.watch {
        builder.layout.mounts.watch(&workspace);
    }
    Ok(builder.layout)
}

fn create_missing(path: &Path, text: &str) -> std::io::Result<()> {
    use std::os::unix::fs::OpenOptionsExt;
    path.parent().map(fs::create_dir_all).transpose()?;
    let mut options = fs::File::options();
    let mut file = options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    std::io::Write::write_all(&mut file, text.as_bytes())
}

impl Builder<'_> {
    fn apply(&mut self, rules: &Rules, targets: &[Target]) -> Result<(), Error> {
        let of = |list| targets.iter().filter(move |target| target.list == list);
        self.layout.exposed = of(List::Expose)
            .map(|target| target.path.real.clone())
            .collect();
        let repository = git::Repository::find(self.around.workspace);

        self.lay_ground(rules.read.is_some());
        for root in &rules.shared_roots {
            if !root.starts_with(self.around.workspace) && !self.layout.mounts.conceals(root) {
                self.layout.mounts.set(root, Mount::Hide);
            }
        }
        if let Some(folder) = (repository.shared_folder()).filter(|_| !self.layout.spares_home) {
            self.layout.mounts.set(folder, Mount::Write);
        }
        let mut stores = self.built_in_paths(builtin::HIDDEN);
        stores.extend(self.logins(targets));
        for path in &stores {
            self.hide(path);
            if !path.exists {
                self.layout.mounts.mark_absent(&path.real);
            }
        }
        // Unlike the other variables, this one holds a list.
        for file in rules.environment.paths("KUBECONFIG") {
            let path = self.resolve(&self.around.workspace.join(&file));
            if !file.as_os_str().is_empty()
                && !self.is_exposed(&path)
                && !path.real.starts_with("/dev")
            {
                self.hide(&path);
            }
        }
        for target in of(List::Hide) {
            self.hide(&target.path);
        }
        let hidden_by_rule: BTreeSet<_> = of(List::Hide).map(|target| &target.path.real).collect();
        for (list, mount) in [
            (List::Write, Mount::Write),
            (List::Sockets, Mount::Socket),
            (List::Devices, Mount::Device),
        ] {
            for target in of(list).filter(|target| !hidden_by_rule.contains(&target.path.real)) {
                self.grant(target, mount.clone())?;
            }
        }
        if rules.read.is_none() {
            self.show_programs_in_private_folders();
        }
        if rules.private_home {
            self.make_home_private(targets);
        }
        for target in of(List::Expose).chain(of(List::Read)) {
            self.show(target, rules.read.is_some());
        }
        let hidden = stores
            .iter()
            .chain(of(List::Hide).map(|target| &target.path));
        // egressd's own state has no such links, and is there at every launch.
        for path in hidden.filter(|path| path.exists && !path.real.ends_with("egressd")) {
            self.hide_link_targets(&path.real);
        }
        for target in of(List::ReadOnly) {
            self.make_read_only(target);
        }
        for path in self.built_in_paths(builtin::GUARDED) {
            self.guard(&path);
        }
        for folder in &rules.also_from {
            for rule in builtin::GUARDED
                .iter()
                .filter(|rule| !rule.starts_with(['~', '$']))
            {
                self.guard(&self.resolve(&folder.join(rule)));
            }
        }
        repository.guard(self);
        git::guard_gitlinks(self);
        self.check_writes_hold(targets)?;
        for target in of(List::Guarded) {
            self.guard(&target.path);
        }
        for rule in &rules.guarded {
            let reach = self.layout.reach(rule)?.into_iter();
            let globs = reach.filter(|reach| matches!(reach, super::Reach::Glob(_)));
            self.layout.guarded_globs.extend(globs);
        }
        self.strip_npm_credentials();
        self.blank_json_logins(targets);
        caches::add(self, rules)?;
        self.guard_own_files(rules)?;
        self.check_grants(targets)?;
        self.add_variables(rules);
        Ok(())
    }

    fn lay_ground(&mut self, has_read_list: bool) {
        let mounts = &mut self.layout.mounts;
        mounts.add_private_folders();
        if has_read_list {
            for folder in builtin::SYSTEM {
                mounts.allow_reading(resolve(Path::new(folder), &[]).real);
            }
        } else if let Some(home) = self
            .around
            .home
            .filter(|home| mounts.conceals(home) && home.is_dir())
        {
            mounts.set_if_absent(home, Mount::ReadOnly);
        }
        for path in builtin::KEPT_IN_RUN
            .iter()
            .filter(|path| fs::symlink_metadata(path).is_ok())
        {
            mounts.set(path, Mount::ReadOnly);
        }
        if let Some(folder) = self
            .around
            .variables
            .get("XDG_RUNTIME_DIR")
            .map(PathBuf::from)
            && folder.is_absolute()
        {
            let folder = resolve(&folder, &[]).real;
            if mounts.conceals(&folder) {
                mounts.set_if_absent(folder, Mount::Private);
            }
        }
        let workspace = self.around.workspace;
        if !self.layout.spares_home {
            mounts.set(workspace, Mount::Write);
        } else if !has_read_list || mounts.conceals(workspace) {
            mounts.set_if_absent(workspace, Mount::ReadOnly);
        }
    }

    /// Whether a repository or an earlier command may have made `link`. The home folder's links are
    /// the user's own.
    pub(super) fn came_with_workspace(&self, link: &Path) -> bool {
        !self.layout.spares_home && link.starts_with(self.around.workspace)
    }

    pub(super) fn resolve(&self, path: &Path) -> Resolved {
        let workspace = self.around.workspace;
        resolve(path, &[workspace, self.around.home.unwrap_or(workspace)])
    }

    /// The paths of built-in rules that are not lifted. A rule whose variable is not set has none.
    pub(super) fn built_in_paths(&self, rules: &[&str]) -> Vec<Resolved> {
        let moved = (builtin::XDG_FOLDERS.into_iter())
            .filter(|(_, variable)| self.around.variables.get(variable).is_some());
        let elsewhere = moved.flat_map(|(folder, variable)| {
            let inside = rules
                .iter()
                .filter_map(move |rule| rule.strip_prefix(folder));
            inside.map(move |rest| format!("${variable}/{rest}"))
        });
        let rules = rules.iter().map(|&rule| rule.to_owned()).chain(elsewhere);
        let paths = rules.filter_map(|rule| self.around.expand(&rule).ok());
        // Most lie in a few folders, many of which are missing.
        let mut folders: HashMap<OsString, Resolved> = HashMap::new();
        let paths = paths.map(|pattern| {
            let path = &pattern.literal;
            match (path.parent(), path.file_name().and_then(OsStr::to_str)) {
                (Some(folder), Some(name)) => (folders.entry(folder.into()))
                    .or_insert_with(|| self.resolve(folder))
                    .join(name),
                _ => self.resolve(path),
            }
        });
        // Tools are often told that a file of theirs is /dev/null.
        paths
            .filter(|path| !self.is_exposed(path) && !path.real.starts_with("/dev"))
            .collect()
    }

    pub(super) fn is_exposed(&self, path: &Resolved) -> bool {
        self.layout.exposed.contains(&path.real)
    }

    pub(super) fn is_hidden(&self, path: &Path) -> bool {
        matches!(self.layout.mounts.covering(path), Some((_, Mount::Hide)))
    }

    fn hide(&mut self, path: &Resolved) {
        self.pin_links(path);
        self.layout.mounts.set(&path.real, Mount::Hide);
    }

    pub(super) fn pin_links(&mut self, path: &Resolved) {
        for link in &path.links {
            self.layout.mounts.pin(link);
        }
    }

    fn grant(&mut self, target: &Target, mount: Mount) -> Result<(), Error> {
        let real = &target.path.real;
        // A wildcard does not reopen what is hidden; /dev is hidden only in order to be listed from.
        if !target.path.exists
            || (target.by_wildcard && mount != Mount::Device && self.is_hidden(real))
        {
            return Ok(());
        }
        if self.layout.mounts.covering(real) == Some((real, &Mount::Hide)) {
            let remedy = "it is hidden by default; list it under filesystem.expose too, or name what is in it";
            return Err(Error::rule(target.rule, remedy));
        }
        self.layout.mounts.set(real, mount);
        self.show_links(&target.path);
        Ok(())
    }

    /// Makes a path visible, and no more writable than it was.
    fn show(&mut self, target: &Target, has_read_list: bool) {
        let real = &target.path.real;
        let reopens = target.list == List::Expose || !target.by_wildcard;
        if !target.path.exists || (self.is_hidden(real) && !reopens) {
            return;
        }
        if self.layout.mounts.conceals(real) {
            self.layout.mounts.set_if_absent(real, Mount::ReadOnly);
        }
        self.show_links(&target.path);
        if has_read_list {
            self.layout.mounts.allow_reading(real);
        }
    }

    fn show_links(&mut self, path: &Resolved) {
        for link in &path.links {
            if self.layout.mounts.conceals(link) && link.parent() != Some(Path::new("/dev")) {
                self.layout.mounts.set_if_absent(link, Mount::ReadOnly);
            }
        }
    }

    fn make_read_only(&mut self, target: &Target) {
        // Only a path that was named outright may show what would be out of sight: neither a
        // wildcard nor a link that came with the repository is a decision to show it.
        let is_outright = !target.by_wildcard
            && !target
                .path
                .links
                .iter()
                .any(|link| self.layout.mounts.writes_through(link));
        if is_outright && !self.layout.mounts.writes_through(&target.path.real) {
            self.show(target, false);
            if target.path.exists && target.path.real.parent().is_some() {
                self.layout
                    .mounts
                    .set_if_absent(&target.path.real, Mount::ReadOnly);
            }
        }
        self.protect(&target.path);
    }

    /// Guards a path, and the links that lead to it, as far as they are writable.
    pub(super) fn guard(&mut self, path: &Resolved) {
        if self.is_exposed(path) {
            return;
        }
        for path in path.links.iter().chain([&path.real]) {
            if self.layout.mounts.writes_through(path) {
                self.layout.mounts.guard(path);
            }
        }
    }

    /// Makes a path read-only if it is writable, and never shows what is hidden.
    fn protect(&mut self, path: &Resolved) {
        self.pin_links(path);
        let mounts = &mut self.layout.mounts;
        if path.exists {
            if mounts.writes_through(&path.real) {
                mounts.set(&path.real, Mount::ReadOnly);
            }
        } else if path
            .real
            .parent()
            .is_some_and(|folder| mounts.writes_through(folder))
        {
            self.layout.reserved.push(path.real.clone());
        }
    }

    fn strip_npm_credentials(&mut self) {
        for path in self.built_in_paths(&[builtin::NPM_CONFIG]) {
            let content =
                read_small_file(&path.real).filter(|_| !self.layout.mounts.conceals(&path.real));
            if let Some(content) = content
                .as_deref()
                .and_then(builtin::without_npm_credentials)
            {
                self.pin_links(&path);
                self.layout.mounts.set(&path.real, Mount::File(content));
                self.layout
                    .mounts
                    .redirect("npm_config_userconfig", "", &path.real, &[]);
            }
        }
    }

    fn guard_own_files(&mut self, rules: &Rules) -> Result<(), Error> {
        let absolute = |path: &Path| {
            std::path::absolute(path).map_err(|cause| Error::rule(path.display(), cause))
        };
        for path in &rules.read_only_files {
            self.protect(&self.resolve(&absolute(path)?));
        }
        for path in &rules.always_read_only {
            let path = self.resolve(&absolute(path)?);
            if !self.layout.mounts.writes_through(&path.real) || !path.real.is_file() {
                self.protect(&path);
                continue;
            }
            self.pin_links(&path);
            self.layout.mounts.guard(&path.real);
            self.layout.own_files.push(path.real);
        }
        for folder in &rules.always_hidden {
            let folder = self.resolve(&absolute(folder)?);
            let opens = |(path, mount): &(&Path, &Mount)| {
                **mount != Mount::Hide && path.starts_with(&folder.real)
            };
            if let Some((path, _)) = self.layout.mounts.iter().find(opens) {
                let why = format!(
                    "it would open egressd's state, {:?}; keep that elsewhere with --state",
                    folder.real
                );
                return Err(Error::rule(path.display(), why));
            }
            self.hide(&folder);
            self.layout.mounts.mark_vital(&folder.real);
        }
        Ok(())
    }

    fn check_grants(&self, targets: &[Target]) -> Result<(), Error> {
        let mounts = &self.layout.mounts;
        if mounts.iter().any(|(path, _)| path.parent().is_none()) {
            return Err(Error::rule(
                "/",
                "a rule cannot cover the whole file system; name folders in it",
            ));
        }
        if self.is_hidden(self.around.workspace) {
            return Err(Error::rule(
                self.around.workspace.display(),
                "the workspace itself is hidden",
            ));
        }
        let mut grants = targets.iter().filter(|target| {
            target.path.exists
                && !matches!(target.list, List::Hide | List::ReadOnly | List::Guarded)
        });
        let is_untrusted =
            |link: &Path| self.came_with_workspace(link) || mounts.writes_through(link);
        grants.try_for_each(|target| self.check_links(target, &is_untrusted))
    }

    /// A `write` that a built-in rule overrides would otherwise be ignored without a word.
    fn check_writes_hold(&self, targets: &[Target]) -> Result<(), Error> {
        for Target { rule, path, .. } in targets
            .iter()
            .filter(|target| target.list == List::Write && !target.by_wildcard)
        {
            if self
                .layout
                .mounts
                .guarded()
                .any(|guarded| guarded == path.real)
            {
                return Err(Error::rule(
                    rule,
                    "it is guarded by default; filesystem.expose lifts that",
                ));
            }
        }
        Ok(())
    }

    /// A link that a repository brought, or an earlier command left, must not widen a grant.
    pub(super) fn check_links(
        &self,
        target: &Target,
        is_untrusted: &dyn Fn(&Path) -> bool,
    ) -> Result<(), Error> {
        let Resolved { real, links, .. } = &target.path;
        let Some(link) = links
            .iter()
            .find(|link| is_untrusted(link) && !self.is_hidden(link))
        else {
            return Ok(());
        };
        let is_open_anyway = real
            .parent()
            .is_some_and(|folder| self.layout.mounts.writes_through(folder));
        if is_open_anyway && target.list != List::Expose {
            return Ok(());
        }
        let why = format!(
            "{link:?} is a link that the command could have made; if {real:?} is meant, name that"
        );
        Err(Error::rule(target.rule, why))
    }

    fn add_variables(&mut self, rules: &Rules) {
        let agent = rules
            .environment
            .get("SSH_AUTH_SOCK")
            .filter(|_| rules.ssh_agent);
        self.layout
            .variables
            .extend(agent.map(|socket| ("SSH_AUTH_SOCK", socket.into())));
        let temporary = rules
            .environment
            .get("TMPDIR")
            .map(|folder| self.around.workspace.join(folder));
        if temporary.is_some_and(|folder| {
            !self
                .layout
                .mounts
                .writes_through(&self.resolve(&folder).real)
        }) {
            self.layout.variables.push(("TMPDIR", "/tmp".into()));
        }
        // Chromium does not start without a writable folder for its profile and crash reports.
        self.layout
            .variables
            .push(("CHROME_CONFIG_HOME", "/run/egressd/config".into()));
        self.layout
            .variables
            .push(("PWD", self.layout.start_directory().into()));
    }
}
