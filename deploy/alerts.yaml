# Prometheus rules. Scrape the service's one address as the job `reelpick`: any replica answers for them all.
groups:
  - name: reelpick
    rules:
      - alert: ReelpickDown
        expr: up{job="reelpick"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "/metrics does not answer: the service or its database is down"}
      - alert: ReelpickNotConsuming
        expr: max(reelpick_consumers_reading) == 0 and max(reelpick_consumers_wanted) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Nothing reads Kafka: the brokers or the consumers are down, or cannot form a group"}
      - alert: ReelpickPartitionsUnread
        # A partition has a lag only while a consumer holds it and its leader answers.
        expr: >-
          max by (topic) (reelpick_topic_partitions)
          unless max by (topic) (reelpick_topic_partitions)
          <= count by (topic) (max by (topic, partition) (reelpick_consumer_lag))
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Some partitions of {{ $labels.topic }} are not being read"}
      - alert: ReelpickEventsLost
        # The second half is for a loss that a new replica finds before it is first scraped.
        expr: >-
          sum by (topic) (increase(reelpick_events_lost_total[1h])) > 0
          or sum by (topic) (reelpick_events_lost_total unless reelpick_events_lost_total offset 1h) > 0
        labels: {severity: critical}
        annotations: {summary: "Kafka deleted events on {{ $labels.topic }} before they were read: send them again"}
      - alert: ReelpickLagging
        expr: sum by (topic) (max by (topic, partition) (reelpick_consumer_lag)) > 10000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.topic }} is behind: add extractors for uploads, and consumers for the rest"}
      - alert: ReelpickGifsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(reelpick_event_to_visible_seconds_bucket{kind="gif"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "New GIFs take over a second to count"}
      - alert: ReelpickDeadLetters
        expr: sum by (topic) (increase(reelpick_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "Events on {{ $labels.topic }} were refused: run `reelpick dead list`"}
      - alert: ReelpickRetrying
        expr: sum by (work) (increase(reelpick_faults_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.work }} keeps failing: the replicas' logs have the cause"}
      - alert: ReelpickBacklog
        expr: max(reelpick_backlog_videos) > 500 and max(deriv(reelpick_backlog_videos[15m])) >= 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The extractors are not catching up"}
      - alert: ReelpickResultsStuck
        expr: min(min_over_time(reelpick_outbox_events[10m])) > 100
        labels: {severity: warning}
        annotations: {summary: "Results are not reaching highlights.ready"}
      - alert: ReelpickGifsWaiting
        expr: max(delta(reelpick_gifs_waiting[1h])) > 10000
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Many GIFs name videos that have not been uploaded"}
