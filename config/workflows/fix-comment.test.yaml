defaults:
  input: {repo: acme/api, number: 12, comment: 900}
scenarios:
  pushes what /fix asks for, and mends its CI:
    trigger:
      data: {repo: acme/api, number: 12, comment_id: 900, command: /fix, url: "https://github.com/acme/api/pull/12#issuecomment-900"}
    steps:
      head: {summary: "5c1f0de\n"}
      fix: {summary: Renamed it.}
      push: {result: {sha: 77aa0b1}}
      ci:
        steps: {ci: [failure, success]}
        expect: {path: [ci, logs, fix, push, ci]}
    expect:
      path: [read, head, logs, fix, push, answer, ci]
      with:
        logs: {sha: 5c1f0de}
        answer: {body: "Renamed it.\n\nPushed 77aa0b1.\n"}
        ci: {sha: 77aa0b1}

  only answers where nothing changed:
    steps:
      fix: {summary: "Which name?"}
      push: no_changes
    expect:
      steps: {ci: skipped}
      with: {answer: {body: "Which name?\n\nNothing was changed.\n"}}

  ignores /fix on an issue:
    trigger:
      data: {repo: acme/api, number: 7, comment_id: 900, command: /fix, url: "https://github.com/acme/api/issues/7#issuecomment-900"}
      ignored: true
