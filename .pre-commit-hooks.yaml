- id: egressd-scan
  name: egressd scan
  description: Refuses a commit that adds a secret. egressd must be on the PATH.
  entry: egressd scan --staged
  language: system
  pass_filenames: false
  always_run: true
  stages: [pre-commit]
  minimum_pre_commit_version: 3.2.0
