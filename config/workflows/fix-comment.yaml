name: fix-comment
description: Does what a comment that starts with /fix asks of a pull request, and answers it. Needs mend-ci.
title: "/fix on ${{ state.repo }}#${{ state.number }}"
on:
  # Only a comment from someone with rights on the repository counts.
  - event:
      source: github
      type: issue_comment.created  # issues send it too, and only the address tells them apart
      where: event.data.command == "/fix" and ("/pull/" ~ event.data.number ~ "#") in event.data.url
    input: {repo: "${{ event.data.repo }}", number: "${{ event.data.number }}", comment: "${{ event.data.comment_id }}"}
    key: "${{ event.data.repo }}#${{ event.data.number }}"  # so a second /fix waits for the first
state:
  repo: {input: string}
  number: {input: integer}
  comment: {input: integer}
workspace: {repo: "${{ state.repo }}", pull_request: "${{ state.number }}"}  # a fork's is refused
budget_usd: 25
steps:
  read: {uses: github/issue, with: {number: "${{ state.number }}", comment_id: "${{ state.comment }}"}}
  head: {run: [git, rev-parse, HEAD]}
  logs: {needs: [head], uses: github/logs, with: {sha: "${{ steps.head.result.summary | trim }}"}}
  fix:
    needs: [read, logs]
    agent: coder
    prompt: |
      The pull request below is checked out here. Its last comment starts with /fix and describes a change that
      a maintainer wants. Make that change and no other. A bare /fix means: fix CI and what reviewers asked for.
      Run the tests, and leave your work in this folder: it is committed and pushed for you.
      Your last message is posted as the answer. If the request is unclear, change nothing and ask.

      ${{ steps.read.result.text }}

      What CI says of it:
      ${{ steps.logs.result.text }}
  push: {needs: [fix], uses: github/pull-request, with: {title: Address review comments}, catch: {no_changes: continue}}
  answer:
    needs: [push]
    uses: github/comment
    with:
      number: "${{ state.number }}"
      body: |
        ${{ steps.fix.result.summary | trim }}

        {% if steps.push.outcome == "success" %}Pushed ${{ steps.push.result.sha }}.{% else %}Nothing was changed.{% endif %}
  ci:
    needs: [answer]
    if: steps.push.outcome == "success"
    workflow: mend-ci
    with: {repo: "${{ state.repo }}", number: "${{ state.number }}", sha: "${{ steps.push.result.sha }}"}
