# Three web servers. A new release starts as one canary, and replaces the others once it is promoted:
#
#   steppe job run examples/canary.nomad.hcl
#   steppe job run -detach -var release=2 examples/canary.nomad.hcl
#   steppe job promote canary

variable "release" {
  default = "1"
}

job "canary" {
  group "web" {
    count = 3

    update {
      canary           = 1
      max_parallel     = 2
      min_healthy_time = "1s"
      auto_revert      = true
    }

    network {
      port "http" {}
    }

    service {
      name        = "site"
      provider    = "nomad"
      port        = "http"
      tags        = ["live"]
      canary_tags = ["canary"]

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver = "raw_exec"

      template {
        destination = "local/index.html"
        data        = "Release ${var.release}\n"
      }

      config {
        command = "python3"
        args = [
          "-u", "-m", "http.server", "--directory", "local",
          "--bind", "${NOMAD_IP_http}", "${NOMAD_PORT_http}",
        ]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
