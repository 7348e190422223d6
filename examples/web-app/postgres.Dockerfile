# PostgreSQL from Debian's packages. Like the official image, it starts as root and then becomes its own user.
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends postgresql \
    && ln -s /usr/lib/postgresql/*/bin /opt/postgres && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/postgres:$PATH PGDATA=/data/postgres LANG=C.UTF-8
EXPOSE 5432
STOPSIGNAL SIGINT
CMD ["sh", "-ec", "as='setpriv --reuid postgres --regid postgres --clear-groups'; chown postgres /data; \
    test -e $PGDATA/PG_VERSION || $as initdb --auth trust; exec $as postgres"]
