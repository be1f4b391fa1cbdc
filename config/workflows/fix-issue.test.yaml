# rouse test config/workflows/fix-issue.test.yaml [--workflow config/python/fix_issue.py]
defaults:
  input: {repo: acme/api, issue: 7}
  steps:
    review: &approves {updates: {verdict: {approved: true, reason: It fixes the cause.}}}
    approve: success
scenarios:
  merges what CI, the reviewer and a person accept:
    steps:
      read: {result: {title: Crash on start, text: It crashes with an empty config.}}
      pr: {result: {number: 12, sha: 5c1f0de, url: https://github.com/acme/api/pull/12}}
    expect:
      path: [read, implement, pr, ci, review, approve, merge]
      prompts: {implement: It crashes with an empty config., approve: "Merge https://github.com/acme/api/pull/12?"}
      with: {merge: {number: 12, sha: 5c1f0de}}
      output: https://github.com/acme/api/pull/12

  starts on the label:
    trigger: {data: {repo: acme/web, number: 3, label: agent}}
    expect: {state: {repo: acme/web, issue: 3}}

  ignores another label:
    trigger: {data: {repo: acme/web, number: 3, label: bug}, ignored: true}

  ignores an outsider's label:
    trigger: {data: {repo: acme/web, number: 3, label: agent, trusted: false}, ignored: true}

  fixes red CI:
    steps:
      ci: [failure, success]
      logs: {result: {text: "test_start: KeyError"}}
    expect:
      path: [read, implement, pr, ci, logs, fix, pr, ci, review, approve, merge]
      prompts: {fix: {has: "test_start: KeyError", lacks: The reviewer objects}}

  answers the reviewer:
    steps:
      review:
        - updates: {verdict: {approved: false, reason: There is no test.}, notes: [Rename x.]}
        - *approves
    expect:
      path: [read, implement, pr, ci, review, fix, pr, ci, review, approve, merge]
      prompts: {fix: "The reviewer objects: There is no test."}
      state: {notes: [Rename x.]}

  gives up after three fixes:
    steps: {ci: failure}
    expect:
      status: failed
      steps: {fix: {outcome: exhausted, visit: 4}, merge: unreached}

  merges nothing if nobody answers in two days:
    steps: {approve: timeout}
    expect:
      status: failed
      path: [read, implement, pr, ci, review, approve]
      elapsed: 2d

  merges nothing that is rejected:
    steps:
      approve: {outcome: rejected, result: {comment: Not now.}}
    expect: {error: Not now., steps: {merge: blocked}}
