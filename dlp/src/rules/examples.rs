//! Keys that vendors print in their manuals, by fingerprint. Those that spell `EXAMPLE`, as AWS's
//! do, need no entry: the placeholder filter passes them.

use crate::Fingerprint;

const DOCUMENTED: [u128; 11] = [
    0x43761bd56d27bd01dfba25a3289cacb2, // Stripe's test key
    0x4d358256742b3aa55378a3e19fe23bf3, // Stripe's older test key
    0x66eb8e05e3fcbbf3ad10901ce54087e7, // GitHub: personal token
    0xecba1fb8b7d10c440d8abcc6f45b2a91, // GitHub: OAuth token
    0x6aa62204d38b8b00498a960722f9722a, // GitHub: user token
    0xc390d19cb2137225d201d8cc6fa7ce85, // GitHub: installation token
    0xd781446ac52e528b10329035132e2a40, // Azure's storage emulator
    0x591555a3c336bb8552ff71f8e422006d, // jwt.io
    0x6b9dfd060c8252556461902e83ac8f90, // RFC 7617, Basic authentication
    0xcdfef9d38f72669bad877c5d64db1ab0, // RFC 6749, access token
    0xb30eb0fa730d9ceec1dd0bdc10d8fb23, // RFC 6749, refresh token
];

pub(crate) fn is_documented(fingerprint: Fingerprint) -> bool {
    DOCUMENTED.contains(&fingerprint.0)
}
