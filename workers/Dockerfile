# One image for the head and the workers. Build it from the repository's root:
#   docker build -f workers/Dockerfile -t abas .
FROM python:3.14-slim AS build
# hpbandster needs netifaces, which is compiled on installation.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml setup.cfg README.md LICENSE /src/
COPY abas /src/abas
COPY search_spaces /src/search_spaces
RUN python -m venv /opt/abas && /opt/abas/bin/pip install --no-cache-dir "/src[onnx]"

FROM python:3.14-slim
COPY --from=build /opt/abas /opt/abas
# KubeRay calls `ray` from a login shell, which resets PATH.
RUN ln -s /opt/abas/bin/abas /opt/abas/bin/ray /usr/local/bin/
RUN useradd --create-home --uid 1000 abas && install -d -o abas /cache /runs
ENV PATH=/opt/abas/bin:$PATH ABAS_CACHE=/cache/abas HF_HOME=/cache/hub
USER abas
WORKDIR /runs
ENTRYPOINT ["abas"]
CMD ["--help"]
