FROM python:3.12-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home crew \
    && install -d -m 700 -o crew /home/crew/.nightcrew

COPY pyproject.toml README.md LICENSE /opt/nightcrew/
COPY src /opt/nightcrew/src
RUN pip install --no-cache-dir "/opt/nightcrew[postgres]"

USER crew
WORKDIR /home/crew
HEALTHCHECK --interval=1m --start-period=30s CMD ["nightcrew", "daemon", "status"]
ENTRYPOINT ["nightcrew"]
CMD ["daemon", "run"]
