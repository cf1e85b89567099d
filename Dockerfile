ARG RUST_IMAGE=rust:1.95-bookworm

# Cargo.toml without benchmarks, lints or other profiles, so that editing those rebuilds nothing.
FROM ${RUST_IMAGE} AS manifest
ARG PROFILE=release
COPY Cargo.toml /
RUN awk -v wanted="package|dependencies|features|profile.$PROFILE" \
      '/^\[/ { keep = $0 ~ wanted } keep && NF && !/^#/' /Cargo.toml >/trimmed.toml

FROM ${RUST_IMAGE} AS build
ARG PROFILE=release
WORKDIR /build
# Linked statically, the program needs no loader or library beside it. Naming a target keeps
# that flag away from build scripts and macros.
ENV RUSTFLAGS="-C target-feature=+crt-static" CARGO_BUILD_TARGET=host-tuple

COPY --from=manifest /trimmed.toml Cargo.toml
COPY Cargo.lock ./
RUN mkdir src && touch src/lib.rs && cargo build --locked --profile "$PROFILE" && rm -r src

COPY src src
# Copied files keep their times, and cargo would take them for older than the empty library.
RUN touch src/lib.rs && cargo build --locked --profile "$PROFILE" \
 && install -D target/*/*/fanhook /image/usr/local/bin/fanhook \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && echo 'fanhook:x:65532:65532::/:' >/image/etc/passwd

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/local/bin HOST=0.0.0.0
EXPOSE 8092
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["fanhook", "health"]
ENTRYPOINT ["fanhook"]
CMD ["serve"]
