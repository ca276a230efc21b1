# docker build -t shortlist .
# docker run -v "$PWD/repository:/models:ro" -v shortlist-state:/state -e SHORTLIST_TOKENS \
#     -p 8000:8000 -p 8001:8001 shortlist

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY src src
ARG EXTRAS=otel,valkey
RUN python -m venv --without-pip /opt/shortlist \
 && pip --python /opt/shortlist install --no-cache-dir --only-binary :all: \
        --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/shortlist /opt/shortlist
RUN mkdir /models && mkdir -m 1777 /state
# Beyond loopback the server starts only with tokens, client certificates or --no-auth.
ENV PATH=/opt/shortlist/bin:$PATH SHORTLIST_PATH=/models SHORTLIST_HOST=0.0.0.0 \
    XDG_STATE_HOME=/state
USER 10001:10001
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-m", "shortlist.server.http.probe"]
ENTRYPOINT ["shortlist"]
CMD ["serve"]
