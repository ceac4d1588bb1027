# A node on each client. docs/cluster.md says how to set the clients up.

variable "program" {
  default = "/usr/bin/cloche"
}

variable "home" {
  description = "Its state folder, which is to outlast the allocation"
  default     = "/var/lib/cloche"
}

variable "options" {
  description = "For cloche serve"
  type        = list(string)
  default     = []
}

variable "memory" {
  description = "In MiB, set aside for the node and all its sandboxes"
  default     = 16384
}

variable "cpu" {
  description = "In MHz. A share, and no limit"
  default     = 1000
}

variable "datacenters" {
  type    = list(string)
  default = ["*"]
}

job "cloche-node" {
  type        = "system"
  datacenters = var.datacenters

  update {
    max_parallel     = 1
    min_healthy_time = "5s"
    stagger          = "30s"
  }

  group "node" {
    network {
      port "api" {}
    }

    service {
      provider = "nomad"
      name     = "cloche-node"
      port     = "api"

      # Only a gateway gets further than the handshake.
      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    restart {
      attempts = 10
      interval = "5m"
      delay    = "2s"
      mode     = "delay"
    }

    task "node" {
      driver = "raw_exec"

      # At the signal it pauses its sandboxes into the store. The client's max_kill_timeout must allow this.
      kill_signal  = "SIGTERM"
      kill_timeout = "10m"

      config {
        command = var.program
        args = concat(
          ["serve", "--cluster", "${NOMAD_SECRETS_DIR}/cluster.json", "--listen", "${NOMAD_ADDR_api}"],
          var.options,
        )
      }

      env {
        CLOCHE_HOME = var.home
      }

      dynamic "template" {
        for_each = ["cluster.json", "authority.pem", "own.pem", "secrets.key"]
        content {
          destination = "secrets/${template.value}"
          data        = "{{ with nomadVar \"nomad/jobs/cloche-node\" }}{{ .${replace(template.value, ".", "_")} }}{{ end }}"
          perms       = "600"
          change_mode = "noop"
        }
      }

      resources {
        cpu    = var.cpu
        memory = var.memory
      }
    }
  }
}
