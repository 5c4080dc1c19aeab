# Tidies MEMORY.md on Sunday night. `nightcrew memory history` and `memory restore` undo a change.
#   nightcrew cron import memory-cleanup.yaml
jobs:
  - name: memory-cleanup
    schedule: 0 3 * * 0
    prompt: |
      It is {now}. Read your memory, and tidy it with memory_write and its `replaces` argument:
      merge entries that say the same, and drop those about dates that have passed. When in doubt, keep the entry.
      Then list what you changed.
    tools: memory_read,memory_write
    quiet: true
    max_iterations: 30
    max_cost: 0.5
