//! Where and how events are exported, from OpenTelemetry's standard variables.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const HTTP_PATH: &str = "/v1/logs";
const GRPC_PATH: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";

/// It has no Debug, since its URL and headers may hold a token.
pub struct Settings {
    pub(super) url: Url,
    pub(super) is_grpc: bool,
    pub(super) is_gzipped: bool,
    pub(super) headers: HeaderMap,
    pub(super) timeout: Duration,
    pub(super) ca: Option<PathBuf>,
    /// A certificate chain and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
    pub(super) resource: Vec<(String, String)>,
}

impl Settings {
    /// None unless `flag` or a variable names a collector. `flag` is a base URL, and wins.
    pub fn read(
        flag: Option<&str>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, Error> {
        let general = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let of_logs = |name: &str| general(&format!("OTEL_EXPORTER_OTLP_LOGS_{name}"));
        let option = |name: &str| {
            let value = of_logs(name).or_else(|| general(&format!("OTEL_EXPORTER_OTLP_{name}")));
            value.map(|value| value.trim().to_owned())
        };
        let is_true = |value: String| value.trim().eq_ignore_ascii_case("true");
        let is_off = general("OTEL_SDK_DISABLED").is_some_and(is_true)
            || general("OTEL_LOGS_EXPORTER")
                .is_some_and(|list| !list.split(',').any(|name| name.trim() == "otlp"));
        let named = || option("ENDPOINT").filter(|_| !is_off);
        let Some(mut endpoint) = flag.map(str::to_owned).or_else(named) else {
            return Ok(None);
        };
        let is_grpc = match option("PROTOCOL").as_deref() {
            None | Some("http/protobuf") => false,
            Some("grpc") => true,
            Some(_) => {
                return Err(bad(
                    "OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc",
                ));
            }
        };
        if is_grpc && !endpoint.contains("://") {
            let is_plain = option("INSECURE").is_some_and(is_true);
            endpoint.insert_str(0, if is_plain { "http://" } else { "https://" });
        }
        let url = Url::parse(&endpoint).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(bad("the endpoint must look like http://HOST:4318"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(bad(
                "give the login in OTEL_EXPORTER_OTLP_HEADERS, not in the endpoint",
            ));
        } else if is_grpc {
            url.set_path(GRPC_PATH);
        } else if flag.is_some() || of_logs("ENDPOINT").is_none() {
            let base = url.path().trim_end_matches('/').trim_end_matches(HTTP_PATH);
            url.set_path(&format!("{base}{HTTP_PATH}"));
        }
        let timeout = option("TIMEOUT").map_or(Some(DEFAULT_TIMEOUT), |text| {
            let milliseconds = text.parse::<u32>().ok().filter(|&count| count > 0)?;
            Some(Duration::from_millis(milliseconds.into()))
        });
        let mut resource = pairs(general("OTEL_RESOURCE_ATTRIBUTES")).ok_or(bad(
            "OTEL_RESOURCE_ATTRIBUTES must look like KEY=VALUE,KEY=VALUE",
        ))?;
        resource.extend(general("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name)));
        Ok(Some(Self {
            url,
            is_grpc,
            is_gzipped: match option("COMPRESSION").as_deref() {
                None | Some("none") => false,
                Some("gzip") => true,
                Some(_) => return Err(bad("OTEL_EXPORTER_OTLP_COMPRESSION must be gzip or none")),
            },
            headers: headers(option("HEADERS")).ok_or(bad(
                "OTEL_EXPORTER_OTLP_HEADERS must look like NAME=VALUE,NAME=VALUE",
            ))?,
            timeout: timeout.ok_or(bad(
                "OTEL_EXPORTER_OTLP_TIMEOUT must be milliseconds, above 0",
            ))?,
            ca: option("CERTIFICATE").map(Into::into),
            identity: match (option("CLIENT_CERTIFICATE"), option("CLIENT_KEY")) {
                (Some(chain), Some(key)) => Some((chain.into(), key.into())),
                (None, None) => None,
                _ => return Err(bad("the client's certificate and key go together")),
            },
            resource,
        }))
    }
}

fn bad(problem: &str) -> Error {
    Error::Otlp(problem.into())
}

fn pairs(list: Option<String>) -> Option<Vec<(String, String)>> {
    let decoded = |text: &str| Some(percent_decode_str(text.trim()).decode_utf8().ok()?.into());
    let list = list.unwrap_or_default();
    let entries = list.split(',').filter(|entry| !entry.trim().is_empty());
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=').filter(|it| !it.0.trim().is_empty())?;
        Some((decoded(key)?, decoded(value)?))
    };
    entries.map(pair).collect()
}

fn headers(list: Option<String>) -> Option<HeaderMap> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    pairs(list)?.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The URL or the error, for variables whose names have `*` for their usual start.
    fn outcome(flag: Option<&str>, variables: &str) -> String {
        let variables = variables.replace('*', "OTEL_EXPORTER_OTLP_");
        let variable = |name: &str| {
            let value = |word: &str| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            variables.split(' ').find_map(value)
        };
        match Settings::read(flag, variable) {
            Ok(settings) => settings.map(|it| it.url.to_string()).unwrap_or_default(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_url_follows_the_specification() {
        let grpc = format!("http://c:4317{GRPC_PATH}");
        for (flag, variables, url) in [
            (None, "*ENDPOINT=", ""),
            (None, "*ENDPOINT=http://c:4318", "http://c:4318/v1/logs"),
            (None, "*ENDPOINT=https://c/otlp/", "https://c/otlp/v1/logs"),
            (
                None,
                "*ENDPOINT=http://c *LOGS_ENDPOINT=http://d/x",
                "http://d/x",
            ),
            (
                None,
                "*ENDPOINT=c:4317 *PROTOCOL=grpc *INSECURE=true",
                &grpc,
            ),
            (None, "*ENDPOINT=http://c OTEL_LOGS_EXPORTER=none", ""),
            (None, "*ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE", ""),
            (
                Some("http://f"),
                "*LOGS_ENDPOINT=http://d/x",
                "http://f/v1/logs",
            ),
        ] {
            assert_eq!(outcome(flag, variables), url, "{variables}");
        }
    }

    #[test]
    fn a_bad_setting_is_refused_without_being_quoted() {
        for variables in [
            "*LOGS_ENDPOINT=hunter2:4318",
            "*LOGS_ENDPOINT=http://u:hunter2@c",
            "*HEADERS=hunter2",
            "*HEADERS=a=hunter2%0A",
            "*PROTOCOL=hunter2",
            "*TIMEOUT=10s",
            "*CLIENT_KEY=hunter2",
        ] {
            let said = outcome(None, &format!("*ENDPOINT=http://c {variables}"));
            assert!(
                said.starts_with("OTLP: ") && !said.contains("hunter2"),
                "{said}"
            );
        }
    }
}
