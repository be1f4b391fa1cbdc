name: notify
description: Posts to a chat when a run fails or needs approval, or a trigger is paused.
title: "${{ state.text | truncate(70) }}"
# Put the address of an incoming webhook that takes Slack's format in secrets/chat (see rouse.toml).
on:
  - event: {source: rouse, type: run.failed}
    input:
      # Only an error's first line: what a process printed comes after it.
      text: '${{ event.data.title | default(event.data.workflow) }} failed: ${{ event.data.error | default("") | split("\n") | first }}'
      url: "${{ event.data.url }}"
  - event: {source: rouse, type: approval.requested}
    input:
      text: "${{ event.data.title | default(event.data.workflow) }} needs approval: ${{ event.data.text }}"
      url: "${{ event.data.url }}"
  - event: {source: rouse, type: trigger.paused}
    input:
      text: "A trigger of ${{ event.data.workflow }} is paused: ${{ event.data.text }}"
      url: "${{ event.data.url }}"
state:
  text: {input: string}
  url: {input: string}
steps:
  post:
    # The address goes to curl on stdin, since any user can read a command line.
    run: |
      [ -n "$WEBHOOK" ] || { echo "Nothing was posted: the secret CHAT_WEBHOOK has no file."; exit; }
      printf 'url = "%s"' "$WEBHOOK" | curl --disable --config - --fail --silent --show-error \
        --header 'Content-Type: application/json' --data-raw "$BODY"
    env:
      WEBHOOK: "${{ secrets.CHAT_WEBHOOK }}"
      # Escaped, and with a zero-width space after each @, so that the text can't mention anyone or hide a link.
      BODY: >-
        ${{ {"mrkdwn": false, "unfurl_links": false, "text": state.text
        | replace("&", "&amp;") | replace("<", "&lt;") | replace(">", "&gt;") | replace("@", "@\u200b")
        | replace("](", "] (") ~ "\n" ~ state.url} | tojson }}
    timeout: 30s
    retry: {attempts: 3, delay: 30s}
