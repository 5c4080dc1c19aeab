"""The models of config.yaml behind OpenAI's API, for outside agents, under policy and budget."""
