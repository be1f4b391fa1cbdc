defaults:
  steps:
    review: {updates: {review: "app.py:3 drops the error."}}
scenarios:
  reviews a new pull request:
    trigger: {type: pull_request.opened, data: {repo: acme/api, number: 12, branch: feature}}
    expect:
      path: [read, review, post]
      with: {post: {number: 12, body: "app.py:3 drops the error."}}

  reviews again on /review:
    trigger:
      type: issue_comment.created
      data: {repo: acme/api, number: 12, command: /review, url: "https://github.com/acme/api/pull/12#issuecomment-900"}
    expect: {path: [read, review, post]}

  ignores a draft:
    trigger: {type: pull_request.opened, data: {repo: acme/api, number: 12, branch: feature, draft: true}, ignored: true}

  ignores a fork:
    trigger: {type: pull_request.opened, data: {repo: acme/api, number: 12, branch: feature, fork: true}, ignored: true}

  ignores Rouse's own:
    trigger: {type: pull_request.opened, data: {repo: acme/api, number: 12, branch: rouse/1}, ignored: true}
