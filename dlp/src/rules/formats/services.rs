//! Messaging, payments, commerce and other business services.

const SLACK: [&str; 2] = ["slack.com", "*.slack.com"];

formats! {
    "slack-rotating" SLACK.in_body, Gitleaks: "xoxe.xoxb-|xoxe.xoxp-|xoxe-{d1}{y99+}";
    "slack-bot" SLACK.in_body, Gitleaks: "xoxb-{d8}{y19+}";
    "slack-user" SLACK.in_body, Gitleaks: "xoxp-{d1}{y39+}";
    "slack-app" SLACK, Gitleaks: "xapp-{d1}{y29+}";
    "slack-legacy" SLACK.in_body, Gitleaks: "xoxa-|xoxr-|xoxs-|xoxo-{y20+}";
    "slack-session" SLACK.in_body, Betterleaks: "xoxc-{d1}{y60+} xoxd-{x60+}";
    "slack-webhook" ["hooks.slack.com"], Gitleaks:
        "hooks.slack.com/services/|hooks.slack.com/workflows/|hooks.slack.com/triggers/{p40+}";
    "teams-webhook" ["*.webhook.office.com", "outlook.office.com"], Gitleaks:
        "webhook.office.com/webhookb2/|outlook.office.com/webhook/{G36}@{G36}/IncomingWebhook/{a32}/{p36+}";
    "discord-webhook" ["discord.com", "discordapp.com"], TruffleHog:
        "discord.com/api/webhooks/|discordapp.com/api/webhooks/{d17-20}/{u60+}";
    "discord-bot-token" ["discord.com", "discordapp.com", "*.discord.gg"], Unconfirmed:
        "MT|Mj|Mz|ND|NT|Nj|Nz|OD|OT{a22-25}.{u6}.{u27-40}";
    "telegram-bot-token" ["api.telegram.org"].in_path, Gitleaks: "{d5}:^AA{u32-33}";
    "zapier-webhook" ["hooks.zapier.com"], TruffleHog: "hooks.zapier.com/hooks/catch/{d5-10}/{a6+}";
    "tines-webhook" ["*.tines.com"], TruffleHog: "tines.com/webhook/{l32}/{l32}";
    "twilio-key" ["*.twilio.com"], Gitleaks: "SK{h32}";
    "telnyx-key" ["*.telnyx.com"], TruffleHog: "KEY{h32}_{a22}";
    "sendgrid-key" ["api.sendgrid.com"], Gitleaks: "SG.{u20-24}.{u39-57}";
    "brevo-key" ["*.brevo.com", "*.sendinblue.com"], Gitleaks: "xkeysib-|xsmtpsib-{h64}-{a16+}";
    "mailchimp-key" ["*.mailchimp.com"], Gitleaks: "{h32}-us{d1-2}";
    "mailgun-key" ["*.mailgun.net"], Gitleaks: "{h32}-{h8}-{h8}";
    "mailersend-token" ["*.mailersend.com"], Betterleaks: "mlsn.{a30+}";
    "resend-key" ["*.resend.com"], Unconfirmed: "re_{a8}_{a24}";
    "klaviyo-key" ["*.klaviyo.com"], TruffleHog: "pk_{h34} pk_{a6}_{h34}";
    "onesignal-key" ["onesignal.com", "*.onesignal.com"], Betterleaks: "os_v2_app_|os_v2_org_{l100+}";
    "pubnub-secret" ["*.pubnub.com", "*.pndsn.com"], Unconfirmed: "sec-c-{a48}";
    "gc-notify-key" ["api.notification.canada.ca"], Betterleaks: "gcntfy-{w1-60}-{G36}-{G36}";
    "stripe-key" ["api.stripe.com", "files.stripe.com", "connect.stripe.com"], Gitleaks:
        "sk_live_|rk_live_|sk_test_|rk_test_|sk_prod_|rk_prod_{a24+}";
    "stripe-webhook-secret" [], Unconfirmed: "whsec_{B32+}";
    "square-token" ["*.squareup.com", "*.squareupsandbox.com"], Gitleaks: "sq0atp-{u22+} EAAA{u60}";
    "square-secret" ["*.squareup.com", "*.squareupsandbox.com"].in_body, TruffleHog: "sq0csp-|sq0csb-{u40+}";
    "braintree-token" ["*.braintreegateway.com", "*.braintree-api.com"], Unconfirmed:
        "access_token$production${l16}$^{h32}";
    "checkout-key" ["*.checkout.com"], TruffleHog: "sk_|sk_test_{G36} sk_sbox_{l27}";
    "flutterwave-key" ["*.flutterwave.com"], Gitleaks: "FLWSECK-|FLWSECK_TEST-{l32}-X FLWSECK_TEST-|FLWSECK_TEST{l12}";
    "paddle-key" ["*.paddle.com"], Betterleaks: "pdl_live_apikey_|pdl_sdbx_apikey_{l26}_{a22}_{a3}";
    "polar-token" ["*.polar.sh"], Betterleaks: "polar_at_|polar_oat_|polar_pat_{u30+}";
    "plaid-token" ["*.plaid.com"].in_body, Gitleaks: "access-sandbox-|access-development-|access-production-{G36}";
    "mercury-token" ["*.mercury.com"], Betterleaks: "mercury_production_|mercury_sandbox_{l3-6}_{a40-50}_yrucrem";
    "ramp-secret" ["*.ramp.com"].in_body, Betterleaks: "ramp_sec_{a48+}";
    "asaas-token" ["*.asaas.com"], Betterleaks: "aact_prod_|aact_hmlg_|aact_YTU5{x40+}";
    "midtrans-key" ["*.midtrans.com"], Betterleaks: "Mid-server-{u16+}";
    "mercado-pago-token" ["*.mercadopago.com", "*.mercadolibre.com"], Unconfirmed:
        "APP_USR-{d10-20}-{d6}-{h32}-{d6-12}";
    "pagarme-key" ["api.pagar.me"], TruffleHog: "ak_live_{a30}";
    "rainforest-pay-key" ["*.rainforestpay.com"], Betterleaks: "apikey_{h64}";
    "robinhood-key" ["*.robinhood.com"], TruffleHog: "rh-api-{G36}";
    "databento-key" ["*.databento.com"], Betterleaks: "db-{a29}";
    "duffel-token" ["*.duffel.com"], Gitleaks: "duffel_test_|duffel_live_{e43+}";
    "easypost-key" ["*.easypost.com"], Gitleaks: "EZAK|EZTK{a54}";
    "shippo-token" ["*.goshippo.com"], Gitleaks: "shippo_live_|shippo_test_{h40+}";
    "flexport-token" ["*.flexport.com"], TruffleHog: "shltm_{u40+}";
    "fleetbase-key" ["*.fleetbase.io"].any_host, TruffleHog: "flb_live_{a20+}";
    "samsara-token" ["*.samsara.com"], Betterleaks: "samsara_api_{a26+}";
    "shopify-token" ["*.myshopify.com", "*.shopify.com"], Gitleaks: "shpat_|shpca_|shppa_|shpua_|shptka_{a32+}";
    "shopify-secret" ["*.myshopify.com", "*.shopify.com"].in_body, Gitleaks: "shpss_{a32+}";
    "woocommerce-secret" [].any_host, Unconfirmed: "cs_{h40}";
    "ebay-secret" ["*.ebay.com"], Betterleaks: "PRD-{h12}-{h4}-{h4}-{h4}-{h4}";
    "salesforce-token" ["*.salesforce.com", "*.force.com"], Betterleaks: "00D{a12}!^AQ|AR{t78+}";
    "salesforce-refresh-token" ["*.salesforce.com"].in_body, TruffleHog: "5Aep861|5AEP861{t60+}";
    "hubspot-token" ["*.hubapi.com", "*.hubspot.com"], TruffleHog: "pat-na1-|pat-na2-|pat-na3-|pat-eu1-|pat-ap1-{G36}";
    "zoho-token" ["*.zoho.com", "*.zohoapis.com", "*.zoho.eu", "*.zohoapis.eu", "*.zoho.in", "*.zohoapis.in"].in_body, TruffleHog:
        "1000.{h32}.{h32}";
    "notion-token" ["*.notion.com"], Gitleaks: "ntn_{d11}{a32+} secret_{a43}";
    "airtable-token" ["*.airtable.com"], Gitleaks: "pat{a14}.{h64}";
    "asana-token" ["app.asana.com"], Unconfirmed: "2/{d16}/{d16}:{h32}";
    "clickup-token" ["*.clickup.com"], TruffleHog: "pk_{d6-9}_{U32}";
    "contentful-token" ["*.contentful.com"], TruffleHog: "CFPAT-{u43+}";
    "sanity-token" ["*.sanity.io"], TruffleHog: "sk{a79} sk{a178}";
    "typeform-token" ["*.typeform.com"], Gitleaks: "tfp_{w40+}";
    "teamwork-token" ["*.teamwork.com"], TruffleHog: "tkn.v1_{B70+}";
    "workato-token" ["*.workato.com"], Betterleaks:
        "wrka-|wrkaus-|wrkaeu-|wrkajp-|wrkasg-|wrkaau-|wrkail-|wrkakr-{t100+}";
    "dropbox-token" ["*.dropboxapi.com", "*.dropbox.com"], TruffleHog: "sl.u.|sl.{u130+}";
    "adobe-secret" ["*.adobelogin.com", "*.adobe.io"].in_body, Gitleaks: "p8e-{u32}";
    "frameio-token" ["*.frame.io"], Gitleaks: "fio-u-{e64+}";
    "canva-secret" ["*.canva.com"].in_body, Betterleaks: "cnvca{u51+}";
    "bannerbear-key" ["*.bannerbear.com"], TruffleHog: "bb_pr_|bb_ma_{h30}";
    "facebook-token" ["*.facebook.com", "*.instagram.com"], Gitleaks: "EAA{a100-400}";
    "instagram-token" ["*.instagram.com", "*.facebook.com"], Unconfirmed: "IGQV|IGQW|IGAA{u130-300}";
    "twitter-bearer-token" ["*.twitter.com", "x.com", "*.x.com"], Gitleaks: "AAAAAAAAAAAAAAAAAAAAA{b20-50}={a50}";
    "pinterest-token" ["*.pinterest.com"], Betterleaks: "pina_{a40+}";
    "linkedin-secret" ["*.linkedin.com"].in_body, Unconfirmed: "WPL_AP1.{a16}.{B8}";
    "lichess-token" ["lichess.org"], Betterleaks: "lip_{a20}";
    "mapbox-secret-token" ["*.mapbox.com"], TruffleHog: "sk.eyJ{u40-300}.{u22+}";
    "segment-token" ["*.segmentapis.com"], Betterleaks: "sgp_{a64}";
    "fullstory-key" ["*.fullstory.com"], TruffleHog: "na1.|eu1.{B100+}";
    "onfido-token" ["*.onfido.com"], Betterleaks: "api_live.|api_live_us.|api_live_ca.|api_sandbox.{t30+}";
    "persona-key" ["withpersona.com", "*.withpersona.com"], Betterleaks: "persona_production_|persona_sandbox_{u32+}";
    "proof-key" ["*.proof.com"], Betterleaks: "prf_cli_|prf_{a32+}";
    "redirect-pizza-token" ["redirect.pizza"], Betterleaks: "rpa_{a30}";
    "cfx-license-key" ["*.fivem.net", "*.cfx.re"].in_path, Betterleaks: "cfxk_{w20+}";
}
