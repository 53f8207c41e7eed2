# A head, and GPU workers that KubeRay's autoscaler adds while a search runs. See docs/clusters.md.
#   kubectl create secret generic abas --from-literal=auth_token=$(openssl rand -hex 32)
#   kubectl apply -f workers/kuberay.yaml
# Push the image from workers/Dockerfile to your registry and name it below. The claim abas-work
# holds your images and runs, and only the head mounts it.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: abas
  annotations:
    ray.io/overwrite-container-cmd: "true"
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 60
    env:
      # Without this, the autoscaler finds its own address through a public resolver.
      - {name: RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER, value: "0"}
      - {name: RAY_AUTH_MODE, value: token}
      - &token {name: RAY_AUTH_TOKEN, valueFrom: {secretKeyRef: {name: abas, key: auth_token}}}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {fsGroup: 1000}
        containers:
          - name: head
            image: abas
            command: [abas]
            args: [cluster, head, --host, $(POD_IP), --cpus, "0", --, --no-monitor]
            env:
              - *token
              - {name: ABAS_AUTOSCALING, value: "1"}
              - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            # KubeRay's own probes ask the dashboard, which abas does not start.
            readinessProbe: {tcpSocket: {port: 6379}}
            livenessProbe: {tcpSocket: {port: 6379}, initialDelaySeconds: 60}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            volumeMounts:
              - {name: work, mountPath: /runs}
        volumes:
          - {name: work, persistentVolumeClaim: {claimName: abas-work}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: abas
              command: [abas]
              args: [cluster, join, "abas-head-svc:6379"]
              env: [*token]
              # A node exits when its Ray does, so there is nothing more to probe.
              readinessProbe: {exec: {command: ["true"]}}
              livenessProbe: {exec: {command: ["true"]}}
              resources:
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
