# From the root of a checkout, which it compiles, or of an unpacked release archive:
#
#   docker build -t raftline -f deploy/Dockerfile .

# Needs cargo, a C compiler and glibc 2.34 or later, which resolves names without plug-ins.
ARG BUILD_IMAGE=rust:1.95-bookworm
# Any other image must bring its own glibc and libgcc, as debian:bookworm-slim does, and for an
# object store its own certificate authorities.
ARG RUNTIME_IMAGE=scratch

FROM ${BUILD_IMAGE} AS files
ARG PROFILE=release
# For --version, where the context has no .git folder.
ARG RAFTLINE_COMMIT
WORKDIR /src
COPY . .
RUN if [ -f Cargo.toml ]; then \
        cargo install --locked --no-track --path . --profile "$PROFILE" --root /image/usr/local; \
    else \
        install -D bin/raftline /image/usr/local/bin/raftline; \
    fi
ARG RUNTIME_IMAGE
COPY LICENSE /image/usr/share/doc/raftline/
RUN set -eu; \
    /image/usr/local/bin/raftline --version; \
    mkdir /empty; \
    if [ "$RUNTIME_IMAGE" = scratch ]; then \
        ldd /image/usr/local/bin/raftline | grep -o '/[^ ]*' | xargs cp --dereference --parents -t /image; \
        cp --dereference --parents -t /image /etc/ssl/certs/ca-certificates.crt; \
    fi

FROM ${RUNTIME_IMAGE}
COPY --from=files /image/ /
# A new volume takes its owner from here.
COPY --from=files --chown=65532:65532 /empty /var/lib/raftline
ENV PATH=/usr/local/bin:/usr/bin:/bin
USER 65532:65532
WORKDIR /var/lib/raftline
EXPOSE 9092 9192
ENTRYPOINT ["raftline"]
CMD ["--help"]
