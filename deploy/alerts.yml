groups:
  - name: roq
    rules:
      - alert: RoqDown
        expr: up{job="roq"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. See whether its roqd runs."
      - alert: RoqNotReady
        expr: roq_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
      - alert: RoqNoGCM
        expr: absent(roq_hosts)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No GCM reports, so nothing scales or fails over. Start the roqd that --gcm names."
      - alert: RoqNoGCMMajority
        expr: max(roq_gcm_majority) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The GCMs have no majority, so nothing can change or fail over. Start the GCMs that are down."
      - alert: RoqQueueUnavailable
        expr: max by (queue) (roq_queue_health{health="unavailable"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} is unavailable. roqctl cluster status says why."
      - alert: RoqQueueFull
        expr: max by (queue) (roq_queue_health{health="full"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.queue }} is full, and refuses messages. roqctl cluster status names the disk, limit or group."
      - alert: RoqQueueDegraded
        expr: max by (queue) (roq_queue_health{health="degraded"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has lacked a sound replica, or had a stuck move of keys, for 15 minutes. roqctl cluster status says why."
      - alert: RoqHostLost
        expr: max(roq_hosts{state="lost"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A host is lost. Find it with roqctl host list, and restart or remove it."
      - alert: RoqRepeatedFailovers
        expr: max(increase(roq_failovers_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Failovers keep happening. roqctl events gives the reasons."
      - alert: RoqMessagesDropped
        expr: sum by (queue) (increase(roq_messages_dropped_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Slow subscribers of {{ $labels.queue }} miss messages. The dashboard names them."
      - alert: RoqPublishersHeldBack
        expr: sum by (queue) (rate(roq_paced_seconds_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Publishers of {{ $labels.queue }} wait for a slow subscriber. The dashboard names it."
      - alert: RoqConnectionsNearLimit
        expr: roq_connections / roq_connections_limit > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} nears --max-connections. Raise it, or add a host."
      - alert: RoqConnectionsRefused
        expr: sum by (instance) (increase(roq_connections_refused_total{reason=~"busy|limit"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} turns clients away. Raise --max-connections, or add a host."
      - alert: RoqMemoryShort
        expr: sum by (instance) (roq_memory_waiting + increase(roq_memory_waits_total[2m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps waiting for memory. Raise --max-memory, or add a host."
      - alert: RoqMemoryEvictions
        expr: sum by (instance) (increase(roq_memory_evictions_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} disconnects peers that read nothing, to free memory. Fix them, or raise --max-memory."
      - alert: RoqJobsStuck
        expr: max by (queue, group) (roq_group_oldest_job_seconds) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs of {{ $labels.queue }}/{{ $labels.group }} are over 10 minutes old. See its workers with roqctl group show."
      - alert: RoqJobsDead
        expr: sum by (queue, group) (roq_group_jobs{state="dead"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }}/{{ $labels.group }} has dead jobs. roqctl group dead list shows their errors."
      - alert: RoqSubscriberBehind
        expr: |
          sum by (queue, subscriber) (roq_subscriber_lag_messages) > 1000
          and sum by (queue, subscriber) (roq_subscriber_lag_messages) >= sum by (queue, subscriber) (roq_subscriber_lag_messages offset 5m)
          and max by (queue, subscriber) (roq_subscriber_attached) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The subscriber {{ $labels.subscriber }} of {{ $labels.queue }} is over 1,000 messages behind, and is not catching up. See roqctl subscriber list."
      - alert: RoqSubscriberAbsent
        expr: |
          sum by (queue, subscriber) (roq_subscriber_lag_messages) > 0
          and max by (queue, subscriber) (roq_subscriber_attached) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Messages of {{ $labels.queue }} wait for the subscriber {{ $labels.subscriber }}, and nothing reads under that name. Start its program, or remove the name."
      - alert: RoqCertificateExpiring
        expr: roq_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within 30 days. Renew it, and send roqd SIGHUP."
