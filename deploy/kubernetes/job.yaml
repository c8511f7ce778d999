# One run. With --resume, a pod that is evicted goes on from its last finished step.
apiVersion: batch/v1
kind: Job
metadata: {name: dmvc-run, labels: {app.kubernetes.io/component: run}}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: dmvc
          image: dmvc
          command: [dmvc, cluster, /work/data.zarr, -k, "10", -o, /work/out, --resume, --scheduler, "tls://dmvc-scheduler:8786", --min-workers, "2", --wait, "600"]
          resources: {requests: {cpu: "1", memory: 4Gi}, limits: {memory: 4Gi}}
