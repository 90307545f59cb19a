//! Every wait and buffer of the proxy. docs/limits.md lists them for operators.

use std::time::Duration;

/// From accepting a connection to a whole first request; also a whole TLS handshake.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(10);
/// From one response on a kept-alive connection to the next whole request head.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// A pause in a request body of known length.
pub(crate) const BODY_PAUSE: Duration = Duration::from_secs(30);
pub(crate) const DNS: Duration = Duration::from_secs(10);
/// All attempts to connect to one host.
pub(crate) const CONNECT: Duration = Duration::from_secs(10);
/// A request with no byte moving, unless `network.idle_timeout` is set. Model APIs may think for ten minutes in silence.
pub(crate) const HTTP_IDLE: Duration = Duration::from_mins(15);
pub(crate) const TUNNEL_IDLE: Duration = Duration::from_mins(60);
/// The same, once one side has closed its half.
pub(crate) const HALF_CLOSED_IDLE: Duration = Duration::from_mins(5);
/// What lasts longer than this has its opening recorded as well as its close.
pub(crate) const LONG_FLOW: Duration = Duration::from_millis(500);
/// How long a refused client may go on sending, so that it can read why it was refused.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

pub(crate) const HEAD_BYTES: usize = 64 << 10;
/// What one HTTP/1 connection reads ahead of a slow receiver.
pub(crate) const HTTP_BUFFER_BYTES: usize = 256 << 10;
/// The first bytes of a tunnel that are read to learn what it carries.
pub(crate) const OPENING_BYTES: usize = 64 << 10;

pub(crate) const HTTP2_STREAMS: u32 = 256;
/// Under a small memory budget it is less.
pub(crate) const HTTP2_STREAM_WINDOW: u32 = 2 << 20;
/// More than all of a connection's streams can fill, so that stalled ones never stall another.
pub(crate) const HTTP2_WINDOW: u32 = 2 * HTTP2_STREAMS * HTTP2_STREAM_WINDOW;

/// The least and the most that the memory budget is by default, where no cgroup has a limit.
pub(crate) const DEFAULT_MEMORY_BYTES: (u64, u64) = (256 << 20, 2 << 30);
/// The smallest memory budget.
pub(crate) const LEAST_MEMORY_BYTES: u64 = 32 << 20;
/// What a client's connection is charged, whatever it carries.
pub(crate) const SOCKET_BYTES: usize = 4 << 10;
/// What each side of a connection is charged besides, while it is read as HTTP.
pub(crate) const HTTP_CONNECTION_BYTES: usize = 32 << 10;
/// What a request is charged beside its head, until its response comes.
pub(crate) const REQUEST_BYTES: usize = 8 << 10;
/// A client's socket, and two to look a name up or to race two addresses.
pub(crate) const DESCRIPTORS_A_FLOW: usize = 3;
/// A client that holds no more than these never loses a connection to make room.
pub(crate) const SPARED_BYTES: usize = 1 << 20;
pub(crate) const SPARED_DESCRIPTORS: usize = 16;
/// A body whose readers hold less is never refused memory, and makes no other wait.
pub(crate) const LARGE_BODY_BYTES: usize = 1 << 20;
/// While a client's large bodies hold one such part of the budget, its further uploads wait, for so long.
pub(crate) const UNPACKING_PART: usize = 8;
pub(crate) const UNPACKING_WAIT: Duration = Duration::from_mins(5);
/// How long a step of unpacking waits for memory or disk.
pub(crate) const STEP_WAIT: Duration = Duration::from_secs(5);
/// Half of tokio's blocking threads.
pub(crate) const UNPACKING_THREADS: usize = 256;
/// What is scanned or decoded at one go on a thread that carries traffic.
pub(crate) const LIGHT_BYTES: usize = 512 << 10;

/// A request body up to this size is scanned whole before any of the request is sent.
pub(crate) const GATHERED_BYTES: usize = 4 << 20;
/// Bodies up to this size fit in a connection's own buffer, and need no room in the shared budget.
pub(crate) const UNBUDGETED_BYTES: usize = 16 << 10;
/// A JSON body of this size is kept, to compare the next with: so many of one client's, and all of them in
/// one such part of the memory budget, each with a scanner's state.
pub(crate) const CONVERSATION_BYTES: usize = 32 << 10;
pub(crate) const CONVERSATIONS_A_CLIENT: usize = 4;
pub(crate) const CONVERSATIONS_PART: usize = 16;
pub(crate) const SCANNER_BYTES: usize = 256 << 10;
/// A body of unknown length that pauses this long is a stream, and is not waited for.
pub(crate) const GATHER_PAUSE: Duration = Duration::from_millis(50);
/// What is read of a request that waited for approval before any is sent: more than the kernels
/// at both ends can hold of a client that has left. A longer pause shows that it has not.
pub(crate) const HELD_READ_AHEAD: (usize, Duration) = (32 << 20, Duration::from_millis(500));
/// All the packs and zips that wait on disk to be scanned.
pub(crate) const SPOOLED_BYTES: u64 = 6 << 30;
/// How much of the start of a push is kept, to decide on its refs or to name them in a refusal.
/// It holds about 10,000 refs.
pub(crate) const GIT_COMMAND_BYTES: usize = 1 << 20;
/// The refs that one question names, which leaves room for the repository in what a person is shown.
pub(crate) const GIT_QUESTION_BYTES: usize = 1000;
/// How long the rest of a refused push is read and dropped, so that git can be told why.
pub(crate) const GIT_DRAIN: Duration = Duration::from_mins(10);
/// The secrets in one request that get an event each. All are counted in the metrics.
pub(crate) const RECORDED_FINDINGS: usize = 64;
/// The total size of the secrets behind one client's placeholders. The oldest are forgotten first.
pub(crate) const VAULT_BYTES: usize = 1 << 20;

/// The latest values of one credential that are hidden in responses, beside its present one.
pub(crate) const SCRUBBED_VALUES: usize = 64;
/// The tokens and keys that hosts have issued for one credential. The oldest are forgotten first.
pub(crate) const ISSUED_SECRETS: usize = 4096;
/// A request to a token endpoint that is read for placeholders.
pub(crate) const GRANT_BYTES: usize = 64 << 10;
/// Such an endpoint's reply.
pub(crate) const ISSUED_REPLY_BYTES: usize = 1 << 20;
/// One request of egressd's own for a token, from the name lookup to the end of the reply.
pub(crate) const MINTING: Duration = Duration::from_secs(20);
/// How long a request that finds its credential expired waits for the refresh.
pub(crate) const REFRESH_WAIT: Duration = Duration::from_secs(30);
/// A body that is read whole to be signed for AWS. Lambda takes up to 70 MB.
pub(crate) const SIGNED_BODY_BYTES: usize = 80 << 20;
/// How long a presigned URL lasts once it has been signed again, which is just before it is sent.
pub(crate) const PRESIGNED_AGAIN: Duration = Duration::from_mins(5);

/// What is fetched and scanned on each side of a byte range: more than any secret, encoded.
pub(crate) const RANGE_MARGIN: u64 = 16 << 10;
/// The pause after which the end of a stream that is not HTTP is sent, though it may start a secret.
pub(crate) const STREAM_PAUSE: Duration = Duration::from_millis(40);
/// What a compressed request may decode to, if it is read for addresses or logins.
pub(crate) const CHECKED_BYTES: u64 = 1 << 30;
/// How many addresses of one model request or WebSocket are remembered, so that each is decided only once.
pub(crate) const REMEMBERED_ADDRESSES: usize = 256;

/// What a compressed reply of a model is decoded to, to read its usage. The rest is counted by its size.
pub(crate) const METERED_BYTES: usize = 64 << 20;
pub(crate) const MODEL_NAME_BYTES: usize = 127;
/// The models that the metrics tell apart.
pub(crate) const MODEL_LABELS: usize = 100;

/// Together 32 MiB: half of what Linux grants an ordinary user by default.
pub(crate) const PIPES: usize = 64;
pub(crate) const PIPE_BYTES: usize = 512 << 10;
/// A receiver this slow loses its pipe to other tunnels.
pub(crate) const PIPE_STALL: Duration = Duration::from_millis(100);
pub(crate) const COPY_BYTES: usize = 64 << 10;

/// Idle upstream connections of one client.
pub(crate) const POOLED: usize = 1024;
pub(crate) const POOLED_WHEN_SHORT: usize = 8;
pub(crate) const POOLED_IDLE: Duration = Duration::from_secs(30);
/// So many of one client's are closed at a time, this far apart.
pub(crate) const POOLED_CLOSING: (usize, Duration) = (4, Duration::from_millis(1));
pub(crate) const CACHED_NAMES: usize = 16_384;
pub(crate) const ADDRESSES_PER_NAME: usize = 16;
/// The least of the descriptor limit that traffic leaves to the admin port, the audit log and sessions.
pub(crate) const RESERVED_DESCRIPTORS: u64 = 256;
/// Hosts that people have opened while the proxy runs.
pub(crate) const HOST_GRANTS: usize = 1024;
/// One delivery to a webhook, from the name lookup to the status.
pub(crate) const WEBHOOK: Duration = Duration::from_secs(10);
