# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t reelpick:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t reelpick:gpu .
FROM python:3.11-slim-bookworm AS base
# KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir uv==0.14.0 \
    && useradd --create-home --uid 1000 reelpick && install -d -o reelpick /data /opt/models
ENV HF_HOME=/opt/models REELPICK_DATA=/data REELPICK_HOST=0.0.0.0 RAY_worker_niceness=0
# With statistics off, a head that `ray start` made would still send one report to say so.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
COPY . /src
WORKDIR /data
EXPOSE 8000
CMD ["reelpick", "serve"]

FROM base AS gpu
RUN uv pip install --system --no-cache --compile-bytecode --overrides /src/deploy/no-faiss-cpu.txt '/src[gpu]'
USER 1000
RUN sh /src/deploy/finish-image.sh
# `video` brings in the driver's library for NVDEC.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video

FROM base AS cpu
RUN uv pip install --system --no-cache --compile-bytecode --torch-backend cpu /src
USER 1000
RUN sh /src/deploy/finish-image.sh
