//! What only looks like a secret, and how sure a finding is.

use super::{redact, token};
use crate::samples::{Encoding, Generator};
use crate::{Confidence, Engine, is_secret_setting};

#[test]
fn names_ids_and_code_are_no_findings() {
    let random = Generator::new(1).alphanumeric(31) + "7";
    let address = token("rubygems-key").split_off(17);
    for text in [
        r#"{"secret": "my-app-tls-v2"}"#,
        &format!(r#"{{"token": "0x{address}"}}"#),
        &format!(r#"{{"file_token": "{random}"}}"#),
        &format!("authenticity_token={random}&csrfmiddlewaretoken={random}"),
        &format!(r#"{{"key": "{random}", "objectKey": "{random}", "public_key": "{random}"}}"#),
        &format!("stripe_key = pk_live_{random}\nAPI_KEY_ID={random}"),
        "password=sha256_crypt",
        "password: form.value.password2!,",
        "private_key: ed25519.Ed25519PrivateKey,",
        r#""input_cost_per_token": 1.5000999999999998e-07,"#,
        "the login page password reset2 flow",
        "docker run -u 1000:1000abc9X image",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn firebases_web_configuration_is_public_and_other_google_keys_are_not() {
    let key = token("google-api-key");
    for text in [
        format!(r#"{{apiKey:"{key}",authDomain:"shop.firebaseapp.com",projectId:"shop"}}"#),
        format!("{{\n  \"authDomain\": \"shop.example\",\n  \"apiKey\": \"{key}\"\n}}"),
    ] {
        assert_eq!(redact(&text), text);
    }
    let other = format!(r#"new Model({{apiKey:"{key}"}}); init({{authDomain:"a"}})"#);
    assert!(!redact(other).contains(&key));
}

#[test]
fn a_tokens_shape_inside_a_pictures_base64_is_no_finding() {
    let mut random = Generator::new(2);
    let square = format!("EAAA{}", random.alphanumeric(60));
    let google = format!("AIza{}", random.alphanumeric(35));
    for token in [token("aws-access-key-id"), google, square.clone()] {
        assert!(!redact(format!("/a/{token}/b")).contains(&token));
        let [before, after] = [0; 2].map(|_| random.alphanumeric(200));
        let picture = format!(r#"{{"data":"iVBORw0KGgo{before}/{token}+{after}"}}"#);
        assert_eq!(redact(&picture), picture);
    }
    let wrapped = format!("{}\n{square}\n", random.alphanumeric(64));
    assert_eq!(redact(&wrapped), wrapped);
    assert!(!redact(format!("{square}\n{square}\n")).contains(&square));

    let noise: Vec<u8> = (0..6_000_000).map(|_| random.below(256) as u8).collect();
    for encoding in [
        Encoding::Base64,
        Encoding::Base64Url,
        Encoding::Base64Wrapped,
    ] {
        assert_eq!(Engine::default().scan(&encoding.apply(&noise)), []);
    }
}

#[test]
fn a_finding_says_how_sure_it_is() {
    let (human, random) = (
        ["Wint", "er2031"].concat(),
        Generator::new(3).alphanumeric(24),
    );
    let made_up = ["new", "Password1"].concat();
    let mut builder = Engine::builder();
    builder.known_value("PASSWORD", b"oldPassword7").unwrap();
    for (text, confidence) in [
        (format!("password={}", token("npm-token")), Confidence::High),
        (token("private-key-pem"), Confidence::High),
        (["password=old", "Password7"].concat(), Confidence::High),
        (token("jwt"), Confidence::Medium),
        (format!("password={human}"), Confidence::Medium),
        (
            format!("redis://app:{human}@cache.internal"),
            Confidence::Medium,
        ),
        (
            format!("redis://app:{random}@localhost"),
            Confidence::Medium,
        ),
        (
            format!("redis://app:{human}@db.example.com"),
            Confidence::Low,
        ),
        (format!("password={made_up}"), Confidence::Low),
    ] {
        let found = builder.build().scan(text.as_bytes());
        assert_eq!(found[0].confidence(), confidence, "{text}");
    }
}

#[test]
fn a_setting_is_no_secret_for_its_name_alone() {
    let (random, google) = (Generator::new(4).alphanumeric(24), token("google-api-key"));
    for (name, value, is_secret) in [
        ("S3_KEY_PREFIX", "uploads/2026/images", false),
        ("SESSION_COOKIE_NAME", "shop_session_id", false),
        ("CACHE_KEY", "ProductCatalog", false),
        ("AUTH_USER_MODEL", "accounts.CustomUser", false),
        ("AUTH_BACKEND", "accounts.backends.Ldap2", false),
        ("SONAR_PROJECT_KEY", "acme_shop-frontend", false),
        ("AUTH0_CLIENT_ID", &random, false),
        ("NEXT_PUBLIC_SEARCH_KEY", &random, false),
        ("FIREBASE_API_KEY", &google, false),
        ("GEMINI_API_KEY", &google, true),
        ("CACHE_KEY", &random, true),
        ("VAULT_SECRET_ID", &random, true),
        ("REDIS_AUTH", "Summer2031", true),
        ("DB_PASSWORD_2", "correct-horse-battery", true),
        ("SECRET_KEY", "correct horse battery", true),
    ] {
        assert_eq!(
            is_secret_setting(name, value.as_bytes()),
            is_secret,
            "{name}"
        );
    }
}
