# serve deploy deploy/serve.yaml --address http://HEAD:8265
# That command and every node need the same RAY_AUTH_TOKEN.
#
# Ray shows this file to whoever opens its dashboard, so what is secret belongs in every node's environment:
# REELPICK_TOKEN, REELPICK_DATABASE, REELPICK_FILES, REELPICK_KAFKA and REELPICK_ALLOW.
# Deploy it again with other counts under `deployments`, and only the difference is started or stopped.
proxy_location: EveryNode
http_options: {host: 0.0.0.0, port: 8000}
applications:
  - name: reelpick
    import_path: reelpick.services.application:build
    route_prefix: /
    args: {extractor_gpus: 0.5}
    deployments:
      - name: Extractor
        autoscaling_config:
          min_replicas: 1
          max_replicas: 4
          policy: {policy_function: "reelpick.services.scaling:by_backlog"}
          upscale_delay_s: 5
          downscale_delay_s: 300
          metrics_interval_s: 2
          look_back_period_s: 10
      - {name: Detector, num_replicas: 2}
      - {name: Consumer, num_replicas: 2}
      - {name: Renderer, num_replicas: 1}
