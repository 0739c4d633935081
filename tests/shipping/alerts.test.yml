# For `promtool test rules`. Each alert has a series that must fire it, beside ones that must not.
rule_files: [../../docs/monitoring/alerts.yml]
evaluation_interval: 1m

tests:
  - name: each fault fires its alert, and a brief or harmless one does not
    interval: 1m
    input_series:
      - { series: 'up{job="drainward", instance="bad"}', values: 0x70 }
      - { series: 'up{job="drainward", instance="restarted"}', values: 1x67 0 0 0 }
      - { series: 'up{job="other", instance="bad"}', values: 0x70 }
      - { series: 'drainward_haproxy_up{instance="bad"}', values: 0x70 }
      - { series: 'drainward_haproxy_up{instance="reloaded"}', values: 1x69 0 }
      - { series: 'drainward_proven{backend="bad"}', values: 1x70 }
      - { series: 'drainward_floor{backend="bad"}', values: 2x70 }
      - { series: 'drainward_demand{backend="bad"}', values: 4x70 }
      - { series: 'drainward_proven{backend="deploying"}', values: 2x67 0 1 1 }
      - { series: 'drainward_floor{backend="deploying"}', values: 2x70 }
      - { series: 'drainward_demand{backend="deploying"}', values: 4x70 }
      - { series: 'drainward_proven{backend="scaled-to-zero"}', values: 0x70 }
      - { series: 'drainward_floor{backend="scaled-to-zero"}', values: 1x70 }
      - { series: 'drainward_demand{backend="scaled-to-zero"}', values: 0x70 }
      - { series: 'drainward_empty{backend="bad"}', values: 0x67 1 1 1 }
      - { series: 'drainward_empty{backend="reloaded"}', values: 0x69 1 }
      - { series: 'drainward_takeover{backend="bad"}', values: 0x67 1 1 1 }
      - { series: 'drainward_takeover{backend="repaired"}', values: 1x69 0 }
      - { series: 'drainward_blocked{backend="bad"}', values: 0x50 1x19 }
      - { series: 'drainward_blocked{backend="brief"}', values: 0x60 1x9 }
      - { series: 'drainward_slot_shortage{backend="bad"}', values: 1x70 }
      - { series: 'drainward_slot_shortage{backend="deploying"}', values: 0x67 1 1 1 }
      - { series: 'drainward_source_up{backend="bad"}', values: 0x70 }
      - { series: 'drainward_source_age_seconds{backend="bad"}', values: 0+60x70 }
      - { series: 'drainward_source_up{backend="quiet"}', values: 1x70 }
      - { series: 'drainward_source_age_seconds{backend="quiet"}', values: 0+60x70 }
      - { series: 'drainward_source_up{backend="brief"}', values: 1x67 0 0 0 }
      - { series: 'drainward_source_age_seconds{backend="brief"}', values: 0x67 60 120 180 }
      - { series: 'drainward_oldest_drain_seconds{backend="bad"}', values: 3600+60x70 }
      - { series: 'drainward_oldest_drain_seconds{backend="sticky"}', values: 0+60x70 }
      - { series: 'drainward_peers_unreachable{instance="bad"}', values: 1x70 }
      - { series: 'drainward_peers_unreachable{instance="restarted"}', values: 0x67 1 1 1 }
      - { series: 'drainward_reload_files_current{instance="bad"}', values: 0x70 }
      - { series: 'drainward_state_saved{instance="bad"}', values: 0x70 }
      - { series: 'drainward_reload_files_current{instance="full"}', values: 1x70 }
      - { series: 'drainward_state_saved{instance="full"}', values: 0x70 }
      - { series: 'drainward_rolled_back{backend="bad"}', values: 0x69 1 }
      - { series: 'drainward_rolled_back{backend="promoted"}', values: 1x69 0 }
      - { series: 'drainward_paused{backend="bad"}', values: 1x70 }
      - { series: 'drainward_paused{backend="brief"}', values: 0x30 1x39 }
    promql_expr_test:
      - expr: max by (alertname, instance, backend) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - { value: 1, labels: '{alertname="DrainwardDown", instance="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardSocketLost", instance="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardEmpty", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardTakeover", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardBlocked", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardBelowFloor", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardOutOfSlots", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardSourceStale", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardDrainStuck", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardPeerUnreachable", instance="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardCannotWrite", instance="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardCannotWrite", instance="full"}' }
          - { value: 1, labels: '{alertname="DrainwardRolledBack", backend="bad"}' }
          - { value: 1, labels: '{alertname="DrainwardPaused", backend="bad"}' }
