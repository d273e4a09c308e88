FROM rust:1.95-trixie AS build
WORKDIR /src
COPY . .
# A Deployment written for kube-scheduler starts it by one of these paths, or from /bin. That is a link to /usr/bin in
# the final image, so it must not be a folder here.
RUN cargo install --locked --path crates/stowage --root /image/usr/local --no-track \
    && mkdir /image/usr/bin \
    && for folder in / /usr/bin /usr/local/bin; do \
         ln -s /usr/local/bin/stowage "/image${folder}/kube-scheduler"; \
       done

FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /image /
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["/usr/local/bin/stowage"]
