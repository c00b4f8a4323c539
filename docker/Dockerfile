# Targets: serve (the default), gpu and train. Build from the repository's root.

FROM python:3.11.14-slim-bookworm AS base
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1


# Dependencies go in apart from the source, so that an edit installs none of them again.
FROM base AS serve-packages
WORKDIR /src
COPY pyproject.toml constraints.txt docker/bin/list-requirements ./
RUN python3 -m venv /opt/venv \
    && ./list-requirements serve > serve.txt \
    && /opt/venv/bin/pip install --constraint constraints.txt --requirement serve.txt

FROM serve-packages AS gpu-packages
# onnxruntime-gpu overwrites onnxruntime's files, so it replaces that package, at the same version.
RUN ./list-requirements gpu > gpu.txt \
    && sed 's/^onnxruntime==/onnxruntime-gpu==/' constraints.txt > gpu-constraints.txt \
    && /opt/venv/bin/pip uninstall --yes onnxruntime \
    && /opt/venv/bin/pip install --constraint gpu-constraints.txt --requirement gpu.txt

FROM serve-packages AS train-packages
# The default torch brings CUDA with it. An index of CPU builds saves several gigabytes.
ARG TORCH_INDEX_URL
RUN ./list-requirements train > train.txt \
    && if [ -n "$TORCH_INDEX_URL" ]; then \
        /opt/venv/bin/pip install --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX_URL" torch; \
    fi \
    && /opt/venv/bin/pip install --constraint constraints.txt --requirement train.txt

FROM serve-packages AS app
COPY . .
RUN /opt/venv/bin/pip install --constraint constraints.txt --no-deps --prefix /opt/app . \
    && cp docker/bin/* /opt/app/bin/


FROM base AS runtime
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp rollcast \
    && install -d -o rollcast -g rollcast /data /models /secrets/write /secrets/read /secrets/redis /secrets/grafana
# HOME and USER serve a container that runs under some other id, to own what it writes to the host.
ENV HOME=/tmp USER=rollcast PYTHONUNBUFFERED=1 ROLLCAST_HOST=0.0.0.0 ROLLCAST_DATA=/data
USER 10001:10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["check-ready"]
CMD ["rollcast", "serve"]

FROM runtime AS train
USER 0:0
# For names in the report's pictures. Debian keeps only a package's current version, so a pin would stop the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-noto-cjk fonts-noto-core \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001
COPY --from=train-packages /opt/venv /opt/venv
COPY --from=app /opt/app /opt/venv
HEALTHCHECK NONE
CMD ["rollcast", "--help"]

FROM runtime AS gpu
COPY --from=gpu-packages /opt/venv /opt/venv
COPY --from=app /opt/app /opt/venv
# Named, so that a missing GPU stops the service instead of slowing it.
ENV ROLLCAST_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM runtime AS serve
COPY --from=serve-packages /opt/venv /opt/venv
COPY --from=app /opt/app /opt/venv
