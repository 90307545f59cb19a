//! Gets one value from whichever source a credential names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use egressd_policy::{Credential, EndpointUrl, Network};
use egressd_proxy::{LiveValue, Secret, TokenClient};
use egressd_sandbox_launch::Variables;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::reading::{self, Surroundings};
use super::{aws, github_app, oauth, stored};

pub(super) struct Source {
    pub(super) credential: Credential,
    around: Surroundings,
    /// Set if the user's stored login is the source. No program in this workspace is asked for it.
    stored_for: Option<PathBuf>,
    issuer: Option<Issuer>,
    /// The latest refresh token, if it has no file.
    refresh_token: Option<String>,
}

/// A server that mints tokens.
pub(super) struct Issuer {
    pub(super) url: EndpointUrl,
    pub(super) client: TokenClient,
}

pub(super) struct Obtained {
    pub(super) secret: Secret,
    /// How long its issuer says that it lasts.
    pub(super) lifetime: Option<Duration>,
}

/// Credentials with the same identity have the same value, whatever their hosts.
pub(super) fn identity(it: &Credential) -> String {
    let aws = it.aws.as_ref().map(|aws| (&aws.profile, &aws.command));
    let minted = (&it.oauth2, &it.gcp, &it.github_app, &it.login);
    format!(
        "{:?}",
        (&it.env, &it.file, &it.command, it.ttl, aws, minted)
    )
}

impl Source {
    pub(super) fn new(
        credential: &Credential,
        variables: &Variables,
        workspace: Option<&Path>,
        wants_stored: bool,
    ) -> Self {
        let mut source = Self {
            credential: credential.clone(),
            around: Surroundings {
                variables: variables.clone(),
                path: None,
            },
            stored_for: workspace.filter(|_| wants_stored).map(Into::into),
            issuer: None,
            refresh_token: None,
        };
        // Its programs start while the agent runs, which could have put others in their place.
        if let Some(workspace) = workspace.filter(|_| source.may_expire()) {
            source.around.path =
                stored::trusted_path(variables, workspace).filter(|it| !it.is_empty());
        }
        source
    }

    fn is_minted(&self) -> bool {
        let it = &self.credential;
        it.oauth2.is_some() || it.gcp.is_some() || it.github_app.is_some()
    }

    fn may_expire(&self) -> bool {
        self.is_minted() || self.credential.ttl.is_some() || self.has_aws_command()
    }

    pub(super) fn is_slow(&self) -> bool {
        let it = &self.credential;
        self.is_minted() || !it.command.is_empty() || self.has_aws_command()
    }

    fn has_aws_command(&self) -> bool {
        let aws = self.credential.aws.as_ref();
        aws.is_some_and(|aws| {
            !self.credential.is_from_variable()
                || aws::profile_name(aws, &self.around.variables).is_some()
        })
    }

    pub(super) fn find_issuer(&mut self, network: &Network) -> Result<()> {
        let url = match &self.credential {
            Credential {
                oauth2: Some(client),
                ..
            } => client.token_url.clone(),
            Credential { gcp: Some(gcp), .. } => Some(oauth::GoogleKey::read(gcp)?.token_url),
            Credential {
                github_app: Some(app),
                ..
            } => github_app::api_url(app),
            _ => None,
        };
        let variable = |name: &str| self.around.variables.text(name).map(Into::into);
        self.issuer = url.map(|url| Issuer {
            client: TokenClient::new(&url, network, variable),
            url,
        });
        Ok(())
    }

    /// Changes whenever the value would, as far as can be told without running anything.
    pub(super) fn fingerprint(&self) -> [u8; 32] {
        let it = &self.credential;
        // egressd rewrites this one itself, and reads it at each refresh.
        let rotating = (it.oauth2.as_ref()).and_then(|it| it.refresh_token.as_ref()?.file.as_ref());
        let files = it
            .files()
            .map(|file| match Some(file) == rotating || !file.is_file() {
                true => json!(file.exists()),
                false => json!(reading::file(file).ok()),
            });
        let variables = it.variables().map(|name| self.around.variables.text(name));
        let route = self.issuer.as_ref().map(|it| format!("{:?}", it.client));
        let all = json!([
            identity(it),
            Vec::from_iter(files),
            Vec::from_iter(variables),
            route
        ]);
        Sha256::digest(all.to_string()).into()
    }

    /// None if it has no value. `live` is told of the other secrets that the source uses.
    pub(super) fn obtain(&mut self, live: &LiveValue) -> Result<Option<Obtained>> {
        let (it, around) = (&self.credential, &self.around);
        if let Some(((workspace, store), forge)) =
            self.stored_for.as_ref().zip(it.stored).zip(it.forge())
        {
            return Ok(stored::find(store, &forge.host, &around.variables, workspace).map(fixed));
        }
        let issuer = || self.issuer.as_ref().context("it has no issuer");
        let minted = match it {
            Credential {
                oauth2: Some(client),
                ..
            } => oauth::mint(client, issuer()?, around, &mut self.refresh_token, live),
            Credential { gcp: Some(gcp), .. } => {
                oauth::GoogleKey::read(gcp)?.mint(gcp, issuer()?, live)
            }
            Credential {
                github_app: Some(app),
                ..
            } => github_app::mint(app, issuer()?),
            _ => return read(it, around),
        };
        minted.map(Some)
    }
}

fn fixed(token: String) -> Obtained {
    Obtained {
        secret: Secret::Token(token),
        lifetime: None,
    }
}

/// For a source that asks no server.
pub(super) fn read(credential: &Credential, around: &Surroundings) -> Result<Option<Obtained>> {
    let text = match (&credential.file, &credential.aws) {
        (Some(file), _) => reading::file(file)?,
        _ if !credential.command.is_empty() => around.command(&credential.command)?,
        (_, Some(aws)) => return aws::find(aws, around),
        _ => around.variable(&credential.env)?,
    };
    match credential.aws {
        Some(_) => text.as_deref().map(aws::parse).transpose(),
        None => Ok(text.map(fixed)),
    }
}

/// False if its `file` has no value.
pub(super) fn check_files(credential: &Credential) -> Result<bool> {
    if credential.file.is_some() {
        let Some(found) = read(credential, &Surroundings::default())? else {
            return Ok(false);
        };
        LiveValue::default().set(found.secret, None)?;
    }
    (credential.files()).try_for_each(|file| reading::key_file(file).map(drop))?;
    (credential.gcp.iter()).try_for_each(|gcp| oauth::GoogleKey::read(gcp).map(drop))?;
    (credential.github_app.iter()).try_for_each(|app| github_app::key(app).map(drop))?;
    Ok(true)
}

/// The time from now until one in RFC 3339's form.
pub(super) fn time_until(end: &str) -> Result<Duration> {
    let end: jiff::Timestamp = end.parse().ok().context("its expiry is not a time")?;
    let left = Duration::try_from(end.duration_since(jiff::Timestamp::now()));
    left.ok().with_context(|| format!("it expired at {end}"))
}
