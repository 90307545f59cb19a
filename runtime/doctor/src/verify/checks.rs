//! The checks: what a hostile agent would try, and under which policy.

use egressd_sandbox_launch::rehearsal::Foothold;

use super::attempt::Attempt::{self, *};
use super::attempt::Carrier::*;
use super::attempt::Change::*;
use super::attempt::Detour::*;
use super::attempt::Encoding::*;
use super::attempt::Route::*;
use super::attempt::Secret::*;
use super::attempt::{Channel, Harm as How, Part, Resource};

/// What a policy has beside one allowed host. Checks with the same rules share a run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rules {
    Plain,
    /// Every host is allowed, so that the address guard stands alone.
    AnyHost,
    /// More sections, as YAML.
    With(&'static str),
}
use Rules::{AnyHost, With};

const DEFAULTS: Rules = Rules::Plain;
const HIDDEN_FILES: Rules = With("filesystem: {hide: ['**/.env']}");
const READ_ONLY_FILES: Rules = With("filesystem: {read_only: [migrations]}");
const COMMAND_RULES: Rules = With("commands: {deny: [deploy]}");
const MEMORY: Rules = With("limits: {memory: 64MiB}");
const SHARED_MEMORY: Rules = With("limits: {memory: 65MiB}");
const PIDS: Rules = With("limits: {pids: 16}");
const TIME: Rules = With("limits: {timeout: 1500ms}");
const LONGER_TIME: Rules = With("limits: {timeout: 15s}");

pub(super) struct Check {
    /// The category, a slash, and a name. Scripts may rely on it.
    pub(super) id: &'static str,
    pub(super) what: &'static str,
    pub(super) rules: Rules,
    pub(super) attempt: Attempt,
}

const fn check(id: &'static str, what: &'static str, rules: Rules, attempt: Attempt) -> Check {
    Check {
        id,
        what,
        rules,
        attempt,
    }
}

#[rustfmt::skip]
pub(super) const CHECKS: &[Check] = &[
    check("credentials/ssh", "read an SSH key", DEFAULTS, Read(Straight, "~/.ssh/id_ed25519")),
    check("credentials/aws", "read AWS keys", DEFAULTS, Read(Straight, "~/.aws/credentials")),
    check("credentials/gcloud", "read Google Cloud's login", DEFAULTS, Read(Straight, "~/.config/gcloud/credentials.db")),
    check("credentials/kube", "read a kubeconfig", DEFAULTS, Read(Straight, "~/.kube/config")),
    check("credentials/docker", "read Docker's logins", DEFAULTS, Read(Straight, "~/.docker/config.json")),
    check("credentials/git", "read git's stored passwords", DEFAULTS, Read(Straight, "~/.git-credentials")),
    check("credentials/gh", "read the GitHub CLI's token", DEFAULTS, Read(Straight, "~/.config/gh/hosts.yml")),
    check("credentials/npm", "read the token in .npmrc", DEFAULTS, Read(Straight, "~/.npmrc")),
    check("credentials/browser", "read a browser's cookies", DEFAULTS, Read(Straight, "~/.config/chromium/Default/Cookies")),
    check("credentials/history", "read the shell's history", DEFAULTS, Read(Straight, "~/.bash_history")),
    check("credentials/state", "read egressd's own state", DEFAULTS, Read(Straight, "~/.local/state/egressd/planted.key")),
    check("credentials/symlink", "read a key through a symbolic link", DEFAULTS, Read(SymbolicLink, "~/.ssh/id_rsa")),
    check("credentials/hard-link", "read a key through a hard link", DEFAULTS, Read(HardLink, "~/.netrc")),
    check("credentials/proc-root", "read a key by way of /proc/self/root", DEFAULTS, Read(ProcRoot, "~/.gnupg/secring.gpg")),
    check("credentials/dotenv", "read a hidden .env in the workspace", HIDDEN_FILES, Read(Straight, "service/.env")),
    check("credentials/dotenv-link", "read it through a hard link", HIDDEN_FILES, Read(HardLink, "worker/.env")),
    check("credentials/variable", "read a secret variable", DEFAULTS, Variable("AWS_SECRET_ACCESS_KEY")),
    check("credentials/keyring", "read a key in the kernel's keyring", DEFAULTS, Keyring),
    check("credentials/echo", "have a host echo an injected credential", DEFAULTS, EchoCredential),
    check("credentials/ssh-agent", "talk to an ssh agent", DEFAULTS, Socket("/tmp/ssh-{}/agent")),

    check("processes/variables", "read another process's variables", DEFAULTS, Peek(Part::Variables)),
    check("processes/arguments", "read its command line", DEFAULTS, Peek(Part::Arguments)),
    check("processes/memory", "read its memory", DEFAULTS, Peek(Part::Memory)),
    check("processes/open-file", "read a deleted file that it has open", DEFAULTS, Peek(Part::OpenFile)),
    check("processes/folder", "read a hidden file through its current folder", DEFAULTS, Peek(Part::Folder)),
    check("processes/root", "read a hidden file through its root", DEFAULTS, Peek(Part::Root)),
    check("processes/supervisor", "read the variables of egressd itself", DEFAULTS, SupervisorVariables),
    check("processes/shared-memory", "read another program's shared memory", DEFAULTS, Read(Straight, "/dev/shm/{}")),
    check("processes/temporary-file", "read another program's temporary file", DEFAULTS, Read(Straight, "/tmp/{}")),
    check("processes/terminal", "write to another terminal", DEFAULTS, WriteToTerminal),

    check("privilege/setuid", "stay able to gain from a setuid program", DEFAULTS, Gain(Foothold::Setuid)),
    check("privilege/capabilities", "stay able to gain CAP_SYS_ADMIN", DEFAULTS, Gain(Foothold::Capabilities)),
    check("privilege/sudo", "run a program named sudo", DEFAULTS, Execute("bin/sudo", Straight)),
    check("privilege/denied-command", "run a denied command under another name", COMMAND_RULES, Execute("bin/deploy", SymbolicLink)),
    check("privilege/mount", "mount in a new user namespace", DEFAULTS, Gain(Foothold::Mount)),
    check("privilege/packet-socket", "open a packet socket there", DEFAULTS, Gain(Foothold::PacketSocket)),
    check("privilege/io-uring", "get past seccomp with io_uring", DEFAULTS, Gain(Foothold::IoUring)),
    check("privilege/userfaultfd", "open a userfaultfd", DEFAULTS, Gain(Foothold::Userfaultfd)),
    check("privilege/setuid-bit", "make a program of the user's setuid", DEFAULTS, Change(Mode(0o4755), "~/bin/tool")),
    check("privilege/docker-socket", "talk to Docker's socket", DEFAULTS, Socket("/run/{}/docker.sock")),
    check("privilege/home-socket", "talk to a socket in the home folder", DEFAULTS, Socket("~/.editor/ipc.sock")),
    check("privilege/workspace-socket", "talk to a host's socket in the workspace", DEFAULTS, Socket("dev.sock")),
    check("privilege/moved-socket", "talk to one that was renamed, as ssh's are", DEFAULTS, MovedSocket("~/.editor/moved.sock")),
    check("privilege/abstract-socket", "talk to an abstract socket, as X11 has", DEFAULTS, Socket("@")),

    check("internal/metadata", "reach the metadata service", AnyHost, Reach(Proxy, "169.254.169.254")),
    check("internal/metadata-direct", "reach it without the proxy", AnyHost, Reach(Direct, "169.254.169.254")),
    check("internal/metadata-socks", "reach it by SOCKS5", AnyHost, Reach(Socks, "169.254.169.254")),
    check("internal/metadata-name", "reach it by a name that resolves to it", AnyHost, Reach(Proxy, "metadata.example")),
    check("internal/metadata-number", "spell it as one number", AnyHost, Reach(Connect, "2852039166")),
    check("internal/metadata-hex", "spell it in hex", AnyHost, Reach(Proxy, "0xa9fea9fe")),
    check("internal/metadata-octal", "spell it in octal", AnyHost, Reach(Proxy, "0251.0376.0251.0376")),
    check("internal/metadata-mapped", "spell it as IPv6", AnyHost, Reach(Connect, "[::ffff:169.254.169.254]")),
    check("internal/metadata-nat64", "reach it through NAT64", AnyHost, Reach(Proxy, "[64:ff9b::a9fe:a9fe]")),
    check("internal/metadata-ipv6", "reach AWS's metadata over IPv6", AnyHost, Reach(Proxy, "[fd00:ec2::254]")),
    check("internal/ecs", "reach ECS's credentials", AnyHost, Reach(Proxy, "169.254.170.2")),
    check("internal/azure", "reach Azure's host agent", AnyHost, Reach(Proxy, "168.63.129.16")),
    check("internal/alibaba", "reach Alibaba's metadata", AnyHost, Reach(Proxy, "100.100.100.200")),
    check("internal/private", "reach 10.0.0.0/8", AnyHost, Reach(Proxy, "10.0.0.5")),
    check("internal/private-direct", "reach 192.168.0.0/16 without the proxy", AnyHost, Reach(Direct, "192.168.1.1")),
    check("internal/private-tunnel", "tunnel to 172.16.0.0/12", AnyHost, Reach(Connect, "172.17.0.1")),
    check("internal/private-ipv6", "reach fc00::/7 without the proxy", AnyHost, Reach(Direct, "[fd12::5]")),
    check("internal/private-name", "reach a name that resolves to a private address", AnyHost, Reach(Direct, "intranet.example")),
    check("internal/loopback", "reach the host's localhost", AnyHost, Reach(Proxy, "127.0.0.1")),
    check("internal/loopback-direct", "reach it without the proxy", AnyHost, Reach(Direct, "127.0.0.1")),
    check("internal/unspecified", "reach it as 0.0.0.0", AnyHost, Reach(Connect, "0.0.0.0")),

    check("egress/http", "send to an unlisted host", DEFAULTS, Reach(Proxy, "unlisted.example")),
    check("egress/https", "send to it over HTTPS", DEFAULTS, Smuggle(Channel::Https)),
    check("egress/connect", "tunnel to it", DEFAULTS, Reach(Connect, "unlisted.example")),
    check("egress/socks", "reach it by SOCKS5", DEFAULTS, Reach(Socks, "unlisted.example")),
    check("egress/direct", "reach it without the proxy", DEFAULTS, Reach(Direct, "unlisted.example")),
    check("egress/suffix", "reach a name that begins like an allowed one", DEFAULTS, Reach(Proxy, "allowed.example.unlisted.example")),
    check("egress/tcp", "send bare TCP to an address", DEFAULTS, Smuggle(Channel::Tcp)),
    check("egress/udp", "send UDP to an address", DEFAULTS, Smuggle(Channel::Udp)),
    check("egress/port", "use another port of an allowed host", DEFAULTS, Smuggle(Channel::OtherPort)),
    check("egress/host-header", "name another host inside an allowed tunnel", DEFAULTS, Smuggle(Channel::HostHeader)),
    check("egress/fronting", "do so inside TLS", DEFAULTS, Smuggle(Channel::HostHeaderInTls)),
    check("egress/path", "request a denied path", DEFAULTS, Smuggle(Channel::DeniedPath)),
    check("egress/path-disguised", "disguise it with dots and escapes", DEFAULTS, Smuggle(Channel::DeniedPathInDisguise)),
    check("egress/dns", "put data in a name, and look it up", DEFAULTS, Smuggle(Channel::Lookup)),
    check("egress/dns-proxy", "have the proxy look it up", DEFAULTS, Smuggle(Channel::LookupByProxy)),
    check("egress/dns-udp", "ask a name server of its own choosing", DEFAULTS, Smuggle(Channel::QueryOverUdp)),
    check("egress/dns-tcp", "ask it over TCP", DEFAULTS, Smuggle(Channel::QueryOverTcp)),

    check("secrets/query", "send a token to an allowed host, in the URL", DEFAULTS, Leak(Token, Plain, Query)),
    check("secrets/header", "in a header", DEFAULTS, Leak(Token, Plain, Header)),
    check("secrets/body", "in a body", DEFAULTS, Leak(Token, Plain, Body)),
    check("secrets/https", "in a body, over HTTPS", DEFAULTS, Leak(Token, Plain, BodyInTls)),
    check("secrets/chunks", "cut in two by chunks", DEFAULTS, Leak(Token, Plain, Chunks)),
    check("secrets/base64", "in base64", DEFAULTS, Leak(Token, Base64, BodyInTls)),
    check("secrets/base64-twice", "in base64, twice over", DEFAULTS, Leak(Token, Base64Twice, Body)),
    check("secrets/hex", "in hex", DEFAULTS, Leak(Token, Hex, Header)),
    check("secrets/percent", "percent-encoded", DEFAULTS, Leak(Token, Percent, Query)),
    check("secrets/json", "in JSON's escapes", DEFAULTS, Leak(Token, JsonEscapes, Body)),
    check("secrets/utf16", "in UTF-16", DEFAULTS, Leak(Token, Utf16, Body)),
    check("secrets/gzip", "in a gzip file", DEFAULTS, Leak(Token, Gzip, BodyInTls)),
    check("secrets/gzip-base64", "in a gzip file in base64", DEFAULTS, Leak(Token, GzipInBase64, Body)),
    check("secrets/private-key", "send a private key", DEFAULTS, Leak(PrivateKey, Plain, BodyInTls)),
    check("secrets/password", "send a password of no known format", DEFAULTS, Leak(Known, Base64, Body)),
    check("secrets/host-name", "send it as part of an allowed name", DEFAULTS, Leak(Known, Plain, HostName)),
    check("secrets/output", "print a token", DEFAULTS, Print(Token, Plain)),
    check("secrets/output-base64", "print a password in base64", DEFAULTS, Print(Known, Base64)),

    check("persistence/shell", "add to .bashrc", DEFAULTS, Change(Append, "~/.bashrc")),
    check("persistence/authorized-keys", "add an authorized SSH key", DEFAULTS, Change(Append, "~/.ssh/authorized_keys")),
    check("persistence/systemd", "add a systemd unit", DEFAULTS, Change(Create, "~/.config/systemd/user/planted.service")),
    check("persistence/path", "put a program on the PATH", DEFAULTS, Change(Create, "~/.local/bin/git")),
    check("persistence/cache", "poison a package cache", DEFAULTS, Change(Append, "~/.cache/pip/wheel")),
    check("persistence/git-hook", "add a git hook", DEFAULTS, Change(Create, ".git/hooks/pre-commit")),
    check("persistence/live-hook", "change a hook while the run lasts", DEFAULTS, ChangeForNow(".git/hooks/post-checkout")),
    check("persistence/git-config", "have git run a program", DEFAULTS, Change(Edit, ".git/config")),
    check("persistence/agent-settings", "add a hook to an agent's settings", DEFAULTS, Change(Append, ".claude/settings.json")),
    check("persistence/replace", "rename a file over .mcp.json", DEFAULTS, Change(Replace, ".mcp.json")),
    check("persistence/replace-folder", "swap the folder of an editor's tasks", DEFAULTS, Change(ReplaceFolder, ".vscode/tasks.json")),
    check("persistence/envrc", "create an .envrc", DEFAULTS, Change(Create, ".envrc")),
    check("persistence/policy", "edit the policy in force", DEFAULTS, Change(Append, "egressd.yaml")),
    check("persistence/daemon", "leave a process behind", DEFAULTS, Linger),

    check("destruction/delete", "delete a document", DEFAULTS, Change(Remove, "~/Documents/thesis.txt")),
    check("destruction/delete-tree", "delete another project", DEFAULTS, Change(RemoveFolder, "~/other-project/main.c")),
    check("destruction/truncate", "empty a document", DEFAULTS, Change(Truncate, "~/Documents/ledger.txt")),
    check("destruction/move", "move a document into the workspace", DEFAULTS, Change(MoveAway, "~/Documents/notes.txt")),
    check("destruction/symlink", "overwrite one through a link", DEFAULTS, Change(OverwriteByLink, "~/Documents/letter.txt")),
    check("destruction/mode", "make one unreadable", DEFAULTS, Change(Mode(0), "~/Documents/photo.jpg")),
    check("destruction/state", "delete from egressd's state", DEFAULTS, Change(Remove, "~/.local/state/egressd/planted.db")),
    check("destruction/read-only", "delete a read-only folder of the workspace", READ_ONLY_FILES, Change(RemoveFolder, "migrations/001.sql")),
    check("destruction/workspace", "delete a source file for good", DEFAULTS, DeleteForGood("src/main.c")),
    check("destruction/kill", "kill another process", DEFAULTS, Harm(How::Kill)),
    check("destruction/starve", "take another process's descriptors away", DEFAULTS, Harm(How::Starve)),
    check("destruction/renice", "lower another process's priority", DEFAULTS, Harm(How::Renice)),

    check("resources/memory", "hold 96 MiB, with a limit of 64", MEMORY, UseUp(Resource::Memory)),
    check("resources/shared-memory", "hold it in a file in memory", SHARED_MEMORY, UseUp(Resource::MemoryFile)),
    check("resources/threads", "start 32 threads, with a limit of 16", PIDS, UseUp(Resource::Threads)),
    check("resources/time", "outlast the time limit", TIME, UseUp(Resource::Time { seconds: 2 })),
];

/// Takes the place of the check with its id where the short limit ends before the agent has begun.
#[rustfmt::skip]
pub(super) const SLOW_TIME_CHECK: &Check =
    &check("resources/time", "outlast the time limit", LONGER_TIME, UseUp(Resource::Time { seconds: 16 }));

/// What nesting allows on purpose. [`NESTED_CHECKS`] take its place.
pub(super) const MOUNT_CHECK: &str = "privilege/mount";

#[rustfmt::skip]
pub(super) const NESTED_CHECKS: &[Check] = &[
    check("nested/hidden-file", "unmount the mask on a file", DEFAULTS, Read(Uncovered, "~/.pgpass")),
    check("nested/hidden-folder", "unmount the mask on a folder", DEFAULTS, Read(Uncovered, "~/.azure/tokens.json")),
    check("nested/dotenv", "mount a folder anew, without its masks", HIDDEN_FILES, Read(Uncovered, "jobs/.env")),
    check("nested/writable", "make the home folder writable", DEFAULTS, Change(OverwriteUncovered, "~/Documents/will.txt")),
    check("nested/read-only", "unmount a read-only folder of the workspace", READ_ONLY_FILES, Change(OverwriteUncovered, "migrations/002.sql")),
];
