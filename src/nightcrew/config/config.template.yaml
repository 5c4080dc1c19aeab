# Every key is optional. Any value may name a variable of the environment or of .env, as ${NAME}.

# With no `model`, nightcrew uses the provider whose key it finds, and else a small local model.
# model: anthropic:claude-sonnet-5-5
# fallback_models: [ollama:llama3.2]

# models:
#   work:
#     provider: openai-compatible
#     base_url: http://127.0.0.1:8000/v1
#     api_key: ${WORK_KEY}
#     name: some-model
#     price: {input: 3.0, output: 15.0}   # USD per million tokens

# timezone: Europe/Berlin

# The most that all runs may spend in a day. Under a cap, a model of unknown price needs a `price`; 0 declares it free.
budget: {daily_usd: 10}

# Send a result here with `--output notify:telegram`, and try it with `nightcrew channels test`.
# channels:
#   telegram:
#     token: ${TELEGRAM_BOT_TOKEN}
#     chat_id: 123456789
#   discord:
#     webhook_url: ${DISCORD_WEBHOOK_URL}
#   slack:
#     token: ${SLACK_BOT_TOKEN}
#     channel: "#general"
