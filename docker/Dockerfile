# From the repository's root: docker build --file docker/Dockerfile --tag lookalike .
FROM python:3.11-slim AS build

# For example, --build-arg EXTRAS=heif reads HEIC, with wheels that are under the GPL.
ARG EXTRAS=""
COPY pyproject.toml README.md docker/fetch_model.py /src/
COPY client/lookalike /src/client/lookalike
COPY plugins/lookalike_plugins /src/plugins/lookalike_plugins
COPY server/lookalike_server /src/server/lookalike_server
RUN python -m venv --without-pip /opt/lookalike \
    && python -m pip --python /opt/lookalike/bin/python install --no-cache-dir "/src${EXTRAS:+[$EXTRAS]}"
# Only the smaller model that is built from the downloaded weights goes on.
RUN LOOKALIKE_CACHE=/opt/lookalike/models /opt/lookalike/bin/python /src/fetch_model.py \
    && rm -r /opt/lookalike/models/downloads
COPY docker/health_check.py /opt/lookalike/
RUN chmod -R a+rX /opt/lookalike

FROM python:3.11-slim

COPY --from=build /opt/lookalike /opt/lookalike
RUN install -d -o 10001 -g 10001 -m 700 /data
# The server refuses to start on this address without an API key.
ENV PATH=/opt/lookalike/bin:$PATH \
    HOME=/tmp \
    HF_HOME=/data/huggingface \
    LOOKALIKE_CACHE=/opt/lookalike/models \
    LOOKALIKE_DATA=/data \
    LOOKALIKE_HOST=0.0.0.0 \
    LOOKALIKE_HTTP_PORT=8080 \
    LOOKALIKE_LOG_FORMAT=json \
    LOOKALIKE_LOG_LEVEL=info \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1
USER 10001:10001
VOLUME /data
EXPOSE 50051 8080
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["python", "/opt/lookalike/health_check.py"]
ENTRYPOINT ["lookalike"]
CMD ["serve"]
