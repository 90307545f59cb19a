# Bitbucket Cloud: git over HTTPS and SSH, and the API
network:
  allow: [bitbucket.org:443, bitbucket.org:22, altssh.bitbucket.org:443, api.bitbucket.org:443]
