groups:
  - name: samestream-recording
    rules:
      - record: backend:samestream_requests:rate5m
        expr: sum by (namespace, job, backend) (rate(samestream_requests_total[5m]))
      - record: backend:samestream_server_errors:ratio_rate5m
        expr: >-
          sum by (namespace, job, backend) (rate(samestream_errors_total{status=~"5.."}[5m]))
          / backend:samestream_requests:rate5m
      - record: backend:samestream_broken_streams:ratio_rate5m
        expr: >-
          sum by (namespace, job, backend) (rate(samestream_broken_streams_total[5m]))
          / backend:samestream_requests:rate5m
      - record: model:samestream_time_to_first_token_seconds:p95_5m
        expr: >-
          histogram_quantile(0.95,
          sum by (namespace, job, model, le) (rate(samestream_time_to_first_token_seconds_bucket[5m])))
      - record: backend:samestream_missing_cache:percent
        expr: >-
          round(100 * sum by (namespace, job, backend) (avg_over_time(samestream_held_tokens[5m]))
          / sum by (namespace, job, backend) (max by (namespace, job, backend, replica) (samestream_replica_budget_tokens)))

  - name: samestream-alerts
    rules:
      - alert: SamestreamErrors
        expr: backend:samestream_server_errors:ratio_rate5m > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests to {{ $labels.backend }} fail"
          action: "Read the causes with `samestream log list --outcome error`, then the backend's own log. Requests that the proxy refused are only in its log."
      - alert: SamestreamSlowFirstToken
        expr: model:samestream_time_to_first_token_seconds:p95_5m > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 to {{ $labels.model }} waits over 5 s for its first token"
          action: "If the queue wait is high too, add replicas. If not, look for longer prompts or a full KV cache."
      - alert: SamestreamTruncatedStreams
        expr: backend:samestream_broken_streams:ratio_rate5m > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the answers from {{ $labels.backend }} break off midway"
          action: "Look for restarts or a lack of memory at the backend, and for a timeout in a load balancer before it."
      - alert: SamestreamLoops
        expr: sum by (namespace, job) (increase(samestream_degenerate_outputs_total{kind="loop"}[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Models are repeating themselves"
          action: "Read them with `samestream log list --flag loop`. Floods of `!` call for bfloat16 or float32; `on_loop: stop` cuts any loop."
      - alert: SamestreamDrift
        expr: sum by (namespace, job) (increase(samestream_drift_total[1h])) > 10
        labels: {severity: info}
        annotations:
          summary: "The same requests are getting different answers"
          action: "Find one with `samestream log list --flag drift` and explain it with `samestream diff`. `mode: pin` ends it."
      - alert: SamestreamJournalDrops
        expr: increase(samestream_journal_dropped_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is losing exchanges that it could not record"
          action: "Its log names the cause. Free the disk, release the lock or bring PostgreSQL back; serving is not affected."
      - alert: SamestreamJournalFailing
        expr: samestream_journal_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write its journal"
          action: "Its log names the cause. Mend it before the backlog passes journal.max_backlog, or exchanges are dropped."
      - alert: SamestreamBackendDown
        expr: max by (namespace, job, backend) (samestream_replica_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.backend }} answers"
          action: "Check that the server runs, has loaded its model and can be reached; `samestream doctor URL` tries it."
      - alert: SamestreamReplicasDown
        expr: avg by (namespace, job, backend) (max by (namespace, job, backend, replica) (samestream_replica_up)) < 0.75
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the replicas of {{ $labels.backend }} do not answer"
          action: "The metric samestream_replica_up names them. Look for restarts or a lack of memory there."
      - alert: SamestreamReplicaSlow
        expr: max by (namespace, job, backend, replica) (avg_over_time(samestream_replica_slow[5m])) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.backend }} is far slower than its peers, or stuck"
          action: "See its requests with `samestream log list --replica URL`. Restart it if none ends."
      - alert: SamestreamPoolTooSmall
        expr: backend:samestream_missing_cache:percent > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The sessions on {{ $labels.backend }} need about {{ $value }}% more cache, so they take turns"
          action: "Add that share of replicas, give them a larger KV cache, or run fewer agents at once."
      - alert: SamestreamKeyWaits
        expr: sum by (namespace, job, key) (samestream_key_queue_depth) > 0
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Requests of {{ $labels.key }} keep waiting for that key's own max_concurrency"
          action: "Other teams are not affected. Raise the key's limit if the backends have room."
      - alert: SamestreamJournalFull
        expr: max by (namespace, job) (samestream_journal_filled_by_pins) == 1
        labels: {severity: warning}
        annotations:
          summary: "Pins and imports fill the journal, so other exchanges are kept only for an hour"
          action: "Set pin.ttl, run `samestream log unpin` or `log prune --imported`, or raise journal.max_size."
      - alert: SamestreamReplicaMismatch
        expr: min by (namespace, job, backend, replica) (samestream_replica_verified) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.replica }} of {{ $labels.backend }} does not serve the baseline's model"
          action: "Run `samestream verify --upstream URL --baseline FILE` on it. Save a new baseline if the change was meant."
      - alert: SamestreamQueueFull
        expr: sum by (namespace, job, backend) (rate(samestream_queue_rejections_total[5m])) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The queue for {{ $labels.backend }} is turning requests away"
          action: "Add replicas or a fallback, or raise max_concurrency if the backend has room."
      - alert: SamestreamReloadRefused
        expr: increase(samestream_config_reloads_total{result="error"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a new configuration"
          action: "Its log names the line. Mend it before the next restart, which would fail."
