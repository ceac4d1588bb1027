# The gateways, each on a client of its own. Point the cluster's name, or a TCP balancer, at them all.

variable "program" {
  default = "/usr/bin/cloche"
}

variable "count" {
  default = 2
}

variable "port" {
  default = 7070
}

variable "user" {
  default = "nobody"
}

variable "uid" {
  description = "That user's number. Nobody else can read the gateway's keys"
  default     = 65534
}

variable "datacenters" {
  type    = list(string)
  default = ["*"]
}

job "cloche-gateway" {
  datacenters = var.datacenters

  update {
    max_parallel     = 1
    min_healthy_time = "5s"
  }

  group "gateway" {
    count = var.count

    network {
      port "api" {
        static = var.port
      }
    }

    service {
      provider = "nomad"
      name     = "cloche-gateway"
      port     = "api"

      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    restart {
      attempts = 30
      interval = "5m"
      delay    = "1s"
      mode     = "delay"
    }

    task "gateway" {
      driver = "raw_exec"
      user   = var.user

      # Its own identity is enough to read the services, through the socket that Nomad gives each task.
      identity {
        env = true
      }

      config {
        command = var.program
        args = [
          "gateway",
          "--cluster", "${NOMAD_SECRETS_DIR}/cluster.json",
          "--listen", "${NOMAD_ADDR_api}",
          "--nomad", "unix:${NOMAD_SECRETS_DIR}/api.sock",
        ]
      }

      dynamic "template" {
        for_each = ["cluster.json", "authority.pem", "own.pem", "public.pem"]
        content {
          destination = "secrets/${template.value}"
          data        = "{{ with nomadVar \"nomad/jobs/cloche-gateway\" }}{{ .${replace(template.value, ".", "_")} }}{{ end }}"
          perms       = "600"
          uid         = var.uid
          change_mode = "noop"
        }
      }

      resources {
        cpu    = 500
        memory = 1024
      }
    }
  }
}
