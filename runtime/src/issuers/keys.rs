//! An issuer's public keys: from a file, or fetched by OpenID discovery and kept fresh.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use egressd_policy::{EndpointUrl, Issuer, Policy};
use egressd_proxy::TokenClient;
use egressd_sandbox_launch::Variables;
use hyper::Request;
use hyper::header::AUTHORIZATION;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::notices::inert;

/// So long does it take to notice that an issuer has withdrawn a key.
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);
/// Tokens with made-up key ids can have the keys fetched, but no more often than this.
const FETCH_PAUSE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(15);
/// Keys that could not be fetched again for this long are dropped.
const MAX_AGE: Duration = Duration::from_hours(24);
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_KEYS: usize = 100;

pub(super) struct Key {
    pub(super) id: Option<String>,
    pub(super) public: DecodingKey,
    pub(super) fingerprint: String,
}

pub(super) struct KeySet {
    url: String,
    /// None if the keys are a file's.
    discovery: Option<Discovery>,
    state: Mutex<State>,
    /// Held during a fetch, so that all who wait share it.
    fetching: Arc<tokio::sync::Mutex<()>>,
}

struct Discovery {
    policy: Arc<Policy>,
    environment: Variables,
    token_file: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct State {
    keys: Arc<[Key]>,
    fetched_at: Option<Instant>,
    tried_at: Option<Instant>,
}

impl KeySet {
    pub(super) fn new(
        issuer: &Issuer,
        policy: &Arc<Policy>,
        environment: &Variables,
    ) -> Result<Self> {
        let from_file = |file: &PathBuf| {
            let keys = read(file).and_then(|text| parse_keys(&serde_json::from_str(&text)?));
            keys.with_context(|| format!("cannot use the JWK set in {}", file.display()))
        };
        let keys = issuer.jwks_file.as_ref().map(from_file).transpose()?;
        let discovery = keys.is_none().then(|| Discovery {
            policy: policy.clone(),
            environment: environment.clone(),
            token_file: issuer.token_file.clone(),
        });
        let state = State {
            keys: keys.unwrap_or_default(),
            ..State::default()
        };
        Ok(Self {
            url: issuer.url.clone(),
            discovery,
            state: state.into(),
            fetching: Arc::default(),
        })
    }

    /// Goes on with the keys that were fetched under the last policy.
    pub(super) fn inherit(&self, earlier: &Self) {
        if self.url == earlier.url && self.discovery.is_some() && earlier.discovery.is_some() {
            let state = earlier.state.lock().clone();
            *self.state.lock() = state;
        }
    }

    pub(super) fn keys(&self) -> Arc<[Key]> {
        self.state.lock().keys.clone()
    }

    /// False if the last fetch failed.
    pub(super) fn is_up(&self) -> bool {
        let state = self.state.lock();
        state.fetched_at == state.tried_at
    }

    pub(super) fn is_due(&self) -> bool {
        let pause = if self.is_up() {
            REFRESH_INTERVAL
        } else {
            RETRY_PAUSE
        };
        self.discovery.is_some()
            && self.fetching.try_lock().is_ok()
            && (self.state.lock().tried_at).is_none_or(|then| then.elapsed() > pause)
    }

    /// Returns after a fetch that began after the call, unless the issuer has just failed to answer.
    /// `then` follows any fetch, even if the caller has gone.
    pub(super) async fn fetch(self: Arc<Self>, then: impl FnOnce() + Send + 'static) {
        let asked_at = Instant::now();
        if self.discovery.is_none() {
            return;
        }
        let turn = self.fetching.clone().lock_owned().await;
        let tried_at = self.state.lock().tried_at;
        if let Some(last) = tried_at {
            if last > asked_at || !self.is_up() && last.elapsed() < FETCH_PAUSE {
                return;
            }
            tokio::time::sleep_until((last + FETCH_PAUSE).into()).await;
        }
        let fetch = move || {
            self.fetch_now();
            then();
            drop(turn);
        };
        let _ = tokio::task::spawn_blocking(fetch).await;
    }

    fn fetch_now(&self) {
        let Some(discovery) = &self.discovery else {
            return;
        };
        let (was_up, fetched) = (self.is_up(), discovery.fetch(&self.url));
        let (mut state, now) = (self.state.lock(), Some(Instant::now()));
        state.tried_at = now;
        match fetched {
            Ok(keys) => (state.keys, state.fetched_at) = (keys, now),
            Err(error) => {
                if state
                    .fetched_at
                    .is_some_and(|then| then.elapsed() > MAX_AGE)
                {
                    state.keys = Arc::default();
                }
                if was_up {
                    let fault = format!("cannot fetch the keys of {}: {error:#}", self.url);
                    tracing::warn!("{}", inert(&fault));
                }
            }
        }
    }
}

impl Discovery {
    fn fetch(&self, issuer: &str) -> Result<Arc<[Key]>> {
        let base = issuer.trim_end_matches('/');
        let about = self.get(&format!("{base}/.well-known/openid-configuration"))?;
        ensure!(
            about["issuer"] == issuer,
            "its configuration is that of another issuer"
        );
        let url = about["jwks_uri"].as_str();
        parse_keys(&self.get(url.context("its configuration has no jwks_uri")?)?)
    }

    fn get(&self, url: &str) -> Result<Value> {
        let url = EndpointUrl::parse(url);
        let url = url.context("its keys are not at an https URL")?;
        let mut request = Request::get(url.path());
        if let Some(file) = &self.token_file {
            let token = read(file).with_context(|| format!("cannot read {}", file.display()))?;
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let variable = |name: &str| self.environment.text(name).map(str::to_owned);
        let client = TokenClient::new(&url, self.policy.network(), variable);
        let reply = client
            .send(request.body(String::new())?)
            .map_err(|cause| anyhow!(cause))?;
        ensure!(
            reply.status().is_success(),
            "it answered {}",
            reply.status()
        );
        serde_json::from_slice(reply.body()).context("its answer is not JSON")
    }
}

fn read(file: &Path) -> Result<String> {
    let mut content = Vec::new();
    std::fs::File::open(file)?
        .take(MAX_FILE_BYTES)
        .read_to_end(&mut content)?;
    egressd_policy::syntax::decode(content).map_err(|why| anyhow!(why))
}

/// Keys of other kinds, or for other uses, are left out. A shared secret is never taken for a key.
fn parse_keys(set: &Value) -> Result<Arc<[Key]>> {
    let key = |entry: &Value| {
        let jwk: Jwk = serde_json::from_value(entry.clone()).ok()?;
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = jwk
            .common
            .public_key_use
            .is_none_or(|it| it == PublicKeyUse::Signature);
        let material = serde_json::to_vec(&jwk.algorithm).ok()?;
        (signs && public.family() != AlgorithmFamily::Hmac).then(|| Key {
            id: jwk.common.key_id,
            fingerprint: hex::encode(Sha256::digest(material)),
            public,
        })
    };
    let entries = set["keys"].as_array().context("it has no list of `keys`")?;
    let keys: Arc<[Key]> = entries.iter().filter_map(key).take(MAX_KEYS).collect();
    ensure!(
        !keys.is_empty(),
        "it has no RSA, EC or Ed25519 key for signatures"
    );
    Ok(keys)
}
