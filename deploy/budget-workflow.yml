# A GitHub Actions workflow that holds an agent to a budget: see docs/tutorials/gate-an-agent.md.
# Copy it to .github/workflows/, and set the variable PERFD_REPOSITORY to perfd's git URL.
name: Disturbance budget
on: pull_request
permissions:
  contents: read
jobs:
  budget:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install perfd
        env:
          PERFD_REPOSITORY: ${{ vars.PERFD_REPOSITORY }}
        run: pipx install "git+$PERFD_REPOSITORY"
      # Build ./agent here, and install whatever it needs.
      - name: Hold the agent to its budget
        run: >
          perfd exec --machine server.capture --isolated 8-63 --budget 10 --duration 5
          --json result.json --report report.html -- ./agent
      - name: Compare it with the saved result
        if: ${{ !cancelled() }}
        run: perfd diff baseline.json result.json --fail-if-worse --markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: perfd
          path: |
            result.json
            report.html
