groups:
  - name: haspassed-clock
    rules:
      - alert: HaspassedClockHasNoLeader
        expr: sum by (job) (haspassed_leader) == 0 or absent(haspassed_leader)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of the clock leads, so time has stopped. Run haspassed status.

      - alert: HaspassedClockIsBehind
        expr: max by (job) (haspassed_backlog_ticks) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: The clock has not published {{ $value }} due ticks. Its /readyz says why.

      - alert: HaspassedTicksAreRefused
        expr: >
          sum by (job) (increase(haspassed_nacks_total[10m]) + increase(haspassed_unconfirmed_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Some consumer's queue is full, or has lost its majority.

  - name: haspassed-subscribers
    rules:
      # A replica that is gone exports nothing, so this also looks for a subscriber that was there lately.
      - alert: HaspassedWorkerIsGone
        expr: >
          max by (subscriber) (haspassed_workers) == 0
          or max by (subscriber) (max_over_time(haspassed_workers[1d])) * 0
          unless max by (subscriber) (haspassed_store_up)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No worker of {{ $labels.subscriber }} is running."

      # Put your own daily jobs' names here, and copy the rule for other periods.
      - alert: HaspassedJobDidNotRun
        expr: >
          time() - max by (subscriber, handler) (
            max_over_time(haspassed_last_success_timestamp_seconds{handler=~"close_the_day|send_digest"}[3d])
          ) > 26 * 3600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} has not succeeded for 26 hours."

      - alert: HaspassedSubscriberHearsNothing
        expr: min by (subscriber) (haspassed_heard_lag_seconds) > 180
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }} has heard no tick for {{ $value | humanizeDuration }}."

      - alert: HaspassedWorkIsLate
        expr: max by (subscriber, handler) (haspassed_lag_seconds) > 600
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} is {{ $value | humanizeDuration }} late."

      - alert: HaspassedWorkIsFailing
        expr: max by (subscriber, handler) (haspassed_failing_work) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} keeps failing. Run haspassed inspect."

      - alert: HaspassedKeysAreGivenUp
        expr: max by (subscriber, handler) (haspassed_given_up_keys) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} has given up {{ $value }} keys. Fire or skip them."

      - alert: HaspassedFiringWasDropped
        expr: sum by (subscriber, handler) (increase(haspassed_given_up_firings_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} gave a firing up, and its key has gone on."

      - alert: HaspassedHookFailed
        expr: sum by (subscriber, handler) (increase(haspassed_failed_hooks_total[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A hook of {{ $labels.subscriber }}/{{ $labels.handler }} failed, and does not run again."

      # A receiver that is deployed a little after its publisher is no trouble, so this one waits.
      - alert: HaspassedEventsHaveNoReceiver
        expr: max by (subscriber, type) (haspassed_events_with_no_receiver) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "Nobody receives {{ $labels.subscriber }}'s events of type {{ $labels.type }}."

      - alert: HaspassedWorkIsLocked
        expr: max by (subscriber, handler) (haspassed_locked_work) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} waits for a transaction that is left open."

      # During a rolling deploy the old replicas report a new handler's state, so this one waits.
      - alert: HaspassedStateHasNoHandler
        expr: max by (subscriber, handler) (haspassed_undeclared_state) > 0
        for: 30m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} is not declared, so its work never runs."

      - alert: HaspassedHandlerIsPaused
        expr: max by (subscriber, handler) (haspassed_paused) > 0
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} is still paused."

      - alert: HaspassedHandlerRanEarly
        expr: min by (subscriber, handler) (haspassed_position_ahead_seconds) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }}/{{ $labels.handler }} has run ticks that are still to come."

      # The rules above need the store, and are silent without it.
      - alert: HaspassedStoreIsDown
        expr: max by (subscriber) (haspassed_store_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.subscriber }} cannot read its store."
