# What is new on your topics, each morning, from a web search. It needs no key. Put in your own topics, then:
#   nightcrew cron import news-briefing.yaml
#   nightcrew cron run news-briefing
jobs:
  - name: news-briefing
    schedule: 0 7 * * *
    prompt: |
      It is {now}. Search for news of the last day on Python releases, and on self-hosted language models.
      Read the best three pages. Write at most five items of two lines each, with their links.
      If the search fails, report the failure: do not write from memory. Leave out what the last briefing had:

      {last_output}
    tools: web_search,web_fetch
    output: file:news.md  # add notify:telegram to get it on your phone
    missed: once
    retries: 2
    max_cost: 0.50
