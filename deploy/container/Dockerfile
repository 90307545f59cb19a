# A sample image for `egressd run --container`. It needs nothing of egressd's: the launcher, the CA
# and the user are brought along at each run. Add your agent and your project's tools.
#
#   docker build -t agent deploy/container
#   egressd run --container agent --use npm -- npm test
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        build-essential ca-certificates curl git jq less nodejs npm openssh-client procps \
        python3 python3-pip python3-venv ripgrep \
    && rm -rf /var/lib/apt/lists/*
ENV LANG=C.UTF-8
