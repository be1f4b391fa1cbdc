defaults:
  input: {repo: acme/api, number: 12, sha: 5c1f0de}
scenarios:
  does nothing to green CI:
    expect: {path: [ci]}

  fixes red CI, and waits for the new commit:
    steps:
      ci: [failure, success]
      logs: {result: {text: "test_start: KeyError"}}
      push: {result: {sha: 77aa0b1}}
    expect:
      path: [ci, logs, fix, push, ci]
      prompts: {fix: "test_start: KeyError"}
      state: {sha: 77aa0b1}

  says so after three fixes:
    steps: {ci: failure}
    expect:
      status: failed
      path: [ci, logs, fix, push, ci, logs, fix, push, ci, logs, fix, push, ci, logs, give_up]

  says so where the code is not at fault:
    steps: {ci: failure, push: no_changes}
    expect: {status: failed, path: [ci, logs, fix, push, give_up]}

  leaves a branch that someone pushed to:
    steps: {ci: head_moved}
    expect: {path: [ci]}

  leaves a closed pull request:
    steps: {ci: closed}
    expect: {path: [ci]}

  fails if CI never ends:
    steps: {ci: timeout}
    expect: {status: failed, elapsed: 2h}
