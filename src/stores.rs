//! The flags that say where a fleet's shared stores are.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use egressd_fleet::Endpoint;

#[derive(Args)]
pub(crate) struct PostgresFlags {
    /// The fleet's audit archive, clients and questions: postgres://USER@HOST/DATABASE. Give a
    /// URL that has a password in EGRESSD_POSTGRES or --postgres-file
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// A file that holds that URL
    #[arg(long, value_name = "FILE", conflicts_with = "postgres")]
    postgres_file: Option<PathBuf>,
    /// The CA of PostgreSQL's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    postgres_ca: Option<PathBuf>,
}

impl PostgresFlags {
    pub(crate) fn endpoint(&self) -> Result<Option<Endpoint>> {
        endpoint(
            "postgres",
            &self.postgres,
            &self.postgres_file,
            &self.postgres_ca,
        )
    }

    pub(crate) fn required(&self) -> Result<Endpoint> {
        (self.endpoint()?)
            .context("name the archive with --postgres, --postgres-file or EGRESSD_POSTGRES")
    }
}

#[derive(Args)]
pub(crate) struct RedisFlags {
    /// Where replicas share quotas and names, Redis or Valkey: rediss://HOST:PORT/NUMBER. Give a URL that
    /// has a password in EGRESSD_REDIS or --redis-file
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// A file that holds that URL
    #[arg(long, value_name = "FILE", conflicts_with = "redis")]
    redis_file: Option<PathBuf>,
    /// The CA of Redis's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    redis_ca: Option<PathBuf>,
}

impl RedisFlags {
    pub(crate) fn endpoint(&self) -> Result<Option<Endpoint>> {
        endpoint("redis", &self.redis, &self.redis_file, &self.redis_ca)
    }
}

fn endpoint(
    flag: &str,
    url: &Option<String>,
    file: &Option<PathBuf>,
    ca: &Option<PathBuf>,
) -> Result<Option<Endpoint>> {
    // Read here and not by clap, whose messages would show the value. An empty one is an error
    // later: a secret that failed to expand must not turn the store off.
    let variable = || std::env::var_os(format!("EGRESSD_{}", flag.to_uppercase()));
    let endpoint = (url.clone().map(Endpoint::from_argument))
        .or_else(|| file.clone().map(Endpoint::from_file))
        .or_else(|| {
            Some(Endpoint::from_variable(
                variable()?.to_string_lossy().into(),
            ))
        });
    ensure!(
        endpoint.is_some() || ca.is_none(),
        "--{flag}-ca needs --{flag} or --{flag}-file"
    );
    Ok(endpoint.map(|endpoint| endpoint.trusting(ca.clone())))
}
