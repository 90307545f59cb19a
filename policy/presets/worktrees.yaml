# A folder for linked git worktrees, beside the workspace
filesystem:
  write: [../.worktrees/]
