//! Shapes that several issuers use, or that prove little. A match is a guess.

formats! {
    "deepseek-key" ["api.deepseek.com"].guess, TruffleHog: "sk-{l32}";
    "sk-key" [].guess.any_host, Betterleaks: "sk-{a48} sk-{a51} sk_{h32} sk_{h64}";
    "hex-api-key" [].guess.any_host, Gitleaks: "key-{h32}";
    "uuid-api-key" [].guess.any_host, TruffleHog: "api-|sdk-{G36}";
    "live-api-key" [].guess.any_host, Gitleaks: "live_{h35} live_{u40}";
    "clickhouse-secret" ["*.clickhouse.cloud"].guess.any_host, Betterleaks: "4b1d{a38}";
    "private-key-der" [].generic, Unconfirmed:
        "MII{b3}IBAAK{B400+} MII{b3}IBADANBgkqhkiG9w0BAQEFAASC{B400+} MHcCAQEEI{B150+} MIGHAgEAMBMGByqGSM49{B160+}";
}
