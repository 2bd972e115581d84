ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/haspassed
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN /opt/haspassed/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM build AS build-examples
RUN /opt/haspassed/bin/pip install --no-cache-dir --constraint constraints.txt ".[postgres]" fastapi uvicorn

FROM ${BASE} AS runtime
ENV PATH=/opt/haspassed/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 10001:10001

# The two services of examples/insurance. Without DATABASE_URL each keeps a SQLite file in this folder.
FROM runtime AS examples
COPY --from=build-examples /opt/haspassed /opt/haspassed
COPY --chown=10001:10001 examples/insurance /insurance
WORKDIR /insurance

# The clock is last, and so the default. It writes no file: its cursor lives in RabbitMQ.
FROM runtime AS clock
COPY --from=build /opt/haspassed /opt/haspassed
ENV HASPASSED_HTTP=0.0.0.0:8080
EXPOSE 8080
# /healthz and not /readyz: restarting the clock does not bring a broker back.
HEALTHCHECK --interval=10s --timeout=5s --start-period=15s CMD ["python", "-c", \
    "import http.client, os; port = int(os.environ['HASPASSED_HTTP'].rpartition(':')[2]); \
     clock = http.client.HTTPConnection('127.0.0.1', port, timeout=3); clock.request('GET', '/healthz'); \
     raise SystemExit(clock.getresponse().status != 200)"]
ENTRYPOINT ["haspassed"]
CMD ["run"]
