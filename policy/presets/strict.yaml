# Enforces, inspects all HTTPS, and blocks secrets instead of masking them
network: {mode: enforce, default: deny, inspect: all}
dlp: {output: block, requests: block, responses: redact}
audit: {on_full: refuse}
