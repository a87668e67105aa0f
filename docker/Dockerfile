# One image for every raamil service. Build it from the repository's root.
FROM python:3.11-slim AS build
# Torch's CPU build is gigabytes smaller. For GPUs, pass the index of a CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/venv/bin:$PATH
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/venv && pip install -c constraints.txt --index-url "$TORCH_INDEX" --no-deps torch torchvision
COPY . .
RUN pip install -c constraints.txt ".[cluster,postgres]"

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
# A new named volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 1000 raamil && install -d -o raamil -g raamil /cache /artifacts
ENV PATH=/opt/venv/bin:$PATH \
    RAAMIL_CACHE=/cache/raamil \
    HF_HOME=/cache/huggingface \
    NUMBA_CACHE_DIR=/cache/numba \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
USER raamil
WORKDIR /home/raamil
CMD ["python", "-m", "search.run", "--help"]
