# From the top of the repository: docker build -f deploy/Dockerfile -t egressd .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin egressd

FROM debian:bookworm-slim
# nftables is for the sidecar's init container. The roots also go into what `egressd env` writes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates nftables \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10128 egressd \
    && useradd --uid 10128 --gid 10128 --no-create-home --shell /usr/sbin/nologin egressd \
    && install -d -o egressd -g egressd -m 700 /var/lib/egressd
COPY --from=build /source/target/release/egressd /usr/local/bin/
COPY deploy/nftables/local.nft /usr/share/egressd/
ENV EGRESSD_POLICY=/etc/egressd/policy.yaml EGRESSD_STATE=/var/lib/egressd/state
USER 10128:10128
VOLUME /var/lib/egressd
EXPOSE 3128 9128
ENTRYPOINT ["egressd"]
# The CA is kept in the volume; give replicas one to share, with --ca-cert and --ca-key. A client
# gets it with `egressd env --proxy http://HOST:3128`, or from http://HOST:3128/ca.pem.
# Listening beyond loopback needs `clients` in the policy, or --allow-anyone.
CMD ["serve", "--listen", "0.0.0.0:3128", "--admin", "0.0.0.0:9128"]
