# From the top of the checkout: docker build -f docker/Dockerfile -t drainward .
ARG BUILDER=rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Statically linked, so that the copy that `install-self` hands over runs in any image.
RUN --mount=type=cache,target=/src/target \
    target=$(rustc --print host-tuple) \
 && RUSTFLAGS="-C target-feature=+crt-static" cargo build --profile dist --locked --target "$target" \
 && install -D "target/$target/dist/drainward" /image/usr/bin/drainward
RUN install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && echo 'hosts: files dns' > /image/etc/nsswitch.conf \
 && echo 'drainward:x:65532:65532::/var/lib/drainward:/sbin/nologin' > /image/etc/passwd \
 && install -d -o 65532 -g 65532 /image/var/lib/drainward /image/run/haproxy

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
VOLUME /var/lib/drainward
EXPOSE 9180
ENTRYPOINT ["drainward"]
CMD ["run"]
