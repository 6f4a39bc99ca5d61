# A batch job that runs every night. "steppe job periodic force report" runs it now.

job "report" {
  type = "batch"

  periodic {
    crons            = ["30 4 * * *"]
    time_zone        = "Europe/Berlin"
    prohibit_overlap = true
  }

  group "report" {
    task "disk" {
      driver = "raw_exec"

      config {
        command = "df"
        args    = ["-P", "-h", "."]
      }

      resources {
        cpu    = 50
        memory = 32
      }
    }
  }
}
