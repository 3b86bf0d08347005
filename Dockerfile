# CUDA: docker build -t tfscale:cuda .
# CPU:  docker build -t tfscale:cpu --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu .
FROM python:3.14.8-slim-bookworm AS base

# pyBigWig has no wheel for this Python. A separate stage keeps the compiler out of the image.
FROM base AS builder
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/wheels
COPY constraints.txt /opt/
RUN pip wheel --no-cache-dir --no-deps --constraint /opt/constraints.txt pyBigWig

FROM base

# Ray's cluster launcher and KubeRay's health probes run programs from these packages.
# The base image's tag pins the Debian release, so the packages have no version pins.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 tfscale

# PyTorch's default Linux wheel includes the CUDA libraries, so the host needs only the driver.
ARG TORCH_INDEX=""
WORKDIR /opt/tfscale
COPY constraints.txt ./
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch
COPY --from=builder /opt/wheels wheels
COPY pyproject.toml README.md LICENSE ./
COPY tfscale tfscale
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt wheels/*.whl ".[cloud]"

USER 1000
WORKDIR /home/tfscale
ENV HOME=/home/tfscale NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0
CMD ["tfscale", "--help"]
