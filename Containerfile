# SPDX-License-Identifier: MIT OR Apache-2.0
#
# fclab with its prebuilt guest. No container engine has built this file yet.
#
#   podman build -t fclab -f Containerfile .
#   podman run --rm fclab demo
#   podman run --rm -it --device /dev/kvm -v "$PWD:/project" -w /project fclab run -- ./my-test

FROM rust:1-bookworm AS build
COPY . /src
RUN /src/scripts/package --fast -o /packages

FROM debian:12-slim
RUN --mount=from=build,source=/packages,target=/packages \
    apt-get update \
    && apt-get install -y --no-install-recommends /packages/*.deb \
        qemu-system-x86 gcc libc6-dev libelf1 make gdb \
    && rm -rf /var/lib/apt/lists/*
ENTRYPOINT ["fclab"]
CMD ["demo"]
