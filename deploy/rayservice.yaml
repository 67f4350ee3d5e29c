# For KubeRay 1.5.1 or later. Push the two images, and create the secret `reelpick` with the REELPICK_ variables that
# serve.yaml names. KubeRay makes Ray's own token, in a secret named after the RayCluster. Whoever has that can run code.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: reelpick
spec:
  serveConfigV2: |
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
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # Ray does not start without a token.
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          terminationGracePeriodSeconds: 45
          enableServiceLinks: false  # Or a Service named `reelpick` would set REELPICK_PORT.
          containers:
            - name: head
              image: reelpick:cpu
              envFrom: [{secretRef: {name: reelpick}}]
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "4", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            terminationGracePeriodSeconds: 45
            enableServiceLinks: false
            containers:
              - name: worker
                image: reelpick:gpu
                envFrom: [{secretRef: {name: reelpick}}]
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
