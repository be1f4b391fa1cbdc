name: fix-issue
description: Takes an issue labelled "agent" to a merged pull request. A person approves the merge.
title: "Fix ${{ state.repo }}#${{ state.issue }}"
on:
  # Only a label from someone with rights on the repository counts.
  - event: {source: github, type: issues.labeled, where: event.data.label == "agent"}
    input: {repo: "${{ event.data.repo }}", issue: "${{ event.data.number }}"}
    overlap: skip
state:
  repo: {input: string}
  issue: {input: integer}
  verdict: {last: {approved: boolean, reason: string}}
  notes: {list: string}
workspace: {repo: "${{ state.repo }}"}
budget_usd: 25
steps:
  read: {uses: github/issue, with: {number: "${{ state.issue }}"}}
  implement:
    needs: [read]
    agent: coder
    prompt: |
      Fix the issue below in this repository. Find the cause first, make the smallest change that removes it,
      and add a test that fails without it. Follow the project's conventions, and run its tests.
      Leave your work in this folder: it is committed and pushed for you.
      Your last message becomes the pull request's description, so say what was wrong and what you changed.

      ${{ steps.read.result.text }}
  pr:
    needs: [implement]
    uses: github/pull-request
    with:
      title: "Fix #${{ state.issue }}: ${{ steps.read.result.title }}"
      body: "Closes #${{ state.issue }}.\n\n${{ steps.implement.result.summary }}"
  # Nothing runs while CI works. It is over once every check has ended and no new one has come for `settle`.
  ci:
    needs: [pr]
    wait:
      checks: {sha: "${{ steps.pr.result.sha }}", pull_request: "${{ steps.pr.result.number }}", settle: 30s}
    timeout: 2h
    catch: {failure: logs}
  logs: {uses: github/logs, with: {sha: "${{ steps.pr.result.sha }}"}, next: fix}
  fix:
    agent: coder
    prompt: |
      This branch is meant to fix the issue at the end, and needs more work.
      {% if steps.ci.outcome == "failure" -%}
      CI failed. Remove the cause, and don't skip, delete or weaken a test to get past it.
      ${{ steps.logs.result.text }}
      {%- else -%}
      The reviewer objects: ${{ state.verdict.reason }}
      {%- endif %}
      Run the tests, and leave your work in this folder: it is committed and pushed for you.

      ${{ steps.read.result.text }}
    max_visits: 3  # then the run fails, and the pull request stays open for a person
    next: pr
  review:
    needs: [ci]
    agent: reviewer
    readonly: true
    prompt: |
      Review this branch against the issue below. `git branch -r` names its base, and CI has passed.
      Approve if it solves the issue, breaks nothing, and changes nothing that the issue doesn't call for.
      Otherwise say exactly what must change. Put lesser remarks in `notes`.

      ${{ steps.read.result.text }}
    writes: [verdict, notes]
    next:
      - {if: not state.verdict.approved, to: fix}
  approve: {needs: [review], wait: {approval: "Merge ${{ steps.pr.result.url }}?"}, timeout: 2d}
  # Merges the commit that was tested and approved. If the branch has moved since, it merges nothing.
  merge:
    needs: [approve]
    uses: github/merge
    with: {number: "${{ steps.pr.result.number }}", sha: "${{ steps.pr.result.sha }}"}
output: "${{ steps.pr.result.url }}"
