defaults:
  input: {repo: acme/api, branch: main, sha: 5c1f0de}
scenarios:
  proposes a repair, and lasts until it is closed:
    trigger: {data: {repo: acme/api, branch: main, sha: 5c1f0de, conclusion: failure}}
    steps:
      logs: {result: {text: "test_start: KeyError"}}
      pr: {result: {number: 12}}
    timeline:
      - wait: 1d
      - event: {source: github, type: pull_request.closed, subject: "acme/api#13", ignored: true}
      - expect: {steps: {closed: waiting}}
      - event: {source: github, type: pull_request.closed, subject: "acme/api#12"}
    expect:
      path: [logs, repair, pr, ci, closed]
      prompts: {repair: "test_start: KeyError"}

  notices a merge that came while CI ran:
    steps:
      pr: {result: {number: 12}}
      ci: {takes: 10m}
    timeline:
      - wait: 5m
      - event: {source: github, type: pull_request.closed, subject: "acme/api#12"}
    expect: {elapsed: 10m}

  lets go after three days:
    steps: {closed: timeout}
    expect: {elapsed: 3d}

  proposes nothing where the code is not at fault:
    steps: {pr: no_changes}
    expect: {path: [logs, repair, pr]}

  leaves people's branches alone:
    trigger: {data: {repo: acme/api, branch: feature, sha: 5c1f0de, conclusion: failure}, ignored: true}
