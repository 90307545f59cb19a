# GitHub: git over HTTPS and SSH, the API, releases and raw files
network:
  allow:
    - github.com:443
    - github.com:22
    - ssh.github.com:443
    - api.github.com:443
    - uploads.github.com:443
    - codeload.github.com:443
    - lfs.github.com:443
    - raw.githubusercontent.com:443
    - media.githubusercontent.com:443
    - objects.githubusercontent.com:443
    - release-assets.githubusercontent.com:443
    - github-cloud.githubusercontent.com:443
credentials:
  - env: GITHUB_TOKEN
    hosts: [api.github.com:443, github.com:443, uploads.github.com:443, raw.githubusercontent.com:443]
    optional: true
  - env: GH_TOKEN
    hosts: [api.github.com:443, github.com:443, uploads.github.com:443, raw.githubusercontent.com:443]
    optional: true
