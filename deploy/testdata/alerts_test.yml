# Each case is healthy for nine minutes and then goes wrong.
rule_files: [../alerts.yml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="roq",instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: RoqDown, eval_time: 9m}
      - alertname: RoqDown
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, job: roq, instance: a}
            exp_annotations: {summary: "a does not answer. See whether its roqd runs."}
  - interval: 1m
    input_series:
      - {series: 'roq_ready{instance="a"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: RoqNotReady, eval_time: 9m}
      - alertname: RoqNotReady
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is not ready. Its /readyz says why."}
  - interval: 1m
    input_series:
      - {series: 'roq_hosts{state="up"}', values: 3x9 stale}
    alert_rule_test:
      - {alertname: RoqNoGCM, eval_time: 9m}
      - alertname: RoqNoGCM
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No GCM reports, so nothing scales or fails over. Start the roqd that --gcm names."}
  - interval: 1m
    input_series:
      - {series: 'roq_hosts{state="lost"}', values: 0x9 1x20}
      - {series: 'roq_hosts{state="up"}', values: 3x30}
    alert_rule_test:
      - {alertname: RoqHostLost, eval_time: 9m}
      - alertname: RoqHostLost
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "A host is lost. Find it with roqctl host list, and restart or remove it."}
  - interval: 1m
    input_series:
      - {series: 'roq_failovers_total', values: 0 0 4x7 4+1x21}
    alert_rule_test:
      - {alertname: RoqRepeatedFailovers, eval_time: 9m}
      - alertname: RoqRepeatedFailovers
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Failovers keep happening. roqctl events gives the reasons."}
  - interval: 1m
    input_series:
      - {series: 'roq_messages_dropped_total{queue="orders"}', values: 7x9 7+5x20}
    alert_rule_test:
      - {alertname: RoqMessagesDropped, eval_time: 9m}
      - alertname: RoqMessagesDropped
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "Slow subscribers of orders miss messages. The dashboard names them."}
  - interval: 1m
    input_series:
      - {series: 'roq_paced_seconds_total{queue="orders"}', values: 0+6x9 60+60x20}
    alert_rule_test:
      - {alertname: RoqPublishersHeldBack, eval_time: 9m}
      - alertname: RoqPublishersHeldBack
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "Publishers of orders wait for a slow subscriber. The dashboard names it."}
  - interval: 1m
    input_series:
      - {series: 'roq_connections{instance="a"}', values: 80x9 95x20}
      - {series: 'roq_connections_limit{instance="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: RoqConnectionsNearLimit, eval_time: 9m}
      - alertname: RoqConnectionsNearLimit
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a nears --max-connections. Raise it, or add a host."}
  - interval: 1m
    input_series:
      - {series: 'roq_connections_refused_total{instance="a",reason="busy"}', values: 0x9 0+1x20}
      - {series: 'roq_connections_refused_total{instance="a",reason="protocol"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: RoqConnectionsRefused, eval_time: 9m}
      - alertname: RoqConnectionsRefused
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a turns clients away. Raise --max-connections, or add a host."}
  - interval: 1m
    input_series:
      - {series: 'roq_group_oldest_job_seconds{instance="a",queue="q",group="g"}', values: 1x9 60+60x20}
      - {series: 'roq_group_oldest_job_seconds{instance="b",queue="q",group="g"}', values: 1x30}
      - {series: 'roq_group_oldest_job_seconds{instance="a",queue="q",group="slow"}', values: 400x30}
      - {series: 'roq_group_oldest_job_seconds{instance="b",queue="q",group="slow"}', values: 400x30}
    alert_rule_test:
      - {alertname: RoqJobsStuck, eval_time: 9m}
      - alertname: RoqJobsStuck
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: q, group: g}
            exp_annotations: {summary: "Jobs of q/g are over 10 minutes old. See its workers with roqctl group show."}
  - interval: 1m
    input_series:
      - {series: 'roq_group_jobs{instance="a",queue="q",group="g",state="dead"}', values: 0x9 3x20}
      - {series: 'roq_group_jobs{instance="a",queue="q",group="busy",state="waiting"}', values: 900x30}
      - {series: 'roq_group_jobs{instance="a",queue="q",group="retried",state="dead"}', values: 0x25 3x2 0x2}
    alert_rule_test:
      - {alertname: RoqJobsDead, eval_time: 9m}
      - alertname: RoqJobsDead
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, queue: q, group: g}
            exp_annotations: {summary: "q/g has dead jobs. roqctl group dead list shows their errors."}
  - interval: 1m
    input_series: # the test's clock starts at 0, and this is 30 days and 10 minutes
      - {series: 'roq_certificate_expiry_timestamp_seconds{instance="a"}', values: 2592600x30}
    alert_rule_test:
      - {alertname: RoqCertificateExpiring, eval_time: 9m}
      - alertname: RoqCertificateExpiring
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The certificate of a ends within 30 days. Renew it, and send roqd SIGHUP."}
  - interval: 1m
    input_series:
      - {series: 'roq_gcm_majority{instance="a"}', values: 1x9 0x20}
      - {series: 'roq_gcm_majority{instance="b"}', values: 0x30} # cut off, while the others have a majority
    alert_rule_test:
      - {alertname: RoqNoGCMMajority, eval_time: 9m}
      - alertname: RoqNoGCMMajority
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The GCMs have no majority, so nothing can change or fail over. Start the GCMs that are down."}
  - interval: 1m
    input_series:
      - {series: 'roq_queue_health{instance="a",queue="orders",health="ok"}', values: 1x9 stale}
      - {series: 'roq_queue_health{instance="a",queue="orders",health="unavailable"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="b",queue="orders",health="unavailable"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="c",queue="orders",health="unknown"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="idle",health="stopped"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="mended",health="unavailable"}', values: _x8 1 stale}
    alert_rule_test:
      - {alertname: RoqQueueUnavailable, eval_time: 9m}
      - {alertname: RoqQueueUnavailable, eval_time: 10m}
      - alertname: RoqQueueUnavailable
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations: {summary: "orders is unavailable. roqctl cluster status says why."}
  - interval: 1m
    input_series:
      - {series: 'roq_queue_health{instance="a",queue="orders",health="ok"}', values: 1x9 stale}
      - {series: 'roq_queue_health{instance="a",queue="orders",health="full"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="b",queue="orders",health="full"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="c",queue="orders",health="unknown"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="idle",health="stopped"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="mended",health="full"}', values: _x8 1 stale}
    alert_rule_test:
      - {alertname: RoqQueueFull, eval_time: 9m}
      - {alertname: RoqQueueFull, eval_time: 10m}
      - alertname: RoqQueueFull
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: critical, queue: orders}
            exp_annotations: {summary: "orders is full, and refuses messages. roqctl cluster status names the disk, limit or group."}
  - interval: 1m
    input_series:
      - {series: 'roq_queue_health{instance="a",queue="orders",health="ok"}', values: 1x9 stale}
      - {series: 'roq_queue_health{instance="a",queue="orders",health="degraded"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="b",queue="orders",health="degraded"}', values: _x10 1x20}
      - {series: 'roq_queue_health{instance="c",queue="orders",health="unknown"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="idle",health="stopped"}', values: 1x30}
      - {series: 'roq_queue_health{instance="a",queue="mended",health="degraded"}', values: _x8 1 stale}
    alert_rule_test:
      - {alertname: RoqQueueDegraded, eval_time: 9m}
      - {alertname: RoqQueueDegraded, eval_time: 24m}
      - alertname: RoqQueueDegraded
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders}
            exp_annotations: {summary: "orders has lacked a sound replica, or had a stuck move of keys, for 15 minutes. roqctl cluster status says why."}
  - interval: 1m
    input_series:
      - {series: 'roq_memory_waiting{instance="a",use="x"}', values: 0x9 1x20} # one long wait
      - {series: 'roq_memory_waits_total{instance="a",use="x"}', values: 0x9 1x20}
      - {series: 'roq_memory_waiting{instance="b",use="x"}', values: 0x30} # many short ones
      - {series: 'roq_memory_waits_total{instance="b",use="x"}', values: 0x9 5+5x20}
      - {series: 'roq_memory_waiting{instance="c",use="x"}', values: 0x30} # one burst
      - {series: 'roq_memory_waits_total{instance="c",use="x"}', values: 0x9 50x20}
    alert_rule_test:
      - {alertname: RoqMemoryShort, eval_time: 9m}
      - {alertname: RoqMemoryShort, eval_time: 19m}
      - alertname: RoqMemoryShort
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps waiting for memory. Raise --max-memory, or add a host."}
          - exp_labels: {severity: warning, instance: b}
            exp_annotations: {summary: "b keeps waiting for memory. Raise --max-memory, or add a host."}
  - interval: 1m
    input_series:
      - {series: 'roq_memory_evictions_total{instance="a"}', values: 2x9 2+1x20}
    alert_rule_test:
      - {alertname: RoqMemoryEvictions, eval_time: 9m}
      - alertname: RoqMemoryEvictions
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a disconnects peers that read nothing, to free memory. Fix them, or raise --max-memory."}
  - interval: 1m
    input_series:
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="slow"}', values: 0x9 600+100x20} # on two hosts
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="slow"}', values: 1x30}
      - {series: 'roq_subscriber_lag_messages{instance="b",queue="orders",subscriber="slow"}', values: 0x9 600x20}
      - {series: 'roq_subscriber_attached{instance="b",queue="orders",subscriber="slow"}', values: 1x30}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="stuck"}', values: 0x9 5000x20}
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="stuck"}', values: 1x30}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="recovering"}', values: 0x9 90000-1000x20}
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="recovering"}', values: 1x30}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="steady"}', values: 900x30}
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="steady"}', values: 1x30}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="gone"}', values: 0x9 2000+1x20}
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="gone"}', values: 1x9 0x20}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="idle"}', values: 0x30}
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="idle"}', values: 0x30}
      - {series: 'roq_subscriber_lag_messages{instance="a",queue="orders",subscriber="moving"}', values: 5x30} # attached at one Exchange
      - {series: 'roq_subscriber_attached{instance="a",queue="orders",subscriber="moving"}', values: 0x30}
      - {series: 'roq_subscriber_lag_messages{instance="b",queue="orders",subscriber="moving"}', values: 0x30}
      - {series: 'roq_subscriber_attached{instance="b",queue="orders",subscriber="moving"}', values: 1x30}
    alert_rule_test:
      - {alertname: RoqSubscriberBehind, eval_time: 9m}
      - {alertname: RoqSubscriberBehind, eval_time: 19m}
      - alertname: RoqSubscriberBehind
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, subscriber: slow}
            exp_annotations: {summary: "The subscriber slow of orders is over 1,000 messages behind, and is not catching up. See roqctl subscriber list."}
          - exp_labels: {severity: warning, queue: orders, subscriber: stuck}
            exp_annotations: {summary: "The subscriber stuck of orders is over 1,000 messages behind, and is not catching up. See roqctl subscriber list."}
      - {alertname: RoqSubscriberAbsent, eval_time: 19m}
      - alertname: RoqSubscriberAbsent
        eval_time: 29m
        exp_alerts:
          - exp_labels: {severity: warning, queue: orders, subscriber: gone}
            exp_annotations: {summary: "Messages of orders wait for the subscriber gone, and nothing reads under that name. Start its program, or remove the name."}
