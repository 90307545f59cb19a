//! `run --learn FILE`: checks FILE before the run, and writes it afterwards.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use egressd_audit::{Filter, Reader, RunId};
use egressd_policy::{Loader, MAX_POLICY_BYTES, Policy};
use rustix::fs::{Access, AtFlags, Mode, OFlags};

use super::draft::{self, HEADING};
use super::needs::{Need, Needs};
use crate::locations::{self, Additions, Locations};
use crate::notices::notice;
use crate::units::counted;

/// A policy that is to be learned from a run.
pub struct Learning {
    /// What the file will allow without new entries. It is read before the sandbox can change it.
    base: Policy,
    target: Target,
    state: PathBuf,
}

struct Target {
    path: PathBuf,
    /// Opened before the run, so that no link that the sandbox makes can redirect the write.
    folder: File,
    name: OsString,
    /// What the file held before the run.
    before: String,
    form: Form,
}

enum Form {
    /// The file is the policy in force, and gets more entries.
    AddTo,
    New {
        extends: Option<PathBuf>,
        flags: Additions,
    },
}

impl Learning {
    /// Fails now if the policy could not be written later.
    pub fn prepare(file: &Path, locations: &Locations, flags: &Additions) -> Result<Self> {
        let target = Target::open(file, locations, flags);
        let target = target.with_context(|| format!("--learn {}", file.display()))?;
        let presets = match target.form {
            Form::AddTo => Vec::new(),
            Form::New { .. } => flags.presets.clone(),
        };
        let base = locations.load_policy(&Additions {
            allow: Vec::new(),
            presets,
            ..flags.clone()
        })?;
        Ok(Self {
            base,
            target,
            state: locations.state_dir()?,
        })
    }

    /// Writes the policy, and gives what to tell the user. The sandbox has ended by now, and the log
    /// is closed.
    pub fn finish(self, run: RunId) -> Result<String> {
        let (reader, mut filter) = (Reader::open(&self.state)?, Filter::default());
        filter.run = Some(run);
        let needs = Needs::gather(&reader, &filter, self.base)?;
        let path = self.target.path.display();
        (self.target.render(&needs))
            .and_then(|text| self.target.replace(&text, run))
            .with_context(|| format!("{path} was not written (`egressd policy suggest --run {run}` prints the policy)"))?;
        filter.kinds = vec![egressd_audit::Kind::Start];
        if reader.before_last(&filter, 0)? == 0 {
            notice(
                "retention removed the start of this run, so hosts may be missing; raise audit.max_size",
            );
        }
        let hosts = counted(needs.passed.len() as u64, "host");
        Ok(format!(
            "learned {hosts}; review {path}, then enforce it with --policy"
        ))
    }
}

impl Target {
    fn open(file: &Path, locations: &Locations, flags: &Additions) -> Result<Self> {
        let file = std::path::absolute(file)?;
        let in_force = locations
            .policy_file()
            .map(std::fs::canonicalize)
            .transpose()?;
        // Another link could have come with a cloned repository, and lead anywhere.
        let own = in_force
            .clone()
            .filter(|policy| file.canonicalize().is_ok_and(|file| file == *policy));
        let file = own.as_ref().unwrap_or(&file);
        let (folder_path, name) = file.parent().zip(file.file_name()).context("name a file")?;
        let folder_path = folder_path.canonicalize()?;
        rustix::fs::access(&folder_path, Access::WRITE_OK).map_err(io::Error::from)?;
        let form = match (&own, in_force) {
            (Some(_), _) => Form::AddTo,
            (None, base) => Form::New {
                extends: base
                    .map(|base| base.strip_prefix(&folder_path).unwrap_or(&base).to_owned()),
                flags: flags.clone(),
            },
        };
        let (path, folder) = (folder_path.join(name), File::open(&folder_path)?);
        let mut target = Self {
            path,
            folder,
            name: name.to_owned(),
            before: String::new(),
            form,
        };
        target.before = target.read()?;
        ensure!(
            own.is_some() || target.before.is_empty() || target.before.starts_with(HEADING),
            "it exists, and egressd did not learn it; name a new file, or add to this one by passing it as --policy too"
        );
        let mut trial = Needs::default();
        trial.passed.insert("trial.invalid".into(), Need::default());
        target.render(&trial)?;
        Ok(target)
    }

    /// The file's text, which is empty if there is no file.
    fn read(&self) -> Result<String> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(&self.folder, &self.name, flags, Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(String::new()),
            Err(rustix::io::Errno::LOOP) => anyhow::bail!("it is a symbolic link"),
            other => File::from(other.map_err(io::Error::from)?),
        };
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        Ok(io::read_to_string(file.take(MAX_POLICY_BYTES as u64 + 1))?)
    }

    fn render(&self, needs: &Needs) -> Result<String> {
        let text = match &self.form {
            Form::New { extends, flags } => draft::new_policy(needs, extends.as_deref(), flags)?,
            Form::AddTo => draft::add_to_policy(&self.before, needs)
                .context("its network.allow is laid out in a way that egressd cannot add to; name a new file")?,
        };
        locations::compile(
            Loader::new().file(&self.path, text.clone()),
            &Additions::default(),
        )?;
        Ok(text)
    }

    fn replace(&self, text: &str, run: RunId) -> Result<()> {
        ensure!(
            self.read().is_ok_and(|now| now == self.before),
            "it was changed during the run, perhaps by the sandboxed command"
        );
        let folder = &self.folder;
        let draft = format!(".egressd-learn-{run}");
        let old = rustix::fs::statat(folder, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        let mode = Mode::from_raw_mode(old.map_or(0o666, |old| old.st_mode & 0o666));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let write = || -> io::Result<()> {
            let mut file = File::from(rustix::fs::openat(folder, &draft, flags, mode)?);
            file.write_all(text.as_bytes())?;
            file.sync_data()?;
            Ok(rustix::fs::renameat(folder, &draft, folder, &self.name)?)
        };
        write().inspect_err(|_| _ = rustix::fs::unlinkat(folder, &draft, AtFlags::empty()))?;
        let ours = rustix::fs::statat(folder, &self.name, AtFlags::SYMLINK_NOFOLLOW)?;
        ensure!(
            rustix::fs::stat(&self.path)
                .is_ok_and(|there| (there.st_dev, there.st_ino) == (ours.st_dev, ours.st_ino)),
            "its folder was moved during the run, perhaps by the sandboxed command"
        );
        Ok(())
    }
}
