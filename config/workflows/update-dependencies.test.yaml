defaults:
  input: {repo: acme/api}
scenarios:
  proposes the updates, and lasts until they are merged:
    steps:
      update: {summary: click 8.4 to 8.5}
      closed: {takes: 2d}
    expect:
      path: [update, pr, ci, closed]
      with: {pr: {body: click 8.4 to 8.5}}
      elapsed: 2d

  leaves a red pull request open for two weeks:
    steps: {ci: failure, closed: timeout}
    expect: {path: [update, pr, ci, closed], elapsed: 14d}

  proposes nothing where all is current:
    steps: {pr: no_changes}
    expect: {path: [update, pr]}
