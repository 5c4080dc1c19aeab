# A cluster on one machine:
#   POSTGRES_PASSWORD=… ANTHROPIC_API_KEY=… docker compose up --detach
#   docker compose exec daemon nightcrew run "Say hello" --label pool --detach
services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: nightcrew
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password of letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=nightcrew]
      interval: 2s
      retries: 30
    restart: unless-stopped

  daemon:
    build: .
    init: true
    deploy: {replicas: 3}
    depends_on:
      database: {condition: service_healthy}
    environment:
      DATABASE_URL: postgresql://nightcrew:${POSTGRES_PASSWORD}@database/nightcrew
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
      GOOGLE_API_KEY:
      OPENROUTER_API_KEY:
    configs:
      - {source: settings, target: /home/crew/.nightcrew/config.yaml}
    stop_grace_period: 5m  # so that calls in flight can finish
    restart: unless-stopped

configs:
  settings:
    content: |
      database_url: $${DATABASE_URL}
      daemon: {labels: [pool]}

volumes:
  database:
