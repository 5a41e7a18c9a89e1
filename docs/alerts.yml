# Prometheus alert rules for tower-ballast. Add this file to `rule_files`.
#
# The rules for events read counters, so they fire even if it was all over between two scrapes.
# `increase` cannot see the first count of a new series, or one made while scrapes failed. The half
# after `or` covers that: it fires if the count differs from the last one that is at least 5 minutes
# old. It therefore also fires once for a process with an earlier event that Prometheus has not
# scraped for a day.
#
# A failed scrape marks every series as stale. `last_over_time` bridges that, so that an alert
# neither starts for an old event, nor resolves and starts again.
groups:
  - name: tower-ballast
    rules:
      - alert: BallastBreakerTripped
        expr: |
          increase(ballast_transitions_total{event="opened"}[5m]) > 0
          or (last_over_time(ballast_transitions_total{event="opened"}[3m]) > 0
            unless last_over_time(ballast_transitions_total{event="opened"}[3m])
              == last_over_time(ballast_transitions_total{event="opened"}[1d] offset 5m))
        labels:
          severity: warning
        annotations:
          summary: Breaker {{ $labels.name }} has tripped

      # A breaker is half open for much of an outage.
      - alert: BallastBreakerStaysOpen
        expr: sum without (state) (last_over_time(ballast_breakers{state!="closed"}[3m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Breaker {{ $labels.name }} has not closed for 5 minutes

      - alert: BallastNodeHeldBack
        expr: |
          increase(ballast_transitions_total{event=~"suppressed|restarting"}[5m]) > 0
          or (last_over_time(ballast_transitions_total{event=~"suppressed|restarting"}[3m]) > 0
            unless last_over_time(ballast_transitions_total{event=~"suppressed|restarting"}[3m])
              == last_over_time(ballast_transitions_total{event=~"suppressed|restarting"}[1d] offset 5m))
        labels:
          severity: warning
        annotations:
          summary: The failure policy of {{ $labels.name }} has held calls back

      # A stop is permanent, so this lasts as long as the process.
      - alert: BallastNodeStopped
        expr: last_over_time(ballast_transitions_total{event="stopped"}[3m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The failure policy of {{ $labels.name }} has stopped it

      - alert: BallastEmergency
        expr: |
          increase(ballast_transitions_total{event="emergency_began"}[5m]) > 0
          or (last_over_time(ballast_transitions_total{event="emergency_began"}[3m]) > 0
            unless last_over_time(ballast_transitions_total{event="emergency_began"}[3m])
              == last_over_time(ballast_transitions_total{event="emergency_began"}[1d] offset 5m))
          or (last_over_time(ballast_transitions_total{event="emergency_began"}[3m])
            and ignoring (event) last_over_time(ballast_emergency[3m]) > 0)
        labels:
          severity: critical
        annotations:
          summary: Scheduler {{ $labels.name }} is or was in emergency mode

      - alert: BallastRetriesThrottled
        expr: increase(ballast_retries_stopped_total{reason="throttle"}[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The throttle of {{ $labels.name }} has refused retries for 5 minutes
