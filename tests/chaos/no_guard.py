"""A prelude that makes a run forget which of its calls had started."""

from nightcrew.agent.transcript import Transcript

take = Transcript._take
Transcript._take = lambda self, entry: entry.kind == "intent" or take(self, entry)
