# From the repository's root: docker build -f deploy/Dockerfile -t samestream:0.1.0 .
# Any base with Python 3.11+ and its venv module will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
COPY . /source
RUN python3 -m venv /opt/samestream \
 && /opt/samestream/bin/pip install --no-cache-dir -q -c /source/constraints.txt '/source[otel,postgres]' \
 && /opt/samestream/bin/pip uninstall -qy pip setuptools

FROM ${BASE}
COPY --from=build /opt/samestream /opt/samestream
RUN install -d -o 65532 -g 65532 -m 0700 /var/lib/samestream
ENV PATH=/opt/samestream/bin:$PATH \
    XDG_STATE_HOME=/var/lib \
    SAMESTREAM_HOST=0.0.0.0 \
    SAMESTREAM_ADMIN_LISTEN=0.0.0.0:7264
USER 65532:65532
# The journal is all that it writes, so the root file system can be read-only.
VOLUME /var/lib/samestream
EXPOSE 7263 7264
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s CMD ["python3", "-c", \
  "import http.client as h, os; c = h.HTTPConnection('127.0.0.1:' + os.environ['SAMESTREAM_ADMIN_LISTEN'].rpartition(':')[2]); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["samestream"]
CMD ["serve"]
