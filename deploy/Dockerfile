# From the checkout:  docker build -f deploy/Dockerfile --build-arg DEVICE=cpu|gpu|tpu -t shardline .
# With Cloud Build:   see deploy/cloudbuild.yaml.
ARG DEVICE=cpu

FROM python:3.12-slim AS cpu
COPY deploy/requirements-current.txt /tmp/requirements.txt

FROM python:3.12-slim AS gpu
COPY deploy/requirements-gpu.txt /tmp/requirements.txt
# CUDA and cuDNN come from pip. Google Cloud mounts the host's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM python:3.12-slim AS tpu
COPY deploy/requirements-tpu.txt /tmp/requirements.txt

FROM ${DEVICE}
RUN pip install --no-cache-dir --no-deps --requirement /tmp/requirements.txt
COPY setup.py pyproject.toml /tmp/source/
COPY configs /tmp/source/configs
COPY pipeline /tmp/source/pipeline
COPY shardline /tmp/source/shardline
COPY trainer /tmp/source/trainer
# No dependencies: on a TPU, tensorflow would overwrite tensorflow-tpu.
RUN pip install --no-cache-dir --no-deps /tmp/source && useradd --create-home --uid 1000 shardline
USER shardline
WORKDIR /home/shardline
ENTRYPOINT ["shardline", "run"]
