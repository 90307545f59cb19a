//! The answers of every replica's name server, in Redis: a hash for each caller.

use std::sync::Arc;
use std::time::Duration;

use egressd_proxy::{MAX_NAMES_OF_CALLER, NameKey};
use redis::aio::MultiplexedConnection;

use crate::{Endpoint, Error, quotas};

const PREFIX: &str = "egressd:1:names:";
/// How long a caller's names outlast its last lookup.
const LIFE: Duration = Duration::from_hours(24);
const KEEP: &str = "
if redis.call('HLEN', KEYS[1]) >= tonumber(ARGV[3]) then
  redis.call('HDEL', KEYS[1], redis.call('HRANDFIELD', KEYS[1]))
end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[4])";

pub(super) struct Shared {
    connection: MultiplexedConnection,
    /// The name under which the server has [`KEEP`].
    script: String,
}

impl Shared {
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, Error> {
        let (connection, script) = quotas::connect(endpoint, KEEP).await?;
        Ok(Self { connection, script })
    }

    /// Stores `kept`, and gives the name of each of `sought`.
    pub(super) async fn exchange(
        &mut self,
        kept: &[(NameKey, Arc<str>)],
        sought: &[NameKey],
    ) -> Result<Vec<Option<String>>, Error> {
        let key = |lookup: &NameKey| {
            [
                format!("{PREFIX}{}", lookup.caller),
                lookup.address.to_string(),
            ]
        };
        let mut calls = redis::pipe();
        for (lookup, name) in kept {
            let call = calls.cmd("EVALSHA").arg(&self.script).arg(1);
            let call = call.arg(&key(lookup)[..]).arg(&**name);
            call.arg(MAX_NAMES_OF_CALLER).arg(LIFE.as_secs()).ignore();
        }
        for lookup in sought {
            calls.cmd("HGET").arg(&key(lookup)[..]);
        }
        Ok(calls.query_async(&mut self.connection).await?)
    }
}
