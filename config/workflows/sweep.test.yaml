defaults:
  input: {repos: [acme/api, acme/web, acme/api], task: Add a licence.}
scenarios:
  runs a pair in each repository:
    steps:
      each:
        - steps:
            work.reviewer: &content {updates: {approved: true}}
            pr: {result: {url: https://github.com/acme/api/pull/12}}
        - steps: {work.reviewer: *content, pr: no_changes}
    expect:
      with: {each: [{repo: acme/api, task: Add a licence.}, {repo: acme/web, task: Add a licence.}]}
      output: [https://github.com/acme/api/pull/12, null]

  a retry repeats only what failed:
    steps:
      each: [failure, {output: web}, {output: api}]
    timeline:
      - expect: {status: failed, error: 1 of 2 child runs}
      - retry
    expect: {output: [api, web]}
