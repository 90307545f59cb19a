//! Model APIs, and the services around them.

const ANTHROPIC: [&str; 1] = ["api.anthropic.com"];
const ANTHROPIC_LOGIN: [&str; 4] = [
    "api.anthropic.com",
    "console.anthropic.com",
    "platform.claude.com",
    "mcp-proxy.anthropic.com",
];
const OPENAI: [&str; 2] = ["api.openai.com", "*.api.openai.com"];

formats! {
    "anthropic-api-key" ANTHROPIC, Gitleaks: "sk-ant-api{d1}{u39+}";
    "anthropic-admin-key" ANTHROPIC, Gitleaks: "sk-ant-admin{d1}{u39+}";
    "anthropic-oauth-access" ANTHROPIC_LOGIN, Reports: "sk-ant-oat{d1}{u39+}";
    "anthropic-oauth-refresh" ANTHROPIC_LOGIN.in_body, Reports: "sk-ant-ort{d1}{u39+}";
    "anthropic-session" ["claude.ai", "*.claude.ai", "*.claude.com", "*.anthropic.com"], Unconfirmed:
        "sk-ant-sid{d1}{u39+}";
    "openai-project-key" OPENAI, Gitleaks: "sk-proj-|sk-svcacct-|sk-service-|sk-None-{u40+}";
    "openai-admin-key" OPENAI, Gitleaks: "sk-admin-{u40+}";
    "openai-legacy-key" OPENAI, Gitleaks: "sk-{a20}T3BlbkFJ{a20+}";
    "openrouter-key" ["openrouter.ai"], Betterleaks: "sk-or-v1-{a64+}";
    "google-api-key" ["*.googleapis.com"], Gitleaks: "AIza{u35}";
    "google-auth-key" ["*.googleapis.com"], Betterleaks: "AQ.Ab8RN6|IQ.Ab8RN6{u40+} AQ.{u50}";
    "huggingface-token" ["huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co", "*.endpoints.huggingface.cloud"], Gitleaks:
        "hf_|api_org_{a34-40}";
    "groq-key" ["api.groq.com"], Betterleaks: "gsk_{a48+}";
    "xai-key" ["api.x.ai"], Betterleaks: "xai-{w70+}";
    "perplexity-key" ["api.perplexity.ai"], Gitleaks: "pplx-{a48+}";
    "replicate-token" ["api.replicate.com"], TruffleHog: "r8_{u37}";
    "together-key" ["api.together.xyz", "api.together.ai"], Betterleaks: "tgp_v1_{u43+}";
    "cerebras-key" ["api.cerebras.ai"], Betterleaks: "csk-{l48+}";
    "nvidia-key" ["api.ngc.nvidia.com", "*.api.nvidia.com"].registry, Betterleaks: "nvapi-{u60+}";
    "elevenlabs-key" ["api.elevenlabs.io"], TruffleHog: "sk_{h48}";
    "langsmith-key" ["api.smith.langchain.com", "eu.api.smith.langchain.com"], Betterleaks: "lsv2_pt_|lsv2_sk_{w43+}";
    "pinecone-key" ["*.pinecone.io"], Betterleaks: "pcsk_{w69+}";
    "minimax-key" ["*.minimax.io", "*.minimaxi.com"], Betterleaks: "sk-api-{u100+}";
    "langfuse-key" ["*.langfuse.com"].any_host, TruffleHog: "sk-lf-{G36}";
    "wandb-key" ["*.wandb.ai"].any_host, Betterleaks: "wandb_v1_{w70+}";
    "runpod-key" ["*.runpod.io", "*.runpod.ai", "*.runpod.net"], Betterleaks: "rpa_{a44+}";
    "devin-key" ["*.devin.ai"], Betterleaks: "apk_user_{B80+} apk_{B80-104} cog_{l52}";
    "cursor-key" ["*.cursor.com", "*.cursor.sh"], Betterleaks: "key_{h64}";
    "cody-gateway-token" ["*.sourcegraph.com"], TruffleHog: "slk_{h64}";
    "voiceflow-key" ["*.voiceflow.com"], TruffleHog: "VF.DM.|VF.WS.|VF.{h24}.{a16+}";
    "salad-key" ["*.salad.com", "*.salad.cloud"], TruffleHog: "salad_cloud_{a1-7}_{a20+}";
    "photoroom-key" ["*.photoroom.com"], TruffleHog: "sk_pr_{a1-64}_{h40}";
    "nightfall-key" ["*.nightfall.ai"], TruffleHog: "NF-{a32}";
    "apify-token" ["*.apify.com", "*.apify.actor"], Betterleaks: "apify_api_|apify_ui_|apify_proxy_{a30+}";
    "brave-search-key" ["api.search.brave.com"], Betterleaks: "BSA{u28}";
    "fireworks-key" ["*.fireworks.ai"], Unconfirmed: "fw_{a22-24}";
    "tavily-key" ["*.tavily.com"], Unconfirmed: "tvly-dev-|tvly-prod-|tvly-{a32+}";
    "firecrawl-key" ["*.firecrawl.dev"], Unconfirmed: "fc-{h32}";
    "jina-key" ["*.jina.ai"], Unconfirmed: "jina_{h32}{u26+}";
    "voyage-key" ["*.voyageai.com"], Unconfirmed: "pa-{u43}";
    "llamacloud-key" ["*.llamaindex.ai"], Unconfirmed: "llx-{a48+}";
    "anyscale-key" ["*.anyscale.com"], Unconfirmed: "esecret_{l26+}";
    "e2b-key" ["*.e2b.dev", "*.e2b.app"], Unconfirmed: "e2b_{h40}";
}
