# GitLab: git and LFS, the API, packages and images, with your login
network:
  allow: [gitlab.com:443, gitlab.com:22, "*.gitlab.com:443", "*.gitlab-static.net:443"]
credentials:
  - env: GITLAB_TOKEN
    hosts: [gitlab.com:443]
    header: private-token
    git: gitlab.com
    stored: glab
    optional: true
  # The registry takes a token that gitlab.com issues.
  - {env: GITLAB_TOKEN, hosts: [registry.gitlab.com:443], allow_others: true, optional: true}
env:
  set:
    # Its own folder is hidden, and it does not start without one to write.
    GLAB_CONFIG_DIR: /tmp/glab-cli
    GLAB_CHECK_UPDATE: "false"
    # It then sends the token as a bearer's, which GitLab takes of every kind.
    GLAB_IS_OAUTH2: "true"
