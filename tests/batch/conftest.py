import json

import pytest


@pytest.fixture
def batch(crew, model):
    """`batch run` over lines, on a model that answers with its prompt in capitals."""
    model.says(lambda asked: asked.prompt.partition("\n")[0].upper())

    class Batch:
        def arguments(self, lines, *more, output="out.jsonl"):
            (crew.work / "in.txt").write_text("\n".join(map(str, lines)))
            return ("batch", "run", "--input", "in.txt", "--prompt", "{item}", "--output", output, *more)

        def __call__(self, *arguments, **options):
            return crew(*self.arguments(*arguments, **options))

        def column(self, key):
            path = crew.work / "out.jsonl"
            return [json.loads(line)[key] for line in path.read_text().split("\n")[:-1]] if path.exists() else []

        def asked(self):
            return [asked.prompt.partition("\n")[0] for asked in model.requests]

    return Batch()
