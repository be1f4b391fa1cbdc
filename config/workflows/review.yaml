name: review
description: Comments on each new pull request, and again when someone writes /review. It changes no code.
title: "Review ${{ state.repo }}#${{ state.number }}"
on:
  # Not drafts, not a fork's code, and not the pull requests that Rouse opens itself.
  - event:
      source: github
      type: [pull_request.opened, pull_request.ready_for_review]
      where: not (event.data.draft or event.data.fork or event.data.branch.startswith("rouse/"))
    input: &pull {repo: "${{ event.data.repo }}", number: "${{ event.data.number }}"}
  - event:
      source: github
      type: issue_comment.created  # issues send it too, and only the address tells them apart
      where: event.data.command == "/review" and ("/pull/" ~ event.data.number ~ "#") in event.data.url
    input: *pull
state:
  repo: {input: string}
  number: {input: integer}
  review: {last: string}
workspace: {repo: "${{ state.repo }}", pull_request: "${{ state.number }}"}
budget_usd: 5
steps:
  read: {uses: github/issue, with: {number: "${{ state.number }}"}}
  review:
    needs: [read]
    agent: reviewer
    readonly: true
    prompt: |
      Review the pull request that is checked out here. `git branch -r` names its base.
      Read the diff and the code around it. Look for wrong behaviour, security holes, lost data and missing tests.
      Report only what you have confirmed in the code, worst first, each with file, line and a remedy.
      Leave out praise, style and what was already said below. If you find nothing, say so in one line.
      Write `review` as the Markdown comment to post.

      ${{ steps.read.result.text }}
    writes: [review]
  post:
    needs: [review]
    uses: github/comment
    with: {number: "${{ state.number }}", body: "${{ state.review }}"}
