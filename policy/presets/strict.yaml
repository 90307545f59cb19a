# Inspects all HTTPS, blocks secrets instead of masking them, and hides .env files
network: {mode: enforce, default: deny, inspect: all}
dlp: {output: block, requests: block, responses: redact}
audit: {on_full: refuse}
filesystem:
  hide: [.env, .env.*]
