# Build it with "make image", which first compiles the static programs into dist/image.
# To listen beyond loopback, mount a bundle that user 65532 can read, and name it with --security.
FROM scratch
COPY dist/image/bin /bin
# A new volume takes its owner from this empty directory.
COPY --chown=65532:65532 dist/image/data /data
USER 65532:65532
ENV PATH=/bin ROQ_DATA_DIR=/data
VOLUME /data
EXPOSE 5000 5003 5005 5080 5100 5200
ENTRYPOINT ["/bin/roqd"]
