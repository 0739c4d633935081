# Two instances of the service "web". Each is an HAProxy that answers with its version and index, and that is killed
# outright the moment that the agent calls it drained.

variable "release" {}
variable "provider" {}
variable "haproxy" {}
variable "drainward" {}
variable "agent" {}
variable "status" { default = 200 }

job "web" {
  group "web" {
    count = 2

    update {
      canary           = 2
      max_parallel     = 2
      min_healthy_time = "100ms"
    }

    network {
      port "http" {}
    }

    service {
      name        = "web"
      port        = "http"
      provider    = var.provider
      tags        = ["live"]
      canary_tags = ["canary"]

      check {
        type     = "http"
        path     = "/health"
        interval = "1s"
        timeout  = "5s"
      }
    }

    task "server" {
      driver       = "raw_exec"
      kill_signal  = "SIGTERM"
      kill_timeout = "30s"

      config {
        command = "sh"
        args    = ["local/run"]
      }

      template {
        destination = "local/run"
        data        = <<-END
          ${var.haproxy} -db -f local/app.cfg &
          server=$!
          trap '${var.drainward} wait --drained "$NOMAD_ADDR_http" --agent ${var.agent}; kill -9 $server' TERM
          wait
        END
      }

      template {
        destination = "local/app.cfg"
        data        = <<-END
          global
            maxconn 200
            nbthread 1
          frontend app
            mode http
            timeout client 1m
            bind {{ env "NOMAD_ADDR_http" }}
            http-request return status 200 if { path /health }
            http-request return status ${var.status} content-type text/plain string ${var.release}-{{ env "NOMAD_ALLOC_INDEX" }}
        END
      }

      resources {
        cpu    = 50
        memory = 64
      }
    }
  }
}
