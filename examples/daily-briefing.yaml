# A short briefing each weekday morning, from the TODO.md of the folder that you import it in.
#   nightcrew cron import daily-briefing.yaml
#   nightcrew cron run daily-briefing
jobs:
  - name: daily-briefing
    schedule: 30 7 * * 1-5
    prompt: |
      Write my briefing for {now}, in at most ten lines.
      Read TODO.md. Lead with what is due today or overdue, and say what has changed since the last briefing:

      {last_output}
    tools: read_file,memory_read
    output: file:briefings.md  # add notify:telegram to get it on your phone
    missed: once  # a laptop that slept through 07:30 writes it on waking
    retries: 2
    max_cost: 0.25
