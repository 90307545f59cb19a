# GitLab: git over HTTPS and SSH, and the API
network:
  allow: [gitlab.com:443, gitlab.com:22, altssh.gitlab.com:443]
credentials:
  - env: GITLAB_TOKEN
    hosts: [gitlab.com:443]
    header: private-token
    optional: true
