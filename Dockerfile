# An image for `kvgate fleet submit --kubernetes`, and for jobs whose runners use containers.
#
#   docker build --tag kvgate .
ARG CUDA=13.0.1

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends \
    cmake libcli11-dev libeigen3-dev libfmt-dev ninja-build nlohmann-json3-dev python3-venv
COPY . /source
RUN python3 -m venv /opt/kvgate && /opt/kvgate/bin/pip install --no-cache-dir '/source[kubernetes]'

# This one has cuBLAS and NCCL, for the rates of tensor cores and for collectives.
FROM nvidia/cuda:${CUDA}-runtime-ubuntu24.04
ARG CUDA
# Without CUPTI, times are taken with events, and are not those of a profile.
RUN release="$(echo "${CUDA%.*}" | tr . -)" && apt-get update && \
    apt-get install -y --no-install-recommends "cuda-cupti-$release" libfmt9 libgomp1 python3 && \
    rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/kvgate /opt/kvgate
ENV PATH=/opt/kvgate/bin:$PATH
CMD ["kvgate", "qualify", "--out", "/tmp/qualification"]
