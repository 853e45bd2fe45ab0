# CPU:  docker build --tag cpushare:0.1.0 .
# CUDA: docker build --tag cpushare:0.1.0-cuda --build-arg DEVICE=cuda .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ARG DEVICE=cpu
# pip's own settings, for a mirror or for a build from the wheels in ./wheels alone.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG TORCH_CPU_INDEX_URL=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/cpushare/bin:/usr/local/bin:/usr/bin:/bin PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_FIND_LINKS=/source/wheels
WORKDIR /source

# Dependencies come first, so that a change of the code reuses their layer. The pattern may match nothing.
COPY pyproject.toml constraints.txt wheel[s]/*.whl wheels/
# PyPI's torch is the CUDA build, with the CUDA libraries as its dependencies.
RUN python3 -m venv /opt/cpushare \
 && case "$DEVICE" in \
      cpu) pip install --constraint wheels/constraints.txt --no-deps --index-url "$TORCH_CPU_INDEX_URL" torch ;; \
      cuda) ;; \
      *) echo "DEVICE is '$DEVICE'; it must be cpu or cuda" >&2; exit 1 ;; \
    esac \
 && python -c 'import tomllib; print(*tomllib.load(open("wheels/pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >requirements.txt \
 && pip install --constraint wheels/constraints.txt --requirement requirements.txt \
 && rm -rf /opt/cpushare/lib/python*/site-packages/torch/include /opt/cpushare/lib/python*/site-packages/torch/test

COPY . project/
RUN pip install --no-deps --prefix /cpushare ./project

FROM ${BASE}
LABEL org.opencontainers.image.title=cpushare org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /opt/cpushare /opt/cpushare
COPY --from=build /cpushare /opt/cpushare
# Numba would compile for the builder's processor, and again at every start on any other.
ENV PATH=/opt/cpushare/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/opt/cpushare/kernels CPUSHARE_KERNELS=portable
# The base ships the standard library without its bytecode, which a read-only root could never keep.
RUN python -m compileall -q -x '/(test|tests|site-packages)/' "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
 && python -m scheduler.prebuilding \
 && chmod -R a+rX /opt/cpushare/kernels
USER 65532:65532
ENTRYPOINT ["cpushare"]
CMD ["serve"]
