name: mend-ci
description: Waits for a pull request's CI and fixes what is red, three times at most. Other workflows call it.
title: "CI of ${{ state.repo }}#${{ state.number }}"
state:
  repo: {input: string}
  number: {input: integer}
  sha: {input: string}
workspace: {repo: "${{ state.repo }}", pull_request: "${{ state.number }}"}
budget_usd: 15
start: [ci]
steps:
  ci:
    wait: {checks: {sha: "${{ state.sha }}", pull_request: "${{ state.number }}", settle: 30s}}
    timeout: 2h
    # If someone has pushed to it or closed it, it is theirs now.
    catch: {failure: logs, head_moved: end, closed: end}
  logs: {uses: github/logs, with: {sha: "${{ state.sha }}"}, next: fix}
  fix:
    agent: coder
    prompt: |
      CI failed on the pull request that is checked out here. Reproduce the failure and remove its cause.
      Keep what the pull request set out to do, and don't skip, delete or weaken a test to get past it.
      If the code is not at fault, change nothing.
      Leave your work in this folder: it is committed and pushed for you.

      ${{ steps.logs.result.text }}
    max_visits: 3
    catch: {exhausted: give_up}
  push:
    needs: [fix]
    uses: github/pull-request
    with: {title: Fix CI}
    set: {sha: "${{ result.sha }}"}
    next: ci
    catch: {no_changes: give_up}
  give_up:
    uses: github/comment
    with: {number: "${{ state.number }}", body: "CI is still red, and Rouse has stopped trying: ${{ run.url }}"}
    next: fail
