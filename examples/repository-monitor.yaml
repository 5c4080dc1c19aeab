# Tells of new commits on a repository's default branch. While there are none, it calls no model.
#   cd YOUR_CLONE && nightcrew cron import PATH/TO/repository-monitor.yaml
# The daemon must be able to fetch without a prompt. `cron run` leaves the gate out, so it would get no commits.
jobs:
  - name: repository-monitor
    schedule: every 15m
    when_changed: git fetch --quiet origin HEAD && git log -20 --format='%h %an %s' FETCH_HEAD
    prompt: |
      These are the latest commits:

      {input}

      This was your last report:

      {last_output}

      Sum up what is new, point out anything risky, and end with the newest commit's hash.
    tools: none  # commit messages are other people's text, so the model gets nothing to act with
    output: log  # or notify:slack
    max_cost: 0.1
