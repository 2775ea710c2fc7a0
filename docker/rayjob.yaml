# A sweep as a KubeRay job. It needs the image in your cluster, a PersistentVolumeClaim named datasets, and two
# Secrets: dgtune-auth with the key auth_token, and dgtune-storage with your object store's credentials.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: dgtune-pacs
spec:
  entrypoint: >-
    dgtune run --dataset PACS --data-dir /data --algorithm all --gpus-per-trial 1 --out s3://my-bucket/sweeps/pacs
  # The command resumes from the records, so a job that loses its head can be retried.
  backoffLimit: 20
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    # The operator passes the token to every Ray container, and sends it with its own status requests.
    authOptions: { mode: token, secretName: dgtune-auth }
    enableInTreeAutoscaling: true
    autoscalerOptions:
      imagePullPolicy: IfNotPresent
    headGroupSpec:
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          containers:
            - name: head
              image: dgtune:local
              envFrom: [{ secretRef: { name: dgtune-storage } }]
              env: [{ name: MLFLOW_TRACKING_URI, value: "http://mlflow:5000" }]
              resources: { limits: { cpu: 2, memory: 8Gi } }
              volumeMounts: [{ name: datasets, mountPath: /data, readOnly: true }]
          volumes: [{ name: datasets, persistentVolumeClaim: { claimName: datasets } }]
    workerGroupSpecs:
      - groupName: gpu
        minReplicas: 0
        maxReplicas: 16
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: dgtune:local
                envFrom: [{ secretRef: { name: dgtune-storage } }]
                resources: { limits: { cpu: 8, memory: 32Gi, nvidia.com/gpu: 1 } }
                volumeMounts: [{ name: datasets, mountPath: /data, readOnly: true }]
            volumes: [{ name: datasets, persistentVolumeClaim: { claimName: datasets } }]
