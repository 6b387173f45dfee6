# wattrig itself. Build from the top of the sources:
#
#     docker build -t wattrig -f docker/wattrig.Dockerfile .
#     docker run --rm -u "$(id -u):$(id -g)" -v "$PWD:/data" wattrig demo
ARG BASE=debian:12-slim
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        python3 python3-venv ca-certificates gcc libc6-dev libpfm4 ipmitool openssh-client \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY collector /src/collector
COPY wattrig /src/wattrig
COPY simconfigs /src/simconfigs
COPY benchmarks /src/benchmarks
RUN python3 -m venv /opt/wattrig && /opt/wattrig/bin/pip install --no-cache-dir /src

# Any user can run it: caches go where anyone may write.
ENV PATH=/opt/wattrig/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
USER nobody
WORKDIR /data
ENTRYPOINT ["wattrig"]
