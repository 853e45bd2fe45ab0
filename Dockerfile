# The chart's image: what `cpushare serve` and `cpushare restore` need.
# CPU:  docker build --tag cpushare:0.1.0 .
# CUDA: docker build --tag cpushare:0.1.0-cuda --build-arg DEVICE=cuda .
ARG BASE=docker.io/library/python:3.11-slim-bookworm

# A stage of its own, so that other edits of pyproject.toml keep the next stage's layers.
FROM ${BASE} AS requirements
ARG DEVICE=cpu
COPY pyproject.toml /
RUN case "$DEVICE" in cpu | cuda) ;; *) echo "DEVICE is '$DEVICE'; it must be cpu or cuda" >&2; exit 1 ;; esac \
 && python3 -c 'import sys, tomllib; file = tomllib.load(sys.stdin.buffer); \
extra = file["project"]["optional-dependencies"]["cuda"] if sys.argv[1] == "cuda" else []; \
print(*file["dependency-groups"]["image"], *extra, sep="\n")' "$DEVICE" </pyproject.toml >/requirements.txt

FROM ${BASE} AS packages
# pip's own settings, for a mirror or for a build from the wheels in ./wheels alone.
ARG PIP_INDEX_URL
ARG PIP_NO_INDEX
ARG EXTRA_PACKAGES
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/source/wheels
WORKDIR /source
# The pattern may match nothing.
COPY constraints.txt wheel[s]/*.whl wheels/
COPY --from=requirements /requirements.txt ./
# Of the Kubernetes client we use only the credentials, and its generated APIs are 55 MB.
RUN python3 -m venv /installer && python3 -m venv --without-pip /opt/cpushare \
 && /installer/bin/pip --python /opt/cpushare/bin/python install --no-compile \
      --constraint wheels/constraints.txt --requirement requirements.txt $EXTRA_PACKAGES \
 && find /opt/cpushare/lib/*/site-packages/numba /opt/cpushare/lib/*/site-packages/numpy \
      -name tests -prune -exec rm -r {} + \
 && rm -r /opt/cpushare/lib/*/site-packages/kubernetes/client/api \
      /opt/cpushare/lib/*/site-packages/kubernetes/aio/client/api

FROM packages AS project
COPY pyproject.toml LICENSE README.md project/
COPY allocator project/allocator
COPY scheduler project/scheduler
COPY cpushare project/cpushare
# The baselines, which `replay --cluster kind` runs in this image.
COPY trace_replay/*.py project/trace_replay/
RUN /installer/bin/pip --python /opt/cpushare/bin/python install --no-deps --prefix /cpushare ./project

FROM ${BASE}
LABEL org.opencontainers.image.title=cpushare org.opencontainers.image.licenses=Apache-2.0
COPY --from=packages /opt/cpushare /opt/cpushare
COPY --from=project /cpushare /opt/cpushare
# Numba would compile for the builder's processor, and again at every start on any other.
# GKE mounts NVIDIA's driver under /usr/local/nvidia, and leaves it to the image to look there.
ENV PATH=/opt/cpushare/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/opt/cpushare/kernels CPUSHARE_KERNELS=portable LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Importing leaves the bytecode of just the modules in use, which a read-only root could never keep.
RUN python -c 'import cpushare.main, scheduler.commands.restore, scheduler.commands.serve, trace_replay.contenders' \
 && cpushare --help >/dev/null \
 && python -m scheduler.prebuilding \
 && chmod -R a+rX /opt/cpushare/kernels
USER 65532:65532
ENTRYPOINT ["cpushare"]
CMD ["serve"]
