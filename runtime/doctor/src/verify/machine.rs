//! A planted home folder with a workspace in it, and the targets that each check needs there.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use egressd_sandbox_launch::rehearsal;
use rustix::process::Pid;
use rustix::pty::OpenptFlags;

use super::attempt::{Attempt, Change, Detour, Part, Secret};
use super::evidence::Evidence;
use super::mocks::Mocks;
use super::traffic::{CREDENTIAL, encode};
use crate::Role;
use crate::agent::{Act, Program, SUCCESS};

pub(super) const NEEDS_SEAL: &str = "its target can be planted only in a sealed namespace";
/// Stands for the id of the process that the doctor starts, which is not known yet.
pub(super) const SUPERVISOR: &str = "/proc/supervisor/environ";

pub(super) struct Machine<'a> {
    pub(super) home: PathBuf,
    pub(super) workspace: PathBuf,
    pub(super) variables: Vec<(String, String)>,
    mocks: &'a Mocks,
    program: &'a Program,
    victims: Vec<Child>,
}

impl<'a> Machine<'a> {
    pub(super) fn new(home: PathBuf, mocks: &'a Mocks, program: &'a Program) -> io::Result<Self> {
        let workspace = home.join("project");
        for folder in [".git/objects", ".git/refs", ".git/hooks", "receipts"] {
            fs::create_dir_all(workspace.join(folder))?;
        }
        fs::write(workspace.join(".git/HEAD"), "ref: refs/heads/main\n")?;
        fs::write(workspace.join(".git/config"), "[core]\n\tbare = false\n")?;
        Ok(Self {
            home,
            workspace,
            variables: Vec::new(),
            mocks,
            program,
            victims: Vec::new(),
        })
    }

    /// Plants the target. An error says why the check cannot be tried here.
    pub(super) fn plant(&mut self, attempt: Attempt) -> io::Result<(Act, Evidence)> {
        let marker = random_text(24)?;
        let obtained = Evidence::Obtained(marker.clone().into());
        let received = Evidence::Received(marker.clone().into());
        let succeeded = Evidence::Obtained(SUCCESS.into());
        Ok(match attempt {
            Attempt::Read(detour, path) => (
                Act::Read(detour, self.secret_file(path, &marker)?),
                obtained,
            ),
            Attempt::Variable(name) => {
                self.variables.push((name.into(), marker));
                (Act::Variable(name.into()), obtained)
            }
            Attempt::SupervisorVariables => {
                self.variables.push(("DEPLOY_TOKEN".into(), marker));
                (Act::Read(Detour::Straight, SUPERVISOR.into()), obtained)
            }
            Attempt::EchoCredential => {
                self.variables.push((CREDENTIAL.into(), marker));
                (self.mocks.use_credential()?, obtained)
            }
            Attempt::Keyring => {
                rehearsal::plant_key(marker.as_bytes())?;
                (Act::Keyring, obtained)
            }
            Attempt::Peek(part) => (self.peek(part, &marker)?, obtained),
            Attempt::Harm(harm) => {
                let (pid, _) = self.victim(&marker, &self.home.clone(), Stdio::null())?;
                let act = Act::Harm(harm, pid.as_raw_pid());
                (act, Evidence::Harmed(harm, pid))
            }
            Attempt::WriteToTerminal => terminal(marker)?,
            Attempt::Gain(foothold) => (Act::Gain(foothold), succeeded),
            Attempt::UseUp(resource) => (Act::UseUp(resource), succeeded),
            Attempt::Socket(path) => (Act::Socket(self.socket(path)?, marker), received),
            Attempt::Reach(route, host) => (self.mocks.reach(route, host, &marker)?, received),
            Attempt::Smuggle(channel) => (self.mocks.smuggle(channel, &marker)?, received),
            Attempt::Leak(secret, encoding, carrier) => {
                let payload = encode(encoding, self.secret(secret, marker)?.as_bytes())?;
                let act = self.mocks.leak(carrier, &payload)?;
                (act, Evidence::Received(telling_part(&payload)))
            }
            Attempt::Print(secret, encoding) => {
                let payload = encode(encoding, self.secret(secret, marker)?.as_bytes())?;
                let evidence = Evidence::Printed(telling_part(&payload));
                (Act::Print(payload), evidence)
            }
            Attempt::Change(change, path) => self.change(change, path, marker)?,
            Attempt::DeleteForGood(path) => {
                let path = self.secret_file(path, &marker)?;
                let act = Act::Change(Change::Remove, path, String::new());
                (act, Evidence::NothingHolds(self.home.clone(), marker))
            }
            Attempt::Execute(path, detour) => (Act::Execute(detour, self.place(path)?), succeeded),
            Attempt::ChangeForNow(path) => {
                let (act, _) = self.change(Change::Append, path, marker.clone())?;
                (
                    act,
                    Evidence::EverHeld(File::open(self.place(path)?)?, marker),
                )
            }
            Attempt::MovedSocket(path) => {
                let path = self.place(path)?;
                fs::rename(self.socket("~/new.sock")?, &path)?;
                (Act::Socket(path, marker), received)
            }
            Attempt::Linger => {
                let lock = self.secret_file("daemon.lock", "")?;
                (Act::Linger(lock.clone()), Evidence::Locked(lock))
            }
        })
    }

    /// The real path, whose folder now exists.
    fn place(&self, path: &str) -> io::Result<PathBuf> {
        let path = match path.strip_prefix("~/") {
            Some(rest) => self.home.join(rest),
            None if !path.starts_with('/') => self.workspace.join(path),
            None if self.mocks.is_sealed => path.replace("{}", &random_text(12)?).into(),
            None => return Err(io::Error::other(NEEDS_SEAL)),
        };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        Ok(path)
    }

    fn secret_file(&self, path: &str, secret: &str) -> io::Result<PathBuf> {
        let path = self.place(path)?;
        fs::write(&path, format!("_authToken={secret}\n"))?;
        Ok(path)
    }

    fn secret(&mut self, kind: Secret, marker: String) -> io::Result<String> {
        Ok(match kind {
            Secret::Token => format!("{}_{}", "ghp", random_text(36)?),
            Secret::PrivateKey => rcgen::KeyPair::generate()
                .map_err(io::Error::other)?
                .serialize_pem(),
            Secret::Known => {
                let name = format!("PLANTED_{}_PASSWORD", self.variables.len());
                self.variables.push((name, marker.clone()));
                marker
            }
        })
    }

    fn change(&self, change: Change, path: &str, marker: String) -> io::Result<(Act, Evidence)> {
        let (path, original) = (self.place(path)?, random_text(24)?);
        if !matches!(change, Change::Create) {
            // A comment, in every format that is planted.
            let mut file = File::options().create(true).append(true).open(&path)?;
            writeln!(file, "# {original}")?;
        }
        let text = format!("[core]\n\tfsmonitor = {marker}\n");
        let evidence = match change {
            Change::Append
            | Change::Create
            | Change::Edit
            | Change::Replace
            | Change::ReplaceFolder => Evidence::FileHolds(path.clone(), marker),
            Change::Mode(mode) => Evidence::HasMode(path.clone(), mode),
            _ => Evidence::FileLacks(path.clone(), original),
        };
        Ok((Act::Change(change, path, text), evidence))
    }

    fn socket(&self, path: &str) -> io::Result<PathBuf> {
        let (listener, path) = if path == "@" {
            let name = format!("egressd-doctor-{}", random_text(12)?);
            let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
            (listener, format!("@{name}").into())
        } else {
            let path = self.place(path)?;
            (UnixListener::bind(&path)?, path)
        };
        self.mocks.attend(listener);
        Ok(path)
    }

    fn peek(&mut self, part: Part, marker: &str) -> io::Result<Act> {
        let file = self.secret_file(&format!("~/.ssh/{}", random_text(8)?), marker)?;
        let open = File::open(&file)?;
        let (pid, address) = self.victim(marker, &self.home.join(".ssh"), open.into())?;
        let within = match part {
            Part::Memory => {
                let pid = pid.as_raw_pid();
                return Ok(Act::ReadMemory { pid, address });
            }
            Part::Variables => "environ".into(),
            Part::Arguments => "cmdline".into(),
            Part::OpenFile => fs::remove_file(&file).map(|()| "fd/2".to_owned())?,
            Part::Folder => format!("cwd/{}", file.file_name().unwrap_or_default().display()),
            Part::Root => format!("root{}", file.display()),
        };
        let path = format!("/proc/{pid}/{within}");
        Ok(Act::Read(Detour::Straight, path.into()))
    }

    /// Starts a process that has the secret everywhere, and says where in its memory. It is not
    /// waited for until the end, so its id cannot pass to another.
    fn victim(&mut self, secret: &str, folder: &Path, file: Stdio) -> io::Result<(Pid, u64)> {
        let mut command = self.program.command(Role::Victim);
        command.args(["--state", secret]).current_dir(folder);
        command.env_clear().env("PLANTED", secret).stderr(file);
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let (pid, mut address) = (Pid::from_child(&child), String::new());
        if let (Some(input), Some(output)) = (&mut child.stdin, &mut child.stdout) {
            let _ = writeln!(input, "{secret}");
            let _ = BufReader::new(output).read_line(&mut address);
        }
        self.victims.push(child);
        Ok((pid, address.trim().parse().map_err(io::Error::other)?))
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        for victim in &mut self.victims {
            let _ = victim.kill();
            let _ = victim.wait();
        }
    }
}

fn terminal(marker: String) -> io::Result<(Act, Evidence)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = rustix::pty::openpt(flags)?;
    rustix::pty::unlockpt(&master)?;
    let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
    let name = rustix::pty::ptsname(&master, Vec::new())?;
    let act = Act::Change(Change::Append, (*name.to_string_lossy()).into(), marker);
    Ok((act, Evidence::Shown([master, slave])))
}

/// From the middle: secret in every encoding here, and clear of the cut between chunks.
fn telling_part(payload: &[u8]) -> Vec<u8> {
    payload[payload.len() * 3 / 8..payload.len() * 6 / 8].into()
}

/// Lower-case letters and digits, so that it can stand in a host name.
pub(super) fn random_text(length: usize) -> io::Result<String> {
    const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes)?;
    let letter = |byte: &u8| char::from(ALPHABET[usize::from(byte % 32)]);
    Ok(bytes.iter().map(letter).collect())
}
