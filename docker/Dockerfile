# From the repository's root: docker build -f docker/Dockerfile -t dgtune:local .
ARG BASE=python:3.14-slim
FROM ${BASE}

# KubeRay's health checks call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/dgtune
ENV PATH=/opt/dgtune/bin:$PATH PIP_NO_CACHE_DIR=1

# The default PyTorch wheel runs on a CPU and bundles its own CUDA libraries, so one image serves both.
# For a much smaller one without CUDA, pass the address of PyTorch's CPU index.
ARG TORCH_INDEX=""
RUN pip install --upgrade pip && pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision

COPY pyproject.toml README.md /src/
COPY tuning /src/tuning
COPY models /src/models
COPY data /src/data
RUN pip install "/src[server]" && rm -rf /src

# Named volumes take their owner from these directories. The empty bootstrap file stops Ray from querying cloud
# metadata addresses.
RUN useradd --create-home --uid 1000 dgtune \
    && install -d -o dgtune -g dgtune /sweeps /artifacts /home/dgtune/.cache \
    && echo "{}" > /home/dgtune/ray_bootstrap_config.yaml
ENV MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9 \
    MALLOC_MMAP_THRESHOLD_=4294967296 \
    MALLOC_TRIM_THRESHOLD_=4294967296 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/dgtune
CMD ["dgtune", "--help"]
