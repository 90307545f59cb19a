//! Forges, registries, CI and other tools of developers.

const GITHUB: [&str; 4] = [
    "github.com",
    "*.github.com",
    "raw.githubusercontent.com",
    "*.githubcopilot.com",
];
const GITLAB: [&str; 2] = ["gitlab.com", "*.gitlab.com"];

formats! {
    "github-pat-classic" GITHUB.registry, Gitleaks: "ghp_{a36+}";
    "github-oauth" GITHUB.registry, Gitleaks: "gho_{a36+}";
    "github-app-user" GITHUB.registry, Gitleaks: "ghu_{a36+}";
    "github-app-installation-stateless" GITHUB.registry, Reports: "ghs_{d1-20}_{t30+}";
    "github-app-installation" GITHUB.registry, Gitleaks: "ghs_{a36+}";
    "github-refresh" GITHUB.in_body, Gitleaks: "ghr_{a36+}";
    "github-pat-fine-grained" GITHUB.registry, Gitleaks: "github_pat_{w70+}";
    "gitlab-pat-routable" GITLAB.registry, Gitleaks: "glpat-{u27-300}.{t9+}";
    "gitlab-pat" GITLAB.registry, Gitleaks: "glpat-{u20+}";
    "gitlab-runner" GITLAB.in_body, Gitleaks: "glrt-|glrtr-{u27-303}.{t9+} glrt-|glrtr-|GR1348941{u20+}";
    "gitlab-trigger" GITLAB.in_body, Gitleaks: "glptt-{u20+}";
    "gitlab-other" GITLAB.registry, Gitleaks: "gldt-|glft-|glffct-|glsoat-|glimt-|glagent-|gloas-|glcbt-|glwt-{u20+}";
    "gitlab-session" GITLAB.any_host, Gitleaks: "_gitlab_session=^{h32}";
    "atlassian-token" ["api.atlassian.com", "*.atlassian.net", "api.bitbucket.org", "bitbucket.org"], Gitleaks:
        "ATATT3|ATCTT3{e100+}";
    "bitbucket-app-password" ["bitbucket.org", "api.bitbucket.org"], Unconfirmed: "ATBB{a24}{h8}";
    "bitbucket-server-token" [].any_host, Unconfirmed: "BBDC-{b40+}";
    "sourcegraph-token" ["sourcegraph.com", "*.sourcegraph.com"].any_host, Gitleaks:
        "sgp_{h16}_{h40} sgp_|sgp_local_{h40}";
    "npm-token" [].registry, Gitleaks: "npm_{a36+}";
    "pypi-token" [].registry, Gitleaks: "pypi-AgE{u50+}";
    "crates-io-trusted-publishing" [].registry, Reports: "cio_tp_{a32+}";
    "crates-io-token" [].registry, Betterleaks: "cio{a32}";
    "docker-pat" [].registry.in_body, Betterleaks: "dckr_pat_{u27+}";
    "docker-org-token" [].registry.in_body, Betterleaks: "dckr_oat_{u32+}";
    "rubygems-key" [].registry, Gitleaks: "rubygems_{h48+}";
    "nuget-key" [].registry, Microsoft: "oy2{l43}";
    "clojars-token" [].any_host, Gitleaks: "CLOJARS_{a60+}";
    "artifactory-key" [].any_host, Gitleaks: "AKCp{a68-70}";
    "artifactory-reference-token" [].any_host, Gitleaks: "cmVmd{a59}";
    "cloudsmith-key" [].any_host, Betterleaks: "csa_{h30}{a6}";
    "thunderstore-token" [].any_host, Betterleaks: "tss_{a30-40}";
    "circleci-token" ["circleci.com", "*.circleci.com"].any_host, Betterleaks: "CCIPAT_|CCIPRJ_{a20-24}_{a40+}";
    "buildkite-token" ["*.buildkite.com"], Betterleaks: "bkua_|bkaa_|bkaj_|bkar_|bkct_|bkpt_|bkpat_|bkps_{t40+}";
    "harness-token" ["*.harness.io"].any_host, Gitleaks: "pat.|sat.{u22}.{h24}.{a20+}";
    "octopus-key" ["*.octopus.app"].any_host, Gitleaks: "API-{U26-32}";
    "mergify-key" ["api.mergify.com"], Betterleaks: "mergify_application_key_{u40+}";
    "sonar-token" ["sonarcloud.io", "*.sonarcloud.io"].any_host, Gitleaks: "squ_|sqp_|sqa_{h40} sqco_{a59+}";
    "snyk-token" ["*.snyk.io"], Unconfirmed: "snyk_uat.|snyk_sat.{t60+}";
    "aikido-token" ["*.aikido.dev"].in_body, Betterleaks: "AIK_CI_|AIK_SECRET_{a20+}";
    "endor-labs-key" ["*.endorlabs.com"].in_body, TruffleHog: "endr+{y16}";
    "dependency-track-key" [].any_host, NoseyParker: "odt_{a32} odt_{a8}_{a32}";
    "socket-key" ["*.socket.dev"], Unconfirmed: "sktsec_{u40+}";
    "postman-key" ["*.getpostman.com", "*.postman.com"], Gitleaks: "PMAK-{h24}-{h34+}";
    "postman-collection-key" ["*.getpostman.com", "*.postman.com"], Unconfirmed: "PMAT-{U26}";
    "readme-key" ["*.readme.com", "*.readme.io"], Gitleaks: "rdme_{l70+}";
    "linear-key" ["api.linear.app"], Gitleaks: "lin_api_|lin_oauth_{a40+}";
    "figma-token" ["*.figma.com"], TruffleHog: "figd_|figu_|figo_|figp_|figr_|figur_|figor_{e38+}";
    "ionic-token" ["*.ionic.io", "*.ionicjs.com"], Betterleaks: "ion_{a42}";
    "wakatime-key" ["wakatime.com", "*.wakatime.com"].any_host, Betterleaks:
        "waka_{G36} waka_tok_|waka_sec_|waka_{a36+}";
    "devcycle-server-key" ["*.devcycle.com"].in_path, Betterleaks: "dvc_server_{G36} dvc_server_{a16+}";
    "unkey-key" ["*.unkey.com", "*.unkey.dev"], Betterleaks: "unkey_{a20+}";
    "zuplo-key" ["*.zuplo.com"].any_host, Betterleaks: "zpka_{l32}_{h8}";
    "authress-key" ["*.authress.io"].any_host, Gitleaks: "sc_|ext_|scauth_|authress_{a5-30}.{a4-6}.acc{u11-33}.{x30+}";
    "settlemint-token" ["*.settlemint.com"], Gitleaks: "sm_aat_|sm_pat_|sm_sat_{a16+}";
    "intra42-secret" ["api.intra.42.fr"].in_body, Gitleaks: "s-s4t2ud-|s-s4t2af-{h64}";
    "trufflehog-secret" ["*.trufflehog.org"], TruffleHog: "thog-secret-{h32}";
    "trigger-dev-key" ["*.trigger.dev"].any_host, Unconfirmed: "tr_pat_|tr_prod_|tr_dev_{a20+}";
    "inngest-signing-key" ["*.inngest.com"], Unconfirmed: "signkey-prod-|signkey-test-{h64+}";
    "localstack-token" ["*.localstack.cloud"].in_body, Unconfirmed: "ls-{a8}-{a4}-{a4}-{a4}-{a12}";
}
