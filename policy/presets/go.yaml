# The module proxies that Go is set up to use
hosts_from: go
