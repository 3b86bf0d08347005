# A head node, and an autoscaling group of 0 to 8 GPU workers. Requires KubeRay 1.6.
# Replace each YOUR_ placeholder, and then run:
#   kubectl apply -f cluster/kuberay.yaml
#   kubectl port-forward service/tfscale-head-svc 8265
# The KubeRay operator stores the authentication token in a Secret named tfscale.
# The head's service is reachable only inside the Kubernetes cluster.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: tfscale
  namespace: default
spec:
  rayVersion: "2.61.0"
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      # The head runs the driver. With 0 CPUs, Ray schedules no workers on the head.
      num-cpus: "0"
    template:
      spec:
        restartPolicy: Never
        securityContext: {runAsNonRoot: true, runAsUser: 1000}
        containers:
          - name: head
            image: YOUR_REGISTRY/tfscale:cuda
            envFrom:
              # This Secret must define AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
              - secretRef: {name: tfscale-s3}
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: {runAsNonRoot: true, runAsUser: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: YOUR_REGISTRY/tfscale:cuda
              envFrom:
                - secretRef: {name: tfscale-s3}
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
