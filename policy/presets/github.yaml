# GitHub: git and LFS, the API, releases, raw files, packages and the logs of Actions, with your login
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
    - github-cloud.s3.amazonaws.com:443
    - "*.*.github.com:443"
    - "*.actions.githubusercontent.com:443"
    # The logs and artifacts of Actions. Anyone can have another name in this domain.
    - productionresultssa0.blob.core.windows.net:443
    - productionresultssa1.blob.core.windows.net:443
    - productionresultssa2.blob.core.windows.net:443
    - productionresultssa3.blob.core.windows.net:443
    - productionresultssa4.blob.core.windows.net:443
    - productionresultssa5.blob.core.windows.net:443
    - productionresultssa6.blob.core.windows.net:443
    - productionresultssa7.blob.core.windows.net:443
    - productionresultssa8.blob.core.windows.net:443
    - productionresultssa9.blob.core.windows.net:443
    - productionresultssa10.blob.core.windows.net:443
    - productionresultssa11.blob.core.windows.net:443
    - productionresultssa12.blob.core.windows.net:443
    - productionresultssa13.blob.core.windows.net:443
    - productionresultssa14.blob.core.windows.net:443
    - productionresultssa15.blob.core.windows.net:443
    - productionresultssa16.blob.core.windows.net:443
    - productionresultssa17.blob.core.windows.net:443
    - productionresultssa18.blob.core.windows.net:443
    - productionresultssa19.blob.core.windows.net:443
credentials:
  - env: GH_TOKEN
    hosts: &hosts
      - github.com:443
      - api.github.com:443
      - uploads.github.com:443
      - raw.githubusercontent.com:443
      - "*.*.github.com:443"
    git: github.com
    stored: gh
    optional: true
  - env: GITHUB_TOKEN
    hosts: *hosts
    git: github.com
    optional: true
