name: update-dependencies
description: Updates a repository's dependencies in one pull request. Needs mend-ci.
title: "Update the dependencies of ${{ state.repo }}"
# A schedule can't know your repositories. To run this every night, uncomment these, with an entry for each.
# on:
#   - {cron: 0 3 * * *, timezone: UTC, input: {repo: OWNER/NAME}}
state:
  repo: {input: string}
workspace: {repo: "${{ state.repo }}"}
timeout: 15d
budget_usd: 25
steps:
  update:
    agent: coder
    prompt: |
      Update this repository's dependencies to their latest compatible releases, with its own package manager,
      so that lock files stay right. Add no new dependency, and leave .github alone.
      Run the tests. Adapt the code where that is simple, and hold back any update that needs more.
      If all is current, change nothing. Leave your work in this folder: it is committed and pushed for you.
      Your last message becomes the pull request's description: list each update as old and new version,
      then what you held back and why.
  pr:
    needs: [update]
    uses: github/pull-request
    with: {title: Update dependencies, body: "${{ steps.update.result.summary }}"}
    catch: {no_changes: end}
  ci:
    needs: [pr]
    workflow: mend-ci
    with: {repo: "${{ state.repo }}", number: "${{ steps.pr.result.number }}", sha: "${{ steps.pr.result.sha }}"}
    catch: {failure: continue}  # mend-ci has reported it, and the pull request is still open
  # A person merges it. Nights are skipped while this run lasts, so pull requests don't pile up.
  closed:
    needs: [ci]
    wait:
      event: {source: github, type: pull_request.closed, subject: "${{ state.repo }}#${{ steps.pr.result.number }}", since: pr}
    timeout: 14d
    catch: {timeout: end}
output: "${{ steps.pr.result.url }}"
