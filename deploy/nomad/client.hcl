# What each Nomad client needs, beside its own addresses and servers.

plugin "raw_exec" {
  config {
    enabled = true
  }
}

client {
  # For a node to pause its sandboxes into the store.
  max_kill_timeout = "10m"
}
