groups:
  - name: drainward
    rules:
      - alert: DrainwardDown
        expr: up{job="drainward"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} is not running"
          description: "HAProxy keeps working, but its servers do not change in a deploy."

      - alert: DrainwardSocketLost
        expr: drainward_haproxy_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot reach HAProxy"
          description: "`drainward status` begins with the cause and the fix."

      - alert: DrainwardEmpty
        expr: drainward_empty == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No server of {{ $labels.backend }} takes new clients"
          description: "Their requests fail. `drainward status` gives the reason for each server."

      - alert: DrainwardTakeover
        expr: drainward_takeover == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The live version of {{ $labels.backend }} does not work, and another has taken over"
          description: "Repair it, or keep the other with `drainward promote` or `drainward rollback`."

      - alert: DrainwardBlocked
        expr: drainward_blocked == 1
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: "A deploy of {{ $labels.backend }} cannot go on without a person"
          description: "`drainward status` has a warning that says what to do."

      - alert: DrainwardBelowFloor
        expr: drainward_proven < drainward_floor and drainward_demand > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.backend }} has fewer proven servers than its floor"
          description: "Old servers are held while they work. `drainward status` says why the new ones are not UP."

      - alert: DrainwardOutOfSlots
        expr: drainward_slot_shortage > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.backend }} has ready endpoints without a slot"
          description: "Raise the number on its `server-template` line."

      - alert: DrainwardSourceStale
        expr: drainward_source_up == 0 and drainward_source_age_seconds > 300
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The source of {{ $labels.backend }} has been failing for over five minutes"
          description: "The agent keeps using its last good answer, so it would not see a deploy."

      - alert: DrainwardDrainStuck
        expr: drainward_oldest_drain_seconds > 2 * 3600
        labels: { severity: warning }
        annotations:
          summary: "A server of {{ $labels.backend }} has been draining for over two hours"
          description: "`drainward status` says what it waits for."

      - alert: DrainwardPeerUnreachable
        expr: drainward_peers_unreachable > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot ask a peer"
          description: "Drains last until drain_timeout, unless the peer answers again or peer_timeout passes."

      - alert: DrainwardCannotWrite
        expr: drainward_reload_files_current == 0 or drainward_state_saved == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot write its files"
          description: "A reload of HAProxy, or a restart of the agent, would start from outdated files."

      - alert: DrainwardRolledBack
        expr: drainward_rolled_back == 1
        labels: { severity: warning }
        annotations:
          summary: "A new version of {{ $labels.backend }} was rolled back"
          description: "It is kept out until `drainward promote` or a later version."

      - alert: DrainwardPaused
        expr: drainward_paused == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.backend }} has been paused for an hour"
          description: "Its servers do not change until you run `drainward resume`."
