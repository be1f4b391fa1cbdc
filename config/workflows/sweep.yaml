name: sweep
description: Does one task in many repositories, with a pull request in each that needs one. Needs pair.
title: "${{ state.task | truncate(70) }}"
state:
  repos: {input: [string]}
  task: {input: string}
max_parallel: 3
steps:
  # Every repository gets a child run with a clone and a budget of its own. One that fails doesn't stop the
  # rest, and `rouse retry` repeats only those that failed.
  each:
    workflow: pair
    for_each: "${{ state.repos | unique }}"
    with: {repo: "${{ item }}", task: "${{ state.task }}"}
# The pull requests' addresses in order, with null where there was nothing to do.
output: "${{ steps.each.result.output }}"
