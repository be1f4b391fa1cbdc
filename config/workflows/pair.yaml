name: pair
description: A coder and a reviewer pass a task back and forth until both are content, then open a pull request.
title: "${{ state.task | truncate(70) }}"
state:
  repo: {input: string}
  task: {input: string}
  approved: {last: boolean, initial: false}
workspace: {repo: "${{ state.repo }}"}
budget_usd: 25
steps:
  work:
    team:
      entry: coder
      max_turns: 8  # four rounds; then the run fails and proposes nothing
      # Each turn also sees the end of the transcript.
      agents:
        coder:
          agent: coder
          prompt: |
            Do this task in this repository, with tests. If the reviewer has spoken, deal with each point or say
            why it is mistaken. Leave your work in this folder, and end by saying what you changed.

            ${{ state.task }}
        reviewer:
          agent: reviewer
          readonly: true
          prompt: |
            Review the work in this folder, committed or not, against the task below. Set `approved` only if the
            task is done, tested, and nothing else is harmed. Otherwise end by saying exactly what must change.

            ${{ state.task }}
          writes: [approved]
      # The reviewer has the last word, so the coder can't end the work by itself.
      next:
        - {if: state.approved, to: end}
        - {if: 'state.transcript[-1].agent == "coder"', to: reviewer}
        - {to: coder}
  pr:
    needs: [work]
    uses: github/pull-request
    with:
      title: "${{ state.task | truncate(70) }}"
      body: "${{ state.task }}\n\n${{ state.transcript[-2].summary }}"
    catch: {no_changes: end}
output: "${{ steps.pr.result.url }}"
