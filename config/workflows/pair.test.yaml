defaults:
  input: {repo: acme/api, task: Add a --quiet flag.}
  steps:
    work.reviewer: {updates: {approved: true}}
scenarios:
  goes back and forth until the reviewer is content:
    steps:
      work.coder: [{summary: Added the flag.}, {summary: Added the flag and its test.}]
      work.reviewer:
        - {summary: There is no test., updates: {approved: false}}
        - {updates: {approved: true}}
    expect:
      path: [work, work.coder, work.reviewer, work.coder, work.reviewer, pr]
      prompts: {work.coder: There is no test.}
      with: {pr: {body: "Add a --quiet flag.\n\nAdded the flag and its test."}}

  proposes nothing after four rounds:
    steps:
      work.reviewer: {updates: {approved: false}}
    expect: {error: its 8 turns, steps: {pr: blocked}}

  ends quietly where nothing needed doing:
    steps: {pr: no_changes}
    expect: {path: [work, work.coder, work.reviewer, pr]}
