# The manifest of the Slack app. See chats.md.
display_information:
  name: nightcrew
  description: Results, approvals and chat from your agents
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: nightcrew
    always_online: true
  slash_commands:
    - command: /nightcrew
      description: Steer the chat, or see what is going on
      usage_hint: new | stop | status | jobs
oauth_config:
  scopes:
    bot:
      - chat:write
      - commands
      - files:read
      - files:write
      # To hear messages, and to fetch those that came while the daemon was down.
      - channels:history
      - channels:read
      - groups:history
      - groups:read
      - im:history
      - im:read
      - mpim:history
      - mpim:read
settings:
  socket_mode_enabled: true
  interactivity:
    is_enabled: true
  event_subscriptions:
    bot_events: [message.channels, message.groups, message.im, message.mpim]
