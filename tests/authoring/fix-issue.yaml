name: fix-issue
on:
  - event: {source: github, type: issues.labeled, where: event.data.label == "agent"}
    input: {repo: "${{ event.data.repo }}", issue: "${{ event.data.number }}"}
state:
  repo: {input: string}
  issue: {input: integer}
  verdict: {last: {approved: boolean, reason: string}}
  notes: {list: string}
workspace: {repo: "${{ state.repo }}"}
steps:
  read: {uses: github/issue, with: {number: "${{ state.issue }}"}}
  implement:
    needs: [read]
    agent: coder
    prompt: "Fix this issue: ${{ steps.read.result.text }}"
  pr: {needs: [implement], uses: github/pull-request, with: {title: "Fix #${{ state.issue }}"}}
  ci:
    needs: [pr]
    wait: {checks: {sha: "${{ steps.pr.result.sha }}", pull_request: "${{ steps.pr.result.number }}"}}
    timeout: 2h
    catch: {failure: logs}
  logs: {uses: github/logs, with: {sha: "${{ steps.pr.result.sha }}"}, next: fix}
  fix:
    agent: coder
    prompt: |
      {% if steps.ci.outcome == "failure" %}CI failed: ${{ steps.logs.result.text }}
      {% else %}The reviewer objects: ${{ state.verdict.reason }}{% endif %}
    max_visits: 3
    next: pr
  review:
    needs: [ci]
    agent: reviewer
    readonly: true
    prompt: Review this branch.
    writes: [verdict, notes]
    next:
      - {if: not state.verdict.approved, to: fix}
  approve: {needs: [review], wait: {approval: "Merge ${{ steps.pr.result.url }}?"}, timeout: 2d}
  merge:
    needs: [approve]
    uses: github/merge
    with: {number: "${{ steps.pr.result.number }}", sha: "${{ steps.pr.result.sha }}"}
