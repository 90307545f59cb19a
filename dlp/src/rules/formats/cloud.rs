//! Clouds, hosting, databases and monitoring.

const AWS: [&str; 3] = ["*.amazonaws.com", "*.amazonaws.com.cn", "*.api.aws"];
const GOOGLE_LOGIN: [&str; 3] = [
    "oauth2.googleapis.com",
    "accounts.google.com",
    "www.googleapis.com",
];

formats! {
    "aws-access-key-id" AWS.identifier, Gitleaks: "AKIA|ASIA|ABIA|ACCA{U16} A3T{U17}";
    "aws-session-token" AWS.identifier, TruffleHog: "IQoJb3JpZ2luX2Vj|FwoGZXIvYXdz|FQoGZXIvYXdz|AQoDYXdz{B80+}";
    "aws-bedrock-long" AWS, Gitleaks: "ABSK{B109-272}";
    "aws-bedrock-short" AWS, Gitleaks: "bedrock-api-key-{B28+}";
    "amazon-mws-token" ["*.amazonservices.com"], Unconfirmed: "amzn.mws.{G36}";
    "amazon-oauth-secret" ["api.amazon.com"].in_body, Unconfirmed: "amzn1.oa2-cs.v1.{h64}";
    "gcp-oauth-access" ["*.googleapis.com"].registry, TruffleHog: "ya29.{t20+}";
    "gcp-oauth-client-secret" GOOGLE_LOGIN.in_body, NoseyParker: "GOCSPX-{u28+}";
    "gcp-adc-json" GOOGLE_LOGIN.in_body, TruffleHog: "1//0{u40-256}";
    "firebase-messaging-key" ["fcm.googleapis.com"], Unconfirmed: ":^APA91b{u130+}";
    "alibaba-access-key-id" ["*.aliyuncs.com", "*.aliyun.com"].identifier, Gitleaks: "LTAI{a16-21}";
    "alibaba-sts-token" ["*.aliyuncs.com", "*.aliyun.com"].identifier, Betterleaks: "CAIS{B300+}";
    "tencent-secret-id" ["*.tencentcloudapi.com", "*.myqcloud.com"].identifier, Unconfirmed: "AKID{a32}";
    "yandex-api-key" ["*.yandex.net", "*.yandexcloud.net"], Gitleaks: "AQVN{u35-38}";
    "yandex-iam-token" ["*.yandex.net", "*.yandexcloud.net"], Gitleaks: "t1.{u40-400}.{u86}";
    "yandex-static-key" [], Gitleaks: "YCM|YCN|YCO|YCP{u37}";
    "yandex-oauth-token" ["*.yandex.net", "*.yandex.ru", "*.yandex.com"].in_body, Unconfirmed: "y0_{u55-60}";
    "exoscale-key" ["*.exoscale.com", "*.exo.io"].identifier, Betterleaks: "EXO{h24}";
    "upcloud-token" ["*.upcloud.com"], Betterleaks: "ucat_{a24+}";
    "cloudflare-token" ["api.cloudflare.com"], TruffleHog: "cfut_|cfat_|cfk_{a48+}";
    "cloudflare-origin-ca-key" ["api.cloudflare.com"], Gitleaks: "v1.0-{h24}-{h146+}";
    "digitalocean-token" ["api.digitalocean.com", "cloud.digitalocean.com"].registry.in_body, Gitleaks:
        "dop_v1_|doo_v1_|dor_v1_{h64+}";
    "heroku-token" ["*.heroku.com"], Gitleaks: "HRKU-{G36} HRKU-{u58+}";
    "fly-token" ["*.fly.io", "*.machines.dev"], TruffleHog: "fm2_|fm1r_|fm1a_{x100+} fo1_{u43}";
    "vercel-token" ["api.vercel.com", "ai-gateway.vercel.sh"], Betterleaks: "vcp_|vci_|vca_|vcr_|vck_{u56+}";
    "vercel-blob-token" ["*.vercel-storage.com", "vercel.com"], Unconfirmed: "vercel_blob_rw_{a16}_{a30+}";
    "netlify-token" ["*.netlify.com"], TruffleHog: "nfp_|nfc_|nfo_|nfu_|nfb_{a36+}";
    "render-key" ["api.render.com"], Betterleaks: "rnd_{a28}";
    "deno-token" ["*.deno.com"], TruffleHog: "ddp_|ddw_|ddo_{a36+}";
    "scalingo-token" ["*.scalingo.com"], Gitleaks: "tk-us-{u48+}";
    "val-town-token" ["api.val.town"], Betterleaks: "vtwn_{a20+}";
    "tailscale-key" ["*.tailscale.com"].in_body, TruffleHog:
        "tskey-{l3-8}-{w8-20}-{w16+} tskey-api-|tskey-auth-{u20+}";
    "defined-networking-key" ["api.defined.net"], Gitleaks: "dnkey-{e26}-{e52+}";
    "akamai-token" ["*.akamaiapis.net"].identifier, Unconfirmed: "akab-{l16}-{l16}";
    "openshift-token" [].any_host, Gitleaks: "sha256~{u43}";
    "docker-swarm-token" [].any_host, Betterleaks: "SWMTKN-1-{l40-60}-{l24+} SWMKEY-1-{b40+}";
    "portainer-token" [].any_host, TruffleHog: "ptr_{b43}=";
    "vault-service" ["*.hashicorp.cloud"], Gitleaks: "hvs.{u24+}";
    "vault-batch" ["*.hashicorp.cloud"], Gitleaks: "hvb.|hvr.{u24+}";
    "doppler-token" ["api.doppler.com"], TruffleHog: "dp.pt.|dp.ct.|dp.st.|dp.sa.|dp.scim.|dp.audit.{t40+}";
    "1password-service-token" ["*.1password.com", "*.1password.eu", "*.1password.ca"], Gitleaks: "ops_eyJ{x100+}";
    "1password-secret-key" [], Gitleaks: "A3-{U6}-{U6}-{U5}-{U5}-{U5}-{U5} A3-{U6}-{U11}-{U5}-{U5}-{U5}";
    "infisical-token" ["*.infisical.com"].any_host, Unconfirmed: "st.{G36}.{h32}.{h32}";
    "pulumi-token" ["api.pulumi.com"].any_host, Gitleaks: "pul-{h40}";
    "infracost-key" ["*.infracost.io"], Gitleaks: "ico-{a32}";
    "age-secret-key" [], Gitleaks: "AGE-SECRET-KEY-1|AGE-SECRET-KEY-PQ-1{U58+}";
    "databricks-token" ["*.cloud.databricks.com", "*.gcp.databricks.com", "*.azuredatabricks.net"], Gitleaks:
        "dapi{h32}-{d1} dapi{h32}";
    "databricks-oauth-secret" ["*.databricks.com", "*.azuredatabricks.net"].in_body, Unconfirmed: "dose{h32}";
    "supabase-pat" ["api.supabase.com", "*.supabase.co"], Betterleaks:
        "sbp_|sbp_v0_|sbp_oauth_{l40+} sb_secret_{u31+}";
    "planetscale-token" ["*.planetscale.com"], Gitleaks: "pscale_tkn_|pscale_oauth_{t32+}";
    "planetscale-password" ["*.psdb.cloud"], Gitleaks: "pscale_pw_{t32+}";
    "neon-key" ["*.neon.tech", "*.neon.com"], Betterleaks: "napi_{a64+}";
    "aiven-password" ["*.aivencloud.com"].any_host, Unconfirmed: "AVNS_{u19+}";
    "mongodb-atlas-secret" ["cloud.mongodb.com"], Betterleaks: "mdb_sa_sk_{u40+}";
    "cockroach-key" ["cockroachlabs.cloud"], Betterleaks: "CCDB1_{a22}_{a40+}";
    "astra-token" ["*.datastax.com"], Betterleaks: "AstraCS:{a24}:^{h64}";
    "elastic-cloud-key" ["*.elastic-cloud.com", "*.elastic.co", "*.elastic.cloud"], Betterleaks: "essu_{x60+}";
    "xata-key" ["*.xata.io", "*.xata.sh"], Unconfirmed: "xau_{a32+}";
    "prefect-key" ["*.prefect.cloud"], Gitleaks: "pnu_|pnb_{a36+}";
    "grafana-api-key" ["*.grafana.net"].any_host, Gitleaks: "eyJrIjoi{B40+}";
    "grafana-cloud-token" ["grafana.com", "*.grafana.net"], Gitleaks: "glc_{B40+}";
    "grafana-service-token" ["*.grafana.net"].any_host, Gitleaks: "glsa_{a32}_{h8}";
    "sentry-org-token" ["sentry.io", "*.sentry.io"].any_host, Gitleaks: "sntrys_eyJ{x60+}";
    "sentry-user-token" ["sentry.io", "*.sentry.io"].any_host, Gitleaks: "sntryu_|sntrya_|sntryi_{h64+}";
    "new-relic-user-key" ["*.newrelic.com"], Gitleaks: "NRAK-{a27+} NRAA-{h27+} NRRA-{h42+}";
    "new-relic-insights-key" ["*.newrelic.com"], TruffleHog: "NRII-|NRIQ-{u25+}";
    "new-relic-license-key" ["*.newrelic.com", "*.nr-data.net"], Unconfirmed:
        "{h32}FFFFNRAL {h36}NRAL eu01xx{a30}NRAL";
    "dynatrace-token" ["*.dynatrace.com"].any_host, Gitleaks: "dt0c|dt0s{d2}.{a8-24}.{a64+}";
    "datadog-access-token" ["*.datadoghq.com", "*.datadoghq.eu", "*.ddog-gov.com"], Unconfirmed: "ddpat_|ddapp_{w30+}";
    "honeycomb-key" ["*.honeycomb.io"], Unconfirmed: "hcaik_|hcbik_|hcxik_|hcalk_{l58+}";
    "axiom-token" ["*.axiom.co"], Unconfirmed: "xaat-|xapt-{G36}";
    "posthog-key" ["*.posthog.com"].any_host, Betterleaks: "phx_|phs_{w40+}";
    "rootly-key" ["api.rootly.com"], Betterleaks: "rootly_{h64+}";
    "pagerduty-token" ["*.pagerduty.com"], Unconfirmed: "pdus+_|pdeu+_{u40+}";
    "adafruit-io-key" ["io.adafruit.com"], TruffleHog: "aio_{a28}";
    "ubidots-token" ["*.ubidots.com"], TruffleHog: "BBFF-|BBUS-{a30+}";
}
