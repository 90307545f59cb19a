# The indexes that uv is set up to use
hosts_from: uv
