//! Secrets under any vendor's name, and in the files that hold credentials.

use super::redact;
use crate::samples::{Encoding, Generator};
use crate::{Confidence, Engine};

#[track_caller]
fn assert_masked(template: &str, secret: &str, rule: &str) {
    assert_eq!(
        redact(template.replace("SECRET_HERE", secret)),
        template.replace("SECRET_HERE", &format!("[REDACTED:{rule}]"))
    );
}

#[test]
fn a_random_value_is_found_under_any_vendors_name_and_in_any_syntax() {
    let key = Generator::new(1).alphanumeric(31) + "7";
    for template in [
        "vendor_key = SECRET_HERE\n",
        "{\"arrowKey\": \"SECRET_HERE\"}",
        "acme.key=SECRET_HERE",
        "Acme API key: SECRET_HERE",
        "VAULT_CLIENT_TOKEN=SECRET_HERE",
        "connect -Password SECRET_HERE",
        "API_KEY_ACME=SECRET_HERE",
        "ENV ACME_TOKEN SECRET_HERE\n",
        "api_key: str = \"SECRET_HERE\"",
        "client.setApiKey(\"SECRET_HERE\");",
        "define('ACME_SECRET', 'SECRET_HERE');",
        "<password>SECRET_HERE</password>",
        "<add key=\"ClearTextPassword\" value=\"SECRET_HERE\" />",
        "- name: ACME_TOKEN\n  value: SECRET_HERE\n",
        "Server=db;User Id=sa;Password=SECRET_HERE;Encrypt=true",
        "jdbc:mysql://db/app?user=app&password=SECRET_HERE",
        "users:\n- name: admin\n  user:\n    token: SECRET_HERE\n",
    ] {
        assert_masked(template, &key, "labelled-secret");
    }
}

#[test]
fn tokens_are_found_with_no_label() {
    let mut random = Generator::new(2);
    let hex = |random: &mut Generator, count: usize| -> String {
        (0..count)
            .map(|_| format!("{:x}", random.below(16)))
            .collect()
    };
    let (a, h) = (random.alphanumeric(300), hex(&mut random, 64));
    let uuid = [&h[..8], &h[8..12], &h[12..16], &h[16..20], &h[20..32]].join("-");
    for (token, rule) in [
        (format!("ops_eyJ{a}"), "1password-service-token"),
        (
            format!("tskey-auth-k{}CNTRL-{}", &a[..6], &a[6..38]),
            "tailscale-key",
        ),
        (format!("shpat_{}", &h[..32]), "shopify-token"),
        (
            format!("glsa_{}_{}", &a[..32], &h[..8]),
            "grafana-service-token",
        ),
        (format!("sntryu_{h}"), "sentry-user-token"),
        (
            format!("ntn_{}{}", "4".repeat(11), &a[..35]),
            "notion-token",
        ),
        (format!("phx_{}", &a[..47]), "posthog-key"),
        (format!("HRKU-AA{}", &a[..58]), "heroku-token"),
        (format!("figd_{}", &a[..40]), "figma-token"),
        (format!("pul-{}", &h[..40]), "pulumi-token"),
        (
            format!("CCIPAT_{}_{}", &a[..22], &h[..40]),
            "circleci-token",
        ),
        (format!("sq0atp-{}", &a[..22]), "square-token"),
        (format!("whsec_{}", &a[..32]), "stripe-webhook-secret"),
        (format!("glrtr-{}", &a[..20]), "gitlab-runner"),
        (format!("glwt-{}", &a[..20]), "gitlab-other"),
        (format!("{}-us14", &h[..32]), "mailchimp-key"),
        (
            format!(
                "webhook.office.com/webhookb2/{uuid}@{uuid}/IncomingWebhook/{}/{uuid}",
                &h[32..]
            ),
            "teams-webhook",
        ),
    ] {
        assert_masked("see SECRET_HERE now", &token, rule);
        let found = Engine::default().scan(token.as_bytes());
        assert_eq!(found[0].confidence(), Confidence::High);
    }
    let session = format!("AQ{}", &a[..94]);
    assert_masked(
        &format!("00D{}!SECRET_HERE", &a[..12]),
        &session,
        "salesforce-token",
    );
}

#[test]
fn an_aws_key_id_with_no_digit_is_found() {
    let id = ["AKIA", "QZXJWVKQ", "HBFZMXPD"].concat();
    assert_masked("SECRET_HERE", &id, "aws-access-key-id");
}

#[test]
fn credential_files_are_known() {
    let mut random = Generator::new(3);
    let netrc = "machine git.internal\n  login me\n  password SECRET_HERE\n";
    assert_masked(netrc, "sunflowerfield", "netrc-password");
    let wireguard = "[Interface]\nPrivateKey = SECRET_HERE\nAddress = 10.0.0.2/32\n";
    assert_masked(wireguard, &(random.alphanumeric(43) + "="), "wireguard-key");

    let armour = |title: &str, inside: &str| {
        format!(
            "{0}BEGIN {title}{0}\n{inside}\n{0}END {title}{0}",
            "-".repeat(5)
        )
    };
    let lines = [64, 64, 20]
        .map(|count| random.alphanumeric(count))
        .join("\n");
    let preamble = format!(
        "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-256-CBC,{}",
        "0A1F".repeat(8)
    );
    let odd = armour(
        "RSA PRIVATE KEY",
        &format!("{preamble}\n\n{}", lines.to_lowercase()),
    );
    assert_masked("SECRET_HERE", &odd, "private-key-pem");
    for key in [
        armour("ENCRYPTED PRIVATE KEY", &lines),
        armour("RSA PRIVATE KEY", &format!("{preamble}\n\n{lines}")),
    ] {
        assert_masked("SECRET_HERE\n", &key, "private-key-pem");
        let kubeconfig = [
            b"client-key-data: ",
            &Encoding::Base64.apply(key.as_bytes())[..],
        ];
        assert!(
            redact(kubeconfig.concat()).starts_with("client-key-data: [REDACTED:private-key-pem]")
        );
    }
}

#[test]
fn a_django_key_is_found_whatever_symbols_it_drew() {
    const SYMBOLS: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789!@#$%^&*(-_=+)";
    let mut random = Generator::new(4);
    for _ in 0..50 {
        let key: String = (0..50)
            .map(|_| char::from(SYMBOLS[random.below(50)]))
            .collect();
        assert_masked(
            "SECRET_KEY = 'SECRET_HERE'",
            &format!("django-insecure-{key}"),
            "labelled-secret",
        );
        assert_masked(
            "DJANGO_SECRET_KEY=SECRET_HERE\n",
            &format!("k{key}"),
            "labelled-secret",
        );
        assert_masked("secret_key: \"SECRET_HERE\"", &key, "labelled-secret");
    }
}
