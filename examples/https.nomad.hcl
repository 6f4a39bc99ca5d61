# A web server behind the built-in ingress: https://hello.localhost:8443/ under `steppe up`.
# An update starts the new copy before it stops the old one, so no request fails.

variable "greeting" {
  type    = string
  default = "Hello over HTTPS"
}

variable "host" {
  type    = string
  default = "hello.localhost"
}

job "https" {
  group "web" {
    network {
      port "http" {}
    }

    update {
      start_first      = true
      min_healthy_time = "2s"
    }

    service {
      name     = "hello"
      provider = "nomad"
      port     = "http"

      ingress {
        host = var.host
      }

      check {
        type     = "http"
        path     = "/"
        interval = "1s"
        timeout  = "1s"
      }
    }

    task "server" {
      driver = "raw_exec"

      env {
        GREETING = var.greeting
      }

      config {
        command = "/bin/sh"
        args = ["-c", <<-SCRIPT
          cd "$NOMAD_TASK_DIR"
          echo "$GREETING" > index.html
          exec python3 -u -m http.server --bind "$NOMAD_IP_http" "$NOMAD_PORT_http"
        SCRIPT
        ]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
