# Every alert is checked before it should fire, and after.
rule_files: [alerts.yaml]
tests:
  - name: a failover is quiet, and losing both replicas is not
    interval: 1m
    input_series:
      - { series: 'haspassed_leader{job="clock", instance="a"}', values: "1x4 0x15" }
      - { series: 'haspassed_leader{job="clock", instance="b"}', values: "0x5 1x4 0x9" }
    alert_rule_test:
      - { alertname: HaspassedClockHasNoLeader, eval_time: 5m }
      - { alertname: HaspassedClockHasNoLeader, eval_time: 10m }
      - alertname: HaspassedClockHasNoLeader
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: critical, job: clock }
            exp_annotations: &no-leader
              summary: No replica of the clock leads, so time has stopped. Run haspassed status.

  - name: no replica can be scraped
    interval: 1m
    input_series:
      - { series: 'haspassed_leader{job="clock"}', values: "1x4 stale" }
    alert_rule_test:
      - alertname: HaspassedClockHasNoLeader
        eval_time: 8m
        exp_alerts:
          - { exp_labels: { severity: critical }, exp_annotations: *no-leader }

  - name: a short catch-up is quiet, and a clock that holds is not
    interval: 1m
    input_series:
      - { series: 'haspassed_backlog_ticks{job="clock"}', values: "0 900 0 0 0 1+1x9" }
    alert_rule_test:
      - { alertname: HaspassedClockIsBehind, eval_time: 1m }
      - alertname: HaspassedClockIsBehind
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical, job: clock }
            exp_annotations: { summary: The clock has not published 5 due ticks. Its /readyz says why. }

  - name: a queue refuses ticks
    interval: 1m
    input_series:
      - { series: 'haspassed_nacks_total{job="clock"}', values: "0x4 1+1x5" }
      - { series: 'haspassed_unconfirmed_total{job="clock"}', values: "0x10" }
    alert_rule_test:
      - { alertname: HaspassedTicksAreRefused, eval_time: 4m }
      - alertname: HaspassedTicksAreRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: clock }
            exp_annotations: { summary: "Some consumer's queue is full, or has lost its majority." }

  - name: ticks stop reaching a subscriber, and its work falls behind
    interval: 1m
    input_series:
      - { series: 'haspassed_heard_lag_seconds{subscriber="billing"}', values: "59x4 60+60x20" }
      - { series: 'haspassed_lag_seconds{subscriber="billing", handler="report"}', values: "0x4 60+60x20" }
    alert_rule_test:
      - { alertname: HaspassedSubscriberHearsNothing, eval_time: 7m }
      - alertname: HaspassedSubscriberHearsNothing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing }
            exp_annotations: { summary: billing has heard no tick for 6m 0s. }
      - { alertname: HaspassedWorkIsLate, eval_time: 14m }
      - alertname: HaspassedWorkIsLate
        eval_time: 19m
        exp_alerts:
          - exp_labels: { severity: warning, subscriber: billing, handler: report }
            exp_annotations: { summary: billing/report is 15m 0s late. }

  - name: a retry that succeeds is quiet, and work that keeps failing is not
    interval: 1m
    input_series:
      - { series: 'haspassed_failing_work{subscriber="policies", handler="expiry"}', values: "1 1 0 0 0 2x9" }
    alert_rule_test:
      - { alertname: HaspassedWorkIsFailing, eval_time: 1m }
      - alertname: HaspassedWorkIsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: policies, handler: expiry }
            exp_annotations: { summary: policies/expiry keeps failing. Run haspassed inspect. }

  - name: keys are given up, and a transaction is left open
    interval: 1m
    input_series:
      - { series: 'haspassed_given_up_keys{subscriber="billing", handler="charge"}', values: "0 2x9" }
      - { series: 'haspassed_locked_work{subscriber="billing", handler="charge"}', values: "1 0 1x9" }
    alert_rule_test:
      - { alertname: HaspassedKeysAreGivenUp, eval_time: 0m }
      - { alertname: HaspassedWorkIsLocked, eval_time: 5m }
      - alertname: HaspassedKeysAreGivenUp
        eval_time: 1m
        exp_alerts:
          - exp_labels: { severity: warning, subscriber: billing, handler: charge }
            exp_annotations: { summary: billing/charge has given up 2 keys. Fire or skip them. }
      - alertname: HaspassedWorkIsLocked
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, subscriber: billing, handler: charge }
            exp_annotations: { summary: billing/charge waits for a transaction that is left open. }

  - name: a handler is gone, another is left paused, and a third has run ahead
    interval: 5m
    input_series:
      - { series: 'haspassed_undeclared_state{subscriber="billing", handler="old"}', values: "7x9" }
      - { series: 'haspassed_paused{subscriber="billing", handler="charge"}', values: "1x160" }
      - { series: 'haspassed_position_ahead_seconds{subscriber="billing", handler="close"}', values: "0 9000x3" }
    alert_rule_test:
      - { alertname: HaspassedStateHasNoHandler, eval_time: 20m }
      - { alertname: HaspassedHandlerIsPaused, eval_time: 11h }
      - { alertname: HaspassedHandlerRanEarly, eval_time: 0m }
      - alertname: HaspassedStateHasNoHandler
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing, handler: old }
            exp_annotations: { summary: "billing/old is not declared, so its work never runs." }
      - alertname: HaspassedHandlerIsPaused
        eval_time: 13h
        exp_alerts:
          - exp_labels: { severity: warning, subscriber: billing, handler: charge }
            exp_annotations: { summary: billing/charge is still paused. }
      - alertname: HaspassedHandlerRanEarly
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing, handler: close }
            exp_annotations: { summary: billing/close has run ticks that are still to come. }

  - name: the database goes away
    interval: 1m
    input_series:
      - { series: 'haspassed_store_up{subscriber="policies"}', values: "1 0 1 0x5" }
    alert_rule_test:
      - { alertname: HaspassedStoreIsDown, eval_time: 1m }
      - alertname: HaspassedStoreIsDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: policies }
            exp_annotations: { summary: policies cannot read its store. }

  - name: a firing is dropped, and a hook fails
    interval: 10m
    input_series:
      - { series: 'haspassed_given_up_firings_total{subscriber="billing", handler="report"}', values: "0 0 1x9" }
      - { series: 'haspassed_failed_hooks_total{subscriber="billing", handler="charge"}', values: "0 0 1x9" }
    alert_rule_test:
      - { alertname: HaspassedFiringWasDropped, eval_time: 10m }
      - { alertname: HaspassedHookFailed, eval_time: 10m }
      - alertname: HaspassedFiringWasDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing, handler: report }
            exp_annotations: { summary: "billing/report gave a firing up, and its key has gone on." }
      - alertname: HaspassedHookFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing, handler: charge }
            exp_annotations: { summary: "A hook of billing/charge failed, and does not run again." }

  - name: events have no receiver
    interval: 1m
    input_series:
      - { series: 'haspassed_events_with_no_receiver{subscriber="shop", type="sold"}', values: "3x70" }
    alert_rule_test:
      - { alertname: HaspassedEventsHaveNoReceiver, eval_time: 50m }
      - alertname: HaspassedEventsHaveNoReceiver
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, subscriber: shop, type: sold }
            exp_annotations: { summary: "Nobody receives shop's events of type sold." }

  - name: a restart is quiet, and a worker that stays away is not, whether or not a web process is scraped
    interval: 1m
    input_series:
      - { series: 'haspassed_workers{subscriber="alone"}', values: "1x2 stale 1x3 stale" }
      - { series: 'haspassed_store_up{subscriber="alone"}', values: "1x2 stale 1x3 stale" }
      - { series: 'haspassed_workers{subscriber="web"}', values: "1x2 0 1x3 0x9" }
      - { series: 'haspassed_store_up{subscriber="web"}', values: "1x17" }
    alert_rule_test:
      - { alertname: HaspassedWorkerIsGone, eval_time: 6m }
      - alertname: HaspassedWorkerIsGone
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: alone }
            exp_annotations: { summary: No worker of alone is running. }
          - exp_labels: { severity: critical, subscriber: web }
            exp_annotations: { summary: No worker of web is running. }

  - name: a daily job is missed, even once its subscriber is gone
    interval: 1h
    input_series:
      - series: 'haspassed_last_success_timestamp_seconds{subscriber="billing", handler="close_the_day"}'
        values: "0x10"
    alert_rule_test:
      - { alertname: HaspassedJobDidNotRun, eval_time: 25h }
      - alertname: HaspassedJobDidNotRun
        eval_time: 27h
        exp_alerts:
          - exp_labels: { severity: critical, subscriber: billing, handler: close_the_day }
            exp_annotations: { summary: billing/close_the_day has not succeeded for 26 hours. }
