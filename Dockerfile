FROM python:3.14-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/crewboard \
    && /opt/crewboard/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.14-slim
RUN useradd --uid 10001 --home-dir /data --no-create-home crewboard \
    && install -d -o crewboard -g crewboard -m 700 /data
COPY --from=build /opt/crewboard /opt/crewboard
ENV PATH=/opt/crewboard/bin:$PATH \
    CREWBOARD_HOME=/data \
    PYTHONUNBUFFERED=1
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["crewboard"]
CMD ["serve", "--host", "0.0.0.0"]
