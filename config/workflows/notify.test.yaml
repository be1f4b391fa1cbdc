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

  tries three times:
    input: {text: Hello, url: https://rouse.example.org/runs/1}
    steps:
      post: [failure, timeout, success]
    expect: {path: [post], elapsed: 90s}
