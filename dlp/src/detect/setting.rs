//! Tells the variables that hold a secret from those whose name only mentions one.

use super::value;

/// Such a variable holds a secret, however plain its value.
const FIRM_ENDINGS: &str = "PASSWORD PASSWD PASSPHRASE PASS PWD SECRET TOKEN CREDENTIAL CREDENTIALS \
    APIKEY SECRETKEY ACCESSKEY PRIVATEKEY MASTERKEY SIGNINGKEY ENCRYPTIONKEY SECRETKEYBASE SECRETID";
/// Such a variable says where a secret goes, or what it is called.
const ABOUT_ENDINGS: &str = "_URL _URI _DOMAIN _HOST _ENDPOINT _ISSUER _AUDIENCE _NAME _ID _PREFIX \
    _MODEL _HEADER _TYPE _USER _USERNAME _EMAIL _ARN _PROJECT_KEY";
/// Build tools copy such variables into the pages that they make.
const BUNDLED_PREFIXES: &str =
    "NEXT_PUBLIC_ NUXT_PUBLIC_ EXPO_PUBLIC_ PUBLIC_ VITE_ REACT_APP_ GATSBY_";

/// Whether all of `value` is a secret, given that `name` has a word such as KEY, AUTH or SECRET in it.
///
/// It is for `STRIPE_KEY` with a random value and for `DB_PASSWORD` with any, but not for
/// `CACHE_KEY=ProductCatalog` or `SESSION_COOKIE_NAME`.
pub fn is_secret_setting(name: &str, value: &[u8]) -> bool {
    let name = name.to_ascii_uppercase();
    let letters = name.replace(|c: char| !c.is_ascii_alphabetic(), "");
    let is_bundled = BUNDLED_PREFIXES.split(' ').any(|it| name.starts_with(it))
        && !name.contains("SECRET")
        && !name.contains("PASS");
    if is_bundled || value::is_public(value) || is_firebase_setting(&name, value) {
        return false;
    }
    FIRM_ENDINGS.split(' ').any(|it| letters.ends_with(it))
        || !ABOUT_ENDINGS.split(' ').any(|it| name.ends_with(it)) && !value::is_wordy(value)
}

/// Whether this is the key in Firebase's configuration of an app, which is public by design.
pub fn is_firebase_setting(name: &str, value: &[u8]) -> bool {
    value.starts_with(b"AIza") && value::mentions(name.as_bytes(), &["firebase"])
}
