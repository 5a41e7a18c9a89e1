# For `promtool test rules`. Each case lists all the alerts that fire at a time.
rule_files:
  - ../../docs/alerts.yml

tests:
  - name: a trip before the first scrape fires, and then clears
    interval: 1m
    input_series:
      - { series: 'ballast_transitions_total{name="new",event="opened"}', values: '_ _ 1x20' }
    promql_expr_test:
      - expr: &firing count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="BallastBreakerTripped",name="new"}', value: 1 }]
      - { expr: *firing, eval_time: 8m, exp_samples: [] }
    alert_rule_test:
      - alertname: BallastBreakerTripped
        eval_time: 2m
        exp_alerts:
          - exp_labels: { name: new, event: opened, severity: warning }
            exp_annotations: { summary: Breaker new has tripped }

  - name: a restart of the process is no trip
    interval: 1m
    input_series:
      - { series: 'ballast_transitions_total{name="p",event="opened"}', values: '3x10 0x10' }
    promql_expr_test:
      - { expr: *firing, eval_time: 12m, exp_samples: [] }

  - name: a breaker that goes between open and half open stays open
    interval: 1m
    input_series:
      - { series: 'ballast_breakers{name="p",state="open"}', values: '1 0 1 0 1 0 0' }
      - { series: 'ballast_breakers{name="p",state="half_open"}', values: '0 1 0 1 0 1 0' }
      - { series: 'ballast_breakers{name="p",state="closed"}', values: '0 0 0 0 0 0 1' }
    promql_expr_test:
      - { expr: *firing, eval_time: 4m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="BallastBreakerStaysOpen",name="p"}', value: 1 }]
      - { expr: *firing, eval_time: 6m, exp_samples: [] }

  - name: holds and short emergencies clear, and stops and long emergencies do not
    interval: 1m
    input_series:
      - { series: 'ballast_transitions_total{name="held",event="restarting"}', values: '0x9 1x20' }
      - { series: 'ballast_transitions_total{name="dead",event="stopped"}', values: '0x9 1x20' }
      - { series: 'ballast_transitions_total{name="short",event="emergency_began"}', values: '0x9 1x20' }
      - { series: 'ballast_emergency{name="short"}', values: '0x30' }
      - { series: 'ballast_transitions_total{name="long",event="emergency_began"}', values: '0x9 1x20' }
      - { series: 'ballast_emergency{name="long"}', values: '0x9 1x20' }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { labels: '{alertname="BallastNodeHeldBack",name="held"}', value: 1 }
          - { labels: '{alertname="BallastNodeStopped",name="dead"}', value: 1 }
          - { labels: '{alertname="BallastEmergency",name="short"}', value: 1 }
          - { labels: '{alertname="BallastEmergency",name="long"}', value: 1 }
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BallastNodeStopped",name="dead"}', value: 1 }
          - { labels: '{alertname="BallastEmergency",name="long"}', value: 1 }

  - name: only lasting throttling fires
    interval: 1m
    input_series:
      - { series: 'ballast_retries_stopped_total{name="dry",reason="throttle"}', values: '1+9x10' }
      - { series: 'ballast_retries_stopped_total{name="blip",reason="throttle"}', values: '1x2 9x8' }
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{ labels: '{alertname="BallastRetriesThrottled",name="dry"}', value: 1 }]

  - name: failed scrapes fire nothing for old events
    interval: 1m
    input_series:
      # One failed scrape at minute 21, and 30 from minute 42.
      - { series: 'ballast_transitions_total{name="p",event="opened"}', values: &old '0 1x19 stale 1x19 stale _x29 1x20' }
      - { series: 'ballast_transitions_total{name="p",event="restarting"}', values: *old }
      - { series: 'ballast_transitions_total{name="p",event="suppressed"}', values: *old }
      - { series: 'ballast_transitions_total{name="p",event="emergency_began"}', values: *old }
    promql_expr_test:
      - { expr: 'count(count_over_time(ALERTS[10m]))', eval_time: 10m, exp_samples: [{ value: 4 }] }
      - { expr: 'count(count_over_time(ALERTS[80m]))', eval_time: 90m, exp_samples: [] }

  - name: a trip while scrapes fail fires when they resume
    interval: 1m
    input_series:
      - { series: 'ballast_transitions_total{name="p",event="opened"}', values: '1x19 stale _x9 2x20' }
    promql_expr_test:
      - { expr: *firing, eval_time: 29m, exp_samples: [] }
      - expr: *firing
        eval_time: 30m
        exp_samples: [{ labels: '{alertname="BallastBreakerTripped",name="p"}', value: 1 }]
      - { expr: *firing, eval_time: 36m, exp_samples: [] }

  - name: one failed scrape resolves no alert
    interval: 1m
    input_series:
      - { series: 'ballast_transitions_total{name="p",event="stopped"}', values: &lasting '1x19 stale 1x10' }
      - { series: 'ballast_transitions_total{name="p",event="emergency_began"}', values: *lasting }
      - { series: 'ballast_emergency{name="p"}', values: *lasting }
      - { series: 'ballast_breakers{name="p",state="open"}', values: *lasting }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="BallastNodeStopped",name="p"}', value: 1 }
          - { labels: '{alertname="BallastEmergency",name="p"}', value: 1 }
          - { labels: '{alertname="BallastBreakerStaysOpen",name="p"}', value: 1 }
