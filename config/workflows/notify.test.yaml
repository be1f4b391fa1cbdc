scenarios:
  tells only the first line of an error:
    trigger:
      type: run.failed
      data: {workflow: deploy, url: https://rouse.example.org/runs/1, error: "Step ship failed\nits output"}
    expect:
      state: {text: "deploy failed: Step ship failed"}

  asks for approval:
    trigger:
      type: approval.requested
      data: {title: "Fix #7", url: https://rouse.example.org/runs/1, text: "Merge?"}
    expect:
      state: {text: "Fix #7 needs approval: Merge?"}

  tells of a paused trigger:
    trigger:
      type: trigger.paused
      data: {workflow: review, url: https://rouse.example.org/runs/1, text: 3 runs in a row failed for the key 7}
    expect:
      state: {text: "A trigger of review is paused: 3 runs in a row failed for the key 7"}

  tries three times:
    input: {text: Hello, url: https://rouse.example.org/runs/1}
    steps:
      post: [failure, timeout, success]
    expect: {path: [post], elapsed: 90s}
