name: repair-ci
description: When CI goes red on the main branch, opens a pull request that repairs it. Needs mend-ci.
title: "Repair ${{ state.branch }} of ${{ state.repo }}"
on:
  # People's own branches are left alone: there, /fix asks for help.
  - event:
      source: github
      type: workflow_run.completed
      where: event.data.conclusion == "failure" and event.data.branch in ["main", "master"]
    input: {repo: "${{ event.data.repo }}", branch: "${{ event.data.branch }}", sha: "${{ event.data.sha }}"}
    # One repair at a time, however many red commits follow. Three failed ones in a row pause the trigger.
    key: "${{ event.data.repo }}:${{ event.data.branch }}"
    overlap: skip
state:
  repo: {input: string}
  branch: {input: string}
  sha: {input: string}
workspace: {repo: "${{ state.repo }}", base: "${{ state.branch }}"}
budget_usd: 25
steps:
  logs: {uses: github/logs, with: {sha: "${{ state.sha }}"}}
  repair:
    needs: [logs]
    agent: coder
    prompt: |
      CI failed on commit ${{ state.sha }} of this branch. Reproduce the failure, and remove its cause with the
      smallest change. Don't skip, delete or weaken a test to get past it.
      If a later commit has fixed it, or the code is not at fault, change nothing.
      Leave your work in this folder: it is committed and pushed for you.
      Your last message becomes the pull request's description, so say what broke and what you changed.

      ${{ steps.logs.result.text }}
  pr:
    needs: [repair]
    uses: github/pull-request
    with: {title: "Repair CI on ${{ state.branch }}", body: "${{ steps.repair.result.summary }}"}
    catch: {no_changes: end}
  ci:
    needs: [pr]
    workflow: mend-ci
    with: {repo: "${{ state.repo }}", number: "${{ steps.pr.result.number }}", sha: "${{ steps.pr.result.sha }}"}
  # A person merges it. Until then this run holds its key, so that no second repair is proposed.
  closed:
    needs: [ci]
    wait:
      event: {source: github, type: pull_request.closed, subject: "${{ state.repo }}#${{ steps.pr.result.number }}", since: pr}
    timeout: 3d
    catch: {timeout: end}
output: "${{ steps.pr.result.url }}"
